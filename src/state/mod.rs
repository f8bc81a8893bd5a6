//! The state directory. Only `history` has a format of its own there, and no other module knows its paths.

mod acme_dir;
mod ban_file;
mod copies;
mod database_file;
mod dir;
mod file;
mod key_file;
mod saver;

pub use acme_dir::{AcmeDir, Attempts};
pub use ban_file::BanFile;
pub use copies::SavedCopies;
pub use database_file::{prepare_database_files, set_database_aside};
pub use dir::{StateDir, control_socket};
pub use key_file::KeyFile;
pub use saver::Saver;
