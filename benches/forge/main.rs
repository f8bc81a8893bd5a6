//! A real Gitea under a crowd on its blames and diffs, with real browsers and git as its people.
//!
//! Gitea has one core. The site's file has only `hosts` and `upstream`, and Gitea serves the robots.txt of the recipe.

#[allow(dead_code, reason = "the interop tests use the rest")]
#[path = "../../tests/interop/programs.rs"]
mod programs;
#[path = "../../tests/support/mod.rs"]
mod support;
#[allow(dead_code, reason = "the interop tests use the rest")]
#[path = "../../tests/interop/webdriver.rs"]
mod webdriver;

mod repository;

use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use programs::shell;
use repository::FILES;
use serde_json::json;
use support::{Client, FIREFOX, NAVIGATION, Setup, free_port, run};
use webdriver::{Browser, Engine, Settings};

const PROJECT: &str = "/tester/project";
const CROWD_PER_SECOND: u32 = 15;
const CALM: Duration = Duration::from_secs(25);
const CROWD: Duration = Duration::from_secs(75);

/// A page or a git command that takes longer has failed.
const DEADLINE: Duration = Duration::from_secs(10);

/// What one kind of visitor has got.
#[derive(Default)]
struct Figures {
    tries: usize,
    times: Vec<Duration>,
    most_presses: usize,
}

struct Forge<'a> {
    setup: &'a Setup,
    url: String,
    commits: Vec<String>,
}

fn main() {
    println!(
        "| | Regular, Chromium | Regular, Firefox | Newcomer | `git clone` | `git push` | The crowd's pages a second |"
    );
    println!("|---|---|---|---|---|---|---|");
    measure("With the guard", "");
    measure("Without it", "crowd.guard = 'off'");
}

fn measure(name: &str, keys: &str) {
    let (setup, port) = (Setup::new(""), free_port());
    let forge = Forge { setup: &setup, url: format!("http://example.org:{port}"), commits: repository::create(&setup) };
    setup.write("gitea/custom/public/robots.txt", programs::shipped("recipes/forge.robots.txt", &[]));
    let gitea = programs::gitea(&setup, &forge.url).expect("Gitea is installed");
    let remote = |address| format!("http://tester:test-password@{address}{PROJECT}.git");
    shell(&setup, &format!("git -C work push -q {} main", remote(gitea.address))).success();
    shell(&setup, &format!("taskset -a -p -c 0 {}", gitea.process.id())).success();
    setup.write_main("", &format!("[[listen]]\naddress = '127.0.0.1:{port}'\n[log]\ndecisions = 'off'"));
    setup.write_site("example", &format!("#follow\nhosts = '*'\nupstream = 'http://{}'\n{keys}", gitea.address));
    let gate = setup.start();

    let [chromium, firefox, newcomer] = [Engine::Chromium, Engine::Firefox, Engine::Chromium].map(|engine| {
        let browser = Browser::start(&setup, engine, Settings::Default).expect("the browsers are installed");
        browser.post("/timeouts", json!({"pageLoad": DEADLINE.as_millis()}));
        browser
    });
    let browse = |browser: &Browser, end| repeat(end, |number| forge.open(browser, number));
    let calm_end = Instant::now() + CALM;
    let calm =
        scope(|scope| [&chromium, &firefox].map(|browser| scope.spawn(move || browse(browser, calm_end))).map(join));
    println!("| Before the crowd | {} | {} | | | | |", calm[0].cell(), calm[1].cell());

    // git has not been here before.
    let (end, remote) = (Instant::now() + CROWD, remote(gate.proxy));
    let push = |number| format!("cd work; git commit -q --allow-empty -m {number}; git push -q {remote} main");
    let (people, crowd_pages) = scope(|scope| {
        let people = [
            scope.spawn(|| browse(&chromium, end)),
            scope.spawn(|| browse(&firefox, end)),
            scope.spawn(|| repeat(end, |number| forge.open_as_a_newcomer(&newcomer, number))),
            scope
                .spawn(|| repeat(end, |_| forge.git(&format!("rm -rf clone; git clone -q --depth 50 {remote} clone")))),
            scope.spawn(|| repeat(end, |number| forge.git(&push(number)))),
        ];
        let crowd_pages = forge.send_crowd(gate.proxy);
        (people.map(join), crowd_pages)
    });
    let cells = people.each_ref().map(Figures::cell).join(" | ");
    println!("| {name} | {cells} | {:.1} |", crowd_pages as f64 / CROWD.as_secs_f64());
    gate.process.log().lines().filter(|line| line.contains("guard")).for_each(|line| eprintln!("{line}"));
}

fn join<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap()
}

/// `visit` gives the number of presses, if it succeeds.
fn repeat(end: Instant, visit: impl Fn(usize) -> Option<usize>) -> Figures {
    let mut figures = Figures::default();
    while Instant::now() < end {
        let start = Instant::now();
        if let Some(presses) = visit(figures.tries).filter(|_| start.elapsed() < DEADLINE) {
            figures.times.push(start.elapsed());
            figures.most_presses = figures.most_presses.max(presses);
        }
        figures.tries += 1;
        sleep(Duration::from_secs(4));
    }
    figures
}

impl Forge<'_> {
    /// Every other page is one that robots.txt disallows.
    fn open(&self, browser: &Browser, number: usize) -> Option<usize> {
        let path = match number % 4 {
            0 => format!("/commit/{}", self.commits[number]),
            1 => String::new(),
            // A browser takes most of the deadline to draw a blame of the whole history, even on a calm site.
            2 => format!("/blame/commit/{}/{}", self.commits[self.commits.len() - 200], FILES[number % FILES.len()]),
            _ => "/issues".into(),
        };
        let (start, mut presses) = (Instant::now(), 0);
        browser.open("about:blank");
        browser.open(&format!("{}{PROJECT}{path}", self.url));
        let shown =
            "return document.querySelector('#robotgate') ? 'button' : window.config?.appUrl && document.readyState";
        while start.elapsed() < DEADLINE {
            match browser.post("/execute/sync", json!({"script": shown, "args": []})).as_str() {
                Some("complete") => return Some(presses),
                Some("button") => {
                    presses += 1;
                    browser.click("button");
                }
                _ => {}
            }
            sleep(Duration::from_millis(100));
        }
        None
    }

    fn open_as_a_newcomer(&self, chromium: &Browser, number: usize) -> Option<usize> {
        let user_agent =
            format!("Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/141.0.{number}.0 Safari/537.36");
        for (command, parameters) in [
            ("Network.clearBrowserCookies", json!({})),
            ("Network.clearBrowserCache", json!({})),
            ("Network.setUserAgentOverride", json!({"userAgent": user_agent})),
        ] {
            chromium.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}));
        }
        self.open(chromium, number)
    }

    fn git(&self, script: &str) -> Option<usize> {
        let mut command = Command::new("timeout");
        command.arg(DEADLINE.as_secs().to_string()).args(["sh", "-ec", script]).current_dir(self.setup.path(""));
        let who = [("GIT_AUTHOR_NAME", "test"), ("GIT_COMMITTER_NAME", "test"), ("EMAIL", "test@example.org")];
        (run(command.envs(who).env("no_proxy", "*"), b"").code == Some(0)).then_some(0)
    }

    /// Each request has a browser's headers and a new address. Gives how many got their page.
    fn send_crowd(&self, proxy: SocketAddr) -> usize {
        let (served, mut random) = (AtomicUsize::new(0), fastrand::Rng::with_seed(2));
        scope(|scope| {
            for number in 0..CROWD_PER_SECOND * CROWD.as_secs() as u32 {
                let (commit, served) = (random.choice(&self.commits).unwrap(), &served);
                let path = match random.choice(FILES).filter(|_| random.bool()) {
                    Some(file) => format!("{PROJECT}/blame/commit/{commit}/{file}"),
                    None => format!("{PROJECT}/commit/{commit}"),
                };
                scope.spawn(move || {
                    let headers = format!("X-Forwarded-For: 198.18.{}.{}\r\n{NAVIGATION}", number / 256, number % 256);
                    let answer = Client::connect(proxy).try_get(FIREFOX, &path, &headers);
                    served.fetch_add(answer.is_ok_and(|answer| answer.status == 200).into(), Relaxed);
                });
                sleep(Duration::from_secs(1) / CROWD_PER_SECOND);
            }
        });
        served.into_inner()
    }
}

impl Figures {
    /// Such as `12 of 12, 0.4 s, 1 press at most`, with the median time.
    fn cell(&self) -> String {
        let mut times = self.times.clone();
        times.sort();
        let median =
            times.get(times.len() / 2).map(|time| format!(", {:.1} s", time.as_secs_f64())).unwrap_or_default();
        let presses =
            if self.most_presses > 0 { format!(", {} press at most", self.most_presses) } else { String::new() };
        format!("{} of {}{median}{presses}", times.len(), self.tries)
    }
}
