//! Carries one request to the origin, and the answer back.
//!
//! pingora's sessions read and write HTTP. Its own proxy loop is not
//! used: that stalls when both sides send at once, and fixes its timeouts before the answer is known.

mod attempts;
mod context;
mod errors;
mod transfer;
mod tunnel;
mod upload;

pub use attempts::{Progress, SentRequest};
pub use context::Relay;
