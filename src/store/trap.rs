//! Signs the link on a trap's page, so that it can ban only the address that was given it.

use std::sync::Arc;

use arc_swap::ArcSwap;
use ipnet::IpNet;
use jiff::Timestamp;
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use crate::text::{hex, unhex};

const LINK_SECONDS: i64 = 300;

pub struct TrapKey(ArcSwap<hmac::Key>);

impl Default for TrapKey {
    fn default() -> Self {
        Self(ArcSwap::from_pointee(hmac::Key::new(hmac::HMAC_SHA256, random_secret().as_bytes())))
    }
}

impl TrapKey {
    /// Takes the fleet's secret, so that a link from one node is good on all.
    pub(super) fn adopt(&self, secret: &str) {
        self.0.store(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())));
    }

    pub fn token(&self, site: &str, network: IpNet, now: Timestamp) -> String {
        let expires = now.as_second() + LINK_SECONDS;
        format!("{expires}.{}", hex(hmac::sign(&self.0.load(), claim(site, network, expires).as_bytes()).as_ref()))
    }

    pub fn accepts(&self, token: &[u8], site: &str, network: IpNet, now: Timestamp) -> bool {
        let parts = || {
            let (expires, signature) = str::from_utf8(token).ok()?.split_once('.')?;
            Some((expires.parse::<i64>().ok()?, unhex(signature)?))
        };
        parts().is_some_and(|(expires, signature)| {
            now.as_second() < expires
                && hmac::verify(&self.0.load(), claim(site, network, expires).as_bytes(), &signature).is_ok()
        })
    }
}

fn claim(site: &str, network: IpNet, expires: i64) -> String {
    format!("{expires} {network} {site}")
}

pub(super) fn random_secret() -> String {
    let mut secret = [0; 32];
    SystemRandom::new().fill(&mut secret).expect("Linux always has random bytes to give");
    hex(&secret)
}
