//! A site's totals and its clients' counts, in each tier.

use std::cell::OnceCell;

use anyhow::Result;
use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, Params};
use serde::de::DeserializeOwned;

use super::tiers::{TIERS, Window};
use crate::stats::{Activity, Bar, Chart, ClientActivity, NameKind, StatsLimits, Totals, floor};

/// For one site in one step.
const MAX_LISTED_NAMES: usize = 500;

/// A step, its start, and a site.
type Key<'a> = (i64, i64, &'a str);

/// A client that is to be added, with its row for the tiers that do not have it yet.
struct Addition<'a> {
    client: &'a ClientActivity,
    data: OnceCell<String>,
}

pub fn add(database: &Connection, now: i64, site: &str, activity: &Activity) -> Result<()> {
    let (keys, clients) = (TIERS.map(|(step, _)| (step, floor(now, step), site)), Addition::all(&activity.clients));
    keys.into_iter().try_for_each(|key| add_to_step(database, key, &activity.totals, &clients))
}

/// Adds all counts to another database.
pub fn copy(from: &Connection, to: &Connection) -> Result<()> {
    let mut select = from.prepare("SELECT step, start, site, data FROM totals")?;
    for row in select.query_map([], |row| <(i64, i64, String, String)>::try_from(row))? {
        let (step, start, site, totals) = row?;
        let key = (step, start, &*site);
        add_to_step(to, key, &serde_json::from_str(&totals)?, &Addition::all(&clients_in_step(from, key)?))?;
    }
    Ok(())
}

/// Cuts each list of names that is longer than `most`, in the tiers up to this step. Without a kind, those of all kinds.
pub fn shorten_lists(database: &Connection, most: i64, up_to: i64, kind: Option<NameKind>) -> Result<()> {
    let long_lists: Vec<(i64, i64, String, String)> = database
        .prepare_cached(
            "SELECT step, start, site, kind FROM clients WHERE step <= ?1 AND (?2 IS NULL OR kind = ?2)
             GROUP BY step, start, site, kind HAVING count(*) > ?3",
        )?
        .query_map((up_to, kind.map(<&str>::from), most), |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    for (step, start, site, kind_name) in long_lists {
        let key = (step, start, &*site);
        keep_heaviest(database, key, &kind_name, most)?;
        add_to_step(database, key, &Totals { names_are_cut: true, ..Totals::default() }, &[])?;
    }
    Ok(())
}

fn add_to_step(database: &Connection, key: Key, more: &Totals, clients: &[Addition]) -> Result<()> {
    let sql = "SELECT data FROM totals WHERE (step, start, site) = (?1, ?2, ?3)";
    let mut totals: Totals = read_one(database, sql, key)?.unwrap_or_default();
    totals.merge(more);
    for kind in [NameKind::Listed, NameKind::Unlisted, NameKind::Unnamed] {
        totals.names_are_cut |= add_clients(database, key, kind, clients)?;
    }
    let row = (key.0, key.1, key.2, serde_json::to_string(&totals)?);
    database.prepare_cached("REPLACE INTO totals VALUES (?1, ?2, ?3, ?4)")?.execute(row)?;
    Ok(())
}

/// Keeps the heaviest, as `Heaviest` does in memory. Says whether any had to go.
fn add_clients(database: &Connection, key: Key, kind: NameKind, additions: &[Addition]) -> Result<bool> {
    let ((step, start, site), room, kind_name) = (key, room_for(kind) as i64, <&str>::from(kind));
    let mut newcomers: Vec<_> = additions.iter().filter(|addition| addition.client.name_kind == kind).collect();
    if newcomers.is_empty() {
        return Ok(false);
    }
    let list = (step, start, site, kind_name);
    let sql = "SELECT 1 FROM clients WHERE (step, start, site, kind) = (?1, ?2, ?3, ?4)";
    if database.prepare_cached(sql)?.exists(list)? {
        for addition in std::mem::take(&mut newcomers) {
            if !add_to_saved(database, key, addition.client)? {
                newcomers.push(addition);
            }
        }
    }
    if newcomers.is_empty() {
        return Ok(false);
    }
    let (count, lightest): (i64, i64) = database
        .prepare_cached(
            "SELECT count(*), ifnull(min(weight), 0) FROM clients WHERE (step, start, site, kind) = (?1, ?2, ?3, ?4)",
        )?
        .query_row(list, |row| row.try_into())?;
    let first_weight = if count >= room { lightest } else { 0 };
    let mut insert = database.prepare_cached("REPLACE INTO clients VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)")?;
    for addition in &newcomers {
        let weight = first_weight + addition.client.weight() as i64;
        insert.execute((step, start, site, kind_name, &addition.client.name, weight, addition.data()?))?;
    }
    Ok(count + newcomers.len() as i64 > room && keep_heaviest(database, key, kind_name, room)?)
}

/// Says whether the client had a row.
fn add_to_saved(database: &Connection, (step, start, site): Key, client: &ClientActivity) -> Result<bool> {
    let (kind, name) = (<&str>::from(client.name_kind), &client.name);
    let sql = "SELECT data FROM clients WHERE (step, start, site, kind, name) = (?1, ?2, ?3, ?4, ?5)";
    let Some(mut saved) = read_one::<ClientActivity>(database, sql, (step, start, site, kind, name))? else {
        return Ok(false);
    };
    saved.merge(client);
    database
        .prepare_cached(
            "UPDATE clients SET weight = weight + ?6, data = ?7
             WHERE (step, start, site, kind, name) = (?1, ?2, ?3, ?4, ?5)",
        )?
        .execute((step, start, site, kind, name, client.weight() as i64, serde_json::to_string(&saved)?))?;
    Ok(true)
}

/// Says whether any had to go.
fn keep_heaviest(database: &Connection, (step, start, site): Key, kind_name: &str, room: i64) -> Result<bool> {
    let mut delete_lightest = database.prepare_cached(
        "DELETE FROM clients WHERE (step, start, site, kind) = (?1, ?2, ?3, ?4) AND name IN (
             SELECT name FROM clients WHERE (step, start, site, kind) = (?1, ?2, ?3, ?4) ORDER BY weight DESC LIMIT -1 OFFSET ?5
         )",
    )?;
    Ok(delete_lightest.execute((step, start, site, kind_name, room))? > 0)
}

fn room_for(kind: NameKind) -> usize {
    if kind == NameKind::Unlisted { StatsLimits::LIVE.unlisted } else { MAX_LISTED_NAMES }
}

pub fn read_totals(database: &Connection, window: &Window, site: &str) -> Result<(Totals, Chart)> {
    let (mut all, mut chart) = (Totals::default(), window.empty_chart());
    for &(start, _) in &window.recorded {
        let sql = "SELECT data FROM totals WHERE (step, start, site) = (?1, ?2, ?3)";
        let Some(totals) = read_one(database, sql, (window.step, start, site))? else { continue };
        all.merge(&totals);
        if let Some(bar) = chart.bar_at(start) {
            bar.add(&Bar::of(&totals));
        }
    }
    Ok((all, chart))
}

/// Also says whether there were more names than it gives.
pub fn read_clients(database: &Connection, window: &Window, site: &str) -> Result<(Vec<ClientActivity>, bool)> {
    let mut by_name: HashMap<_, ClientActivity> = HashMap::default();
    for &(start, _) in &window.recorded {
        for mut client in clients_in_step(database, (window.step, start, site))? {
            // During an upgrade, the old process may still be adding some.
            client.remove_secrets();
            by_name.entry(client.name.clone()).and_modify(|known| known.merge(&client)).or_insert(client);
        }
    }
    let (mut unlisted, mut clients): (Vec<_>, Vec<_>) =
        by_name.into_values().partition(|client| client.name_kind == NameKind::Unlisted);
    unlisted.sort_by_key(|client| std::cmp::Reverse(client.weight()));
    let is_cut = unlisted.len() > room_for(NameKind::Unlisted);
    clients.extend(unlisted.into_iter().take(room_for(NameKind::Unlisted)));
    Ok((clients, is_cut))
}

fn clients_in_step(database: &Connection, key: Key) -> Result<Vec<ClientActivity>> {
    let mut select = database.prepare_cached("SELECT data FROM clients WHERE (step, start, site) = (?1, ?2, ?3)")?;
    let rows: Vec<String> = select.query_map(key, |row| row.get(0))?.collect::<Result<_, _>>()?;
    Ok(rows.iter().filter_map(|data| serde_json::from_str(data).ok()).collect())
}

/// A row that cannot be understood counts as absent, so that it cannot stop all saving.
fn read_one<T: DeserializeOwned>(database: &Connection, sql: &str, key: impl Params) -> Result<Option<T>> {
    let data: Option<String> = database.prepare_cached(sql)?.query_row(key, |row| row.get(0)).optional()?;
    Ok(data.and_then(|data| serde_json::from_str(&data).ok()))
}

impl<'a> Addition<'a> {
    fn all(clients: &'a [ClientActivity]) -> Vec<Self> {
        clients.iter().map(|client| Self { client, data: OnceCell::new() }).collect()
    }

    fn data(&self) -> Result<&str> {
        if let Some(data) = self.data.get() {
            return Ok(data);
        }
        let data = serde_json::to_string(self.client)?;
        Ok(self.data.get_or_init(|| data))
    }
}
