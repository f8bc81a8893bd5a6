//! One ban, as the state directory and the shared store keep it.

use std::sync::Arc;

use enum_map::Enum;
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use strum::IntoStaticStr;

use crate::message::{Request, recorded_url, recorded_user_agent, without_secrets, without_secrets_in_urls};
use crate::text::printable;

const MAX_EVIDENCE_BYTES: usize = 200;

/// Stored in the state directory and the shared store, so fields may be added but never changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ban {
    /// [`Ban::ALL_SITES`] for a ban by hand that names no site.
    pub site: Arc<str>,
    /// The sites on which a ban for all sites has been lifted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<Arc<str>>,
    pub network: IpNet,
    /// Of two records for one address, the later holds. But an earned ban never replaces one by hand.
    pub since: Timestamp,
    pub until: Timestamp,
    pub cause: Cause,
    /// Earned in observe mode, so never enforced.
    #[serde(default)]
    pub observed: bool,
    /// Kept until `until`, so that a node that missed the news cannot bring the ban back.
    #[serde(default)]
    pub lifted: bool,
    /// Of the request that earned it, made printable. A ban by hand has neither.
    #[serde(default, deserialize_with = "user_agent_without_secrets")]
    pub user_agent: Option<Box<str>>,
    #[serde(default, deserialize_with = "path_without_secrets")]
    pub path: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    Strikes,
    Trap,
    Manual,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Ban {
    pub const ALL_SITES: &str = "*";

    pub fn new(site: &Arc<str>, network: IpNet, cause: Cause, now: Timestamp, length: std::time::Duration) -> Self {
        let until = now.checked_add(length).unwrap_or(Timestamp::MAX);
        Self {
            site: Arc::clone(site),
            except: Vec::new(),
            network,
            since: now,
            until,
            cause,
            observed: false,
            lifted: false,
            user_agent: None,
            path: None,
        }
    }

    pub fn earned_by(self, request: &Request) -> Self {
        let user_agent = Some(recorded_user_agent(request.user_agent, MAX_EVIDENCE_BYTES).into());
        Self { user_agent, path: Some(recorded_url(request.target, MAX_EVIDENCE_BYTES).into()), ..self }
    }

    /// Such as `a request for /a as GPTBot/1.2`.
    pub fn evidence(&self) -> Option<String> {
        // Again, since another node or a hand may have written the record.
        let shown = |text: &str| printable(text.as_bytes(), 4 * MAX_EVIDENCE_BYTES).into_owned();
        Some(format!("a request for {} as {}", shown(self.path.as_deref()?), shown(self.user_agent.as_deref()?)))
    }

    pub fn is_for_all_sites(&self) -> bool {
        self.cause == Cause::Manual && *self.site == *Self::ALL_SITES
    }

    pub fn applies_to(&self, site: &str) -> bool {
        if self.is_for_all_sites() { !self.except.iter().any(|spared| **spared == *site) } else { *self.site == *site }
    }

    /// As a list of one site's bans shows it.
    pub fn on_site(&self, site: &Arc<str>) -> Self {
        Self { site: Arc::clone(site), except: Vec::new(), ..self.clone() }
    }

    /// Such as `shop`, or `every site but shop and blog`.
    pub fn sites_in_words(&self) -> String {
        match (self.is_for_all_sites(), self.except.is_empty()) {
            (false, _) => self.site.to_string(),
            (true, true) => "every site".into(),
            (true, false) => format!("every site but {}", self.except.join(" and ")),
        }
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        !self.lifted && now < self.until
    }
}

/// The record may come from a release that kept them: through the state directory, the store or an upgrade.
fn path_without_secrets<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Box<str>>, D::Error> {
    let path = Option::<String>::deserialize(from)?;
    Ok(path.map(|path| String::from_utf8_lossy(&without_secrets(path.as_bytes())).into()))
}

fn user_agent_without_secrets<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Box<str>>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.map(|header| without_secrets_in_urls(&header).into()))
}
