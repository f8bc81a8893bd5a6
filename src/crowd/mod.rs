//! Places at an origin, and the guard against crowds. It takes values, and knows nothing of sites or sockets.
//!
//! [`Visitors`] gives a request its rank, and [`Crowd::admit`] is the one way to a place. `guard.rs` and the files that
//! it uses read no clock, so `simulation/` can send days of traffic through them.

mod admission;
mod applicant;
mod demand;
mod guard;
mod limit;
mod observations;
mod place;
mod places;
mod pressure;
mod robot_queue;
#[cfg(test)]
mod simulation;
mod strain;
mod visitors;

pub use admission::{Claim, ClientLeft, Crowd, NoPlace, WaitingRoom};
pub use applicant::{Applicant, Rank};
pub use guard::{GuardCopy, GuardEvent, GuardSummary};
pub use observations::AnswerKind;
pub use place::{CutOff, Place, PlaceWatch};
pub use robot_queue::{QueueClient, QueueLoad, RobotKind};
pub use visitors::{Account, ClientKind, Credentials, RegularsCopy, Visitors};
