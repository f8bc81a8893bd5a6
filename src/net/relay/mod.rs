//! Answers one request, in any version of HTTP. If it passes the gate, this carries it to the origin and the answer back.
//!
//! pingora's proxy loop is not used: it stalls when both sides send at once, and fixes its timeouts before the answer
//! is known.

mod answer;
mod attempts;
mod client;
mod transfer;
mod upload;

pub use answer::{Ending, answer, send_reply};
pub use client::{Client, Closed, header_lines};
