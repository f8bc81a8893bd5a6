//! Turns a request into an action, whoever asks: the proxy, forward-auth, `explain` or `replay`.
//!
//! It charges budgets and imposes bans, but it counts nothing and logs nothing.

mod action;
mod banning;
mod charging;
mod check_steps;
#[cfg(test)]
mod default_tests;
mod doubt;
mod identifying;
mod live;
mod passes;
mod routing;
mod sequence;
#[cfg(test)]
mod tests;
mod waiting;

pub use action::{Action, CheckAnswer, SiteDecision};
pub use charging::MAX_FORWARD_AUTH_HOLD;
pub use passes::{PASS_LIFE, PageTicket, Signer};
pub use routing::Via;
pub use sequence::Gate;
pub use waiting::{ClientLeft, WaitingRoom};
