//! Places at an origin, and the waiting for them. It takes values, and knows nothing of sites or sockets.
//!
//! [`Crowd::admit`] is the one way to a place.

mod admission;
mod queue;
mod waiting_room;

pub use admission::Crowd;
pub use queue::{Admission, Place, QueueClient, QueueLoad, Standing};
pub use waiting_room::{ClientLeft, PlaceWatch, WaitingRoom};
