//! The files of the history's database.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The database holds addresses. SQLite gives its other files the mode of this one.
pub fn create_privately(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Gives the damaged file's new path.
pub fn set_database_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = path.with_added_extension("damaged");
    fs::rename(path, &aside)?;
    for ending in ["sqlite-wal", "sqlite-shm"] {
        _ = fs::remove_file(path.with_extension(ending));
    }
    Ok(aside)
}
