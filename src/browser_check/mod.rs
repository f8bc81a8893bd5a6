//! The browser check: a browser without a pass is judged as a robot, and checked where a robot would be refused.
//!
//! The guard against crowds uses the same pass, page and button, so they work on a site that has no check too.
//! It takes settings, keys and values, and knows nothing of sites or sockets. A [`Checkpoint`] holds one request.

mod checkpoint;
mod doubt;
mod links;
mod page;
mod passes;
mod site_check;
mod steps;

pub use checkpoint::{Checkpoint, Visit, note_download};
pub use doubt::{DeferredCharge, Outcome, uncharged_for};
pub use links::Arrival;
pub use page::{BAD_LINK_PAGE, CheckLinks, CheckPage, SANDBOX_POLICY, parse_check_page};
pub use passes::{CheckMarks, PageTicket, Pass, PassKind, Signer, pass_cookie, split_ticket};
pub use site_check::BrowserCheck;
pub use steps::{CheckAnswer, StepAnswer};
