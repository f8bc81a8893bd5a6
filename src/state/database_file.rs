//! The files of the history's database.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Of the two files beside the database.
const SIDE_ENDINGS: [&str; 2] = ["sqlite-wal", "sqlite-shm"];

/// Creates the database for the service's user alone, since it holds addresses.
pub fn prepare_database_files(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    // SQLite makes them with the database's mode. So they would stay read-only after the database has been mended.
    let permissions = fs::metadata(path)?.permissions();
    for ending in SIDE_ENDINGS {
        _ = fs::set_permissions(path.with_extension(ending), permissions.clone());
    }
    Ok(())
}

/// Gives the damaged file's new path.
pub fn set_database_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = path.with_added_extension("damaged");
    fs::rename(path, &aside)?;
    for ending in SIDE_ENDINGS {
        _ = fs::remove_file(path.with_extension(ending));
    }
    Ok(aside)
}
