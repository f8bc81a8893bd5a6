//! Parts of a line in which each site puts what it likes, so that only a value's shape tells what it is.

use std::net::IpAddr;
use std::time::Duration;

use crate::client::parse_forwarded_entry;

#[derive(Default)]
pub struct Found<'a> {
    pub host: Option<&'a [u8]>,
    pub address: Option<IpAddr>,
    pub forwarded_for: Option<&'a [u8]>,
    pub user_agent: Option<&'a [u8]>,
    pub duration: Option<Duration>,
}

impl<'a> Found<'a> {
    /// The start of a combined line: `[HOST] ADDRESS - USER`. The address may be all of X-Forwarded-For, or be
    /// followed by it in brackets.
    pub fn read_who(&mut self, who: &'a [u8]) {
        // A client chooses its user name, so nothing is taken from there.
        let who = &who[..who.windows(3).position(|three| three == b" - ").unwrap_or(who.len())];
        let (first, rest) = split_word(who);
        let second = split_word(rest).0;
        let starts_with_host = !first.ends_with(b",") && is_address(second.strip_suffix(b",").unwrap_or(second));
        let who = if starts_with_host { rest } else { who };
        self.host = starts_with_host.then_some(first);
        match split_word(who) {
            (address, _) if address.ends_with(b",") => self.forwarded_for = Some(who),
            (address, rest) => {
                self.address = parse_forwarded_entry(address);
                self.forwarded_for = rest.strip_prefix(b"(").and_then(|inner| inner.strip_suffix(b")"));
            }
        }
    }

    /// The end of a combined line. nginx's own packages add X-Forwarded-For, and Traefik ends with a duration.
    pub fn read_more(&mut self, more: &'a [u8]) {
        let quoted = more.strip_prefix(b" \"").and_then(|inner| inner.split(|byte| *byte == b'"').next());
        self.forwarded_for = self.forwarded_for.or(quoted.filter(|text| is_address_list(text)));
        let digits = more.strip_suffix(b"ms").and_then(|rest| rest.rsplit(|byte| *byte == b' ').next());
        self.duration = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).map(Duration::from_millis);
    }

    /// HAProxy's `{example.org|GPTBot/1.2}`. The User-Agent is the longest capture that is nothing else.
    pub fn read_captures(&mut self, captures: &'a [u8]) {
        for capture in captures.split(|byte| *byte == b'|') {
            let is_host = capture.contains(&b'.')
                && capture.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-:".contains(byte));
            let is_referer = capture.starts_with(b"http://") || capture.starts_with(b"https://");
            if is_address_list(capture) {
                self.forwarded_for = Some(capture);
            } else if is_host && self.host.is_none() {
                self.host = Some(capture);
            } else if !is_referer && capture.len() > self.user_agent.map_or(0, <[u8]>::len) {
                self.user_agent = Some(capture);
            }
        }
    }
}

fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    text.iter().position(|byte| *byte == b' ').map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}

fn is_address(word: &[u8]) -> bool {
    word.len() > 1 && parse_forwarded_entry(word).is_some()
}

/// Only the last entry must be an address, since the client may have written the others. One with a port is an
/// upstream's or a host's.
fn is_address_list(text: &[u8]) -> bool {
    let last = text.rsplit(|byte| *byte == b',').next().unwrap_or_default().trim_ascii();
    str::from_utf8(last).is_ok_and(|last| last.parse::<IpAddr>().is_ok())
}
