//! One site that is being served, with the rules of one of its hosts.

use std::net::IpAddr;
use std::sync::Arc;

use crate::client::AddressSet;
use crate::config::SiteConfig;
use crate::crowd::RobotQueue;
use crate::policy::{CheckPage, Policy, RefusalPage};
use crate::stats::{LineHits, SiteStats};
use crate::store::CheckState;
use crate::tls::Certificate;
use crate::upstream::Origin;

pub struct Site {
    pub name: Arc<str>,
    pub config: Arc<SiteConfig>,
    pub policy: Policy,
    /// Where its robots.txt comes from.
    pub source: String,
    /// The host's own robots.txt is not known, and another host's judges it.
    pub is_stand_in: bool,
    pub robots_budgets: RobotsBudgets,
    pub origin: Option<Arc<Origin>>,
    /// Outlives a reload, so that requests under way stay counted.
    pub robot_queue: Arc<RobotQueue>,
    /// The files and URLs under `[deny]`. Addresses written in place are in the policy.
    pub deny_lists: Vec<Arc<AddressSet>>,
    pub refusal_page: Option<Arc<RefusalPage>>,
    pub check_page: Option<Arc<CheckPage>>,
    pub check_state: Arc<CheckState>,
    pub certificate: Option<Arc<Certificate>>,
    pub stats: Arc<SiteStats>,
    pub line_hits: Arc<LineHits>,
}

/// What sets a host's budgets for the rates of robots.txt apart. `None` shares the first host's. All nodes agree on it.
#[derive(Clone, Copy, Default)]
pub struct RobotsBudgets {
    /// A verified crawler invents no hosts, so it has budgets on each.
    pub for_verified: Option<u64>,
    pub for_others: Option<u64>,
}

impl Site {
    /// The same site, for a host with other rules.
    pub fn with_policy(&self, policy: Policy) -> Self {
        Self {
            name: Arc::clone(&self.name),
            config: Arc::clone(&self.config),
            policy,
            source: self.source.clone(),
            is_stand_in: self.is_stand_in,
            robots_budgets: self.robots_budgets,
            origin: self.origin.clone(),
            robot_queue: Arc::clone(&self.robot_queue),
            deny_lists: self.deny_lists.clone(),
            refusal_page: self.refusal_page.clone(),
            check_page: self.check_page.clone(),
            check_state: Arc::clone(&self.check_state),
            certificate: self.certificate.clone(),
            stats: Arc::clone(&self.stats),
            line_hits: Arc::clone(&self.line_hits),
        }
    }

    pub fn denies(&self, address: IpAddr) -> bool {
        self.policy.denied_addresses.contains(address) || self.deny_lists.iter().any(|list| list.contains(address))
    }
}
