//! Single refusals and bans: why they came about, how to lift them, and how the page lists them.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Serialize;

use super::markup::{View, minute, with_code};
use super::rule_place::{PastRule, RuleFinder, RulePlace};
use crate::client::Class;
use crate::policy::{Ban, Reason};
use crate::stats::RefusalRecord;
use crate::text::{counted, grouped};

const LATEST_IN_VIEW: usize = 6;

const LIFTED: &str = "The site's settings have changed since, so there is nothing to do.";

#[derive(Serialize)]
pub struct RefusalReport {
    pub time: Timestamp,
    pub site: Arc<str>,
    pub address: Option<IpAddr>,
    pub client: String,
    pub class: Class,
    pub impostor: bool,
    pub user_agent: String,
    pub host: String,
    pub path: String,
    pub status: u16,
    #[serde(flatten)]
    pub place: RulePlace,
    pub rule_source: Option<String>,
    pub applied: bool,
    /// Sentences, with what is to be typed in backticks.
    pub cause: String,
    pub remedy: String,
}

impl RefusalReport {
    pub fn new(record: RefusalRecord, site: &Arc<str>, finder: &RuleFinder, bans: &[&Ban]) -> Self {
        let place = finder.place(&PastRule {
            reason: record.reason,
            rule: &record.rule,
            line: record.line,
            host: &record.host,
            user_agent: &record.user_agent,
            bound_as: record.bound_as.as_deref(),
            paths: std::slice::from_ref(&record.path),
        });
        let covers = |ban: &&&Ban| record.address.is_some_and(|address| ban.network.contains(&address));
        let ban = bans.iter().find(covers).map(|ban| ban.on_site(site));
        let (cause, remedy) = explain(&record, &place, ban.as_ref());
        let remedy = if finder.has_lifted(&record) { LIFTED.into() } else { remedy };
        Self {
            time: record.time,
            site: Arc::clone(site),
            address: record.address,
            client: record.client,
            class: record.class,
            impostor: record.impostor,
            user_agent: record.user_agent,
            host: record.host,
            path: record.path,
            status: record.status,
            place,
            rule_source: record.rule_source,
            applied: record.applied,
            cause,
            remedy,
        }
    }
}

/// No text of the client's goes into these sentences.
fn explain(record: &RefusalRecord, place: &RulePlace, ban: Option<&Ban>) -> (String, String) {
    let (cause, remedy) = match (record.reason, ban) {
        (Reason::BrowserCheck, _) => (
            "It had no pass, so it got the page of the browser check. A browser goes on from there, by itself or by the button.",
            "If it is a program, add the path to `browser_check.unchecked_paths`, or its address to `exempt.addresses`.",
        ),
        _ if record.line.is_some() => return explain_line(record, place),
        (Reason::Banned, _) if record.denied => {
            ("The address is on the site's deny list.", "Take it out of `[deny]`, or add it to `exempt.addresses`.")
        }
        (Reason::Banned, Some(ban)) => {
            let until = ban.until.strftime("%Y-%m-%d %H:%M");
            let cause = format!("`{}` is banned until {until} UTC ({}).", ban.network, ban.cause.as_str());
            return (cause, format!("Run `robotgate bans remove {} --site {}`.", ban.network, ban.site));
        }
        (Reason::Banned, None) => ("The address was banned.", "The ban has ended, so there is nothing to do."),
        (Reason::Impostor, _) => (
            "The address does not belong to the crawler that the User-Agent names.",
            "If it is a proxy's address, add it to `trusted_proxies`. Otherwise add it to `exempt.addresses`.",
        ),
        (Reason::Busy, _) => (
            "Robots had their whole share of the origin.",
            "Raise `origin.robot_concurrency` or `origin.robot_wait`, or add the address to `exempt.addresses`.",
        ),
        (Reason::Crowd, _) if record.status == 403 => (
            "The guard against crowds was on, and showed the Continue button in place of the page.",
            "One press is enough. If it must always pass, add its address to `exempt.addresses`.",
        ),
        (Reason::Crowd, _) => (
            "The guard against crowds was on, and had no place for it.",
            "It can try again. If it must always pass, add its address to `exempt.addresses`.",
        ),
        _ if !record.rule.is_empty() => {
            let remedy = "Raise that rate under `[[rates]]`, or add the address to `exempt.addresses`.";
            return (format!("It went over the site's rate `{}`.", record.rule), remedy.into());
        }
        _ => (
            "The address sent too many requests without a pass of the browser check.",
            "Have the visitor open a page with cookies on, or raise `browser_check.unchecked_rate`.",
        ),
    };
    (cause.into(), remedy.into())
}

fn explain_line(record: &RefusalRecord, place: &RulePlace) -> (String, String) {
    let (rule, class) = (record.rule.replace('`', "'"), record.class);
    let source =
        record.rule_source.as_ref().map(|source| format!(", from the addition `{source}`")).unwrap_or_default();
    let Some(line) = place.line else {
        let cause = format!("`{rule}` was line {} of robots.txt at the time{source}.", record.line.unwrap_or_default());
        return (cause, "robots.txt has changed since. `robotgate explain` says what the request gets now.".into());
    };
    let first = match (&record.rule_source, class.is_robot()) {
        (Some(_), _) => "Add the client's name to `robots_add_except`".into(),
        (None, true) => format!("Change line {line}, add the client's name to `exempt.agents`"),
        (None, false) => format!("Change line {line}, take `{class}` out of `wildcard` if it is there"),
    };
    let cause = format!("Line {line} of robots.txt{source}, `{rule}`, applies to it as {}.", class.with_article());
    (cause, format!("{first}, or add its address to `exempt.addresses`."))
}

pub fn search_form(view: &View) -> Markup {
    html! {
        form role="search" {
            input type="search" name="q" value=[&view.query] aria-label="Find a refusal" placeholder="Address, URL, name or pasted text";
            button { "Find refusals" }
        }
    }
}

pub fn found_refusal(refusal: &RefusalReport, view: &View) -> Markup {
    html! { article.refusal { p { (heading(refusal, true)) } (particulars(refusal, Some(view))) } }
}

/// One for each client, so that a noisy one does not fill the list.
pub fn latest_refusals(refusals: &[RefusalReport], view: Option<&View>) -> Markup {
    let mut seen = HashSet::default();
    let latest = refusals.iter().filter(|refusal| seen.insert(&refusal.client));
    let latest: Vec<_> = latest.collect();
    html! {
        h3 { "Latest refusals " small.dim { "one for each client" } }
        @if latest.is_empty() { p.dim { "None." } }
        @for refusal in latest.iter().take(LATEST_IN_VIEW) {
            details.refusal { summary { (heading(refusal, false)) } (particulars(refusal, view)) }
        }
        @if latest.len() > LATEST_IN_VIEW {
            p.dim { "More clients were refused." @if view.is_some() { " The search finds them." } }
        }
    }
}

fn heading(refusal: &RefusalReport, names_the_site: bool) -> Markup {
    html! {
        b.no { (refusal.status) } " " b { (refusal.client) } " "
        @if !refusal.applied { span.badge { "only observed" } " " }
        @if refusal.impostor { span.badge.bad { "impostor" } " " }
        span.dim.whole { (refusal.time.strftime("%Y-%m-%d %H:%M:%S")) " UTC" }
        @if names_the_site { span.dim { " on " (refusal.site) } }
        br; code { (refusal.path) }
    }
}

fn particulars(refusal: &RefusalReport, view: Option<&View>) -> Markup {
    html! {
        dl {
            @if let Some(address) = refusal.address.map(|address| address.to_string()) {
                dt { "Address" }
                dd { @if let Some(view) = view { a href=(view.searching(&address).link()) { (address) } } @else { (address) } }
            }
            @if !refusal.host.is_empty() { dt { "Host" } dd { (refusal.host) } }
            dt { "Header" } dd { code { (refusal.user_agent) } }
            dt { "Reason" } dd { code { (refusal.place.reason.as_str()) } ". " (with_code(&refusal.cause)) }
            @if view.is_some() { dt { "To lift it" } dd { (with_code(&refusal.remedy)) } }
        }
    }
}

/// `listed` are the first of `count`.
pub fn bans(listed: &[Ban], count: usize) -> Markup {
    html! {
        @if let Some(first) = listed.first() {
            h3 { (counted(count as u64, "ban")) " " small.dim { "on " (first.site) } }
            @for ban in listed {
                p.refusal {
                    code { (ban.network) } " " (ban.cause.as_str()) @if ban.observed { ", not applied" }
                    " " span.dim.whole { "until " (minute(ban.until)) }
                    @if let Some(evidence) = ban.evidence() { br; span.dim { "Earned by " code { (evidence) } } }
                }
            }
            @if count > listed.len() {
                p.dim { "These are " (listed.len()) " of " (grouped(count as u64)) ". " code { "robotgate bans list" } " shows all." }
            }
        }
    }
}
