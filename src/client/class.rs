//! The words in which clients are described: their class, their purpose, and how far their name is proven.

use std::fmt;
use std::hash::Hash;
use std::str::FromStr;

use enum_map::Enum;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use crate::diagnostic::Mistake;
use crate::robots::ContentUse;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Enum, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    Search,
    Ai,
    Crawler,
    Fetcher,
    #[default]
    Script,
    Browser,
}

impl Class {
    pub const ALL: [Self; 6] = [Self::Search, Self::Ai, Self::Crawler, Self::Fetcher, Self::Script, Self::Browser];

    /// Those that roam of their own accord, and that `*` binds unless a site says otherwise.
    pub const ROBOTS: [Self; 3] = [Self::Search, Self::Ai, Self::Crawler];

    pub fn is_robot(self) -> bool {
        Self::ROBOTS.contains(&self)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn with_article(self) -> &'static str {
        match self {
            Self::Search => "a search engine",
            Self::Ai => "an AI crawler",
            Self::Crawler => "a crawler",
            Self::Fetcher => "a fetcher",
            Self::Script => "a script",
            Self::Browser => "a browser",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Search => "search engines",
            Self::Ai => "AI crawlers",
            Self::Crawler => "crawlers",
            Self::Fetcher => "fetchers",
            Self::Script => "scripts",
            Self::Browser => "browsers",
        }
    }

    /// What a report calls the clients of this class that give no name.
    pub fn unnamed(self) -> &'static str {
        match self {
            Self::Search => "(unnamed search engine)",
            Self::Ai => "(unnamed AI crawler)",
            Self::Crawler => "(unnamed crawler)",
            Self::Fetcher => "(unnamed fetcher)",
            Self::Script => "(scripts)",
            Self::Browser => "(browsers)",
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Class {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let known = Self::ALL.into_iter().find(|class| class.as_str() == text);
        known.ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is not a class"),
                format!("choose from {}", Self::ALL.map(Self::as_str).join(", ")),
            )
        })
    }
}

/// Whether a client's address bears out its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Enum)]
#[serde(rename_all = "lowercase")]
pub enum Verification {
    /// There is no way to verify this client, or none that is switched on.
    #[serde(rename = "unknown")]
    Unchecked,
    /// There is a way, and it has neither confirmed the name nor ruled it out.
    Unknown,
    Verified,
    Impostor,
}

/// A verification, and how much it rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proof {
    pub verification: Verification,
    /// It rests only on the networks in the registry, which may be out of date.
    pub is_by_known_networks: bool,
}

impl From<Verification> for Proof {
    fn from(verification: Verification) -> Self {
        Self { verification, is_by_known_networks: false }
    }
}

impl Verification {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unchecked | Self::Unknown => "unknown",
            Self::Verified => "verified",
            Self::Impostor => "impostor",
        }
    }
}

/// What a crawler does with the pages that it fetches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Purpose {
    Search,
    AiTraining,
    /// An index from which an AI product cites pages.
    AiSearch,
    /// It fetches a page for an assistant, when a person asks.
    AiInput,
    Seo,
    /// Such as an archive or research. No preset and no signal covers it.
    Other,
}

impl Purpose {
    /// Those that `robots_add` takes.
    pub const PRESETS: [Self; 4] = [Self::AiTraining, Self::AiSearch, Self::AiInput, Self::Seo];

    /// What a content signal calls it, if anything.
    pub fn content_use(self) -> Option<ContentUse> {
        match self {
            Self::Search | Self::AiSearch => Some(ContentUse::Search),
            Self::AiTraining => Some(ContentUse::AiTraining),
            Self::AiInput => Some(ContentUse::AiInput),
            Self::Seo | Self::Other => None,
        }
    }
}

/// What became of a request's signature.
///
/// Only a verified one changes anything. A clock or a proxy can break the others, so they make no impostor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignatureCheck {
    Verified,
    Malformed,
    UnknownAgent,
    UnknownKey,
    /// It does not cover the host and the agent, or it covers something that the request lacks.
    BadCoverage,
    OutOfDate,
    Mismatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Enum, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SignatureResult {
    Verified,
    Invalid,
    /// Its key is not known here.
    Unverified,
}

impl SignatureCheck {
    pub fn result(self) -> SignatureResult {
        match self {
            Self::Verified => SignatureResult::Verified,
            Self::UnknownAgent | Self::UnknownKey => SignatureResult::Unverified,
            Self::Malformed | Self::BadCoverage | Self::OutOfDate | Self::Mismatch => SignatureResult::Invalid,
        }
    }
}
