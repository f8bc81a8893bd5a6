//! Why no certificate came, and what the operator can do about it.

use instant_acme::Error;

use crate::diagnostic::Mistake;
use crate::text::printable;

const MAX_CAUSE_BYTES: usize = 600;

pub fn describe(error: &anyhow::Error) -> String {
    let (cause, remedy) = match error.downcast_ref() {
        Some(Error::Api(problem)) => {
            let kind = problem.r#type.as_deref().and_then(|kind| kind.rsplit(':').next()).unwrap_or_default();
            (format!("the CA says: {}", problem.detail.as_deref().unwrap_or(kind)), remedy_for(kind))
        }
        Some(Error::Other(_)) => (
            format!("the CA cannot be reached: {}", error.root_cause()),
            "check the network, and `directory` and `ca` under [acme]",
        ),
        Some(Error::Json(_)) => {
            ("the CA's answer is not ACME".into(), "check `directory` under [acme], or wait if the CA has an outage")
        }
        _ => (format!("{error:#}"), ""),
    };
    Mistake::new(printable(cause.as_bytes(), MAX_CAUSE_BYTES), remedy).to_string()
}

/// By the types of RFC 8555 section 6.7.
fn remedy_for(kind: &str) -> &'static str {
    match kind {
        "dns" => "give each of the site's hosts an A or AAAA record for this server",
        "connection" => {
            "open port 80 to the internet, and have a proxy listener on it, for IPv6 too if there is an AAAA record"
        }
        "unauthorized" | "incorrectResponse" => {
            "another server has answered; have each host, and /.well-known/acme-challenge/ on port 80, lead to this robotgate"
        }
        "caa" => "allow this CA in the domain's CAA record",
        "rateLimited" => "robotgate waits for as long as the CA asks",
        "rejectedIdentifier" | "unsupportedIdentifier" | "malformed" => {
            "check that each of the site's hosts is a public name"
        }
        "invalidContact" | "unsupportedContact" => "correct `email` under [acme]",
        "externalAccountRequired" => "choose a CA that needs no external account",
        _ => "",
    }
}
