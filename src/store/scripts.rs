//! The scripts that change budgets inside the shared store, each in one atomic step.
//!
//! A budget is a hash. `last` is when it was last charged, and `BURST/INTERVAL` is when that limit is
//! fully available again. Both are microseconds on the store's clock.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use redis::Script;
use redis::aio::MultiplexedConnection;

use crate::policy::{Claim, RateState, RateStates, tolerance};
use crate::robots::{Limit, Limits};
use crate::time::{Micros, Monotonic, SECOND};

/// A key lives this long at least, for a reload that brings a slower limit.
const MIN_KEY_LIFE: Micros = Micros::from_seconds(60);

/// Arguments: how early a request may be and still be charged. Then for each key its life in ms and
/// its number of limits, and for each limit its burst, its interval, its tolerance, and what the node
/// itself holds to be used.
/// Answer: 1 if charged; then for each key the time since `last`, and what was used of each limit before.
pub(super) static CHARGE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        r"
local time = redis.call('TIME')
local now, answer, writes, at = time[1] * 1000000 + time[2], {1}, {}, 2
for k, key in ipairs(KEYS) do
  local since = math.max(now - (redis.call('HGET', key, 'last') or 0), 0)
  local life, count, fields = ARGV[at], tonumber(ARGV[at + 1]), {'last', string.format('%.0f', now)}
  at = at + 2
  table.insert(answer, since)
  for l = 1, count do
    local field, interval, own = ARGV[at] .. '/' .. ARGV[at + 1], tonumber(ARGV[at + 1]), tonumber(ARGV[at + 3])
    local allowance = (ARGV[at] - 1) * interval + ARGV[at + 2] + ARGV[1]
    at = at + 4
    -- A limit that is new counts from the last request.
    local full_at = redis.call('HGET', key, field)
    local used = math.max(full_at and full_at - now or interval - since, 0)
    if own > used + interval / 2 then used = own end
    if used > allowance then answer[1] = 0 end
    table.insert(answer, math.min(used, allowance + interval))
    table.insert(fields, field)
    table.insert(fields, string.format('%.0f', now + used + interval))
  end
  writes[k] = {life, fields}
end
if answer[1] == 1 then
  for k, key in ipairs(KEYS) do
    redis.call('DEL', key)
    redis.call('HSET', key, unpack(writes[k][2]))
    redis.call('PEXPIRE', key, writes[k][1])
  end
end
return answer",
    )
});

/// Arguments: the name and the interval of each limit.
static REFUND: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        r"
for f = 1, #ARGV, 2 do
  local full_at = redis.call('HGET', KEYS[1], ARGV[f])
  if full_at then redis.call('HSET', KEYS[1], ARGV[f], string.format('%.0f', full_at - ARGV[f + 1])) end
end
return 1",
    )
});

/// Moves the times in a budget's hash forward, and never back.
///
/// Arguments: the key's life in ms; then for each field its name, its time as microseconds from now,
/// and by how much that must be later to count. So the delay on the way here costs no crawler anything.
static RAISE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        r"
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
for f = 2, #ARGV, 3 do
  local own = now + ARGV[f + 1]
  if own > (redis.call('HGET', KEYS[1], ARGV[f]) or 0) + ARGV[f + 2] then
    redis.call('HSET', KEYS[1], ARGV[f], string.format('%.0f', own))
    redis.call('PEXPIRE', KEYS[1], ARGV[1])
  end
end
return 1",
    )
});

/// Where and how the shared store keeps one budget.
pub struct StoredBudget {
    pub key: String,
    pub limits: Limits,
    pub life_ms: i64,
}

impl StoredBudget {
    pub fn new(prefix: &str, site: &str, claim: &Claim) -> Self {
        let life_ms = (claim.retention.max(MIN_KEY_LIFE) + SECOND).0 / 1000;
        Self { key: format!("{prefix}:budget:{site}:{claim}"), limits: claim.limits.clone(), life_ms }
    }
}

fn field_of(limit: &Limit) -> String {
    format!("{}/{}", limit.burst, limit.interval.0)
}

/// Says whether the store has charged, and gives the budgets' states before that.
pub(super) async fn run_charge(
    mut connection: MultiplexedConnection,
    records: &[Arc<StoredBudget>],
    own: &[RateState],
    max_hold: Micros,
    now: Monotonic,
) -> Result<(bool, RateStates)> {
    let mut script = CHARGE.prepare_invoke();
    script.arg(max_hold.0);
    for (record, state) in records.iter().zip(own) {
        script.key(&record.key).arg((record.life_ms, record.limits.len()));
        for limit in &record.limits {
            script.arg((limit.burst, limit.interval.0, tolerance(limit).0, state.used(limit, &record.limits, now).0));
        }
    }
    let answer: Vec<i64> = script.invoke_async(&mut connection).await?;
    let (charged, mut rest) = answer.split_first().context("an empty answer")?;
    let mut states = RateStates::new();
    for record in records {
        let of_key = rest.split_off(..1 + record.limits.len()).context("a short answer")?;
        let since = Micros(of_key[0]);
        let used_then = record.limits.iter().zip(&of_key[1..]).map(|(limit, used)| match used {
            0 => since.min(limit.interval),
            used => Micros(*used) + since,
        });
        states.push(RateState::new(now - since, &record.limits, used_then));
    }
    Ok((*charged == 1, states))
}

pub(super) async fn run_refund(mut connection: MultiplexedConnection, records: &[Arc<StoredBudget>]) -> Result<()> {
    let mut pipe = redis::pipe();
    pipe.load_script(&REFUND).ignore();
    for record in records {
        let mut script = REFUND.key(&record.key);
        for limit in &record.limits {
            script.arg((field_of(limit), limit.interval.0));
        }
        pipe.invoke_script(&script).ignore();
    }
    Ok(pipe.exec_async(&mut connection).await?)
}

/// Gives the store the charges that it has lost, or missed during an outage.
pub(super) async fn restore(
    connection: &mut MultiplexedConnection,
    states: &[(Arc<StoredBudget>, RateState)],
    now: Monotonic,
) -> Result<()> {
    let mut pipe = redis::pipe();
    pipe.load_script(&RAISE).ignore();
    for (record, state) in states {
        let limits = &record.limits;
        let shortest = limits.iter().map(|limit| limit.interval).min().unwrap_or_default();
        let mut script = RAISE.key(&record.key);
        script.arg(record.life_ms).arg(("last", (state.last_charged() - now).0, (shortest / 2).0));
        for limit in limits {
            let used = state.used(limit, limits, now);
            if used > Micros::ZERO {
                script.arg((field_of(limit), used.0, (limit.interval / 2).0));
            }
        }
        pipe.invoke_script(&script).ignore();
    }
    Ok(pipe.exec_async(connection).await?)
}
