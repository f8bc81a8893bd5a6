//! What `check` says about a site's rates, queue, exemptions and refusal page.

use std::path::Path;

use http::Method;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONNECTION, HOST, USER_AGENT};
use jiff::Timestamp;

use crate::client::Class;
use crate::config::FrontEnd;
use crate::config::{Classes, GuardMode, ListenMode, Problem};
use crate::diagnostic::{Code, Mistake, Severity};
use crate::gate::has_checkpoint;
use crate::gate::{Gate, MAX_FORWARD_AUTH_HOLD, Via};
use crate::message::Request;
use crate::site::{Site, Snapshot};
use crate::time::{Micros, Monotonic, Time};

/// The requests of `git clone`, which follow each other at once.
const CLONE: [(&str, &str); 3] = [
    ("GET", "/owner/project.git/info/refs?service=git-upload-pack"),
    ("POST", "/owner/project.git/git-upload-pack"),
    ("POST", "/owner/project.git/git-upload-pack"),
];

pub fn check_limits(gate: &Gate, snapshot: &Snapshot, site: &Site, file: &Path) -> Vec<Problem> {
    let warning = |code, mistake| Problem::warning(code, file.display(), mistake);
    let mut problems: Vec<_> = too_wide(site).into_iter().map(|mistake| warning(Code::Config, mistake)).collect();
    if let Some((severity, cause)) = try_git_clone(gate, snapshot, site) {
        let mistake = Mistake::new(cause, "if the site serves git, add agents = [\"git\"] under [exempt]");
        problems.push(Problem { severity, ..warning(Code::BreaksGit, mistake) });
    }
    if snapshot.config.listens_as(ListenMode::ForwardAuth) {
        // Where the proxy serves the site too, the listener may be for other sites.
        let severity = if Via::of(snapshot, Some(site)) == Via::FrontEnd { Severity::Warning } else { Severity::Note };
        if !site.config.robots_add.is_empty() {
            let cause =
                "through forward-auth, crawlers see the additions only if the front end asks robotgate for robots.txt";
            let mistake = Mistake::new(cause, "have it proxy /robots.txt to /.robotgate/robots.txt on that listener");
            problems.push(Problem { severity: Severity::Note, ..warning(Code::NeedsProxy, mistake) });
        }
        if site.crowd.mode == GuardMode::Auto && severity == Severity::Warning {
            let cause = "through forward-auth, robotgate cannot see the origin slow down, so the guard against crowds never starts";
            let mistake =
                Mistake::new(cause, "use a proxy listener, or set guard = \"on\" under [crowd] during a crowd");
            problems.push(Problem { severity: Severity::Note, ..warning(Code::NeedsProxy, mistake) });
        }
        let has_auth_url = snapshot.config.listen.iter().any(|listen| listen.front_end == Some(FrontEnd::IngressNginx));
        let cannot_show_pages = (has_auth_url && has_checkpoint(site, Via::FrontEnd)).then(|| {
            let cause =
                "the auth-url of ingress-nginx can show no page, so the browser check and the guard do nothing there";
            Mistake::new(cause, "send the site's traffic through a proxy listener")
        });
        let mistakes = needs_the_proxy(site).into_iter().chain(cannot_show_pages);
        problems.extend(mistakes.map(|mistake| Problem { severity, ..warning(Code::NeedsProxy, mistake) }));
    }
    problems
}

fn too_wide(site: &Site) -> Vec<Mistake> {
    let (config, exempt, mut mistakes) = (&site.config, &site.policy.exempt_requests, Vec::new());
    if exempt.methods.contains(&Method::GET) {
        mistakes.push(Mistake::new(
            "GET is exempt, so every crawler that the registry does not list is",
            "remove it from `methods` under [exempt]",
        ));
    }
    let everyones = [ACCEPT, ACCEPT_ENCODING, CONNECTION, HOST, USER_AGENT];
    if let Some(name) =
        exempt.headers.iter().find(|name| everyones.contains(name) || name.as_str().starts_with("x-forwarded-"))
    {
        let cause = format!("the header {name} is exempt, and nearly every request has it");
        mistakes.push(Mistake::new(cause, "remove it from `headers` under [exempt]"));
    }
    for rate in site.policy.rates.iter().filter(|rate| rate.classes.contains(&Class::Browser)) {
        let cause = format!("the rate {} applies to browsers, so people can get 429", rate.text);
        mistakes.push(Mistake::new(cause, "leave \"browser\" out of its `classes`"));
    }
    if config.browser_check.is_some() && config.wildcard.0.contains(&Class::Browser) {
        let cause = "`wildcard` applies robots.txt to browsers, so they are refused and never checked";
        mistakes.push(Mistake::new(cause, "leave \"browser\" out of it"));
    }
    let only_search = |classes: &Classes| classes.0 == [Class::Search];
    if site.policy.spare_search_engines
        && config.rates.iter().any(|rate| rate.classes.as_ref().is_some_and(only_search))
    {
        let cause = "a rate is for search engines only, and spare_search_engines lifts every rate from them";
        mistakes.push(Mistake::new(cause, "remove one of the two"));
    }
    mistakes
}

fn needs_the_proxy(site: &Site) -> Vec<Mistake> {
    let (remedy, mut mistakes) = ("send the site's traffic through a proxy listener", Vec::new());
    if site.crowd.robot_share.is_some() {
        mistakes.push(Mistake::new("robot_concurrency cannot work through forward-auth", remedy));
    }
    if site.crowd.mode == GuardMode::On {
        let cause = "through forward-auth, the guard against crowds has no places, and only applies `disallowed_rate` and the button";
        mistakes.push(Mistake::new(cause, remedy));
    }
    if site.policy.rate_wait > MAX_FORWARD_AUTH_HOLD {
        let most = MAX_FORWARD_AUTH_HOLD.ceil_milliseconds();
        mistakes.push(Mistake::new(
            format!("through forward-auth, rate_wait holds a request for {most} ms at most"),
            remedy,
        ));
    }
    mistakes
}

/// Tries a clone in each hour of a day, and says what would go wrong.
fn try_git_clone(gate: &Gate, snapshot: &Snapshot, site: &Site) -> Option<(Severity, String)> {
    let (host, start) = (site.config.hosts.first()?.to_string(), Timestamp::now());
    let via = Via::of(snapshot, Some(site));
    let mut is_queued = false;
    for hour in 0..24 {
        let wall = Micros::from_seconds(3600 * i64::from(hour)).after(start);
        // A year apart, so that even a budget for the whole site is full again.
        let mut monotonic = Monotonic(Micros::from_seconds(400 * 86_400) * hour);
        for (method, path) in CLONE {
            let time = Time { wall, monotonic, error: Micros::ZERO };
            let request = Request { host: &host, method, ..Request::new(time, b"git/2.47.0", path.as_bytes(), None) };

            let action = gate.decide(snapshot, via, &request);
            let decided = action.decided()?;
            if let Some(refusal) = decided.decision.verdict.refusal() {
                let (status, rule) = (refusal.reason.status(), decided.decision.rule()?);
                return Some((
                    Severity::Warning,
                    format!("`git clone` would get {status}, because `{rule}` applies to git"),
                ));
            }
            is_queued |= decided.claim.robot.is_some();
            monotonic = monotonic + decided.decision.hold;
        }
    }
    let cause = "`git clone` can get 503 while robots are busy, because robot_concurrency counts git";
    is_queued.then(|| (Severity::Note, cause.into()))
}
