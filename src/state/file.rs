//! What all files of the state directory have in common.

use anyhow::{Result, ensure};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub(super) const FORMAT: u32 = 1;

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
