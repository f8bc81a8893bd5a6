use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;

use super::storage::Capacity;
use super::{History, Search};
use crate::client::{Registry, Verification};
use crate::config::Config;
use crate::message::Request;
use crate::policy::{Decision, PassReason, Reason, Verdict};
use crate::state::StateDir;
use crate::stats::{Activity, Chart, Cost, Measure, SiteStats, StatsLimits};
use crate::time::Micros;

const HOUR: i64 = 3600;
const DAY: i64 = 86_400;
const WEEK: Duration = Duration::from_secs(7 * 86_400);
const FIREFOX: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";

/// One run of the service, with one site.
struct Run {
    history: History,
    stats: SiteStats,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(20_000 * DAY + second).unwrap()
}

impl Run {
    fn start(folder: &tempfile::TempDir) -> Self {
        Self::with_capacity(folder, Capacity::ON_DISK)
    }

    fn with_capacity(folder: &tempfile::TempDir, capacity: Capacity) -> Self {
        let dir = StateDir::of(&Config { state_dir: Some(folder.path().into()), ..Config::default() });
        let history = History::with_capacity(dir.as_ref(), capacity).unwrap();
        Self { history, stats: SiteStats::new("site", StatsLimits::LIVE) }
    }

    fn request(&self, second: i64, address: impl Into<IpAddr>, user_agent: &str, is_refused: bool) {
        static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::built_in);
        let request = Request::new(at(second).into(), user_agent.as_bytes(), b"/page", Some(address.into()));
        let decision = Decision {
            identity: REGISTRY.identify(request.user_agent),
            verification: Verification::Unchecked,
            signature: None,
            rules: None,
            binding: None,
            verdict: if is_refused {
                Verdict::refuse(Reason::Banned, None, None)
            } else {
                Verdict::Pass(PassReason::Unbound)
            },
            applied: true,
            ground: None,
            hold: Micros::ZERO,
            queued: None,
            standing: None,
        };
        let cost =
            Cost { bytes: 10, origin_time: (!is_refused).then_some(Duration::from_millis(2)), is_avoidable: false };
        self.stats.count_cost(&self.stats.record(&request, &decision, None, Default::default()), cost);
    }

    fn save(&self, second: i64) {
        assert_eq!(self.problems_in_saving(second), [""; 0]);
    }

    fn problems_in_saving(&self, second: i64) -> Vec<String> {
        self.history.save(at(second), WEEK, [(&Arc::from("site"), &self.stats)].into_iter());
        self.history.problems()
    }

    fn stop(&self, second: i64) {
        self.history.close(at(second), WEEK, [(&Arc::from("site"), &self.stats)].into_iter());
    }

    /// One request in each hour, saved at once.
    fn crawl(&self, seconds: std::ops::Range<i64>) {
        for second in seconds.step_by(HOUR as usize) {
            self.request(second, [192, 0, 2, 1], "GPTBot/1.2", false);
            self.save(second);
        }
    }

    fn read(&self, second: i64, period: i64) -> (Activity, Chart) {
        let window = self.history.window(at(second), Duration::from_secs(period as u64)).unwrap();
        self.history.activity(&window, "site", true).unwrap()
    }

    fn requests(&self, second: i64, period: i64) -> u64 {
        self.read(second, period).0.totals.all()[Measure::Requests]
    }

    fn found(&self, text: &str) -> u64 {
        self.history.find_refusals(None, &Search::new(text).unwrap()).unwrap().count
    }
}

#[test]
fn each_period_has_its_own_requests_and_a_stop_is_a_gap() {
    let folder = tempfile::tempdir().unwrap();
    Run::start(&folder).crawl(0..38 * DAY);
    let (run, now) = (Run::start(&folder), 40 * DAY - 1);
    run.crawl(39 * DAY..now);
    assert_eq!([HOUR, DAY, 7 * DAY, 30 * DAY].map(|period| run.requests(now, period)), [1, 24, 6 * 24 + 1, 30 * 24]);
    let (activity, chart) = run.read(now, 30 * DAY);
    let gaps: Vec<_> = chart.bars.iter().filter(|bar| bar.gap).map(|bar| bar.start).collect();
    assert_eq!((chart.step_seconds, chart.bars.len(), gaps), (DAY, 31, vec![at(38 * DAY)]));
    let crawler = &activity.clients[0];
    assert_eq!((crawler.counts[Measure::OriginMicros], crawler.hours), (30 * 24 * 2000, [30; 24]));
    assert_eq!(run.requests(5 * DAY, 5 * DAY), 0, "the first days have expired");
}

#[test]
fn a_clock_that_is_briefly_far_ahead_deletes_no_counts() {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::start(&folder);
    run.crawl(0..DAY);
    run.save(400 * DAY);
    assert_eq!(run.requests(DAY, 30 * DAY), 24);
}

#[test]
fn two_processes_add_to_one_history() {
    let folder = tempfile::tempdir().unwrap();
    let runs = [Run::start(&folder), Run::start(&folder)];
    std::thread::scope(|scope| runs.iter().for_each(|run| _ = scope.spawn(|| run.crawl(0..2 * DAY))));
    assert_eq!(runs[0].requests(2 * DAY, 7 * DAY), 96);
}

#[test]
fn noisy_clients_push_out_only_their_own_refusals() {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::with_capacity(&folder, Capacity { refusals: 1000, ..Capacity::ON_DISK });
    run.request(0, [192, 0, 2, 1], FIREFOX, true);
    for round in 0..4 {
        for number in 0..1000_u16 {
            let [high, low] = number.to_be_bytes();
            run.request(1, [10, round, high, low], "GPTBot/1.2", true);
            run.request(1, [10, round, high, low], &format!("Made{round}x{number}Bot"), true);
            run.request(1, [192, 0, 2, 2], FIREFOX, true);
        }
        run.save(1);
    }
    assert_eq!([run.found("192.0.2.1"), run.found("192.0.2.2")], [1, 25]);
    assert!(run.found("gptbot") > 400 && run.found("/page") <= 1000);
}

#[test]
fn a_steady_offender_keeps_its_row_in_a_flood_of_names() {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::start(&folder);
    for round in 0..8 {
        for number in 0..600 {
            let name =
                if round > 0 && number % 50 == 0 { "WorstBot".into() } else { format!("Made{round}x{number}Bot") };
            run.request(round, [192, 0, 2, 1], &name, false);
        }
        run.save(round);
    }
    let activity = run.read(10, HOUR).0;
    let heaviest = activity.clients.iter().max_by_key(|client| client.weight()).unwrap();
    assert_eq!((&*heaviest.name, activity.clients.len(), activity.totals.names_are_cut), ("WorstBot", 200, true));
}

#[test]
fn an_expired_address_is_gone_from_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let is_on_disk = || {
        let mut files =
            std::fs::read_dir(folder.path()).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
        files.any(|bytes| memchr::memmem::find(&bytes, b"192.0.2.77").is_some())
    };
    let run = Run::start(&folder);
    run.request(0, [192, 0, 2, 77], FIREFOX, true);
    run.save(0);
    run.save(7 * DAY - 60);
    assert!(is_on_disk() && run.found("192.0.2.77") == 1);
    run.save(7 * DAY + 60);
    assert!(!is_on_disk() && run.found("192.0.2.77") == 0);
    assert_eq!(run.requests(7 * DAY + 60, 30 * DAY), 1);
}

#[test]
fn a_full_database_gives_up_its_oldest_detail() {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::with_capacity(&folder, Capacity { bytes: 1 << 20, ..Capacity::ON_DISK });
    for hour in 0..4 * 24 {
        (0..40).for_each(|number| run.request(hour * HOUR, [192, 0, 2, 1], &format!("Made{number}Bot"), false));
        run.save(hour * HOUR);
    }
    assert_eq!(run.requests(4 * DAY - 1, 7 * DAY), 4 * 24 * 40, "the coarser tier stands in");
    drop(run);
    assert!(std::fs::metadata(folder.path().join("history.sqlite")).unwrap().len() < 5 << 18);
}

#[test]
fn a_flood_of_names_on_many_sites_stays_within_the_capacity_and_costs_earlier_days_nothing() {
    const BYTES: i64 = 8 << 20;
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::with_capacity(&folder, Capacity { bytes: BYTES, refusals: 500 });
    for day in 0..10 {
        run.request(day * DAY, [192, 0, 2, 1], "QuietBot", false);
        run.crawl(day * DAY..day * DAY + 1);
    }
    let mut sites = Vec::new();
    for site in 0..24 {
        for number in 0..200 {
            run.request(10 * DAY, [192, 0, 2, 2], &format!("Made{number}Bot/1.0 {}", "b".repeat(280)), true);
        }
        let name = Arc::from(if site == 0 { "site".into() } else { format!("other{site}") });
        sites.push((name, std::mem::replace(&mut run.stats, SiteStats::new("site", StatsLimits::LIVE))));
    }
    run.history.save(at(10 * DAY), WEEK, sites.iter().map(|(name, stats)| (name, stats)));

    let activity = run.read(10 * DAY, 30 * DAY).0;
    let requests_of = |name: &str| {
        activity.clients.iter().find(|client| *client.name == *name).map(|client| client.counts[Measure::Requests])
    };
    assert_eq!((activity.totals.all()[Measure::Requests], activity.totals.names_are_cut), (220, true));
    assert_eq!(["QuietBot", "GPTBot"].map(requests_of), [Some(10); 2]);
    run.stop(10 * DAY);
    let size = std::fs::metadata(folder.path().join("history.sqlite")).unwrap().len() as i64;
    assert!((BYTES / 8 * 7..BYTES / 4 * 5).contains(&size), "{size}");
}

#[test]
fn after_a_stop_the_one_file_has_everything_even_while_another_program_has_it_open() {
    let (folder, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (run, other) = (Run::start(&folder), Run::start(&folder));
    run.crawl(0..2 * HOUR);
    run.request(2 * HOUR, [192, 0, 2, 1], FIREFOX, true);
    run.stop(2 * HOUR);
    std::fs::copy(folder.path().join("history.sqlite"), copy.path().join("history.sqlite")).unwrap();
    assert_eq!(Run::start(&copy).requests(2 * HOUR, DAY), 3);
    other.stop(2 * HOUR);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn what_was_counted_while_the_file_could_not_be_opened_is_added_to_it() {
    let folder = tempfile::tempdir().unwrap();
    let [file, aside] = ["history.sqlite", "aside"].map(|name| folder.path().join(name));
    Run::start(&folder).crawl(0..2 * HOUR);
    std::fs::rename(&file, &aside).unwrap();
    std::fs::create_dir(&file).unwrap();
    let run = Run::start(&folder);
    run.request(2 * HOUR, [192, 0, 2, 7], "GPTBot/1.2", true);
    assert!(run.problems_in_saving(2 * HOUR)[0].starts_with("cannot open") && !run.history.is_ok());

    std::fs::remove_dir(&file).unwrap();
    std::fs::rename(&aside, &file).unwrap();
    run.save(2 * HOUR);
    let next = Run::start(&folder);
    let crawler = &next.read(2 * HOUR, DAY).0.clients[0];
    assert_eq!([next.requests(2 * HOUR, DAY), crawler.counts[Measure::Requests], next.found("192.0.2.7")], [3, 3, 1]);
}

#[test]
fn a_file_that_is_deleted_is_made_again() {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::start(&folder);
    run.crawl(0..2 * HOUR);
    std::fs::remove_file(folder.path().join("history.sqlite")).unwrap();
    run.crawl(2 * HOUR..3 * HOUR);
    run.stop(3 * HOUR);
    assert_eq!(Run::start(&folder).requests(3 * HOUR, DAY), 1);
}
