//! One request's claims on budgets, the rates that they are made under, and whether the budgets can pay.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use ipnet::IpNet;
use serde::Deserialize;
use smallvec::{SmallVec, smallvec};
use strum::IntoStaticStr;

use super::gcra::{RateState, tolerance};
use crate::client::{Class, Verification};
use crate::robots::{Limit, Limits, Line, PathList, Target};
use crate::time::{Micros, Monotonic};

/// Whose budget it is.
#[derive(Clone, Debug)]
pub enum BudgetKey<'a> {
    /// A name from the registry or the file. There are only so many, so these are never evicted.
    Listed(Cow<'a, str>, Verification),
    /// A name that only the client vouches for.
    Unlisted(Cow<'a, str>),
    Address(IpNet),
    /// One budget for all clients together.
    Site,
    /// One budget for all doubted browsers together, so that a new address gains nothing.
    Doubted,
    /// The requests made with one pass.
    Pass(u64),
    /// The passes and tickets that an address takes.
    NewPasses(IpNet),
    /// The requests from an address that the browser check would stop, and cannot.
    Unchecked(IpNet),
    /// The pages that an address gets past the browser check by asking for a feed or a file.
    Disguised(IpNet),
    /// Something that the browser check remembers for a while, about the visitor or the page with this number.
    Memo(Memo, u64),
    /// The assets that go with a budget for pages.
    Assets(Box<Self>),
    /// A budget under the robots.txt of a further host. Clients can invent hosts, so these may be evicted.
    OnHost(u64, Box<Self>),
}

#[derive(Clone, Copy, Debug, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Memo {
    /// The visitor has pressed the button, and keeps no cookies.
    Cookieless,
    /// The visitor has opened a page over plain HTTP.
    OpenPage,
    /// The check's page has led to a download.
    Download,
}

/// Either every claim is charged, or none is.
#[derive(Clone, Debug)]
pub struct Charge<'a> {
    pub site: Cow<'a, str>,
    pub claims: SmallVec<[Claim<'a>; 2]>,
    /// A request that is this early is charged now, and held until it is due.
    pub max_hold: Micros,
}

/// One budget, and the limits that it must keep.
#[derive(Clone, Debug)]
pub struct Claim<'a> {
    /// `None` for the rates of robots.txt.
    pub site_rate: Option<SiteRateId>,
    pub key: BudgetKey<'a>,
    pub limits: Limits,
    /// For how long the request can matter to the limits.
    pub retention: Micros,
}

/// Made from a rate's settings, so it is the same on every node and wherever the rate stands in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteRateId(pub u64);

/// The limit that a request is furthest over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OverLimit {
    pub source: LimitSource,
    /// Until the request is due.
    pub wait: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitSource {
    RobotsTxt(Line),
    SiteRate(SiteRateId),
}

impl LimitSource {
    pub fn line(self) -> Option<Line> {
        if let Self::RobotsTxt(line) = self { Some(line) } else { None }
    }
}

impl<'a> Charge<'a> {
    /// For one budget with one limit.
    pub fn single(site: &'a str, key: BudgetKey<'a>, limit: Limit) -> Self {
        let mut charge = Self { site: site.into(), claims: SmallVec::new(), max_hold: Micros::ZERO };
        charge.claim(None, &[key], smallvec![limit], limit.interval * limit.burst);
        charge
    }

    /// Adds a claim for each key, unless there is no limit.
    pub fn claim(&mut self, site_rate: Option<SiteRateId>, keys: &[BudgetKey<'a>], limits: Limits, retention: Micros) {
        if limits.is_empty() {
            return;
        }
        let retention = retention + self.max_hold;
        self.claims.extend(keys.iter().map(|key| Claim {
            site_rate,
            key: key.clone(),
            limits: limits.clone(),
            retention,
        }));
    }

    pub fn into_owned(self) -> Charge<'static> {
        let claims = self.claims.into_iter().map(|claim| Claim { key: claim.key.into_owned(), ..claim });
        Charge { site: self.site.into_owned().into(), claims: claims.collect(), max_hold: self.max_hold }
    }
}

impl Claim<'_> {
    pub fn source_of(&self, limit: &Limit) -> LimitSource {
        self.site_rate.map_or(LimitSource::RobotsTxt(limit.line), LimitSource::SiteRate)
    }
}

impl BudgetKey<'_> {
    /// The same for a listed and an unlisted name, so that adding a name to robots.txt does not reset its budget.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Unlisted(_) | Self::Listed(_, Verification::Unchecked | Verification::Verified) => "name",
            Self::Listed(_, Verification::Unknown) => "unverified",
            Self::Listed(_, Verification::Impostor) => "impostor",
            Self::Address(_) => "address",
            Self::Site => "site",
            Self::Doubted => "doubted",
            Self::Pass(_) => "pass",
            Self::NewPasses(_) => "new-passes",
            Self::Unchecked(_) => "unchecked",
            Self::Disguised(_) => "disguised",
            Self::Memo(memo, _) => memo.into(),
            Self::Assets(_) => "assets",
            Self::OnHost(..) => "host",
        }
    }

    fn into_owned(self) -> BudgetKey<'static> {
        match self {
            Self::Listed(name, verification) => BudgetKey::Listed(name.into_owned().into(), verification),
            Self::Unlisted(name) => BudgetKey::Unlisted(name.into_owned().into()),
            Self::Address(network) => BudgetKey::Address(network),
            Self::Site => BudgetKey::Site,
            Self::Doubted => BudgetKey::Doubted,
            Self::Pass(id) => BudgetKey::Pass(id),
            Self::NewPasses(network) => BudgetKey::NewPasses(network),
            Self::Unchecked(network) => BudgetKey::Unchecked(network),
            Self::Disguised(network) => BudgetKey::Disguised(network),
            Self::Memo(memo, id) => BudgetKey::Memo(memo, id),
            Self::Assets(pages) => BudgetKey::Assets(Box::new(pages.into_owned())),
            Self::OnHost(host, key) => BudgetKey::OnHost(host, Box::new(key.into_owned())),
        }
    }
}

/// Equal for keys of one budget, whatever the case of a name's letters.
impl Hash for BudgetKey<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // Plain bytes, since what the standard types feed a hasher may change with the compiler.
        hasher.write(self.kind().as_bytes());
        hasher.write_u8(0xff);
        match self {
            Self::Listed(name, _) | Self::Unlisted(name) => {
                let mut lower = SmallVec::<[u8; 64]>::from_slice(name.as_bytes());
                lower.make_ascii_lowercase();
                hasher.write(&lower);
            }
            Self::Address(network) | Self::NewPasses(network) | Self::Unchecked(network) | Self::Disguised(network) => {
                match network {
                    IpNet::V4(network) => hasher.write(&network.addr().octets()),
                    IpNet::V6(network) => hasher.write(&network.addr().octets()),
                }
            }
            Self::Assets(pages) => pages.hash(hasher),
            Self::OnHost(host, key) => {
                hasher.write_u64(*host);
                key.hash(hasher);
            }
            Self::Pass(id) | Self::Memo(_, id) => hasher.write_u64(*id),
            Self::Site | Self::Doubted => {}
        }
    }
}

/// The budget's name in the shared store.
impl fmt::Display for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(SiteRateId(id)) = self.site_rate {
            write!(f, "rate:{id:016x}:")?;
        }
        self.key.fmt(f)
    }
}

impl fmt::Display for BudgetKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind())?;
        match self {
            BudgetKey::Assets(pages) => write!(f, ":{pages}"),
            BudgetKey::OnHost(host, key) => write!(f, ":{host:016x}:{key}"),
            BudgetKey::Listed(name, _) | BudgetKey::Unlisted(name) => write!(f, ":{}", name.to_ascii_lowercase()),
            BudgetKey::Address(network)
            | BudgetKey::NewPasses(network)
            | BudgetKey::Unchecked(network)
            | BudgetKey::Disguised(network) => {
                write!(f, ":{network}")
            }
            BudgetKey::Pass(id) | BudgetKey::Memo(_, id) => write!(f, ":{id:016x}"),
            BudgetKey::Site | BudgetKey::Doubted => Ok(()),
        }
    }
}

/// Whether the budgets can pay. Each function takes one state for each of the charge's claims.
impl Charge<'_> {
    /// How long to hold the request, or the limit that it is too early for.
    ///
    /// Where the time is not exact, as in a log, the crawler gets the benefit of `clock_error`.
    pub fn assess(&self, states: &[RateState], now: Monotonic, clock_error: Micros) -> Result<Micros, OverLimit> {
        let earliness = self.waits(states, now).map(|(over, limit)| over.wait - tolerance(limit)).max();
        let earliness = earliness.unwrap_or_default() - clock_error;
        if earliness <= Micros::ZERO {
            return Ok(Micros::ZERO);
        }
        match self.furthest_over(states, now) {
            Some(over) if earliness > self.max_hold => Err(over),
            over => Ok(over.map_or(Micros::ZERO, |over| over.wait.min(self.max_hold))),
        }
    }

    pub fn furthest_over(&self, states: &[RateState], now: Monotonic) -> Option<OverLimit> {
        self.waits(states, now).map(|(over, _)| over).max_by_key(|over| over.wait)
    }

    /// `None` unless a budget is further overdrawn than requests that pass can leave it. Only charges
    /// that are made afterwards do that.
    pub fn overdraft(&self, states: &[RateState], now: Monotonic) -> Option<OverLimit> {
        let excesses = self.waits(states, now).filter_map(|(over, limit)| {
            let wait = over.wait - limit.interval - self.max_hold;
            (wait > tolerance(limit)).then_some(OverLimit { wait, ..over })
        });
        excesses.max_by_key(|over| over.wait)
    }

    /// For each limit of each claim, the time until a request is due.
    fn waits(&self, states: &[RateState], now: Monotonic) -> impl Iterator<Item = (OverLimit, &Limit)> {
        self.claims.iter().zip(states).flat_map(move |(claim, state)| {
            claim.limits.iter().map(move |limit| {
                (OverLimit { source: claim.source_of(limit), wait: state.wait(limit, &claim.limits, now) }, limit)
            })
        })
    }
}

/// One of a site's own `[[rates]]`.
#[derive(Debug)]
pub struct SiteRate {
    pub id: SiteRateId,
    /// `None` for every path.
    pub paths: Option<PathList>,
    pub classes: Vec<Class>,
    pub limit: Limit,
    pub per: RateScope,
    /// For people to read, such as `1/30s per client for /search`.
    pub text: String,
}

/// Whose budget a rate is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RateScope {
    #[default]
    Client,
    Site,
}

impl SiteRate {
    pub fn applies_to(&self, class: Class, target: &Target) -> bool {
        self.classes.contains(&class) && self.paths.as_ref().is_none_or(|paths| paths.contains_any_form(target))
    }
}
