//! Keeps one address from taking every connection.
//!
//! An address may be an office, a mobile network or a CDN. So unless `limits.connections_per_address` is set, it may
//! have any number while there is room. When there is none, it loses those beyond its share to other clients.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ipnet::IpNet;
use parking_lot::Mutex;

use crate::client::network_of;
use crate::net::supervisor::Activity;
use crate::stats::Rejection;

/// An address is sure of one in so many connections.
const SHARES: usize = 32;

/// It has at most one entry for each open connection.
#[derive(Default)]
pub struct OpenConnections(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// By their serial numbers, so the oldest is first.
    by_network: HashMap<IpNet, BTreeMap<u64, Arc<Activity>>>,
    /// Those that have more than their share, which only a few can.
    over_share: HashSet<IpNet>,
}

#[derive(Clone, Copy)]
pub enum AddressCap {
    /// Never more than so many.
    Fixed(NonZeroUsize),
    /// More than so many only while there is room.
    Share(usize),
}

/// One connection's entry in the table, until it is dropped.
pub struct AddressPermit<'a> {
    table: &'a OpenConnections,
    network: IpNet,
    serial: u64,
    cap: AddressCap,
}

impl AddressCap {
    pub fn new(connections_per_address: Option<NonZeroUsize>, max_connections: usize) -> Self {
        connections_per_address.map_or(Self::Share((max_connections / SHARES).max(1)), Self::Fixed)
    }

    fn is_over_share(self, open: usize) -> bool {
        matches!(self, Self::Share(share) if open > share)
    }
}

impl OpenConnections {
    pub(super) fn admit(
        &self,
        address: IpAddr,
        cap: AddressCap,
        activity: &Arc<Activity>,
    ) -> Option<AddressPermit<'_>> {
        let (network, table) = (network_of(address), &mut *self.0.lock());
        let open = table.by_network.entry(network).or_default();
        if matches!(cap, AddressCap::Fixed(most) if open.len() >= most.get()) {
            return None;
        }
        open.insert(activity.serial, Arc::clone(activity));
        if cap.is_over_share(open.len()) {
            table.over_share.insert(network);
        }
        Some(AddressPermit { table: self, network, serial: activity.serial, cap })
    }

    /// `newcomer` is `None` where its address is not known.
    pub(super) fn can_make_room(&self, newcomer: Option<IpAddr>) -> bool {
        self.0.lock().network_to_give_way(newcomer).is_some()
    }

    /// Closes a connection of the network that has most, and gives that network.
    ///
    /// It takes the oldest that has no request, which costs nobody anything. Failing that, the newest loses least.
    pub(super) fn make_room(&self, newcomer: Option<IpAddr>, cap: AddressCap) -> Option<IpNet> {
        let table = &mut *self.0.lock();
        let network = table.network_to_give_way(newcomer)?;
        let open = table.by_network.get(&network)?;
        let chosen = open.values().find(|activity| activity.is_quiet()).or_else(|| open.values().next_back())?;
        chosen.close(Some(Rejection::AddressLimit));
        table.remove(network, chosen.serial, cap);
        Some(network)
    }
}

impl Table {
    /// It must still have no fewer than the newcomer afterwards, or two networks would close each other's by turns.
    fn network_to_give_way(&self, newcomer: Option<IpAddr>) -> Option<IpNet> {
        let count = |network: &IpNet| self.by_network.get(network).map_or(0, BTreeMap::len);
        let of_newcomer = newcomer.map_or(0, |address| count(&network_of(address)));
        self.over_share.iter().copied().max_by_key(count).filter(|network| count(network) > of_newcomer + 1)
    }

    fn remove(&mut self, network: IpNet, serial: u64, cap: AddressCap) {
        let Some(open) = self.by_network.get_mut(&network) else { return };
        open.remove(&serial);
        if !cap.is_over_share(open.len()) {
            self.over_share.remove(&network);
        }
        if open.is_empty() {
            self.by_network.remove(&network);
        }
    }
}

impl Drop for AddressPermit<'_> {
    fn drop(&mut self) {
        self.table.0.lock().remove(self.network, self.serial, self.cap);
    }
}
