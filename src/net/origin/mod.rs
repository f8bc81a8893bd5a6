//! Connections to origins. pingora's connector opens them, and `message::http1` reads what comes over them.

mod connection;
mod pool;

pub use connection::OriginConnection;
pub use pool::{LoginOwner, OriginPool, continues_login, logs_in_connection};
