//! Thirty days of counts, and the refusals of the last few days, in an SQLite database.
//!
//! A process only ever adds what it has counted since it last saved. So two processes can share the database, and a
//! crash loses a few seconds at most.

mod counts;
mod crowds;
mod keeper;
mod refusals;
mod secrets;
mod storage;
#[cfg(test)]
mod tests;
mod tiers;

pub use keeper::History;
pub use refusals::Search;
