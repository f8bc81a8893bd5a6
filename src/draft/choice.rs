//! Takes the fewest of the proposed patterns that cover the marked URLs, and touch no other.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memchr::memmem::Finder;
use serde::Serialize;

use super::sample::Cost;
use super::urls::{Arrival, Findings, Kind, LEAST_URLS, Scope, Url, Urls};
use super::words::is_safe_in_a_rule;
use crate::message::WordSet;
use crate::message::without_secrets;
use crate::policy::may_name_a_file;
use crate::robots::{Case, Effort, Group, Robots, Target};

static IMAGE_EXTENSIONS: WordSet = WordSet::new(&["gif", "jpeg", "jpg", "png", "svg", "webp"]);

/// With their `Allow` lines.
const MAX_RULES: usize = 25;
const MAX_EXCEPTIONS_OF_A_RULE: usize = 5;
const PATTERNS_TRIED: usize = 100;

/// Shares of the robots' load: what makes a file worth mending, and what makes a rule worth its line.
const LEAST_SHARE_OF_ALL_RULES: f64 = 0.02;
const LEAST_SHARE_OF_A_RULE: f64 = 0.002;

/// So many claimed arrivals in one family are a scraper's, if hardly any of them fetched an asset.
const FORGED_ARRIVALS: usize = 20;

#[derive(Serialize)]
pub struct Rule {
    pub disallow: String,
    /// The pages within it on which people arrive from search engines.
    pub allow: Vec<String>,
    pub kind: Kind,
    /// What robots asked of it, apart from what an earlier rule has.
    #[serde(flatten)]
    pub cost: Cost,
    /// In the sample.
    pub urls: usize,
}

#[derive(Default)]
pub struct Choice {
    pub rules: Vec<Rule>,
    /// Patterns that were worth a rule, each with the number of its pages on which people arrive.
    pub left_for_arrivals: Vec<(String, usize)>,
}

struct Candidate {
    pattern: Pattern,
    scope: Scope,
    /// The marked URLs that it matches, and that no rule has yet.
    gained: Vec<usize>,
}

struct Pattern {
    text: String,
    robots: Robots,
    /// Its longest part without a wildcard, which saves nearly all matching.
    literal: Finder<'static>,
}

enum Objection {
    Arrivals(usize),
    OtherPages,
}

struct Chooser<'a> {
    urls: &'a Urls<'a>,
    kinds: &'a [Option<Kind>],
    /// For each URL, what the site's own file says by a line: whether it allows it.
    own_verdicts: Vec<Option<bool>>,
}

/// `own_group` is that of `User-agent: *` in the site's own file.
pub fn choose(urls: &Urls, findings: &Findings, own_group: Option<&Group>) -> Choice {
    let own_verdicts = urls.all.iter().map(|url| own_verdict(own_group?, url)).collect();
    let chooser = Chooser { urls, kinds: &findings.kinds, own_verdicts };
    let (mut candidates, mut choice) = (chooser.candidates(findings), Choice::default());
    let mut room = MAX_RULES;
    while let Some(Candidate { pattern, gained, .. }) = chooser.take_best(&mut candidates).filter(|_| room > 0) {
        match chooser.exceptions_for(&pattern, gained.len()) {
            Ok(allow) if allow.len() < room => {
                room -= 1 + allow.len();
                choice.rules.push(chooser.rule(pattern.text, allow, &gained));
                for other in &mut candidates {
                    other.gained.retain(|index| gained.binary_search(index).is_err());
                }
            }
            Err(Objection::Arrivals(count)) => choice.left_for_arrivals.push((pattern.text, count)),
            Ok(_) | Err(Objection::OtherPages) => {}
        }
    }
    if choice.rules.iter().map(|rule| chooser.share_of(rule.cost)).sum::<f64>() < LEAST_SHARE_OF_ALL_RULES {
        choice.rules.clear();
    }
    choice
}

/// `Allow: /` says nothing about one URL.
fn own_verdict(group: &Group, url: &Url) -> Option<bool> {
    let judge = |text| group.judge(&Target::new(text, Case::Sensitive), &mut Effort::default());
    let hit = judge(url.text)?;
    (!hit.allows() || judge(b"/-").is_none_or(|general| general.line() != hit.line())).then(|| hit.allows())
}

impl Chooser<'_> {
    fn candidates(&self, findings: &Findings) -> Vec<Candidate> {
        let is_open = |index: &usize| self.kinds[*index].is_some() && self.own_verdicts[*index].is_none();
        let open: Vec<usize> = (0..self.kinds.len()).filter(is_open).collect();
        let mut proposed: Vec<_> =
            findings.patterns.iter().filter(|(_, (_, count))| *count >= LEAST_URLS / 2).collect();
        proposed.sort_by_key(|(text, (scope, count))| (Reverse(*count), *scope, *text));
        let candidate = |(text, (scope, _)): (&String, &(Scope, usize))| {
            let pattern = Pattern::new(text);
            let gained = open.iter().copied().filter(|index| pattern.matches(&self.urls.all[*index])).collect();
            Candidate { pattern, scope: *scope, gained }
        };
        proposed.into_iter().take(PATTERNS_TRIED).map(candidate).collect()
    }

    /// Of those that gain about the most, the one with the best scope, and then the shortest.
    fn take_best(&self, candidates: &mut Vec<Candidate>) -> Option<Candidate> {
        let gain = |candidate: &Candidate| self.share_of(self.cost_of(&candidate.gained));
        candidates.retain(|candidate| candidate.gained.len() >= LEAST_URLS && gain(candidate) >= LEAST_SHARE_OF_A_RULE);
        let gains: Vec<f64> = candidates.iter().map(gain).collect();
        let most = gains.iter().copied().reduce(f64::max)?;
        let best = (0..candidates.len()).filter(|place| gains[*place] >= 0.98 * most);
        let best = best.min_by_key(|place| (candidates[*place].scope, candidates[*place].pattern.text.len()))?;
        Some(candidates.remove(best))
    }

    fn cost_of(&self, urls: &[usize]) -> Cost {
        let mut cost = Cost::default();
        urls.iter().for_each(|index| cost += self.urls.all[*index].robots);
        cost
    }

    /// Of the robots' requests, or of their time if that is more.
    fn share_of(&self, cost: Cost) -> f64 {
        let all = self.urls.robots;
        (cost.requests / all.requests.max(1.0)).max(cost.origin_seconds / all.origin_seconds.max(1.0))
    }

    /// The `Allow` lines that the pattern needs, if it may be a rule at all.
    fn exceptions_for(&self, pattern: &Pattern, marked: usize) -> Result<Vec<String>, Objection> {
        let (mut arrivals, mut deep_pages) = (Vec::new(), 0);
        let depth = pattern.text.matches('/').count();
        for (index, url) in self.urls.all.iter().enumerate() {
            let is_marked =
                self.kinds[index].is_some() && self.own_verdicts[index] != Some(true) && !is_shown_in_pages(url);
            let is_harmless =
                is_marked && url.arrival.is_none() || !url.exists || self.own_verdicts[index] == Some(false);
            if is_harmless || !pattern.matches(url) {
                continue;
            }
            // A wildcard also spans slashes, so it meets a folder of the same name far down in some repository.
            let is_far_down =
                url.segments.len() > depth + 2 && url.people == 0.0 && url.arrival.is_none() && !url.is_asset;
            match is_marked {
                true => arrivals.push(url),
                false if is_far_down && deep_pages * 50 < marked => deep_pages += 1,
                false => return Err(Objection::OtherPages),
            }
        }
        let confirmed = arrivals.iter().filter(|url| url.arrival == Some(Arrival::WithAssets)).count();
        let least_forged = if self.urls.has_people() { FORGED_ARRIVALS } else { 10 * FORGED_ARRIVALS };
        if arrivals.len() >= least_forged && confirmed * 20 < arrivals.len() {
            arrivals.retain(|url| url.arrival == Some(Arrival::WithAssets));
        }
        let exceptions: Option<Vec<_>> = arrivals.iter().map(|url| exception_for(url, pattern)).collect();
        exceptions.filter(|lines| lines.len() <= MAX_EXCEPTIONS_OF_A_RULE).ok_or(Objection::Arrivals(arrivals.len()))
    }

    fn rule(&self, disallow: String, allow: Vec<String>, gained: &[usize]) -> Rule {
        let mut kinds = BTreeMap::<Kind, usize>::new();
        gained.iter().filter_map(|index| self.kinds[*index]).for_each(|kind| *kinds.entry(kind).or_default() += 1);
        let kind = kinds.into_iter().max_by_key(|(_, count)| *count).map_or(Kind::Views, |(kind, _)| kind);
        let asked = gained.iter().filter(|index| self.urls.all[**index].robots.requests > 0.0);
        Rule { disallow, allow, kind, cost: self.cost_of(gained), urls: asked.count() }
    }
}

/// Such as a picture of a README, which a forge serves among its raw files.
fn is_shown_in_pages(url: &Url) -> bool {
    let is_a_picture = || may_name_a_file(&Target::new(url.text, Case::Sensitive), &IMAGE_EXTENSIONS);
    url.people > 0.0 && !super::words::has_version_hash(url.text) && is_a_picture()
}

/// The longer line wins.
fn exception_for(url: &Url, pattern: &Pattern) -> Option<String> {
    let is_fit =
        is_safe_in_a_rule(url.text) && without_secrets(url.text) == url.text && url.text.len() >= pattern.text.len();
    is_fit.then(|| format!("{}$", String::from_utf8_lossy(url.text)))
}

impl Pattern {
    fn new(text: &str) -> Self {
        let literal = text.split(['*', '$']).max_by_key(|part| part.len()).unwrap_or_default();
        let robots = Robots::parse(format!("User-agent: *\nDisallow: {text}\n").as_bytes(), Case::Sensitive);
        let literal = Finder::new(Target::new(literal.as_bytes(), Case::Sensitive).sent()).into_owned();
        Self { text: text.into(), robots, literal }
    }

    fn matches(&self, url: &Url) -> bool {
        self.literal.find(&url.normal).is_some()
            && self.robots.wildcard().is_some_and(|group| group.disallows(&url.normal))
    }
}
