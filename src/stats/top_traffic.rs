//! Who is loading one site: the top lists of its latest requests, and what a crowd has asked for.

use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use enum_map::{Enum, EnumMap};
use foldhash::fast::RandomState;
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::path_pattern::PathPatterns;
use super::top_list::{MAX_NAME_BYTES, Name, TopItem, TopList};
use crate::client::{AutonomousSystem, Networks};
use crate::message::Request;
use crate::text::printable;

/// Without a crowd, the lists cover the present period and the one before.
const PERIOD: SignedDuration = SignedDuration::from_mins(15);

/// And how people fare is judged by two of these.
const MOMENT: SignedDuration = SignedDuration::from_secs(10);

/// A page that takes longer has not been served.
pub const SERVED_WITHIN: Duration = Duration::from_secs(5);

/// In the lists of all sites together.
const MAX_ENTRIES: usize = 50_000;

/// Of each list, for the history.
const ITEMS_OF_A_CROWD: usize = 5;

/// A network with fewer requests in a crowd may be one person's, and is not saved.
const LEAST_REQUESTS_SAVED: u64 = 50;

#[derive(Default)]
pub struct TopTraffic(Mutex<Option<Box<Tracked>>>);

#[derive(Default)]
struct Tracked {
    patterns: PathPatterns,
    /// While there is a crowd, it covers all of that.
    present: Period,
    earlier: Option<Period>,
    crowd: Option<Crowd>,
    /// It waits for the history.
    ended: Option<CrowdRecord>,
}

#[derive(Default)]
struct Period {
    since: Option<Timestamp>,
    requests: u64,
    parts: u64,
    turned_away: u64,
    origin_micros: u64,
    lists: EnumMap<List, TopList>,
}

#[derive(Clone, Copy, Enum)]
enum List {
    Agents,
    Networks,
    Paths,
}

struct Crowd {
    seen: Range<Timestamp>,
    is_applied: bool,
    pages: PeoplesPages,
    /// The present moment with its start, and the one before.
    latest_pages: (Timestamp, [PeoplesPages; 2]),
}

/// A request's entries in the lists, to which its time is added later.
#[derive(Clone, Copy)]
pub struct TopKeys(EnumMap<List, Option<u64>>);

/// What the guard has made of a request, while it is on.
#[derive(Clone, Copy, Debug, Default)]
pub struct GuardNotes {
    /// A page has asked for it.
    pub is_a_part: bool,
    pub is_turned_away: bool,
    pub page_of: Option<Person>,
}

/// Who asks for a page, where that is likely to be a person.
#[derive(Clone, Copy, Debug)]
pub enum Person {
    Regular,
    /// Anyone else, on a page that robots.txt allows.
    Newcomer,
}

// The next four are saved in the history, so fields may be added but never changed.

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PeoplesPages {
    pub regulars: Pages,
    pub newcomers: Pages,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pages {
    pub asked: u64,
    pub served: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TopLists {
    /// All that the lists cover.
    pub requests: u64,
    pub parts: u64,
    pub origin_seconds: f64,
    /// By the guard. In observe mode, those that it would have.
    pub turned_away: u64,
    pub agents: Vec<TopItem>,
    pub networks: Vec<TopItem>,
    pub paths: Vec<TopItem>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrowdRecord {
    pub began: Timestamp,
    /// When it was last seen.
    pub ended: Timestamp,
    /// False in observe mode.
    pub applied: bool,
    pub pages: PeoplesPages,
    #[serde(flatten)]
    pub lists: TopLists,
}

/// A crowd that is there now.
#[derive(Clone, Copy, Serialize)]
pub struct PresentCrowd {
    pub began: Timestamp,
    pub last_seen: Timestamp,
    /// In the last ten to twenty seconds.
    pub pages: PeoplesPages,
}

impl TopTraffic {
    pub fn count(&self, request: &Request, networks: Option<&Networks>, notes: GuardNotes) -> TopKeys {
        // One more byte than is shown tells that there are more.
        let agent = &request.user_agent[..request.user_agent.len().min(MAX_NAME_BYTES + 1)];
        let system = request.address.zip(networks).and_then(|(address, networks)| networks.find(address));
        let block = request.address.map(block_of);
        let network_key = system.as_ref().map(|system| key_of(system.number)).or(block.map(key_of));
        let agent_key = key_of(agent);

        let mut tracked = self.0.lock();
        let Tracked { patterns, present, .. } = &mut **tracked.get_or_insert_default();
        let pattern = patterns.pattern_of(request.target, network_key.unwrap_or_default());
        let path_key = key_of(&pattern[..]);
        present.since.get_or_insert(request.time.wall);
        present.requests += 1;
        present.turned_away += u64::from(notes.is_turned_away);
        present.parts += u64::from(notes.is_a_part);
        present.lists[List::Agents].count_request(agent_key, notes.is_a_part, || Name::Text(agent.into()));
        present.lists[List::Paths].count_request(path_key, notes.is_a_part, || Name::Text(pattern[..].into()));
        if let Some((key, block)) = network_key.zip(block) {
            present.lists[List::Networks]
                .count_request(key, notes.is_a_part, || system.map_or(Name::Network(block), name_of));
        }
        TopKeys(EnumMap::from_array([Some(agent_key), network_key, Some(path_key)]))
    }

    pub fn count_time(&self, keys: TopKeys, micros: u64) {
        let Some(tracked) = &mut *self.0.lock() else { return };
        tracked.present.origin_micros = tracked.present.origin_micros.saturating_add(micros);
        for (list, key) in tracked.present.lists.as_mut_array().iter_mut().zip(keys.0.as_array()) {
            key.inspect(|key| list.count_time(*key, micros));
        }
    }

    /// It counts only during a crowd.
    pub fn count_page(&self, person: Person, is_served: bool) {
        if let Some(crowd) = self.0.lock().as_mut().and_then(|tracked| tracked.crowd.as_mut()) {
            for pages in [&mut crowd.pages, &mut crowd.latest_pages.1[0]] {
                let of_person = if let Person::Regular = person { &mut pages.regulars } else { &mut pages.newcomers };
                *of_person = of_person.plus(Pages { asked: 1, served: is_served.into() });
            }
        }
    }

    /// Call once a second. `crowd` runs from when the guard found one to when it last saw it.
    pub fn end_second(&self, now: Timestamp, crowd: Option<Range<Timestamp>>, is_applied: bool) {
        let mut all = self.0.lock();
        if all.is_none() && crowd.is_none() {
            return;
        }
        let tracked = all.get_or_insert_default();
        match (&mut tracked.crowd, crowd) {
            (Some(known), Some(seen)) => {
                let (start, [present, _]) = known.latest_pages;
                if now.duration_since(start).abs() >= MOMENT {
                    known.latest_pages = (now, [PeoplesPages::default(), present]);
                }
                (known.seen, known.is_applied) = (seen, is_applied);
            }
            (None, Some(seen)) => {
                let (pages, latest_pages) = (PeoplesPages::default(), (now, Default::default()));
                tracked.crowd = Some(Crowd { seen, is_applied, pages, latest_pages });
                (tracked.earlier, tracked.present) = (None, Period::starting(now));
            }
            (Some(_), None) => {
                (tracked.ended, tracked.crowd) = (tracked.crowd_record(), None);
                (tracked.earlier, tracked.present) = (None, Period::starting(now));
            }
            (None, None) if tracked.present.since.is_some_and(|since| now.duration_since(since).abs() < PERIOD) => {}
            (None, None) if tracked.present.requests == 0 && tracked.ended.is_none() => *all = None,
            (None, None) => tracked.earlier = Some(std::mem::replace(&mut tracked.present, Period::starting(now))),
        }
    }

    /// With the time from which they count.
    pub fn lists(&self) -> (Option<Timestamp>, TopLists) {
        let lists = |tracked: &Tracked| (tracked.periods().find_map(|period| period.since), tracked.lists());
        self.0.lock().as_deref().map(lists).unwrap_or_default()
    }

    pub fn present_crowd(&self) -> Option<PresentCrowd> {
        let tracked = self.0.lock();
        let Crowd { seen, latest_pages: (_, [present, earlier]), .. } = tracked.as_ref()?.crowd.as_ref()?;
        let (regulars, newcomers) =
            (present.regulars.plus(earlier.regulars), present.newcomers.plus(earlier.newcomers));
        Some(PresentCrowd { began: seen.start, last_seen: seen.end, pages: PeoplesPages { regulars, newcomers } })
    }

    /// For the history: a crowd that has ended since the last call, and the present one.
    pub(super) fn take_crowds(&self) -> Vec<CrowdRecord> {
        let Some(tracked) = &mut *self.0.lock() else { return Vec::new() };
        tracked.ended.take().into_iter().chain(tracked.crowd_record()).collect()
    }

    /// Empties the lists of the sites with the fewest requests a second, while all together have too many entries.
    pub fn keep_within_cap<'a>(sites: impl Iterator<Item = &'a Self>, now: Timestamp) {
        let sizes = sites.filter_map(|site| Some((site, site.0.lock().as_ref()?.size_and_pace(now))));
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort_by(|(_, (_, one)), (_, (_, other))| other.total_cmp(one));
        let mut entries = 0;
        for (site, (size, _)) in sizes {
            entries += size;
            if entries > MAX_ENTRIES
                && let Some(tracked) = &mut *site.0.lock()
            {
                (tracked.earlier, tracked.present) = (None, Period::starting(now));
            }
        }
    }
}

impl Tracked {
    fn periods(&self) -> impl Iterator<Item = &Period> {
        self.earlier.iter().chain([&self.present])
    }

    fn lists(&self) -> TopLists {
        let sum = |count: fn(&Period) -> u64| self.periods().map(count).fold(0, u64::saturating_add);
        let items = |list| TopList::items(self.periods().map(|period| &period.lists[list]));
        TopLists {
            requests: sum(|period| period.requests),
            parts: sum(|period| period.parts),
            origin_seconds: sum(|period| period.origin_micros) as f64 / 1e6,
            turned_away: sum(|period| period.turned_away),
            agents: items(List::Agents),
            networks: items(List::Networks),
            paths: items(List::Paths),
        }
    }

    fn crowd_record(&self) -> Option<CrowdRecord> {
        let (crowd, mut lists) = (self.crowd.as_ref()?, self.lists());
        lists.networks.retain(|network| network.requests >= LEAST_REQUESTS_SAVED);
        for list in [&mut lists.agents, &mut lists.networks, &mut lists.paths] {
            *list = TopItem::heaviest(list, ITEMS_OF_A_CROWD);
        }
        let (began, ended) = (crowd.seen.start, crowd.seen.end);
        Some(CrowdRecord { began, ended, applied: crowd.is_applied, pages: crowd.pages, lists })
    }

    /// A site with a crowd is the last to lose its lists.
    fn size_and_pace(&self, now: Timestamp) -> (usize, f64) {
        let size = self.periods().flat_map(|period| period.lists.values()).map(TopList::len).sum();
        let since = self.periods().find_map(|period| period.since).unwrap_or(now);
        let requests: u64 = self.periods().map(|period| period.requests).sum();
        let pace = requests as f64 / now.duration_since(since).as_secs_f64().max(10.0);
        (size, if self.crowd.is_some() { f64::INFINITY } else { pace })
    }
}

impl Period {
    fn starting(now: Timestamp) -> Self {
        Self { since: Some(now), ..Self::default() }
    }
}

impl Pages {
    fn plus(self, other: Self) -> Self {
        Self { asked: self.asked + other.asked, served: self.served + other.served }
    }
}

fn key_of(item: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(item)
}

/// The smallest network that is routed by itself.
fn block_of(address: IpAddr) -> IpNet {
    let address = address.to_canonical();
    IpNet::new_assert(address, if address.is_ipv4() { 24 } else { 48 }).trunc()
}

fn name_of(system: AutonomousSystem) -> Name {
    let name = format!("AS{} {}", system.number, printable(system.owner.as_bytes(), 60));
    Name::System(Arc::new((name.trim_end().into(), system.network)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::constant(1_767_578_400, 0);

    fn ask(top: &TopTraffic, time: Timestamp, agent: &str, number: usize) {
        let address = IpAddr::from([198, 18, number as u8, 1]);
        top.count(&Request::new(time.into(), agent.as_bytes(), b"/", Some(address)), None, GuardNotes::default());
    }

    fn agents(top: &TopTraffic) -> Vec<String> {
        top.lists().1.agents.into_iter().map(|agent| agent.name).collect()
    }

    #[test]
    fn the_lists_cover_two_periods_or_else_a_whole_crowd() {
        let top = TopTraffic::default();
        for (periods, agent) in (0..).zip(["a", "b", "c"]) {
            top.end_second(START + PERIOD * periods, None, true);
            ask(&top, START + PERIOD * periods, agent, 0);
        }
        assert_eq!((top.lists().0, agents(&top)), (Some(START + PERIOD), vec!["b".into(), "c".into()]));

        let began = START + PERIOD * 3;
        for periods in 0..100 {
            top.end_second(began + PERIOD * periods, Some(began..began + PERIOD * periods), true);
            ask(&top, began + PERIOD * periods, "crowd", usize::from(periods == 0));
        }
        top.end_second(began + PERIOD * 100, None, true);
        let [crowd] = &top.take_crowds()[..] else { panic!() };
        assert_eq!((crowd.ended, crowd.lists.requests, crowd.lists.agents.len()), (began + PERIOD * 99, 100, 1));
        assert_eq!(Vec::from_iter(crowd.lists.networks.iter().map(|network| &network.name)), ["198.18.0.0/24"]);
        top.end_second(began + PERIOD * 101, None, true);
        assert!(top.take_crowds().is_empty() && top.0.lock().is_none());
    }

    #[test]
    fn past_the_cap_the_quietest_sites_lose_their_lists() {
        let sites = Vec::from_iter((0..1200).map(|_| TopTraffic::default()));
        for (place, site) in sites.iter().enumerate() {
            (0..if place == 1199 { 70 } else { 60 }).for_each(|number| ask(site, START, &number.to_string(), number));
        }
        TopTraffic::keep_within_cap(sites.iter(), START);
        let entries: usize = sites.iter().map(|site| site.0.lock().as_ref().unwrap().size_and_pace(START).0).sum();
        assert!((MAX_ENTRIES - 200..=MAX_ENTRIES).contains(&entries) && sites[1199].lists().1.requests == 70);
    }
}
