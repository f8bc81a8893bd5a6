//! A site's policy: facts and a time go in, a verdict with its reason and line comes out.

mod addition_warnings;
mod ban;
mod browser_check;
mod charge;
mod check_page;
mod composition;
mod decision;
mod gcra;
mod lint;
mod refusal_page;
mod robot_share;
mod rules;
mod schedule;
mod signals;
mod site_policy;
mod template;
mod uncharged;

pub use addition_warnings::AdditionReview;
pub use ban::{Ban, BanTarget, Cause, check_denied_network};
pub use browser_check::{BrowserCheck, Doubt, Standing};
pub use charge::{BudgetKey, Charge, Claim, LimitSource, OverLimit, RateScope, SiteRate, SiteRateId};
pub use check_page::{BUILT_IN_CHECK_PAGE, CheckLinks, CheckPage, parse_check_page};
pub use composition::{Addition, Composition, compose};
pub use decision::{Crawler, Decision, Ground, PassReason, Reason, Refusal, Verdict};
pub use gcra::{RateState, RateStates, tolerance};
pub use lint::{group_allowing, lint};
pub use refusal_page::{RefusalFacts, RefusalPage};
pub use robot_share::RobotShare;
pub use rules::{BoundAs, LineSources, Rules};
pub use schedule::Schedule;
pub use site_policy::{
    Assessment, Blame, CACHE_LIFE, CookiePattern, Mode, Policy, RequestExemptions, is_acme_challenge,
};
pub use template::MAX_PAGE_BYTES;
pub use uncharged::{Uncharged, asset_allowance, is_asset, may_name_a_file, names_a_file};
