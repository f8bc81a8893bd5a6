//! Places at an origin, and the queue for them. It takes values, and knows nothing of sites or sockets.

mod place_watch;
mod queue;
#[cfg(test)]
mod tests;

pub use place_watch::PlaceWatch;
pub use queue::{Admission, Place, QueueClient, QueueLoad, RobotQueue};
