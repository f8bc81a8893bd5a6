//! Parsing and one decision, beside the texting_robots and robotstxt crates.
//!
//! The argument is the number of rules: 13 is a median file's. robotgate's decision classifies,
//! matches and charges; the other crates only match, for a crawler chosen beforehand.

mod workload;

use divan::{Bencher, black_box};
use robotgate::browser_check::{PassKind, Signer};
use robotgate::client::Registry;
use robotgate::config::{Config, HostPattern, Location, SiteConfig};
use robotgate::gate::{Gate, Via};
use robotgate::message::Request;
use robotgate::policy::{BudgetKey, Charge};
use robotgate::reload::{Loader, Purpose, Setup};
use robotgate::robots::{Case, Limit};
use robotgate::runtime::background_runtime;
use robotgate::store::{Budgets, SigningKeys};
use robotgate::time::{Micros, Monotonic, Time};
use workload::{LARGE, Rules};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SIZES: [usize; 2] = [13, LARGE];
const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)";

fn main() {
    divan::main();
}

fn paths(rules: &Rules) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(8);
    (0..5000).map(|_| rules.path(&mut random).0).collect()
}

/// Goes round the requests, so that no one of them stays in a cache.
fn decide(bencher: Bencher, robots: &str, requests: &[(String, String)]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, robots).unwrap();
    let site = SiteConfig {
        hosts: vec![HostPattern::Any],
        robots: Some(Location::File(file.path().into())),
        ..SiteConfig::default()
    };
    let (setup, runtime) = (Setup::Flags(Box::new((Config::default(), site))), background_runtime().unwrap());
    let gate = Gate::new(
        Loader::new(setup, Purpose::Explain, runtime.handle().clone()).unwrap().load_first(Default::default()),
        None,
    );
    let snapshot = gate.current.load_full();
    let mut requests = requests.iter().cycle().zip(0..);
    bencher.bench_local(|| {
        let ((user_agent, path), micros) = requests.next().unwrap();
        let time = Time { monotonic: Monotonic(Micros(micros)), ..jiff::Timestamp::UNIX_EPOCH.into() };
        let request = Request::new(time, user_agent.as_bytes(), path.as_bytes(), Some([192, 0, 2, 1].into()));
        gate.decide(&snapshot, Via::RulesOnly, black_box(&request)).decided().map(|decided| decided.decision.verdict)
    });
}

#[divan::bench_group(max_time = 2)]
mod parse {
    use super::*;

    #[divan::bench(args = [13, LARGE, 10 * LARGE])]
    fn robotgate(bencher: Bencher, size: usize) {
        let (text, registry) = (bytes::Bytes::from(Rules::new(0, size).robots_txt()), Registry::built_in());
        bencher.bench(|| robotgate::policy::Rules::new(text.clone(), Case::Sensitive, &registry));
    }

    #[divan::bench(args = SIZES)]
    fn texting_robots(bencher: Bencher, size: usize) {
        let text = Rules::new(0, size).robots_txt();
        bencher.bench(|| ::texting_robots::Robot::new("Googlebot", text.as_bytes()).unwrap());
    }
}

#[divan::bench_group(max_time = 2, min_time = 0.5)]
mod decision {
    use super::*;

    #[divan::bench(args = SIZES)]
    fn robotgate(bencher: Bencher, size: usize) {
        let rules = Rules::new(0, size);
        decide(
            bencher,
            &rules.robots_txt(),
            &paths(&rules).into_iter().map(|path| (GOOGLEBOT.into(), path)).collect::<Vec<_>>(),
        );
    }

    #[divan::bench(args = SIZES)]
    fn robotgate_166_names_mixed_clients(bencher: Bencher, size: usize) {
        let rules = Rules::new(166, size);
        decide(
            bencher,
            &rules.robots_txt(),
            &rules.mix(5000).into_iter().map(|(user_agent, path, _)| (user_agent, path)).collect::<Vec<_>>(),
        );
    }

    #[divan::bench(args = SIZES)]
    fn texting_robots(bencher: Bencher, size: usize) {
        let rules = Rules::new(0, size);
        let (robot, paths) =
            (::texting_robots::Robot::new("Googlebot", rules.robots_txt().as_bytes()).unwrap(), paths(&rules));
        let mut paths = paths.iter().cycle();
        bencher.bench_local(|| robot.allowed(paths.next().unwrap()));
    }

    /// It has no compiled form, and parses the file for each question.
    #[divan::bench(args = SIZES)]
    fn robotstxt(bencher: Bencher, size: usize) {
        let rules = Rules::new(0, size);
        let (text, urls) =
            (rules.robots_txt(), paths(&rules).into_iter().map(|path| format!("http://a{path}")).collect::<Vec<_>>());
        let mut urls = urls.iter().cycle();
        bencher.bench_local(|| {
            ::robotstxt::DefaultMatcher::default().one_agent_allowed_by_robots(&text, "Googlebot", urls.next().unwrap())
        });
    }
}

/// Rules made so that every one must be tried to its end, on a path of 64 KiB in all of its forms.
#[divan::bench_group(max_time = 2)]
mod worst_case {
    use super::*;

    fn longest_path() -> [(String, String); 1] {
        [(GOOGLEBOT.into(), format!("/needle/{}/b\\c/d%2Fe//f", "a".repeat(65_000)))]
    }

    #[divan::bench]
    fn one_rule_of_500_stars(bencher: Bencher) {
        decide(bencher, &format!("User-agent: *\nDisallow: /{}z", "*a".repeat(500)), &longest_path());
    }

    #[divan::bench(args = [100, 5000])]
    fn starred_rules_that_share_their_word(bencher: Bencher, count: usize) {
        let rules: String = (0..count).map(|number| format!("Disallow: /*needle*aa{number}\n")).collect();
        decide(bencher, &format!("User-agent: *\n{rules}"), &longest_path());
    }
}

/// Verifies a pass's signature, and charges its budget in a table that a million passes have filled.
#[divan::bench(max_time = 2, min_time = 0.5)]
fn checking_a_pass(bencher: Bencher) {
    let (keys, budgets) = (SigningKeys::default(), Budgets::new(Config::default().limits.budgets.get()));
    let time = Time::from(jiff::Timestamp::now());
    let (signer, limit) =
        (Signer { keys: &keys, site: "example", now: time.wall }, Limit::parse_rate("1000000/1s").unwrap());
    let check = |pass: &String| {
        let id = signer.read_pass(pass.as_bytes()).unwrap().id;
        budgets.charge(&Charge::single("example", BudgetKey::Pass(id), limit), time)
    };
    (0..1_000_000).for_each(|_| _ = check(&signer.new_pass(PassKind::Checked)));
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    eprintln!("after a million passes, {}", status.lines().find(|line| line.starts_with("VmRSS")).unwrap());
    let passes: Vec<String> = (0..5000).map(|_| signer.new_pass(PassKind::Checked)).collect();
    let mut passes = passes.iter().cycle();
    bencher.bench_local(|| check(passes.next().unwrap()));
}
