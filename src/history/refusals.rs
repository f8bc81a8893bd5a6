//! Single refusals, and the search for them. When there are too many, the client that has most loses its oldest.

use std::collections::BTreeSet;

use anyhow::Result;
use ipnet::IpNet;
use rusqlite::Connection;

use crate::client::{network_of, parse_forwarded_entry};
use crate::message::{split_url, without_secrets};
use crate::policy::Ban;
use crate::stats::{REFUSALS_PER_ADDRESS, RefusalRecord};

const MAX_FOUND: usize = 50;

#[derive(Default)]
pub struct FoundRefusals {
    pub count: u64,
    /// With each one's site, the latest first.
    latest: Vec<(String, RefusalRecord)>,
}

impl FoundRefusals {
    /// The oldest first.
    pub fn of_site(&self, site: &str) -> Vec<RefusalRecord> {
        self.latest.iter().rev().filter(|(name, _)| name == site).map(|(_, refusal)| refusal.clone()).collect()
    }
}

pub fn add(database: &Connection, site: &str, refusals: &[RefusalRecord]) -> Result<()> {
    let mut insert = database.prepare_cached("INSERT INTO refusals VALUES (NULL, ?1, ?2, ?3, ?4, ?5)")?;
    let mut sources = BTreeSet::new();
    for refusal in refusals {
        let network = refusal.address.map(|address| network_of(address).to_string()).unwrap_or_default();
        insert.execute((site, &refusal.group, &network, refusal.time.as_second(), serde_json::to_string(refusal)?))?;
        sources.insert((&refusal.group, network));
    }
    let mut trim = database.prepare_cached(
        "DELETE FROM refusals WHERE id IN (
             SELECT id FROM refusals WHERE (site, client_group, network) = (?1, ?2, ?3) ORDER BY id DESC LIMIT -1 OFFSET ?4
         )",
    )?;
    for (group, network) in sources {
        trim.execute((site, group, network, REFUSALS_PER_ADDRESS as i64))?;
    }
    Ok(())
}

/// Leaves a tenth of the room free, so that this is seldom needed.
pub fn keep_at_most(database: &Connection, most: i64) -> Result<()> {
    if database.query_row("SELECT count(*) FROM refusals", [], |row| row.get::<_, i64>(0))? > most {
        database.execute(
            "DELETE FROM refusals WHERE id IN (
                 SELECT id FROM refusals
                 ORDER BY row_number() OVER (PARTITION BY site, client_group ORDER BY id DESC), id DESC LIMIT -1 OFFSET ?1
             )",
            [most - most / 10],
        )?;
    }
    Ok(())
}

/// As [`keep_at_most`], by the size of their text.
pub fn keep_within(database: &Connection, most_bytes: i64) -> Result<()> {
    let sql = "SELECT count(*), ifnull(sum(octet_length(data)), 0) FROM refusals";
    let (count, bytes): (i64, i64) = database.query_row(sql, [], |row| row.try_into())?;
    if bytes > most_bytes { keep_at_most(database, count * most_bytes / bytes) } else { Ok(()) }
}

/// Adds all refusals to another database.
pub fn copy(from: &Connection, to: &Connection) -> Result<()> {
    let mut insert = to.prepare("INSERT INTO refusals VALUES (NULL, ?1, ?2, ?3, ?4, ?5)")?;
    let mut select = from.prepare("SELECT site, client_group, network, time, data FROM refusals ORDER BY id")?;
    for row in select.query_map([], |row| <(String, String, String, i64, String)>::try_from(row))? {
        insert.execute(row?)?;
    }
    Ok(())
}

/// Says whether there were any.
pub fn expire(database: &Connection, kept_from: i64) -> Result<bool> {
    Ok(database.prepare_cached("DELETE FROM refusals WHERE time < ?1")?.execute([kept_from])? > 0)
}

/// The site's latest, and the latest of each group. The oldest is first.
pub fn latest(database: &Connection, site: &str) -> Result<Vec<RefusalRecord>> {
    let mut select = database.prepare_cached(
        "SELECT data FROM refusals WHERE id IN (
             SELECT id FROM (SELECT id FROM refusals WHERE site = ?1 ORDER BY id DESC LIMIT ?2)
             UNION SELECT max(id) FROM refusals WHERE site = ?1 GROUP BY client_group
         ) ORDER BY id",
    )?;
    let rows = select.query_map((site, REFUSALS_PER_ADDRESS as i64), |row| row.get::<_, String>(0))?;
    let rows = rows.collect::<Result<Vec<_>, _>>()?;
    Ok(rows.iter().filter_map(|data| parse(data)).collect())
}

pub fn find(database: &Connection, site: Option<&str>, search: &Search) -> Result<FoundRefusals> {
    let mut select =
        database.prepare_cached("SELECT site, data FROM refusals WHERE ?1 IS NULL OR site = ?1 ORDER BY id DESC")?;
    let mut found = FoundRefusals::default();
    for row in select.query_map([site], |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))? {
        let (site, data) = row?;
        let Some(refusal) = parse(&data).filter(|refusal| search.finds(refusal)) else { continue };
        found.count += 1;
        if found.latest.len() < MAX_FOUND {
            found.latest.push((site, refusal));
        }
    }
    Ok(found)
}

fn parse(data: &str) -> Option<RefusalRecord> {
    let mut refusal: RefusalRecord = serde_json::from_str(data).ok()?;
    // During an upgrade, the old process may still be adding some.
    refusal.remove_secrets();
    Some(refusal)
}

/// What an operator types to find a refusal.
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
