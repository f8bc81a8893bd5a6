//! An outcome together with its reason. Statuses, logs, metrics and explanations all come from it.

use std::hash::Hash;

use enum_map::Enum;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::robots::Line;
use crate::time::Micros;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass(PassReason),
    Refuse(Refusal),
}

/// Why a request passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassReason {
    RobotsTxt,
    AcmeChallenge,
    ExemptPath,
    ExemptAddress,
    ExemptAgent,
    ExemptMethod,
    ExemptHeader,
    ExemptCookie,
    /// No copy of the file has been read yet.
    NoRules,
    Unbound,
    /// By this Allow line, or because no rule matches.
    Allowed(Option<Line>),
    Uncharged,
    /// A spared search engine, and a Disallow line that it may not have seen yet.
    NewRule(Line),
    /// A spared search engine, and a group with timing lines.
    SparedTiming,
    /// It gets the page of the site's trap, in place of the origin's.
    Trap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub line: Option<Line>,
    /// Seconds, rounded up.
    pub retry_after: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Enum, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    Disallow,
    /// A content signal forbids all that the crawler does with a page.
    Signal,
    VisitTime,
    Rate,
    Impostor,
    Banned,
    /// The robots have their whole share of the origin.
    Busy,
    /// A doubted browser gets the check, where a robot would be refused.
    BrowserCheck,
}

impl Verdict {
    pub fn refuse(reason: Reason, line: Option<Line>, wait: Option<Micros>) -> Self {
        let retry_after = wait.map(|wait| wait.ceil_seconds().max(1));
        Self::Refuse(Refusal { reason, line, retry_after })
    }

    pub fn refusal(self) -> Option<Refusal> {
        match self {
            Self::Refuse(refusal) => Some(refusal),
            Self::Pass(_) => None,
        }
    }

    /// Whether the request passes so far, and the site's own rates and its queue have yet to see it.
    pub fn is_subject_to_site_limits(self) -> bool {
        use PassReason::{Allowed, NewRule, NoRules, SparedTiming, Unbound, Uncharged};
        matches!(self, Self::Pass(NoRules | Unbound | Allowed(_) | Uncharged | NewRule(_) | SparedTiming))
    }

    /// Whether the request passes because robots.txt does not apply to its client at all.
    pub fn is_unbound(self) -> bool {
        use PassReason::{ExemptAddress, ExemptAgent, ExemptCookie, ExemptHeader, NoRules, Unbound};
        matches!(self, Self::Pass(NoRules | Unbound | ExemptAddress | ExemptAgent | ExemptHeader | ExemptCookie))
    }

    /// The line that decided, whichever way.
    pub fn line(self) -> Option<Line> {
        match self {
            Self::Refuse(Refusal { line, .. }) | Self::Pass(PassReason::Allowed(line)) => line,
            Self::Pass(PassReason::NewRule(line)) => Some(line),
            Self::Pass(_) => None,
        }
    }
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn status(self) -> u16 {
        match self {
            Self::Disallow | Self::Signal | Self::Impostor | Self::Banned | Self::BrowserCheck => 403,
            Self::Rate => 429,
            Self::VisitTime | Self::Busy => 503,
        }
    }
}
