//! Connections to origins. pingora's connector opens them, and `message::http1` reads what comes over them.

mod connection;
mod login;
mod pool;

pub use connection::OriginConnection;
pub use login::{LoginOwner, continues_login, logs_in_connection};
pub use pool::OriginPool;
