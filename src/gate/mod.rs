//! Turns a request into an action, whoever asks: the proxy, forward-auth, `explain` or `replay`.
//!
//! It charges budgets and imposes bans, but it counts nothing and logs nothing.

mod action;
mod arrival;
mod banning;
mod charging;
mod checking;
#[cfg(test)]
mod default_tests;
mod guarding;
mod live;
mod sequence;
#[cfg(test)]
mod tests;

pub use action::{Action, SiteDecision};
pub use arrival::Via;
pub use charging::MAX_FORWARD_AUTH_HOLD;
pub use checking::has_checkpoint;
pub use sequence::Gate;
