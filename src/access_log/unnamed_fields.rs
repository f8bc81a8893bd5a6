//! Parts of a line in which each site puts what it likes, so that only a value's shape tells what it is.

use std::net::IpAddr;
use std::sync::LazyLock;

use super::field::{Field, Fields, Meaning, Unit};
use super::format::LogFormat;
use crate::client::parse_forwarded_entry;
use crate::message::normal_host;

/// The client's address is among so many words at the start of a line.
const MAX_WORDS_BEFORE_USER: usize = 6;

/// What ingress-nginx writes after the User-Agent. Its older versions have one pair of brackets.
static INGRESS_NGINX: LazyLock<[LogFormat; 2]> = LazyLock::new(|| {
    ["[$_] [$_]", "[$_]"].map(|names| {
        let format = format!(" $_ $request_time {names} $_ $_ $upstream_response_time $_ $_");
        LogFormat::compile(&format).expect("our own formats are valid")
    })
});

#[derive(Default)]
pub struct Found<'a> {
    pub host: Option<&'a [u8]>,
    pub address: Option<IpAddr>,
    pub forwarded_for: Option<&'a [u8]>,
    pub user_agent: Option<&'a [u8]>,
    pub referer: Option<&'a [u8]>,
    pub duration: Option<(&'a [u8], Unit)>,
    /// It is there but blank if the origin was not asked.
    pub origin_time: Option<(&'a [u8], Unit)>,
}

/// Reads a client's address, which Apache's `%a:%{remote}p` gives with a port and no brackets.
#[derive(Default)]
pub struct AddressParser {
    /// As the last address had that could tell. By itself, `2001:db8::1:8080` cannot.
    has_ports: bool,
}

impl AddressParser {
    pub fn parse(&mut self, word: &[u8]) -> Option<IpAddr> {
        match parse_forwarded_entry(word) {
            Some(address @ IpAddr::V4(_)) => {
                self.has_ports = word.contains(&b':');
                Some(address)
            }
            Some(address) => before_port(word).filter(|_| self.has_ports && !word.contains(&b']')).or(Some(address)),
            None => before_port(word).inspect(|_| self.has_ports = true),
        }
    }
}

impl<'a> Found<'a> {
    /// The start of a combined line: `[HOST [PORT]] ADDRESS - USER`, or lighttpd's `ADDRESS HOST USER`. The address
    /// may be all of X-Forwarded-For, or be followed by it in brackets.
    pub fn read_who(&mut self, who: &'a [u8], addresses: &mut AddressParser) {
        // A client chooses its user name, so nothing is taken from there.
        let user = who.windows(3).position(|three| three == b" - ").or_else(|| memchr::memrchr(b' ', who));
        let who = &who[..user.unwrap_or(who.len())];
        let Some(start) = start_of_client(who) else { return };
        let (before, client) = who.split_at(start);
        let names = || before.split(|byte| *byte == b' ').filter_map(as_host);
        self.host = names().find(|name| name.contains(&b'.')).or_else(|| names().next());
        match split_word(client) {
            (address, _) if address.ends_with(b",") => self.forwarded_for = Some(client),
            (address, rest) => {
                self.address = addresses.parse(address);
                self.forwarded_for = rest.strip_prefix(b"(").and_then(|inner| inner.strip_suffix(b")"));
                self.host = self.host.or_else(|| as_host(split_word(rest).0).filter(|name| name.contains(&b'.')));
            }
        }
    }

    /// The end of a combined line. nginx's own packages add X-Forwarded-For, and many sites add times or `name=value`.
    pub fn read_more(&mut self, more: &'a [u8]) {
        let quoted = more.strip_prefix(b" \"").and_then(|inner| inner.split(|byte| *byte == b'"').next());
        self.forwarded_for = self.forwarded_for.or(quoted.filter(|text| is_address_list(text)));
        if more.is_empty() {
            return;
        }
        let mut fields = Fields::default();
        if !INGRESS_NGINX.iter().any(|format| format.read(more, &mut fields)) {
            quoted_words(more).for_each(|word| read_word(word, &mut fields));
        }
        self.host = self.host.or(fields.get(Meaning::Host));
        self.forwarded_for = self.forwarded_for.or(fields.get(Meaning::ForwardedFor));
        self.duration = fields.with_unit(Meaning::Duration);
        let blank = fields.has(Meaning::OriginTime).then_some((&b""[..], Unit::ByForm));
        self.origin_time = fields.with_unit(Meaning::OriginTime).or(blank);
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
            } else if is_referer {
                self.referer = Some(capture);
            } else if capture.len() > self.user_agent.map_or(0, <[u8]>::len) {
                self.user_agent = Some(capture);
            }
        }
    }
}

/// Of two addresses at the start, the first is the server's.
fn start_of_client(who: &[u8]) -> Option<usize> {
    // Most lines have nothing else.
    if !who.contains(&b' ') {
        return Some(0);
    }
    let starts = std::iter::once(0).chain(memchr::memchr_iter(b' ', who).map(|space| space + 1));
    let word = |start: usize| split_word(&who[start..]).0;
    let mut addresses = starts.take(MAX_WORDS_BEFORE_USER).filter(|start| is_address(word(*start)));
    let first = addresses.next()?;
    let may_be_the_server = first == 0 && !word(0).ends_with(b",") && !who.contains(&b'(');
    addresses.next().filter(|_| may_be_the_server).or(Some(first))
}

/// OpenLiteSpeed writes `["example.org"]`. A port or a scheme is no host.
fn as_host(word: &[u8]) -> Option<&[u8]> {
    let name = match word {
        [b'[', b'"', name @ .., b'"', b']'] | [b'"', name @ .., b'"'] => name,
        [b'[', name @ .., b']'] if !is_address(word) => name,
        _ => word.strip_prefix(b"https://").or(word.strip_prefix(b"http://")).unwrap_or(word),
    };
    let is_other = matches!(name, b"http" | b"https") || name.iter().all(u8::is_ascii_digit);
    (!is_other && normal_host(name).is_some()).then_some(name)
}

/// A word after the User-Agent: `rt=0.250`, Traefik's `250ms`, or nginx's bare `0.250` or `example.org`.
fn read_word<'a>(word: &'a [u8], fields: &mut Fields<'a>) {
    let unquoted = |text: &'a [u8]| text.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(text);
    let is_number = |text: &[u8]| !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    let (name, value) = match (memchr::memchr(b'=', word), unquoted(word)) {
        (Some(at), _) => (str::from_utf8(&word[..at]).unwrap_or_default(), unquoted(&word[at + 1..])),
        (None, time @ [digits @ .., b'm', b's']) if is_number(digits) => ("duration", time),
        (None, time @ [whole @ .., b'.', a, b, c])
            if whole.len() < 6 && is_number(whole) && is_number(&[*a, *b, *c]) =>
        {
            // `$request_time $upstream_response_time` is the usual order.
            (if fields.has(Meaning::Duration) { "upstream_response_time" } else { "request_time" }, time)
        }
        (None, name) if is_domain(name) => ("server_name", name),
        _ => return,
    };
    Field::named(name).inspect(|field| fields.set(*field, value));
}

/// Not a version, a file, or an upstream with its port.
fn is_domain(word: &[u8]) -> bool {
    const FILE_EXTENSIONS: [&str; 4] = ["php", "html", "sock", "log"];
    let name = word.strip_suffix(b":443").or(word.strip_suffix(b":80")).unwrap_or(word);
    let Some((_, last)) = str::from_utf8(name).ok().and_then(|name| name.rsplit_once('.')) else { return false };
    let is_top_level =
        last.len() >= 2 && last.bytes().all(|byte| byte.is_ascii_lowercase()) || last.starts_with("xn--");
    is_top_level && !FILE_EXTENSIONS.contains(&last) && normal_host(name).is_some()
}

/// A space within quotes ends no word.
fn quoted_words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    text.split(move |byte| {
        is_quoted ^= *byte == b'"';
        *byte == b' ' && !is_quoted
    })
}

fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    text.iter().position(|byte| *byte == b' ').map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}

fn is_address(word: &[u8]) -> bool {
    let word = word.strip_suffix(b",").unwrap_or(word);
    parse_forwarded_entry(word).or_else(|| before_port(word)).is_some()
}

fn before_port(word: &[u8]) -> Option<IpAddr> {
    let (address, port) = str::from_utf8(word).ok()?.rsplit_once(':')?;
    port.parse::<u16>().ok().and(address.parse().ok())
}

/// Only the last entry must be an address, since the client may have written the others. One with a port is an
/// upstream's or a host's.
fn is_address_list(text: &[u8]) -> bool {
    let last = text.rsplit(|byte| *byte == b',').next().unwrap_or_default().trim_ascii();
    str::from_utf8(last).is_ok_and(|last| last.parse::<IpAddr>().is_ok())
}
