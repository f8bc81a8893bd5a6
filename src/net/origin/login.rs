//! Logins that belong to a connection and not to a request: NTLM, and Negotiate (RFC 4559).
//!
//! After one of these, an origin serves every request on that connection as the same user.

use std::net::IpAddr;
use std::sync::Arc;

use crate::message::Headers;

/// A scheme counts if it starts like one of these, so that no odd spacing or variant such as `Nego2` hides it.
const CONNECTION_SCHEMES: [&[u8]; 4] = [b"ntlm", b"nego", b"kerberos", b"pku2u"];

/// Who has begun a login. A front end's connection carries the requests of many clients.
#[derive(PartialEq, Eq, Hash)]
pub struct LoginOwner {
    /// The serial number of the connection to robotgate.
    pub connection: u64,
    pub client: IpAddr,
    pub site: Arc<str>,
}

/// Whether a request may log in the connection over which it is sent.
pub fn logs_in_connection(headers: Headers) -> bool {
    let logs_in = |name| headers.get_all(name).any(|line| items(line).any(has_connection_scheme));
    logs_in("authorization") || logs_in("proxy-authorization")
}

/// Whether a 401 asks for the next step of such a login. Its challenge then has a token.
pub fn continues_login(headers: Headers) -> bool {
    let mut challenges = headers.get_all("www-authenticate").flat_map(items);
    challenges.any(|challenge| has_connection_scheme(challenge) && challenge.iter().any(u8::is_ascii_whitespace))
}

fn items(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

fn has_connection_scheme(value: &[u8]) -> bool {
    CONNECTION_SCHEMES
        .iter()
        .any(|scheme| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{HeaderLine, HeaderList};

    fn holds(test: fn(Headers) -> bool, name: &str, value: &str) -> bool {
        test(
            HeaderList::from_iter(["Basic YQ==", value].map(|value| HeaderLine { name, value: value.as_bytes() }))
                .headers(),
        )
    }

    #[test]
    fn every_spelling_of_a_connections_login_is_found() {
        for value in
            ["NTLM TlRM", "ntlm\tTlRM", " NEGOTIATE YII=", "Kerberos YII=", "Nego2 YII=", "Basic YQ==, NTLM TlRM"]
        {
            assert!(holds(logs_in_connection, "AUTHORIZATION", value), "{value}");
            assert!(holds(logs_in_connection, "Proxy-Authorization", value), "{value}");
        }
        for value in ["Bearer ntlm", "Digest username=\"negotiate\"", ""] {
            assert!(!holds(logs_in_connection, "Authorization", value), "{value}");
        }
    }

    #[test]
    fn only_a_challenge_with_a_token_continues_a_login() {
        let challenges = ["NTLM TlRM", "Negotiate oYE=", "Negotiate, NTLM", "Basic realm=\"ntlm x\""];
        assert_eq!(
            challenges.map(|value| holds(continues_login, "WWW-Authenticate", value)),
            [true, true, false, false]
        );
    }
}
