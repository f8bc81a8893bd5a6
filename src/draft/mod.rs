//! Drafts a robots.txt from a log. Requests go in and text comes out, and it knows no application by name.
//!
//! `sample` keeps a bounded part of the log. `paths` and `queries` mark the URLs that are endless or costly, and
//! propose patterns for them. `choice` takes the fewest patterns that touch nothing else, and `file` writes them.

mod choice;
mod file;
mod paths;
mod queries;
mod sample;
#[cfg(test)]
mod tests;
mod urls;
mod words;

pub use file::Draft;
pub use sample::{Cost, LoggedRequest, Sample};
