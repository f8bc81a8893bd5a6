//! The browser check: a browser without a pass is judged as a robot, and checked where a robot would be refused.
//!
//! It takes settings, keys and values, and knows nothing of sites or sockets. A [`Checkpoint`] holds one request.

mod doubt;
mod marks;
mod page;
mod passes;
mod site_check;
mod steps;

pub use doubt::{DeferredCharge, Outcome, uncharged_for};
pub use marks::{CheckMarks, pass_cookie, split_ticket};
pub use page::{BAD_LINK_PAGE, CheckLinks, CheckPage, parse_check_page};
pub use passes::{PageTicket, Signer};
pub use site_check::BrowserCheck;
pub use steps::{CheckAnswer, Checkpoint, Visit};
