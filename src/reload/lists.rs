//! Files and URLs that several sites may share, each read once. A URL's last good copy outlives a restart.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::content::LastGood;
use super::inputs::Inputs;
use super::remote::{Poll, Remote};
use crate::config::{Location, Problem};
use crate::diagnostic::{Code, Mistake, Severity};
use crate::site::{ListHealth, Unloaded};
use crate::state::SavedCopies;

pub struct ListKind<T> {
    pub parse: fn(&[u8], &Location) -> Result<T, Mistake>,
    pub code: Code,
    pub max_bytes: u64,
    pub holds_keys: bool,
}

pub struct Lists<T>(BTreeMap<String, List<T>>);

struct List<T> {
    remote: Option<Remote>,
    content: LastGood<T>,
    confirmed: Option<Timestamp>,
    /// The shortest interval that this pass has asked for.
    wanted_every: Option<Duration>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Lists<T> {
    /// The last good content of a list, and when its source was last seen to hold that.
    pub fn get(
        &mut self,
        location: &Location,
        kind: &ListKind<T>,
        every: Duration,
        inputs: &mut Inputs,
    ) -> Option<(Arc<T>, Timestamp)> {
        let name = location.to_string();
        let new = || List { remote: None, content: LastGood::default(), confirmed: None, wanted_every: None };
        let list = self.0.entry(name.clone()).or_insert_with(new);
        list.wanted_every = Some(list.wanted_every.map_or(every, |wanted| wanted.min(every)));
        let saved_at = inputs.state_dir.as_ref().map(|dir| dir.list_copy(&name));
        let content = match location {
            Location::File(path) => inputs.files.read(path, kind.max_bytes),
            Location::Url(url) => {
                let remote = list.remote.get_or_insert_with(|| {
                    let saved = saved_at.clone().and_then(SavedCopies::read).filter(|saved| saved.source == name);
                    if let Some((seen, bytes)) = saved.and_then(|mut saved| saved.copies.pop()) {
                        list.content.value = (kind.parse)(&bytes, location).ok().map(Arc::new);
                        list.confirmed = Some(seen);
                    }
                    let poll = Poll {
                        url: url.clone(),
                        name: name.clone(),
                        site: None,
                        starts_at_origin: false,
                        host_is_a_clients: false,
                        absent_is_empty: false,
                        holds_keys: kind.holds_keys,
                        limit: kind.max_bytes,
                        every,
                    };
                    inputs.poll(poll)
                });
                inputs.latest(remote)
            }
        };
        list.content.refresh([content.as_ref()], |[bytes]| {
            (kind.parse)(&bytes, location).map_err(|mistake| Problem::error(kind.code, &name, mistake))
        });
        if let Some(content) =
            content.filter(|content| list.content.problem.is_none() && list.confirmed != Some(content.seen))
        {
            list.confirmed = Some(content.seen);
            if let (Location::Url(_), Some(path), Ok(bytes)) = (location, saved_at, content.bytes) {
                inputs.to_save.push(SavedCopies { path, source: name, copies: vec![(content.seen, bytes)] });
            }
        }
        list.content.value.clone().zip(list.confirmed)
    }

    /// Stops following the lists that a pass did not ask for, and reports on the rest.
    pub fn end_pass(&mut self, problems: &mut Vec<Problem>) -> Vec<ListHealth> {
        self.0.retain(|_, list| {
            let Some(every) = list.wanted_every.take() else { return false };
            list.remote.iter().for_each(|remote| remote.set_interval(every));
            true
        });
        for list in self.0.values() {
            // Someone else's server being down is not a fault in the configuration.
            let severity = if list.remote.is_some() { Severity::Warning } else { Severity::Error };
            problems.extend(list.content.problem.clone().map(|problem| Problem { severity, ..problem }));
        }
        let health = self.0.iter().map(|(name, list)| ListHealth {
            name: name.clone(),
            ok: list.content.problem.is_none() && list.content.value.is_some(),
            confirmed: list.confirmed,
        });
        health.collect()
    }

    pub fn unloaded(&self) -> impl Iterator<Item = Unloaded> {
        self.0.iter().filter(|(_, list)| list.content.value.is_none()).map(|(name, list)| Unloaded {
            name: name.clone(),
            is_file: list.remote.is_none(),
            problem: list.content.problem.clone(),
        })
    }

    pub fn poll_now(&self) {
        self.0.values().filter_map(|list| list.remote.as_ref()).for_each(Remote::poll_now);
    }
}
