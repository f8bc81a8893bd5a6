//! What outlives a reload: budgets and bans, in this process and in a fleet's shared store.

mod acme_state;
mod ban_stream;
mod ban_table;
mod bans;
mod budgets;
mod redis_store;
mod scripts;
mod signing;

pub use acme_state::{AcmeState, OfferedToken};
pub use bans::{Bans, BansBySite, MAX_BANS, StrikesCopy};
pub use budgets::{BudgetCopy, Budgets, HashKey};
pub use redis_store::{ChargePlace, RedisStore};
pub use signing::{LONGEST_TOKEN_LIFE, SigningKeys, random_secret};
