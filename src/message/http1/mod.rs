//! The HTTP/1 that robotgate reads and writes itself. It does no I/O, so the fuzz targets reach all of it.
//!
//! It reads the head of a request that has no body, and an origin's whole response. A client's body is always read by
//! pingora. It writes every message, on either side. Each line and each chunk gets its framing anew, so the next hop
//! never sees an oddity that it might read in another way.

mod body;
mod head;
mod proxy_protocol;
mod request;
mod response;

pub use body::{BadChunk, BodyDecoder, BodyEnd, ChunkParser, after_chunk, write_chunk_size};
pub use head::{HeadFault, HeadSplitter};
pub use proxy_protocol::{BadProxyHeader, ProxyHeader};
pub use request::{PlainRequest, with_escaped_target, write_request_head};
pub use response::{BadResponse, OutgoingResponse, ResponseHead};
