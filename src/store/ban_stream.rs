//! Bans travel through a stream in the store, which each node appends to and follows.
//!
//! The store may drop the stream's oldest records, or evict all of it. Nodes notice that by the id of its first record.

use anyhow::{Context, Result};
use redis::aio::MultiplexedConnection;

use super::ban_table::StreamId;
use super::bans::{Bans, MAX_BANS};
use super::signing::random_secret;
use crate::config::Span;
use crate::policy::Ban;

/// Small enough that a batch does not hold up the charges behind it.
const BATCH: usize = 500;

/// More than a node's table holds.
const MAX_RECORDS: usize = 4 * MAX_BANS;

/// Each has its id, and then the names and values of its fields.
type Records = Vec<(String, Vec<Vec<u8>>)>;

pub struct BanStream {
    stream: String,
    secret_key: String,
    /// A random value in the store. A new one shows that the store has been emptied.
    secret: String,
    seen: Seen,
    /// Set when the store is first seen or has been emptied, for the caller to clear.
    pub store_is_new: bool,
}

/// What this node knows of the stream. It is void once the store has lost the stream.
#[derive(Default)]
struct Seen {
    first: Option<StreamId>,
    last_read: Option<StreamId>,
    last_written: Option<StreamId>,
    /// The table's revision when it last had nothing that the store lacks.
    shared_revision: Option<u64>,
}

impl BanStream {
    pub fn new(prefix: &str) -> Self {
        let (stream, secret_key) = (format!("{prefix}:bans"), format!("{prefix}:secret"));
        Self { stream, secret_key, secret: String::new(), seen: Seen::default(), store_is_new: false }
    }

    /// One step of bringing the table and the stream together. Says whether there is more to do at once.
    pub async fn exchange(&mut self, connection: &mut MultiplexedConnection, bans: &Bans) -> Result<bool> {
        let life = Span::LONGEST.as_secs();
        let mut pipe = redis::pipe();
        pipe.cmd("SET").arg((&self.secret_key, random_secret(), "NX", "EX", life)).ignore();
        let (secret,): (String,) =
            pipe.cmd("GETEX").arg((&self.secret_key, "EX", life)).query_async(connection).await?;
        if secret != self.secret {
            (self.secret, self.store_is_new) = (secret, true);
            self.start_over(bans);
        }
        let newest_known = self.seen.last_read.or(self.seen.last_written);
        let has_more = self.pull(connection, bans).await?;
        // After the read, so that a loss just before the read is not taken for a trim.
        let first = self.first_id(connection).await?;
        let is_lost = match (first, newest_known) {
            (_, None) => false,
            (None, Some(_)) => true,
            (Some(first), Some(newest)) => first > newest || Some(first) < self.seen.first,
        };
        if is_lost {
            self.start_over(bans);
            // Not at once, since a store that is short of memory may evict the stream again and again.
            return Ok(false);
        }
        if first != self.seen.first && first.is_some_and(|first| bans.mark_trimmed(first)) {
            self.seen.shared_revision = None;
        }
        self.seen.first = first;
        Ok(has_more || self.push(connection, bans).await?)
    }

    /// Reads one batch, and says whether there may be more.
    pub async fn pull(&mut self, connection: &mut MultiplexedConnection, bans: &Bans) -> Result<bool> {
        let from = self.seen.last_read.map_or("-".into(), |StreamId(time, number)| format!("({time}-{number}"));
        let records: Records =
            redis::cmd("XRANGE").arg((&self.stream, from, "+", "COUNT", BATCH)).query_async(connection).await?;
        for (id, fields) in &records {
            self.seen.last_read = Some(parse_id(id)?);
            // A record that a later version wrote and this one cannot read is passed over.
            if let Some(ban) = fields.get(1).and_then(|json| serde_json::from_slice::<Ban>(json).ok()) {
                bans.insert(ban, self.seen.last_read);
            }
        }
        Ok(records.len() == BATCH)
    }

    /// Writes one batch, and says whether there may be more.
    async fn push(&mut self, connection: &mut MultiplexedConnection, bans: &Bans) -> Result<bool> {
        let revision = Some(bans.revision());
        let unshared = if self.seen.shared_revision == revision { Vec::new() } else { bans.unshared(BATCH) };
        if unshared.is_empty() {
            self.seen.shared_revision = revision;
            return Ok(false);
        }
        let mut pipe = redis::pipe();
        for ban in &unshared {
            pipe.cmd("XADD").arg((&self.stream, "MAXLEN", "~", MAX_RECORDS, "*", "ban", serde_json::to_string(ban)?));
        }
        pipe.cmd("EXPIRE").arg((&self.stream, Span::LONGEST.as_secs())).ignore();
        let ids: Vec<String> = pipe.query_async(connection).await?;
        for (ban, id) in unshared.into_iter().zip(&ids) {
            self.seen.last_written = Some(parse_id(id)?);
            bans.insert(ban, self.seen.last_written);
        }
        Ok(ids.len() == BATCH)
    }

    async fn first_id(&self, connection: &mut MultiplexedConnection) -> Result<Option<StreamId>> {
        let records: Records =
            redis::cmd("XRANGE").arg((&self.stream, "-", "+", "COUNT", 1)).query_async(connection).await?;
        records.first().map(|(id, _)| parse_id(id)).transpose()
    }

    fn start_over(&mut self, bans: &Bans) {
        bans.mark_unshared();
        self.seen = Seen::default();
    }
}

fn parse_id(text: &str) -> Result<StreamId> {
    let (time, number) = text.split_once('-').context("the store has sent an id of an unknown form")?;
    Ok(StreamId(time.parse()?, number.parse()?))
}
