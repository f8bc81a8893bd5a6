//! Signs passes, tickets and the links of traps, so that they need no storage.
//!
//! Each week has a key of its own, which signs the tokens that expire in that week and is then thrown away.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use smallvec::SmallVec;

use crate::text::hex;
use crate::time::Micros;

const WEEK_SECONDS: i64 = 7 * 86_400;

/// No token may live longer, or its key would not exist yet.
pub const LONGEST_TOKEN_LIFE: Micros = Micros::from_seconds(WEEK_SECONDS);

/// One more than tokens need, so that a fleet has agreed on a key before it signs anything.
const WEEKS_AHEAD: i64 = 2;

/// By the number of their week since 1970.
pub type Secrets = BTreeMap<i64, String>;

#[derive(Default)]
pub struct SigningKeys {
    keys: ArcSwap<BTreeMap<i64, WeekKey>>,
    /// Grows with each change.
    revision: AtomicU64,
}

#[derive(Clone)]
struct WeekKey {
    secret: String,
    key: hmac::Key,
}

impl SigningKeys {
    /// Makes the keys that are missing, and drops those of past weeks.
    pub fn rotate(&self, now: Timestamp) {
        let wanted = week_of(now.as_second())..=week_of(now.as_second()) + WEEKS_AHEAD;
        if self.keys.load().keys().copied().eq(wanted.clone()) {
            return;
        }
        self.keys.rcu(|keys| {
            let key_of = |week| keys.get(&week).cloned().unwrap_or_else(|| WeekKey::new(random_secret()));
            wanted.clone().map(|week| (week, key_of(week))).collect::<BTreeMap<_, _>>()
        });
        self.revision.fetch_add(1, Relaxed);
    }

    /// Takes the keys of the state directory or of the fleet in place of its own.
    pub fn adopt(&self, secrets: &Secrets) {
        let own = self.keys.load();
        if secrets.iter().all(|(week, secret)| own.get(week).is_some_and(|key| key.secret == *secret)) {
            return;
        }
        self.keys.rcu(|keys| {
            let mut keys = BTreeMap::clone(keys);
            keys.extend(secrets.iter().map(|(week, secret)| (*week, WeekKey::new(secret.clone()))));
            keys
        });
        self.revision.fetch_add(1, Relaxed);
    }

    pub fn secrets(&self) -> Secrets {
        self.keys.load().iter().map(|(week, key)| (*week, key.secret.clone())).collect()
    }

    pub fn revision(&self) -> u64 {
        self.revision.load(Relaxed)
    }

    /// A token of digits, hex and one dot. `claim` starts with the token's purpose.
    pub fn sign(&self, claim: &[&[u8]], now: Timestamp, life: Micros) -> String {
        self.rotate(now);
        let expires = life.min(LONGEST_TOKEN_LIFE).after(now).as_second();
        // Only if the clock is set while this runs can the key be missing. The token is then invalid.
        let signature =
            self.keys.load().get(&week_of(expires)).map(|week| hmac::sign(&week.key, &signed_bytes(claim, expires)));
        let signature = signature.map(|signature| hex(signature.as_ref())).unwrap_or_default();
        [itoa::Buffer::new().format(expires), ".", &signature].concat()
    }

    pub fn accepts(&self, token: &[u8], claim: &[&[u8]], now: Timestamp) -> bool {
        let Some((expires, signature)) = parse_token(token) else { return false };
        let keys = self.keys.load();
        let Some(week) = keys.get(&week_of(expires)) else { return false };
        now.as_second() < expires && hmac::verify(&week.key, &signed_bytes(claim, expires), &signature).is_ok()
    }
}

impl WeekKey {
    fn new(secret: String) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), secret }
    }
}

fn week_of(second: i64) -> i64 {
    second.div_euclid(WEEK_SECONDS)
}

fn parse_token(token: &[u8]) -> Option<(i64, [u8; 32])> {
    let (expires, signature) = token.split_at_checked(token.len().checked_sub(64)?)?;
    let mut bytes = [0; 32];
    data_encoding::HEXLOWER.decode_mut(signature, &mut bytes).ok()?;
    let digits = expires.strip_suffix(b".").filter(|digits| matches!(digits, [b'1'..=b'9', ..]))?;
    Some((str::from_utf8(digits).ok()?.parse().ok()?, bytes))
}

/// Each part comes with its length, so that no two claims give the same bytes.
fn signed_bytes(claim: &[&[u8]], expires: i64) -> SmallVec<[u8; 256]> {
    let mut bytes = SmallVec::from_slice(&expires.to_be_bytes());
    for part in claim {
        bytes.extend_from_slice(&(part.len() as u32).to_be_bytes());
        bytes.extend_from_slice(part);
    }
    bytes
}

pub fn random_secret() -> String {
    let mut secret = [0; 32];
    SystemRandom::new().fill(&mut secret).expect("Linux always has random bytes to give");
    hex(&secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_outlives_a_rotation_and_its_key_is_gone_a_week_after_it() {
        let (keys, day) = (SigningKeys::default(), |day: i64| Timestamp::from_second(day * 86_400).unwrap());
        let token = keys.sign(&[b"pass", b"a"], day(706), LONGEST_TOKEN_LIFE);
        let first = keys.secrets();
        let accepted_on = |number| {
            keys.rotate(day(number));
            keys.accepts(token.as_bytes(), &[b"pass", b"a"], day(number))
        };
        assert!(!keys.accepts(token.as_bytes(), &[b"pas", b"sa"], day(706)));
        assert_eq!([706, 712, 713].map(accepted_on), [true, true, false]);
        keys.rotate(day(721));
        assert!(keys.secrets().values().all(|secret| first.values().all(|old| old != secret)));
    }
}
