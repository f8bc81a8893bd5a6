//! The plain case, without pingora's sessions: a GET over HTTP/1.1, and a small response that has arrived whole.
//!
//! It only moves bytes. The decision, the header rules and the records are the shared ones. It streams no body, opens no
//! connection and handles no failure: at anything else, it hands the request to the general path.
//!
//! Against smuggling, check three things. `PlainRequest::parse` takes no request that has a body.
//! `PlainResponse::parse` takes a response only if its one stated length is exactly what has arrived. `write_headers`
//! passes on only lines that httparse has read, and gives each a line end of its own.

mod answer;
mod head;
mod request;
mod response;

pub use answer::{Outcome, ShortPath};
