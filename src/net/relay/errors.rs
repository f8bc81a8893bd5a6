//! pingora's errors, as the failures that the handlers know.

use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{BError, Error, ErrorType, RetryType};

use crate::handlers::Failure;

pub fn connect_failure(server: &HttpPeer, error: &Error) -> Failure {
    let timed_out = matches!(error.etype, ErrorType::ConnectTimedout | ErrorType::TLSHandshakeTimedout);
    Failure::Unreachable { cause: format!("{}: {}", server._address, cause_of(error)), timed_out }
}

pub fn header_write_failure(error: BError) -> Failure {
    match error.etype {
        ErrorType::WriteTimedout => Failure::OriginTimeout,
        _ => Failure::Broken { cause: cause_of(&error), had_closed: true },
    }
}

pub fn origin_failure(error: BError) -> Failure {
    Failure::Broken { cause: cause_of(&error), had_closed: error.retry == RetryType::ReusedOnly }
}

fn cause_of(error: &Error) -> String {
    error.root_cause().to_string().trim().to_owned()
}
