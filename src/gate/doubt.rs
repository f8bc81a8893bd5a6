//! Judges a browser without a pass as a robot, and checks it where a robot would be refused.

use smallvec::smallvec;

use super::action::SiteDecision;
use super::charging::{Costs, Payer};
use super::check_steps::Checkpoint;
use super::passes::MAX_CHECKED_TARGET_BYTES;
use super::routing::Via;
use crate::client::{Class, network_of};
use crate::crowd::{Admission, Place, QueueClient};
use crate::message::RequestKind;
use crate::message::names::COOKIE;
use crate::policy::{
    BudgetKey, Charge, CheckLinks, Decision, Doubt, Ground, Reason, Standing, Verdict, is_asset, may_name_a_file,
    names_a_file,
};
use crate::robots::{Limit, Line, Target, split_query};
use crate::time::Micros;

const MEDIA_AND_FEED_EXTENSIONS: [&str; 25] = [
    "aac", "atom", "avi", "flac", "ics", "m3u", "m3u8", "m4a", "m4b", "m4v", "mkv", "mov", "mp3", "mp4", "mpd", "oga",
    "ogg", "ogv", "opus", "rdf", "rss", "vtt", "wav", "webm", "xml",
];

const DOWNLOAD_EXTENSIONS: [&str; 33] = [
    "7z", "apk", "bundle", "bz2", "csv", "deb", "diff", "dmg", "doc", "docx", "epub", "exe", "gz", "iso", "jar",
    "json", "mobi", "msi", "odp", "ods", "odt", "patch", "pdf", "pptx", "rar", "rpm", "tar", "tgz", "torrent", "xlsx",
    "xz", "zip", "zst",
];

/// What a feed is called in a segment of its path, before any extension, or in its query.
const FEED_NAMES: [&[u8]; 7] = [b"atom", b"feed", b"feedformat", b"feeds", b"ical", b"rss", b"rss2"];

/// The pages that one address may get by asking for a feed or a file. A feed reader gets one when it looks for a feed.
const DISGUISED_PAGES: Limit = Limit { interval: Micros::from_seconds(120), burst: 5, line: 0 };

/// What becomes of a request that has passed as a browser's.
pub(super) enum Doubting {
    GoOn,
    Check(Box<CheckLinks>),
    /// The decision has the refusal.
    Refuse,
}

impl<'a> Checkpoint<'_, 'a> {
    pub fn doubt(&self, target: &Target, has_ticket: bool, decided: &mut SiteDecision<'a>) -> Doubting {
        let Some(standing) = self.standing(target, has_ticket, &decided.decision) else { return Doubting::GoOn };
        decided.decision.standing = Some(standing);
        let kind = match standing {
            Standing::Pass => return Doubting::GoOn,
            Standing::Ticket => return self.allow_unchecked(decided),
            Standing::Doubted => self.kind(target),
        };
        // A pass is given before the address's allowance runs out, since a subresource cannot get one.
        let needs_a_pass_soon = kind == RequestKind::Navigation && self.has_used_half_its_allowance();
        let line = match needs_a_pass_soon {
            true => None,
            false => match self.judge_as_a_robot(target, decided) {
                Ok(()) => return Doubting::GoOn,
                Err(line) => line,
            },
        };
        let is_a_file = kind == RequestKind::FeedOrFile
            || kind == RequestKind::Download && !self.is_disallowed(target, &decided.decision);
        if kind == RequestKind::Uncheckable || is_a_file && self.trust_with_a_file(decided) {
            return self.allow_unchecked(decided);
        }
        decided.decision.verdict = Verdict::refuse(Reason::BrowserCheck, line, None);
        if kind == RequestKind::Prefetch || !decided.decision.applied {
            return Doubting::Refuse;
        }
        // It comes from the check's own page, so a second refresh would be a loop.
        let is_back_again = self.request.refers_to_itself();
        let links = if is_back_again {
            self.signer.button_links(self.request.target)
        } else {
            self.signer.automatic_links(self.request)
        };
        Doubting::Check(Box::new(links))
    }

    /// `None` for a request that the check leaves alone.
    fn standing(&self, target: &Target, has_ticket: bool, decision: &Decision) -> Option<Standing> {
        let (request, state, now) = (self.request, &self.site.check_state, self.signer.now);
        if !self.is_browser || decision.binding.is_some() || !decision.verdict.is_subject_to_site_limits() {
            return None;
        }
        if request.header(COOKIE).is_some() {
            state.note_cookie(now);
        }
        if self.settings.when == Doubt::Suspicious && !request.contradicts_its_name() || state.is_paused(now) {
            return None;
        }
        let is_free = self.site.policy.uncharged.contains(request.method, target);
        let can_pay = |id| is_free || self.budgets.charge(&self.pass_charge(id), request.time).is_ok();
        if self.signer.pass_ids(request).any(can_pay) {
            return Some(Standing::Pass);
        }
        let is_opened = |address| self.via == Via::FrontEnd && state.is_open(network_of(address), request.target, now);
        Some(if has_ticket || request.address.is_some_and(is_opened) { Standing::Ticket } else { Standing::Doubted })
    }

    fn kind(&self, target: &Target) -> RequestKind {
        let cannot_show_a_page =
            self.request.target.len() > MAX_CHECKED_TARGET_BYTES || self.settings.unchecked_paths.contains(target);
        if cannot_show_a_page {
            return RequestKind::Uncheckable;
        }
        let kind = self.request.kind();
        let is_a_program =
            kind == RequestKind::FeedOrFile || kind == RequestKind::Navigation && !self.request.asks_for_a_page();
        if !is_a_program {
            kind
        } else if may_name_a_file(target, &DOWNLOAD_EXTENSIONS) && !target.sent().ends_with(b"/feed.json") {
            // Whatever else it claims, or `?feed` would open every archive.
            RequestKind::Download
        } else if kind == RequestKind::FeedOrFile || is_feed_or_file(target) {
            RequestKind::FeedOrFile
        } else if self.request.method == "HEAD" || self.request.asks_for_data() {
            RequestKind::Download
        } else {
            kind
        }
    }

    fn is_disallowed(&self, target: &Target, decision: &Decision) -> bool {
        let assessment =
            self.site.policy.assess_under(&Class::ALL, &decision.identity, decision.verification, target, self.request);
        assessment.verdict.refusal().is_some_and(|refusal| refusal.reason == Reason::Disallow)
    }

    /// Any scraper can ask for a feed and take a page. So such pages are counted, and an address has only a few.
    fn trust_with_a_file(&self, decided: &mut SiteDecision) -> bool {
        let Some(network) = self.own_network() else { return true };
        let charge = Charge::single(&self.site.name, BudgetKey::Disguised(network), DISGUISED_PAGES);
        if charge.assess(&self.budgets.states(&charge), self.request.time.monotonic, Micros::ZERO).is_err() {
            return false;
        }
        decided.deferred_charge = Some(Box::new(charge.into_owned()));
        true
    }

    /// Charges what a robot would pay, and never waits. An error has the line of robots.txt that would refuse.
    fn judge_as_a_robot(&self, target: &Target, decided: &mut SiteDecision<'a>) -> Result<(), Option<Line>> {
        let (policy, request, decision) = (&self.site.policy, self.request, &decided.decision);
        let assessment = policy.assess_under(&Class::ALL, &decision.identity, decision.verification, target, request);
        if let Some(refusal) = assessment.verdict.refusal() {
            return Err(refusal.line);
        }
        let (keys, is_answer_unseen) = (smallvec![BudgetKey::Doubted], self.via == Via::FrontEnd);
        let payer = Payer {
            class: Class::Crawler,
            keys,
            max_hold: Micros::ZERO,
            is_answer_unseen,
            is_proxied: self.via == Via::Proxy,
        };
        let costs = Costs::for_payer(self.site, &payer, request, target, assessment.verdict, assessment.schedule);
        let overdraft = costs
            .if_a_page
            .as_ref()
            .and_then(|charge| charge.overdraft(&self.budgets.states(charge), request.time.monotonic));
        if let Some(over) = overdraft {
            return Err(over.source.line());
        }
        let place = self.take_place()?;
        if let Some(pending) = &costs.now {
            self.budgets.charge(&pending.charge, request.time).map_err(|over| over.source.line())?;
        }
        decided.place = place;
        decided.deferred_charge = costs.if_a_page.map(|charge| Box::new(charge.into_owned()));
        Ok(())
    }

    /// It may be a person, so it never queues.
    fn take_place(&self) -> Result<Option<Place>, Option<Line>> {
        let counts_crawlers =
            self.site.policy.robot_share.as_ref().is_some_and(|share| share.classes.contains(&Class::Crawler));
        if self.via != Via::Proxy || !counts_crawlers {
            return Ok(None);
        }
        match self.site.robot_queue.admit(QueueClient { budgets: [0; 2], is_spared: false }, None) {
            Admission::Now(place) => Ok(Some(place.never_cut_off())),
            Admission::Queued(_) | Admission::Shed => Err(None),
        }
    }

    fn allow_unchecked(&self, decided: &mut SiteDecision) -> Doubting {
        let Some(Err(over)) = self.allowance().map(|charge| self.budgets.charge(&charge, self.request.time)) else {
            return Doubting::GoOn;
        };
        decided.decision.verdict = Verdict::refuse(Reason::Rate, None, Some(over.wait));
        decided.decision.ground = Some(Ground::Unchecked);
        Doubting::Refuse
    }

    fn has_used_half_its_allowance(&self) -> bool {
        let (limit, now) = (self.settings.unchecked_rate, self.request.time.monotonic);
        self.allowance().is_some_and(|charge| {
            self.budgets.states(&charge)[0].used(&limit, &[limit], now) > limit.interval * limit.burst / 2
        })
    }

    fn allowance(&self) -> Option<Charge<'_>> {
        Some(Charge::single(&self.site.name, BudgetKey::Unchecked(self.own_network()?), self.settings.unchecked_rate))
    }
}

fn is_feed_or_file(target: &Target) -> bool {
    is_asset(target) || names_a_file(target, &MEDIA_AND_FEED_EXTENSIONS) || target.always(names_a_feed)
}

/// As in `/feed/podcast/`, `/rss.php`, `/?feed=rss2` and `/?format=atom`.
fn names_a_feed(form: &[u8]) -> bool {
    let (path, query) = split_query(form);
    let stems = path.split(|byte| *byte == b'/').filter_map(|segment| segment.split(|byte| *byte == b'.').next());
    let parameters = query.split(|byte| b"?&".contains(byte)).filter_map(|parameter| {
        let format = parameter.strip_prefix(b"format=").or(parameter.strip_prefix(b"type="));
        format.or(parameter.split(|byte| *byte == b'=').next())
    });
    stems.chain(parameters).any(|word| FEED_NAMES.contains(&word))
}
