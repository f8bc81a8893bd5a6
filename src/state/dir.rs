//! Where each file of the state directory is kept, and how it is read and written.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::config::Config;
use crate::text::sha256;

pub(super) const FORMAT: u32 = 1;

/// Of the two files beside the history's database.
const SIDE_ENDINGS: [&str; 2] = ["sqlite-wal", "sqlite-shm"];

#[derive(Clone)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn of(config: &Config) -> Option<Self> {
        config.state_dir.clone().map(Self)
    }

    pub fn robots_copies(&self, site: &str) -> PathBuf {
        self.0.join("robots").join(format!("{site}.copy"))
    }

    /// For a host other than its site's first.
    pub fn host_copies(&self, host: &str) -> PathBuf {
        self.0.join("hosts").join(format!("{host}.copy"))
    }

    pub fn hosts_with_copies(&self) -> impl Iterator<Item = String> {
        let files = std::fs::read_dir(self.0.join("hosts")).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".copy")?.to_owned()))
    }

    pub fn list_copy(&self, url: &str) -> PathBuf {
        self.0.join("lists").join(format!("{}.copy", &sha256(url.as_bytes())[..24]))
    }

    pub(super) fn acme_authorities(&self) -> PathBuf {
        self.0.join("acme")
    }

    pub fn history(&self) -> PathBuf {
        self.0.join("history.sqlite")
    }

    pub(super) fn signing_keys(&self) -> PathBuf {
        self.0.join("signing-keys.json")
    }

    pub(super) fn bans(&self) -> PathBuf {
        self.0.join("bans.json")
    }
}

/// Where `robotgate bans` finds the running process.
pub fn control_socket(config: &Config) -> Option<PathBuf> {
    config.admin.socket.clone().or_else(|| StateDir::of(config).map(|dir| dir.0.join("control.sock")))
}

pub(super) fn check_format(format: u32) -> Result<()> {
    ensure!(format == FORMAT, "its format {format} is from a later version");
    Ok(())
}

/// `None` where nothing has been saved yet.
pub(super) fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        read => read.map(Some),
    }
}

/// A crash leaves the old file or the new one, never a piece of one.
pub(super) fn write_atomically(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    write_with_mode(path, parts, 0o666)
}

/// As [`write_atomically`], for the service's user alone to read.
pub(super) fn write_privately(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_with_mode(path, &[bytes], 0o600)
}

fn write_with_mode(path: &Path, parts: &[&[u8]], mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // In an upgrade, two processes may save one file at once. Some file systems have no such locks.
    let folder = File::open(folder)?;
    _ = folder.lock();
    // A fixed name, so that kills in mid-write leave one stray file and not one each.
    let draft = path.with_added_extension("new");
    let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    // This makes the new name survive a power cut. Some file systems cannot do it, and the file is saved anyway.
    _ = folder.sync_all();
    Ok(())
}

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
