//! What an operator types to find a refusal.

use ipnet::IpNet;

use crate::client::{network_of, parse_forwarded_entry};
use crate::message::{split_url, without_secrets};
use crate::policy::Ban;
use crate::stats::RefusalRecord;

pub enum Search {
    Network(IpNet),
    /// In lower case.
    Text(String),
}

impl Search {
    /// `None` for a blank text.
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        // A refusal's own sentence ends in a full stop. A device changes its IPv6 address within its /64.
        let address = parse_forwarded_entry(text.strip_suffix('.').unwrap_or(text).as_bytes()).map(network_of);
        if let Some(network) = address.or_else(|| text.parse().ok()) {
            return Some(Self::Network(network));
        }
        let target = split_url(text.as_bytes()).map(|(_, target)| target);
        let wanted = target.as_deref().unwrap_or(text.as_bytes());
        // A URL is pasted with its secrets, and recorded without them.
        let wanted = if wanted.starts_with(b"/") { without_secrets(wanted) } else { wanted.into() };
        (!text.is_empty()).then(|| Self::Text(String::from_utf8_lossy(&wanted).to_lowercase()))
    }

    pub fn finds_ban(&self, ban: &Ban) -> bool {
        match self {
            Self::Network(network) => network.contains(&ban.network) || ban.network.contains(network),
            Self::Text(text) => {
                format!("{} {}", ban.network, ban.evidence().unwrap_or_default()).to_lowercase().contains(text)
            }
        }
    }

    pub fn finds(&self, refusal: &RefusalRecord) -> bool {
        let text = match self {
            Self::Network(network) => return refusal.address.is_some_and(|address| network.contains(&address)),
            Self::Text(text) => text,
        };
        let address = refusal.address.map(|address| address.to_string()).unwrap_or_default();
        // A browser shows `é` where it sends `%C3%A9`.
        let shown_path = percent_encoding::percent_decode_str(&refusal.path).decode_utf8_lossy();
        let fields = [&*address, &refusal.client, &refusal.user_agent, &refusal.path, &shown_path];
        fields.iter().any(|field| field.to_lowercase().contains(text))
    }
}
