//! The rules about HTTP headers. They read header lines and name changes, so any transport can use them.

mod browser;
mod forwarding;
mod head;
mod headers;
mod hop_by_hop;
pub mod http1;
mod loop_detection;
mod request;
mod response;
mod secret_words;
mod secrets;
mod secrets_in_text;
mod signature;
#[cfg(test)]
mod tests;
mod words;

pub use browser::{RequestKind, Source, claims_a_major_browser, claims_chrome};
pub use forwarding::{FirstHeaders, Forwarding, Hop, IdentityHeaders, OutgoingRequest, OwnMarks, Peer};
pub use head::{RequestHead, RequestUrl, extension_of, is_tracking_key, normal_host, split_target, split_url};
pub use headers::{HeaderEdits, HeaderLine, HeaderList, Headers, best_item, cookies, lines_of, list_items, names};
pub use hop_by_hop::{Framing, asks_for_websocket};
pub use loop_detection::LoopMark;
pub use request::{RefusalFormat, Request, Scheme};
pub use response::{is_download, is_event_stream, is_page};
pub use secrets::{recorded_url, remove_secrets, secrets_in, without_secrets};
pub use secrets_in_text::{recorded_line, recorded_user_agent, without_secrets_in_urls};
pub use signature::Signature;
pub use words::{ByteSet, WordSet, has_prefix};
