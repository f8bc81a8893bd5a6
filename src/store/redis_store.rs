//! Budgets that a fleet shares through Redis or Valkey.
//!
//! The node's own table mirrors every answer. So it can refuse without asking, take over without
//! starting fresh, and give back to the store what the store has missed or lost.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use arc_swap::ArcSwapOption;
use enum_map::{Enum, EnumMap};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ClientTlsConfig, IntoConnectionInfo, TlsCertificates};
use strum::IntoStaticStr;

use super::ban_stream::BanStream;
use super::bans::Bans;
use super::budgets::Budgets;
use super::scripts::{CHARGE, StoredBudget, restore, run_charge, run_refund};
use super::signing::SigningKeys;
use crate::config::{Document, StoreConfig};
use crate::policy::{Charge, OverLimit};
use crate::text::decode;
use crate::time::{Micros, Monotonic};
use crate::tls::{Certificate, crypto};

const DEFAULT_TIMEOUT: Duration = Duration::from_millis(50);
const DEFAULT_PREFIX: &str = "robotgate";

/// How often bans are exchanged, and a lost store is sought.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// For connecting and for exchanging bans, which no request waits for.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(2);

/// Small enough that a batch does not hold up the charges behind it.
const RESTORE_BATCH: usize = 100;

/// Each exchange renews a signing key, so it runs out only when no node needs it.
const KEY_LIFE_SECONDS: u64 = 7 * 86_400;

pub struct RedisStore {
    client: Client,
    name: String,
    /// Starts every key, and carries the version of their format.
    prefix: String,
    timeout: Duration,
    /// Empty while the store is held to be down, so that no request pays the deadline again.
    connection: ArcSwapOption<MultiplexedConnection>,
    pub charges: EnumMap<ChargePlace, AtomicU64>,
}

/// Where a charge was decided.
#[derive(Clone, Copy, Enum, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum ChargePlace {
    Shared,
    RefusedLocally,
    Fallback,
}

impl RedisStore {
    pub fn new(config: &StoreConfig) -> Result<Self> {
        Ok(Self {
            client: client(config)?,
            name: config.url.to_string(),
            prefix: format!("{}:v1", config.prefix.as_deref().unwrap_or(DEFAULT_PREFIX)),
            timeout: config.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0),
            connection: ArcSwapOption::empty(),
            charges: Default::default(),
        })
    }

    pub fn is_up(&self) -> bool {
        self.connection.load().is_some()
    }

    /// Charges the fleet's budgets, or this node's own where the store does not answer in time.
    pub async fn charge(&self, own: &Budgets, charge: &Charge<'_>, now: Monotonic) -> Result<Micros, OverLimit> {
        let Some(connection) = self.connection.load_full() else { return self.fall_back(own, charge, now) };
        let states = own.states(charge);
        if let Err(over) = charge.assess(&states, now, Micros::ZERO) {
            self.charges[ChargePlace::RefusedLocally].fetch_add(1, Relaxed);
            return Err(over);
        }
        let records = self.records(charge);
        let asking = run_charge(MultiplexedConnection::clone(&connection), &records, &states, charge.max_hold, now);
        let (charged, states) = match within(self.timeout, asking).await {
            Ok(answer) => answer,
            Err(error) => {
                self.lose(&error);
                return self.fall_back(own, charge, now);
            }
        };
        self.charges[ChargePlace::Shared].fetch_add(1, Relaxed);
        // The store has decided. The states only tell the limit and the wait.
        if !charged && let Some(over) = charge.furthest_over(&states, now) {
            own.update(charge, &records, now, |_| Some(states));
            return Err(over);
        }
        let after = states.iter().zip(&charge.claims).map(|(state, claim)| state.charged(&claim.limits, now));
        own.update(charge, &records, now, |_| Some(after.collect()));
        Ok(charge.assess(&states, now, Micros::ZERO).unwrap_or(charge.max_hold))
    }

    /// As [`Budgets::refund`], for the fleet.
    pub async fn refund(&self, own: &Budgets, charge: &Charge<'_>, now: Monotonic) {
        let records = self.records(charge);
        own.refund_with(charge, &records, now);
        let Some(connection) = self.connection.load_full() else { return };
        if let Err(error) = within(self.timeout, run_refund(MultiplexedConnection::clone(&connection), &records)).await
        {
            self.lose(&error);
        }
    }

    /// As [`Budgets::charge_afterwards`], for the fleet.
    pub async fn charge_afterwards(&self, own: &Budgets, charge: &Charge<'_>, now: Monotonic) {
        if self.charge(own, charge, now).await.is_ok() {
            return;
        }
        let records = self.records(charge);
        own.charge_afterwards_with(charge, &records, now);
        let Some(connection) = self.connection.load_full() else { return };
        let states: Vec<_> = records.into_iter().zip(own.states(charge)).collect();
        if let Err(error) =
            within(self.timeout, restore(&mut MultiplexedConnection::clone(&connection), &states, now)).await
        {
            self.lose(&error);
        }
    }

    fn fall_back(&self, own: &Budgets, charge: &Charge, now: Monotonic) -> Result<Micros, OverLimit> {
        self.charges[ChargePlace::Fallback].fetch_add(1, Relaxed);
        own.charge_with(charge, &self.records(charge), now, Micros::ZERO)
    }

    /// One for each budget.
    fn records(&self, charge: &Charge) -> Vec<Arc<StoredBudget>> {
        charge.claims.iter().map(|claim| Arc::new(StoredBudget::new(&self.prefix, &charge.site, claim))).collect()
    }

    fn lose(&self, error: &anyhow::Error) {
        if self.connection.swap(None).is_some() {
            tracing::error!(
                "the store {} failed: {error}; this node keeps its own budgets until it is back",
                self.name
            );
        }
    }

    /// Connects, exchanges bans, restores budgets and reconnects, without end.
    ///
    /// `clock` is the one that charges go by. `tried` is called after each attempt to connect.
    pub async fn run(
        &self,
        own: &Budgets,
        bans: &Bans,
        keys: &SigningKeys,
        clock: impl Fn() -> Monotonic,
        tried: impl Fn(),
    ) {
        let mut complaint = String::new();
        loop {
            let connected = within(BACKGROUND_TIMEOUT, self.connect()).await;
            let mut feed = BanStream::new(&self.prefix);
            match connected {
                Ok(mut connection) => {
                    self.connection.store(Some(Arc::new(connection.clone())));
                    tracing::info!("sharing budgets and bans through {}", self.name);
                    complaint.clear();
                    while self.is_up() {
                        let mut outcome = within(BACKGROUND_TIMEOUT, async {
                            exchange_keys(&mut connection, &self.prefix, keys).await?;
                            feed.exchange(&mut connection, bans).await
                        })
                        .await;
                        if outcome.is_ok() && std::mem::take(&mut feed.store_is_new) {
                            outcome = restore_all(&mut connection, own, &clock).await.and(outcome);
                        }
                        match outcome {
                            Ok(true) => continue,
                            Ok(false) => {}
                            Err(error) => self.lose(&error),
                        }
                        tried();
                        tokio::time::sleep(SYNC_INTERVAL).await;
                    }
                }
                Err(error) => {
                    if std::mem::replace(&mut complaint, error.to_string()) != complaint {
                        tracing::error!(
                            "cannot use the store {}: {error}; this node keeps its own budgets and goes on trying",
                            self.name
                        );
                    }
                    tried();
                    tokio::time::sleep(SYNC_INTERVAL).await;
                }
            }
        }
    }

    /// Reads the fleet's bans once and changes nothing, for a command.
    pub async fn read_bans(&self, bans: &Bans) -> Result<()> {
        let mut connection = within(BACKGROUND_TIMEOUT, self.open()).await?;
        let mut feed = BanStream::new(&self.prefix);
        while within(BACKGROUND_TIMEOUT, feed.pull(&mut connection, bans)).await? {}
        Ok(())
    }

    async fn open(&self) -> Result<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Ok(self.client.get_multiplexed_async_connection_with_config(&config).await?)
    }

    /// The store counts as back only when it takes a write within a request's deadline.
    async fn connect(&self) -> Result<MultiplexedConnection> {
        let mut connection = self.open().await?;
        CHARGE.load_async(&mut connection).await?;
        let mut probe = redis::cmd("SET");
        probe.arg((format!("{}:probe", self.prefix), 1, "EX", 60));
        within(self.timeout, async { Ok(probe.exec_async(&mut connection).await?) }).await?;
        Ok(connection)
    }
}

async fn restore_all(
    connection: &mut MultiplexedConnection,
    own: &Budgets,
    clock: impl Fn() -> Monotonic,
) -> Result<()> {
    for states in own.shared_states(clock()) {
        for batch in states.chunks(RESTORE_BATCH) {
            within(BACKGROUND_TIMEOUT, restore(connection, batch, clock())).await?;
        }
    }
    Ok(())
}

async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, work)
        .await
        .unwrap_or_else(|_| Err(anyhow!("no answer within {} ms", deadline.as_millis())))
}

/// Gives a fleet one set of signing keys: for each week, that of the first node to offer one.
async fn exchange_keys(connection: &mut MultiplexedConnection, prefix: &str, keys: &SigningKeys) -> Result<()> {
    let own = keys.secrets();
    if own.is_empty() {
        return Ok(());
    }
    let mut pipe = redis::pipe();
    for (week, secret) in &own {
        let key = format!("{prefix}:signing-key:{week}");
        pipe.cmd("SET").arg((&key, secret, "NX", "EX", KEY_LIFE_SECONDS)).ignore();
        pipe.cmd("GETEX").arg((&key, "EX", KEY_LIFE_SECONDS));
    }
    let agreed: Vec<String> = pipe.query_async(connection).await?;
    keys.adopt(&own.into_keys().zip(agreed).collect());
    Ok(())
}

/// Reads the credentials from the files that the configuration names.
fn client(config: &StoreConfig) -> Result<Client> {
    // The redis crate takes the process's default provider.
    crypto();
    let mut info = config.url.0.clone().into_connection_info()?;
    if let Some(path) = &config.password_file {
        let password = String::from_utf8(read(path)?).with_context(|| format!("{} is not UTF-8", path.display()))?;
        let settings = info.redis_settings().clone().set_password(password.trim_end_matches(['\r', '\n']));
        info = info.set_redis_settings(settings);
    }
    let root_cert = config.ca.as_deref().map(read).transpose()?;
    let client_tls = match (&config.certificate, &config.key) {
        (Some(certificate), Some(key)) => Some(identity(certificate, key)?),
        _ => None,
    };
    if root_cert.is_none() && client_tls.is_none() {
        return Ok(Client::open(info)?);
    }
    Client::build_with_tls(info, TlsCertificates { client_tls, root_cert })
        .context("`ca`, `certificate` and `key` under [store] need PEM files and a rediss:// URL")
}

fn identity(certificate: &Path, key: &Path) -> Result<ClientTlsConfig> {
    let (client_cert, client_key) = (read(certificate)?, read(key)?);
    // A key of another certificate would otherwise show only when the store is first tried.
    Certificate::parse(certificate, &client_cert, key, &client_key)?;
    Ok(ClientTlsConfig { client_cert, client_key })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(decode(&Document::bytes_of(path)?))
}
