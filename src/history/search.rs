//! What an operator types or pastes to find a refusal.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::client::{network_of, parse_forwarded_entry};
use crate::message::{split_url, without_secrets, without_secrets_in_urls};
use crate::policy::Ban;
use crate::stats::RefusalRecord;

pub struct Search {
    /// All that was typed, or an address within it, as in the text of a refusal.
    network: Option<IpNet>,
    /// In lower case. `None` where there was only a network.
    text: Option<String>,
}

impl Search {
    /// `None` for a blank text.
    pub fn new(text: &str) -> Option<Self> {
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        // A device changes its IPv6 address within its /64.
        if let Some(network) = parse_forwarded_entry(text.as_bytes()).map(network_of).or_else(|| text.parse().ok()) {
            return Some(Self { network: Some(network), text: None });
        }
        let target = split_url(text.as_bytes()).map(|(_, target)| target);
        // A URL is pasted with its secrets, and recorded without them.
        let (network, wanted) = match target.as_deref().unwrap_or(text.as_bytes()) {
            path @ [b'/', ..] => (None, String::from_utf8_lossy(&without_secrets(path)).into_owned()),
            _ => (address_within(text).map(network_of), without_secrets_in_urls(text)),
        };
        Some(Self { network, text: Some(wanted.to_lowercase()) })
    }

    pub fn finds_ban(&self, ban: &Ban) -> bool {
        let description = || format!("{} {}", ban.network, ban.evidence().unwrap_or_default()).to_lowercase();
        self.network.is_some_and(|network| network.contains(&ban.network) || ban.network.contains(&network))
            || self.text.as_ref().is_some_and(|text| description().contains(text))
    }

    pub fn finds(&self, refusal: &RefusalRecord) -> bool {
        if self.network.zip(refusal.address).is_some_and(|(network, address)| network.contains(&address)) {
            return true;
        }
        let Some(text) = &self.text else { return false };
        let address = refusal.address.map(|address| address.to_string()).unwrap_or_default();
        // A browser shows `é` where it sends `%C3%A9`, and leaves out the scheme.
        let shown_path = percent_encoding::percent_decode_str(&refusal.path).decode_utf8_lossy();
        let url = format!("{}{}", refusal.host, refusal.path);
        let fields = [&*address, &refusal.client, &refusal.user_agent, &url, &refusal.path, &shown_path, &refusal.rule];
        // Without an address, the sentence of a refusal tells only its rule.
        let quotes_its_rule = self.network.is_none()
            && !refusal.rule.is_empty()
            && text.contains(&format!("{})", refusal.rule.to_lowercase()));
        quotes_its_rule || fields.iter().any(|field| is_found_in(&field.to_lowercase(), text))
    }
}

/// A long field is recorded without its end.
fn is_found_in(field: &str, text: &str) -> bool {
    const LEAST_OVERLAP: usize = 40;
    let ends_in_the_text = |start: &str| {
        let mut ends = start.char_indices().map(|(at, _)| &start[at..]).take_while(|end| end.len() >= LEAST_OVERLAP);
        text.contains(start) || ends.any(|end| text.starts_with(end))
    };
    field.contains(text)
        || field.strip_suffix("...").filter(|start| start.len() >= LEAST_OVERLAP).is_some_and(ends_in_the_text)
}

/// A version, as in `Chrome/140.0.0.0`, is no address. A search box drops the line breaks between pasted sentences.
fn address_within(text: &str) -> Option<IpAddr> {
    let words = text.split(|letter: char| letter.is_whitespace() || "\"',;()<>[]\\".contains(letter));
    words.into_iter().find_map(|word| {
        let ends = word.match_indices('.').map(|(at, _)| at).chain([word.len()]).rev();
        ends.into_iter().find_map(|end| word[..end].parse().ok()).filter(|address: &IpAddr| !address.is_unspecified())
    })
}
