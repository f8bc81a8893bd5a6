//! Single refusals, and finding one by what an operator types or pastes. When there are too many, the client that has
//! most loses its oldest.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use rusqlite::Connection;

use crate::client::{network_of, parse_forwarded_entry};
use crate::message::{split_url, without_secrets, without_secrets_in_urls};
use crate::policy::Ban;
use crate::stats::{GROUP_OF_CHECKS, REFUSALS_PER_ADDRESS, RefusalRecord};

const MAX_FOUND: usize = 50;

#[derive(Default)]
pub struct FoundRefusals {
    pub count: u64,
    /// On the sites that were not asked for.
    pub elsewhere: u64,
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

/// The site's latest, and the latest of each group, without the checks. The oldest is first.
pub fn latest(database: &Connection, site: &str) -> Result<Vec<RefusalRecord>> {
    let mut select = database.prepare_cached(
        "SELECT data FROM refusals WHERE id IN (
             SELECT id FROM (SELECT id FROM refusals WHERE site = ?1 AND client_group != ?3 ORDER BY id DESC LIMIT ?2)
             UNION SELECT max(id) FROM refusals WHERE site = ?1 AND client_group != ?3 GROUP BY client_group
         ) ORDER BY id",
    )?;
    let rows = select.query_map((site, REFUSALS_PER_ADDRESS as i64, GROUP_OF_CHECKS), |row| row.get::<_, String>(0))?;
    let rows = rows.collect::<Result<Vec<_>, _>>()?;
    Ok(rows.iter().filter_map(|data| parse(data)).collect())
}

pub fn find(database: &Connection, wanted_site: Option<&str>, search: &Search) -> Result<FoundRefusals> {
    let mut select = database.prepare_cached("SELECT site, data FROM refusals ORDER BY id DESC")?;
    let mut found = FoundRefusals::default();
    for row in select.query_map([], |row| <(String, String)>::try_from(row))? {
        let (site, data) = row?;
        let Some(refusal) = parse(&data).filter(|refusal| search.finds(refusal)) else { continue };
        if wanted_site.is_some_and(|wanted| wanted != site) {
            found.elsewhere += 1;
            continue;
        }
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
