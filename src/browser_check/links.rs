//! What the steps of the check carry along about a visitor's first request, in signed links and in one brief cookie.

use std::fmt::Write;

use data_encoding::BASE64URL_NOPAD;
use memchr::memmem;

use super::passes::{Signer, arrival_cookie, arrival_in, cookie_digest, random_id};
use crate::message::names::REFERER;
use crate::message::{FirstHeaders, Request, Source};
use crate::time::Micros;

pub(super) const CHECK_PATHS: &str = "/.robotgate/";

/// In the page it stands three times, and the whole must fit into nginx's buffers.
pub(super) const MAX_CHECKED_TARGET_BYTES: usize = 1800;

/// A longer one is cut.
const MAX_REFERER_BYTES: usize = 400;

/// A tab may stay open for a while before its button is pressed.
pub(super) const LINK_LIFE: Micros = Micros::from_seconds(86_400);

/// From the last step to the page, with a wait for a place.
pub(super) const ARRIVAL_LIFE: Micros = Micros::from_seconds(30);

const USUAL_URL_BYTES: usize = 384;

const FETCH_SITES: [&str; 4] = ["cross-site", "none", "same-origin", "same-site"];

#[derive(Clone)]
pub(super) struct Link {
    pub to: Vec<u8>,
    pub arrival: Arrival,
    /// The digest of the cookies that the first request had. `None` where further ones would be no danger.
    pub cookies: Option<String>,
    /// Set if the request had its own URL as Referer, as in a loop: when it came, in seconds since 1970.
    pub repeated_at: Option<i64>,
}

/// How a visitor came to the check's page.
#[derive(Clone)]
pub struct Arrival {
    /// Of this showing of the page.
    pub id: u64,
    pub(super) source: Source,
    pub headers: FirstHeaders,
}

impl Link {
    pub fn of(request: &Request) -> Self {
        let (source, referer) = (request.source(), request.header(REFERER));
        let headers = FirstHeaders {
            referer: referer.map(|referer| referer[..referer.len().min(MAX_REFERER_BYTES)].into()),
            fetch_site: request.header("sec-fetch-site").and_then(known_fetch_site),
        };
        Self {
            to: request.target.into(),
            arrival: Arrival { id: random_id(), source, headers },
            cookies: (source != Source::OwnSite).then(|| cookie_digest(request.headers)),
            repeated_at: request.is_its_own_referer().then(|| request.time.wall.as_second()),
        }
    }
}

impl Arrival {
    fn write_query(&self, query: &mut String) {
        let source = match self.source {
            Source::OwnSite => "0",
            Source::OtherSite => "1",
            Source::Unknown => "",
        };
        _ = write!(query, "n={:x}", self.id);
        query.extend(["&x=", source, "&s=", self.headers.fetch_site.unwrap_or_default(), "&from="]);
        BASE64URL_NOPAD.encode_append(self.headers.referer.as_deref().unwrap_or_default(), query);
    }

    fn parse(query: &[u8]) -> Option<Self> {
        let source = match parameter(query, "x") {
            b"0" => Source::OwnSite,
            b"1" => Source::OtherSite,
            _ => Source::Unknown,
        };
        let referer =
            Some(BASE64URL_NOPAD.decode(parameter(query, "from")).ok()?).filter(|referer| !referer.is_empty());
        let headers = FirstHeaders { referer, fetch_site: known_fetch_site(parameter(query, "s")) };
        Some(Self { id: id_in(query)?, source, headers })
    }
}

impl Signer<'_> {
    pub(super) fn url_of(self, step: &str, link: &Link) -> String {
        let cookies = link.cookies.iter().map(|cookies| format!("&c={cookies}-"));
        let rest: String = cookies.chain(link.repeated_at.map(|second| format!("&r={second}"))).collect();
        self.signed_url(step, link, &rest)
    }

    /// A press needs no watch for further cookies, or for a loop.
    pub(super) fn url_of_button(self, link: &Link) -> String {
        self.signed_url("continue", link, "")
    }

    fn signed_url(self, step: &str, link: &Link, rest_of_query: &str) -> String {
        let mut url = String::with_capacity(USUAL_URL_BYTES);
        url.extend([CHECK_PATHS, step, "?"]);
        let query_start = url.len();
        url += "to=";
        BASE64URL_NOPAD.encode_append(&link.to, &mut url);
        url += "&";
        link.arrival.write_query(&mut url);
        url += rest_of_query;
        let token = self.sign(step, &[&url.as_bytes()[query_start..]], LINK_LIFE);
        url + "&t=" + &token
    }

    pub(super) fn read_link(self, step: &str, query: &[u8]) -> Option<Link> {
        let signed = self.signed_part(query, step, &[])?;
        let text = |name| str::from_utf8(parameter(signed, name)).unwrap_or_default();
        Some(Link {
            to: BASE64URL_NOPAD.decode(parameter(signed, "to")).ok()?,
            arrival: Arrival::parse(signed)?,
            cookies: text("c").strip_suffix('-').map(Into::into),
            repeated_at: text("r").parse().ok(),
        })
    }

    /// The value of `Set-Cookie` with which the request for the page brings the first request's headers back.
    pub(super) fn arrival_cookie(self, link: &Link) -> String {
        let mut query = String::new();
        link.arrival.write_query(&mut query);
        let token = self.sign("arrival", &[query.as_bytes(), &link.to], ARRIVAL_LIFE);
        arrival_cookie(&link.to, &format!("{query}&t={token}"), ARRIVAL_LIFE)
    }

    /// `None` unless the request has just come through the check.
    pub fn arrival_of(self, request: &Request) -> Option<Arrival> {
        let cookie = arrival_in(request.headers?, request.target).filter(|_| request.method == "GET")?;
        let arrival = Arrival::parse(self.signed_part(cookie, "arrival", &[request.target])?)?;
        // Another site may send the browser here while the cookie lasts, and must not be taken for this one.
        (request.source() != Source::OtherSite || arrival.source != Source::OwnSite).then_some(arrival)
    }

    /// What stands before a valid token.
    fn signed_part<'q>(self, query: &'q [u8], purpose: &str, further_facts: &[&[u8]]) -> Option<&'q [u8]> {
        let (signed, rest) = query.split_at(memmem::find(query, b"&t=")?);
        self.accepts(parameter(rest, "t"), purpose, &[&[signed], further_facts].concat()).then_some(signed)
    }
}

fn known_fetch_site(value: &[u8]) -> Option<&'static str> {
    FETCH_SITES.into_iter().find(|known| known.as_bytes() == value)
}

pub(super) fn id_in(query: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(parameter(query, "n")).ok()?, 16).ok()
}

/// Our own values need no decoding. A missing one is empty.
pub(super) fn parameter<'a>(query: &'a [u8], name: &str) -> &'a [u8] {
    let mut pairs = query.split(|byte| *byte == b'&');
    pairs.find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).unwrap_or_default()
}
