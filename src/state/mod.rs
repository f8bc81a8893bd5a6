//! The state directory. Only `history` has a format of its own there, and no other module knows its paths.

mod acme_dir;
mod ban_file;
mod copies;
mod dir;
mod key_file;

pub use acme_dir::{AcmeDir, Attempts};
pub use ban_file::BanFile;
pub use copies::{SavedCopies, Saver};
pub use dir::{StateDir, control_socket, prepare_database_files, set_database_aside};
pub use key_file::KeyFile;
