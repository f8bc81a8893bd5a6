//! Reads Web Bot Auth signatures: the profile of RFC 9421 with which crawlers sign their requests.

use http::HeaderName;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sfv::{BareItem, Dictionary, FieldType, InnerList, Item, List, ListEntry, Parameters, Parser};
use url::form_urlencoded;

use super::headers::Headers;
use super::headers::names::{COOKIE, FORWARDED_HOST, FORWARDED_PROTO};
use super::request::{Request, Scheme};
use crate::client::SignatureCheck;

const SIGNATURE: &str = "signature";
const SIGNATURE_INPUT: &str = "signature-input";
const SIGNATURE_AGENT: &str = "signature-agent";
/// From our nginx snippet, whose X-Forwarded-Host has no port.
const FORWARDED_AUTHORITY: &str = "x-forwarded-authority";

/// These bound the work that a request can cause.
const MAX_HEADER_BYTES: usize = 4096;
const MAX_SIGNATURES: usize = 2;
const MAX_COMPONENTS: usize = 32;

/// What forms escape, and with it RFC 9421 section 2.2.8.
const ESCAPED_IN_PARAMETER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');

/// One signature, not yet checked.
pub struct Signature {
    /// The URL in `Signature-Agent` that it covers.
    pub agent: String,
    pub key_id: String,
    /// In seconds since 1970.
    pub created: i64,
    pub expires: i64,
    pub bytes: Vec<u8>,
    input: InnerList,
}

impl<'a> Request<'a> {
    /// Empty for a request that has no signature of this profile.
    pub fn signatures(&self) -> Vec<Result<Signature, SignatureCheck>> {
        let Some(headers) = self.headers.filter(|headers| headers.contains(SIGNATURE_AGENT)) else {
            return Vec::new();
        };
        let Some((inputs, signatures)) = dictionary(headers, SIGNATURE_INPUT).zip(dictionary(headers, SIGNATURE))
        else {
            return vec![Err(SignatureCheck::Malformed)];
        };
        let ours = inputs.into_iter().filter_map(|(label, input)| match input {
            ListEntry::InnerList(input) if text(input.params.get("tag")) == Some("web-bot-auth") => {
                Some((label, input))
            }
            _ => None,
        });
        ours.take(MAX_SIGNATURES).map(|(label, input)| Signature::new(input, signatures.get(&label), headers)).collect()
    }

    /// What the client may have addressed, with its port, the likeliest first. Anyone can write these.
    pub fn authorities(&self) -> impl Iterator<Item = &'a [u8]> {
        let forwarded = [FORWARDED_AUTHORITY, FORWARDED_HOST].map(|name| self.header(name));
        forwarded.into_iter().flatten().filter(|_| self.is_behind_a_proxy).chain([self.authority])
    }

    fn signed_scheme(&self) -> &'static str {
        match self.header(FORWARDED_PROTO).filter(|_| self.is_behind_a_proxy) {
            Some(scheme) if !scheme.starts_with(b"https") => "http",
            None if self.scheme == Scheme::Http => "http",
            _ => "https",
        }
    }
}

impl Signature {
    fn new(input: InnerList, signature: Option<&ListEntry>, headers: Headers) -> Result<Self, SignatureCheck> {
        let covers = |name| input.items.iter().find(|item| text(Some(&item.bare_item)) == Some(name));
        let agent = covers("signature-agent").filter(|_| covers("@authority").or(covers("@target-uri")).is_some());
        let agent = agent_url(agent.ok_or(SignatureCheck::BadCoverage)?, headers);
        let time = |name| input.params.get(name)?.as_integer().map(i64::from);
        let is_ed25519 = input.params.get("alg").is_none_or(|algorithm| text(Some(algorithm)) == Some("ed25519"));
        let complete = || {
            Some(Self {
                agent: agent?,
                key_id: text(input.params.get("keyid"))?.into(),
                created: time("created")?,
                expires: time("expires")?,
                bytes: bare_item(signature?)?.as_byte_sequence()?.into(),
                input: input.clone(),
            })
        };
        complete().filter(|_| is_ed25519 && input.items.len() <= MAX_COMPONENTS).ok_or(SignatureCheck::Malformed)
    }

    /// The text that was signed: RFC 9421 section 2.5. `None` if a component is repeated, missing or unknown.
    pub fn base(&self, request: &Request, authority: &[u8]) -> Option<Vec<u8>> {
        let mut base = Vec::new();
        for (place, component) in self.input.items.iter().enumerate() {
            if self.input.items[..place].contains(component) {
                return None;
            }
            let value = component_value(component, request, authority)?;
            base.extend([component.serialize().as_bytes(), b": ", &value, b"\n"].concat());
        }
        let parameters = vec![ListEntry::InnerList(self.input.clone())].serialize()?;
        base.extend([b"\"@signature-params\": ", parameters.as_bytes()].concat());
        Some(base)
    }
}

/// The old form of the header is one string. The new one is a dictionary, of which a signature covers one member.
fn agent_url(component: &Item, headers: Headers) -> Option<String> {
    let agent = match text(component.params.get("key")) {
        Some(key) => bare_item(dictionary(headers, SIGNATURE_AGENT)?.get(key)?)?.clone(),
        None => whole_agent(&short_value(headers, SIGNATURE_AGENT)?)?,
    };
    text(Some(&agent)).map(Into::into)
}

fn whole_agent(value: &[u8]) -> Option<BareItem> {
    if value.starts_with(b"\"") {
        return Some(Parser::new(value).parse::<Item>().ok()?.bare_item);
    }
    let members: Dictionary = Parser::new(value).parse().ok()?;
    bare_item(members.values().next().filter(|_| members.len() == 1)?).cloned()
}

fn component_value(component: &Item, request: &Request, authority: &[u8]) -> Option<Vec<u8>> {
    let name = text(Some(&component.bare_item))?;
    let parameters = &component.params;
    match name {
        "@query-param" if parameters.len() == 1 => query_parameter(request.target, text(parameters.get("name"))?),
        _ if name.starts_with('@') => derived_value(name, request, authority).filter(|_| parameters.is_empty()),
        _ => field_value(request.headers?, HeaderName::from_lowercase(name.as_bytes()).ok()?.as_str(), parameters),
    }
}

/// RFC 9421 section 2.1. `req` is for responses, and `tr` for trailers, which come after a request is judged.
fn field_value(headers: Headers, name: &str, parameters: &Parameters) -> Option<Vec<u8>> {
    let is_set = |flag| parameters.get(flag).and_then(BareItem::as_boolean) == Some(true);
    let serialised = match (parameters.len(), text(parameters.get("key"))) {
        (0, _) => return joined_value(headers, name),
        (count, Some(key)) if count == 1 || count == 2 && is_set("sf") => {
            vec![dictionary(headers, name)?.swap_remove(key)?].serialize()
        }
        // The field's type is not known here. But what parses as more than one type is written alike as each.
        (1, _) if is_set("sf") => match Parser::new(&short_value(headers, name)?).parse::<List>() {
            Ok(list) => list.serialize(),
            Err(_) => dictionary(headers, name)?.serialize(),
        },
        (1, _) if is_set("bs") => {
            let lines = headers.get_all(name).map(|line| Item::new(line.trim_ascii().to_vec()));
            lines.map(ListEntry::Item).collect::<List>().serialize()
        }
        _ => None,
    };
    serialised.map(String::into_bytes)
}

/// `None` unless the query has it exactly once.
fn query_parameter(target: &[u8], escaped_name: &str) -> Option<Vec<u8>> {
    let (query, name) =
        (&target[memchr::memchr(b'?', target)? + 1..], percent_decode_str(escaped_name).decode_utf8().ok()?);
    let mut values = form_urlencoded::parse(query).filter(|(other, _)| *other == name).map(|(_, value)| value);
    let value = values.next().filter(|_| values.next().is_none())?;
    Some(utf8_percent_encode(&value, ESCAPED_IN_PARAMETER).to_string().into())
}

fn derived_value(name: &str, request: &Request, authority: &[u8]) -> Option<Vec<u8>> {
    let scheme = request.signed_scheme();
    let usual_port: &[u8] = if scheme == "http" { b":80" } else { b":443" };
    let authority = authority.strip_suffix(usual_port).unwrap_or(authority).to_ascii_lowercase();
    let (path, query) = request.target.split_at(memchr::memchr(b'?', request.target).unwrap_or(request.target.len()));
    Some(match name {
        "@authority" => authority,
        "@method" => request.method.into(),
        "@path" => path.into(),
        "@query" if query.is_empty() => "?".into(),
        "@query" => query.into(),
        "@request-target" => request.target.into(),
        "@scheme" => scheme.into(),
        "@target-uri" => [scheme.as_bytes(), b"://", &authority, request.target].concat(),
        _ => return None,
    })
}

fn joined_value(headers: Headers, name: &str) -> Option<Vec<u8>> {
    let lines: Vec<&[u8]> = headers.get_all(name).map(<[u8]>::trim_ascii).collect();
    // HTTP/2 may have split the one line that was signed.
    let separator: &[u8] = if name == COOKIE { b"; " } else { b", " };
    (!lines.is_empty()).then(|| lines.join(separator))
}

fn short_value(headers: Headers, name: &str) -> Option<Vec<u8>> {
    joined_value(headers, name).filter(|value| value.len() <= MAX_HEADER_BYTES)
}

fn dictionary(headers: Headers, name: &str) -> Option<Dictionary> {
    Parser::new(&short_value(headers, name)?).parse().ok()
}

fn bare_item(entry: &ListEntry) -> Option<&BareItem> {
    if let ListEntry::Item(item) = entry { Some(&item.bare_item) } else { None }
}

fn text(item: Option<&BareItem>) -> Option<&str> {
    Some(item?.as_string()?.as_str())
}
