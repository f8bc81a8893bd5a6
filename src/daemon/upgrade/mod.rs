//! SIGUSR2: starts the binary that is now on disk, and hands it the sockets and all that is only in memory.
//!
//! The two processes talk over a socket that is the new one's standard input.
//!
//! 1. The old one sends its listening sockets and an `Offer`.
//! 2. The new one loads its configuration, and says `Progress::Loaded`.
//! 3. The old one stops saving bans and keys, and sends its `Memory`.
//! 4. The new one accepts connections, and says `Progress::Accepting`.
//! 5. The old one stops accepting, and finishes its requests. It sends its `Memory` again, with what they have changed.
//!
//! If anything fails before step 5, the new one ends and the old one goes on. If the old one dies, the new one serves.
//! The two are different releases, so messages may gain fields but never change.

mod messages;
mod predecessor;
mod successor;

pub use messages::Offer;
pub use predecessor::Predecessor;
pub use successor::Successor;
