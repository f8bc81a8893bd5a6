//! What standing a browser has, whether its request can be answered with the check's page, and what becomes of one
//! that is doubted.

use super::checkpoint::Checkpoint;
use super::page::CheckLinks;
use crate::client::Class;
use crate::config::Doubt;
use crate::message::names::COOKIE;
use crate::message::{RequestKind, Source, WordSet, claims_a_major_browser, claims_chrome};
use crate::policy::{
    Assessment, BudgetKey, Charge, Decision, Ground, Memo, OverLimit, Policy, Reason, Standing, Uncharged, Verdict,
    is_asset, may_name_a_file, names_a_file, names_any_file,
};
use crate::robots::{Limit, Line, Target, split_query};
use crate::time::Micros;

/// The pages that one address may get by asking for a feed or a file. A feed reader gets one when it looks for a feed.
const DISGUISED_PAGES: Limit = Limit { interval: Micros::from_seconds(120), burst: 5, line: 0 };

static MEDIA_AND_FEED_EXTENSIONS: WordSet = WordSet::new(&[
    "aac", "atom", "avi", "flac", "ics", "m3u", "m3u8", "m4a", "m4b", "m4v", "mkv", "mov", "mp3", "mp4", "mpd", "oga",
    "ogg", "ogv", "opus", "rdf", "rss", "vtt", "wav", "webm", "xml",
]);

static DOWNLOAD_EXTENSIONS: WordSet = WordSet::new(&[
    "7z", "apk", "bundle", "bz2", "csv", "deb", "diff", "dmg", "doc", "docx", "epub", "exe", "gz", "iso", "jar",
    "json", "mobi", "msi", "odp", "ods", "odt", "patch", "pdf", "pptx", "rar", "rpm", "tar", "tgz", "torrent", "xlsx",
    "xz", "zip", "zst",
]);

/// What a feed is called in a segment of its path, before any extension, or in its query.
const FEED_NAMES: [&[u8]; 7] = [b"atom", b"feed", b"feedformat", b"feeds", b"ical", b"rss", b"rss2"];

/// The same for a download.
const DOWNLOAD_NAMES: [&[u8]; 10] =
    [b"attachment", b"attachments", b"dl", b"download", b"downloads", b"export", b"file", b"files", b"media", b"raw"];

/// What a request costs if its answer turns out to be a page.
pub type DeferredCharge = Option<Box<Charge<'static>>>;

/// What becomes of a request that has passed as a browser's.
pub enum Outcome {
    GoOn,
    Check(Box<CheckLinks>),
    /// The decision has the refusal.
    Refuse,
}

impl Checkpoint<'_> {
    /// Writes the browser's standing, and any refusal, into the decision.
    ///
    /// `pay_as_a_robot` charges what a robot would pay under that assessment, and never waits. Its error has the line
    /// of robots.txt that would refuse.
    pub fn judge(
        &self,
        policy: &Policy,
        target: &Target,
        decision: &mut Decision,
        pay_as_a_robot: impl FnOnce(&Assessment) -> Result<DeferredCharge, Option<Line>>,
    ) -> (Outcome, DeferredCharge) {
        decision.standing = self.standing(policy, target, decision);
        let judged = match decision.standing {
            None | Some(Standing::Pass | Standing::Ticket) => return (Outcome::GoOn, None),
            Some(Standing::Doubted) => self.judge_doubted(policy, target, decision, pay_as_a_robot),
        };
        if matches!(judged.0, Outcome::GoOn) {
            self.note_open_page();
        }
        judged
    }

    /// A service worker may serve every page itself, so that no request can be checked. Its own script then brings the pass.
    pub fn pass_for_a_service_worker(&self, decision: &Decision) -> Option<String> {
        let is_wanted =
            decision.standing == Some(Standing::Doubted) && decision.applied && !self.visit.is_via_front_end;
        (is_wanted && self.visit.request.header("service-worker").is_some()).then(|| self.pass_if_needed())?
    }

    /// `None` for a request that the check leaves alone.
    fn standing(&self, policy: &Policy, target: &Target, decision: &Decision) -> Option<Standing> {
        let (request, state, now) = (self.visit.request, self.state, self.signer.now);
        let when = self.settings.when?;
        // Small browsers and apps may be unable to pass.
        let is_browser = self.visit.class == Class::Browser && claims_a_major_browser(request.user_agent);
        if !is_browser || decision.binding.is_some() || !decision.verdict.is_subject_to_site_limits() {
            return None;
        }
        if request.header(COOKIE).is_some() {
            state.note_cookie(now);
        }
        if when == Doubt::Suspicious && !request.contradicts_its_name() || state.is_paused(now) {
            return None;
        }
        let is_free = policy.uncharged.contains(request.method, target);
        let can_pay = |id| is_free || self.budgets.charge(&self.pass_charge(id), request.time).is_ok();
        if self.signer.passes(request).any(|pass| can_pay(pass.id)) {
            return Some(Standing::Pass);
        }
        let has_ticket = self.is_in_without_cookies() && can_pay(self.visitor());
        Some(if has_ticket { Standing::Ticket } else { Standing::Doubted })
    }

    fn judge_doubted(
        &self,
        policy: &Policy,
        target: &Target,
        decision: &mut Decision,
        pay_as_a_robot: impl FnOnce(&Assessment) -> Result<DeferredCharge, Option<Line>>,
    ) -> (Outcome, DeferredCharge) {
        let (request, kind) = (self.visit.request, self.kind(target));
        // A pass is given before the address's allowance runs out, since a subresource cannot get one.
        if kind == Kind::Navigation && self.has_used_half_its_allowance() {
            return (self.stop(kind, None, decision), None);
        }
        let as_a_robot = policy.assess_under(&Class::ALL, &decision.identity, decision.verification, target, request);
        let refusal = as_a_robot.verdict.refusal();
        let line = match refusal {
            Some(refusal) => refusal.line,
            None => match pay_as_a_robot(&as_a_robot) {
                Ok(if_a_page) => return (Outcome::GoOn, if_a_page),
                Err(line) => line,
            },
        };
        if kind == Kind::Uncheckable {
            return (self.allow_unchecked(decision), None);
        }
        let is_disallowed = refusal.is_some_and(|refusal| refusal.reason == Reason::Disallow);
        let is_a_file = kind == Kind::FeedOrFile || kind == Kind::Download && !is_disallowed;
        if is_a_file && let Ok(if_a_page) = self.trust_with_a_file() {
            return (self.allow_unchecked(decision), if_a_page);
        }
        (self.stop(kind, line, decision), None)
    }

    /// Any scraper can ask for a feed and take a page. So such pages are counted, and an address has only a few.
    fn trust_with_a_file(&self) -> Result<DeferredCharge, OverLimit> {
        let Some(network) = self.network() else { return Ok(None) };
        let charge = Charge::single(self.visit.site, BudgetKey::Disguised(network), DISGUISED_PAGES);
        charge.assess(&self.budgets.states(&charge), self.visit.request.time.monotonic, Micros::ZERO)?;
        Ok(Some(Box::new(charge.into_owned())))
    }

    /// With the check's page, where somebody would see it.
    fn stop(&self, kind: Kind, line: Option<Line>, decision: &mut Decision) -> Outcome {
        decision.verdict = Verdict::refuse(Reason::BrowserCheck, line, None);
        if kind == Kind::Prefetch || !decision.applied {
            return Outcome::Refuse;
        }
        Outcome::Check(Box::new(self.automatic_page()))
    }

    fn allow_unchecked(&self, decision: &mut Decision) -> Outcome {
        let Some(Err(over)) = self.allowance().map(|charge| self.budgets.charge(&charge, self.visit.request.time))
        else {
            return Outcome::GoOn;
        };
        decision.verdict = Verdict::refuse(Reason::Rate, None, Some(over.wait));
        decision.ground = Some(Ground::Unchecked);
        Outcome::Refuse
    }

    fn has_used_half_its_allowance(&self) -> bool {
        let (limit, now) = (self.settings.unchecked_rate, self.visit.request.time.monotonic);
        self.allowance().is_some_and(|charge| {
            self.budgets.states(&charge)[0].used(&limit, &[limit], now) > limit.interval * limit.burst / 2
        })
    }

    fn allowance(&self) -> Option<Charge<'_>> {
        Some(Charge::single(self.visit.site, BudgetKey::Unchecked(self.network()?), self.settings.unchecked_rate))
    }
}

/// What tells whether the answer was a page. The paths that a site lists say nothing of what has passed as a feed.
pub fn uncharged_for<'a>(deferred: &Charge, of_the_site: &'a Uncharged) -> &'a Uncharged {
    let is_disguised = deferred.claims.iter().any(|claim| matches!(claim.key, BudgetKey::Disguised(_)));
    if is_disguised { &Uncharged::Assets } else { of_the_site }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Navigation,
    /// Nobody would see the page, and the browser asks again when its user comes.
    Prefetch,
    /// The page would break it, as it would a subresource or a form's post.
    Uncheckable,
    /// From a program that borrows a browser's header, such as a feed reader, or from a link that saves a file.
    FeedOrFile,
    /// Such a program's HEAD, or its request for a document, an archive or JSON, which can cost as much as a page.
    Download,
}

impl Checkpoint<'_> {
    pub(super) fn kind(&self, target: &Target) -> Kind {
        let request = self.visit.request;
        if !self.fits_the_page() || self.settings.unchecked_paths.contains(target) {
            return Kind::Uncheckable;
        }
        let asks_for_a_feed_or_media = match request.kind() {
            RequestKind::FromAPage => return Kind::Uncheckable,
            RequestKind::Prefetch => return Kind::Prefetch,
            _ if !request.opens_a_page() && self.has_a_page_open() => return Kind::Uncheckable,
            RequestKind::Navigation if self.may_be_saved(target) => return Kind::FeedOrFile,
            RequestKind::Navigation if request.asks_for_a_page() => return Kind::Navigation,
            RequestKind::Navigation => false,
            RequestKind::FeedOrMedia => true,
        };
        if may_name_a_file(target, &DOWNLOAD_EXTENSIONS) && !target.sent().ends_with(b"/feed.json") {
            // Whatever else it claims, or `?feed` would open every archive.
            Kind::Download
        } else if asks_for_a_feed_or_media || is_feed_or_file(target) {
            Kind::FeedOrFile
        } else if request.method == "HEAD" || request.asks_for_data() {
            Kind::Download
        } else {
            Kind::Navigation
        }
    }

    /// Whether a person would see a page of ours in answer to it.
    pub fn is_navigation(&self, target: &Target) -> bool {
        self.visit.class == Class::Browser && self.visit.request.is_for_the_screen() && !self.may_be_saved(target)
    }

    /// Over plain HTTP nothing marks a page's own requests, if it hides its Referer or fetches HTML. Call for a page that passes.
    fn note_open_page(&self) {
        let request = self.visit.request;
        if request.opens_a_page() && !request.has_fetch_metadata() {
            self.remember(Memo::OpenPage, self.visitor());
        }
    }

    fn has_a_page_open(&self) -> bool {
        !self.visit.request.has_fetch_metadata() && self.remembers(Memo::OpenPage, self.visitor())
    }

    /// Firefox and Safari ask for the target of `<a download>` as for any page, and then save whatever comes.
    fn may_be_saved(&self, target: &Target) -> bool {
        let request = self.visit.request;
        let is_a_file = || {
            self.settings.unchecked_paths.contains(target)
                || names_any_file(target)
                || target.always(|form| has_word(form, &DOWNLOAD_NAMES))
        };
        let is_linked_from_here = || request.source() == Source::OwnSite || self.has_a_page_open();
        !claims_chrome(request.user_agent) && request.opens_a_page() && is_a_file() && is_linked_from_here()
    }
}

fn is_feed_or_file(target: &Target) -> bool {
    is_asset(target)
        || names_a_file(target, &MEDIA_AND_FEED_EXTENSIONS)
        || target.always(|form| has_word(form, &FEED_NAMES))
}

/// As `feed` or `rss` in `/feed/podcast/`, `/rss.php`, `/?feed=2` and `/?format=rss`.
fn has_word(form: &[u8], words: &[&[u8]]) -> bool {
    let (path, query) = split_query(form);
    let stems = path.split(|byte| *byte == b'/').filter_map(|segment| segment.split(|byte| *byte == b'.').next());
    let parameters = query.split(|byte| b"?&".contains(byte)).filter_map(|parameter| {
        let value = [&b"format="[..], b"type=", b"action="].into_iter().find_map(|name| parameter.strip_prefix(name));
        value.or(parameter.split(|byte| *byte == b'=').next())
    });
    stems.chain(parameters).any(|word| words.contains(&word))
}
