//! The lists and tables in a site's file that are about clients: `[exempt]`, `[[rates]]`, `[browser_check]`,
//! `[crowd]` and `robots_add`.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, Method};
use serde::{Deserialize, Serialize};

use super::deserialize::{at_least_one, deserialize_from_text, one_or_many};
use super::values::{AddressSource, Classes, Location, PathPattern, parse_duration};
use crate::client::Purpose;
use crate::diagnostic::Mistake;
use crate::policy::{CookiePattern, RateScope};
use crate::robots::Limit;
use crate::text::printable;

const LONGEST_WAIT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Exempt {
    pub paths: Vec<PathPattern>,
    #[serde(deserialize_with = "one_or_many")]
    pub addresses: Vec<AddressSource>,
    pub agents: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub methods: Vec<ExemptMethod>,
    #[serde(deserialize_with = "one_or_many")]
    pub headers: Vec<ExemptHeader>,
    #[serde(deserialize_with = "one_or_many")]
    pub cookies: Vec<CookiePattern>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExemptMethod(pub Method);

#[derive(Clone, Debug, PartialEq)]
pub struct ExemptHeader(pub HeaderName);

deserialize_from_text!(ExemptMethod, ExemptHeader, CookiePattern);

impl FromStr for ExemptMethod {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let method = text.to_ascii_uppercase().parse().map(Self);
        method.map_err(|_| Mistake::new(format!("`{text}` is not a method"), "write one such as \"POST\""))
    }
}

impl FromStr for ExemptHeader {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let remedy = "write the name alone, such as \"Authorization\"";
        text.parse().map(Self).map_err(|_| Mistake::new(format!("`{text}` is not a header's name"), remedy))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RateConfig {
    /// Empty for every path.
    #[serde(default, deserialize_with = "at_least_one")]
    pub paths: Vec<PathPattern>,
    pub classes: Option<Classes>,
    pub rate: Rate,
    #[serde(default)]
    pub per: RateScope,
}

/// Requests in a time, such as `10/1m`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rate {
    pub limit: Limit,
    pub text: String,
}

/// For how long a request may be kept waiting. Zero means not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait(pub Duration);

deserialize_from_text!(Rate, Wait);

impl FromStr for Rate {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let remedy = "write requests/time, such as \"1/30s\" or \"100/15m\"; the units are s, m, h and d";
        let limit = Limit::parse_rate(text).ok_or_else(|| Mistake::new(format!("`{text}` is not a rate"), remedy))?;
        Ok(Self { limit, text: text.split_whitespace().collect() })
    }
}

impl FromStr for Wait {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        match parse_duration(text) {
            Some(wait) if wait <= LONGEST_WAIT => Ok(Self(wait)),
            _ => Err(Mistake::new(format!("`{text}` is not a wait from 0s to 2m"), "write it as 500ms, 5s or 1m")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct BrowserCheckConfig {
    pub when: Doubt,
    #[serde(deserialize_with = "one_or_many")]
    pub unchecked_paths: Vec<PathPattern>,
    pub pass_rate: Rate,
    pub new_pass_rate: Rate,
    pub unchecked_rate: Rate,
}

/// Which browsers without a pass are judged as robots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Doubt {
    #[default]
    Suspicious,
    Always,
}

impl Default for BrowserCheckConfig {
    fn default() -> Self {
        let rate = |text: &str| text.parse().expect("the default rates are valid");
        Self {
            when: Doubt::default(),
            unchecked_paths: Vec::new(),
            pass_rate: rate("2000/30m"),
            new_pass_rate: rate("120/1h"),
            unchecked_rate: rate("1000/20m"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct CrowdConfig {
    pub guard: GuardMode,
    pub disallowed_rate: Rate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GuardMode {
    /// On only while the origin is strained.
    #[default]
    Auto,
    On,
    Off,
}

impl Default for CrowdConfig {
    fn default() -> Self {
        Self { guard: GuardMode::default(), disallowed_rate: "30/1m".parse().expect("the default rate is valid") }
    }
}

/// An item of `robots_add`.
#[derive(Clone, Debug, PartialEq)]
pub enum AdditionSource {
    Preset(Purpose),
    List(Location),
}

deserialize_from_text!(AdditionSource);

impl FromStr for AdditionSource {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        // A mistyped preset must not be taken for the name of a file.
        if text.contains(['/', '.']) {
            return text.parse().map(Self::List);
        }
        let preset = text.parse().ok().filter(|purpose| Purpose::PRESETS.contains(purpose));
        preset.map(Self::Preset).ok_or_else(|| {
            let presets = Purpose::PRESETS.map(|preset| preset.to_string()).join(", ");
            Mistake::new(format!("`{text}` is not a preset"), format!("choose from {presets}, or name a file or URL"))
        })
    }
}

impl AdditionSource {
    pub fn preset(&self) -> Option<Purpose> {
        if let Self::Preset(preset) = self { Some(*preset) } else { None }
    }

    pub(super) fn file_mut(&mut self) -> Option<&mut PathBuf> {
        if let Self::List(Location::File(path)) = self { Some(path) } else { None }
    }
}

impl Location {
    /// A name that anyone may see. Folders, and the rest of a URL, can hold secrets.
    pub fn public_label(&self) -> Arc<str> {
        let label = match self {
            Self::File(path) => path.file_name().unwrap_or_default().as_encoded_bytes().to_vec(),
            Self::Url(url) => format!("a list at {}", url.host_str().unwrap_or_default()).into_bytes(),
        };
        printable(&label, 100).into()
    }
}
