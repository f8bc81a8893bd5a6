//! Carries out `robotgate bans` in the running service.

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::{Ban, BanTarget, Cause, Mode};
use crate::site::{Site, Snapshot};
use crate::store::{Bans, MAX_BANS};

#[derive(Serialize, Deserialize)]
pub struct ControlRequest {
    /// Every site where there is none.
    pub site: Option<String>,
    pub action: BanCommand,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BanCommand {
    List,
    Add { address: BanTarget, seconds: u64 },
    Remove { address: BanTarget },
}

/// The bans listed, added or lifted.
pub type ControlAnswer = Result<Vec<Ban>, String>;

/// The sites that a command is for.
struct Scope<'a> {
    /// The site's name, or [`Ban::ALL_SITES`].
    name: Arc<str>,
    is_all: bool,
    sites: Vec<&'a Arc<Site>>,
}

pub fn run_ban_command(request: &ControlRequest, bans: &Bans, snapshot: &Snapshot) -> ControlAnswer {
    let (scope, now) = (Scope::of(request.site.as_deref(), snapshot)?, Timestamp::now());
    match request.action {
        BanCommand::List if scope.is_all => Ok(bans.active(now)),
        BanCommand::List => {
            let active = bans.active(now).into_iter().filter(|ban| ban.applies_to(&scope.name));
            Ok(active.map(|ban| ban.on_site(&scope.name)).collect())
        }
        BanCommand::Add { address, .. } if address.is_within(&snapshot.trusted) => {
            Err(format!("{address} is a trusted proxy, which is never banned"))
        }
        BanCommand::Add { address, seconds } => add(bans, &scope, address, Duration::from_secs(seconds), now),
        BanCommand::Remove { address } => remove(bans, &scope, address, now),
    }
}

impl<'a> Scope<'a> {
    fn of(chosen: Option<&str>, snapshot: &'a Snapshot) -> Result<Self, String> {
        let chosen = chosen.filter(|name| *name != Ban::ALL_SITES);
        let sites: Vec<_> = snapshot.loaded().filter(|site| chosen.is_none_or(|name| *name == *site.name)).collect();
        if sites.is_empty() {
            let names: Vec<&str> = snapshot.loaded().map(|site| &*site.name).collect();
            return Err(format!("there is no such site; the sites are: {}", names.join(", ")));
        }
        Ok(Self { name: chosen.unwrap_or(Ban::ALL_SITES).into(), is_all: chosen.is_none(), sites })
    }

    /// Gives the bans that have ended.
    fn lift(&self, bans: &Bans, network: IpNet, now: Timestamp) -> Vec<Ban> {
        if !self.is_all {
            return Vec::from_iter(bans.lift(&self.name, network, now));
        }
        // By the bans and not by the loaded sites, since a site whose file is broken keeps its bans.
        let of_network = bans.active(now).into_iter().filter(|ban| ban.network == network);
        of_network.filter_map(|ban| bans.lift_own(&ban.site, network, now)).collect()
    }
}

fn add(bans: &Bans, scope: &Scope, target: BanTarget, length: Duration, now: Timestamp) -> ControlAnswer {
    let affected: Vec<_> = scope.sites.iter().filter(|site| !target.is_within(&site.policy.exempt_addresses)).collect();
    if affected.is_empty() {
        return Err(format!("{target} is exempt, so it is never banned"));
    }
    let ban = Ban::new(&scope.name, target.network(), Cause::Manual, now, length);
    if !bans.has_room_for(&ban) {
        return Err(format!("there are {MAX_BANS} bans by hand already; put long lists under [deny] in a site's file"));
    }
    // The new ban replaces the others of its network, also the longer ones. It comes first, so that there is no gap.
    bans.impose(ban.clone());
    match scope.is_all {
        true => scope.sites.iter().for_each(|site| _ = bans.lift_own(&site.name, ban.network, now)),
        false => _ = bans.make_exception(&scope.name, ban.network, now),
    }
    affected.iter().for_each(|site| site.stats.count_ban(Cause::Manual));
    tracing::info!("{}: {} is banned by hand until {:.0}", place_of(&ban), ban.network, ban.until);
    let observed = affected.iter().all(|site| site.policy.mode == Mode::Observe);
    Ok(vec![Ban { observed, ..ban }])
}

fn remove(bans: &Bans, scope: &Scope, target: BanTarget, now: Timestamp) -> ControlAnswer {
    let lifted = scope.lift(bans, target.network(), now);
    lifted.iter().for_each(|ban| tracing::info!("{}: the ban of {} is lifted", place_of(ban), ban.network));
    if !lifted.is_empty() {
        return Ok(lifted);
    }
    let address = target.0.addr();
    if let Some(ban) = scope.sites.iter().find_map(|site| bans.covering(&site.name, address, now)) {
        return Err(format!("{target} has no ban of its own, but {} is banned; remove that", ban.network));
    }
    match scope.sites.iter().find(|site| site.denies(address)) {
        Some(site) => Err(format!("{target} is not banned, but site {} has it under [deny]", site.name)),
        None => Err(format!("{target} is not banned")),
    }
}

/// Starts a line of the log.
fn place_of(ban: &Ban) -> String {
    if ban.is_for_all_sites() { ban.sites_in_words() } else { format!("site {}", ban.site) }
}
