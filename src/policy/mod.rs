//! A site's policy: facts and a time go in, a verdict with its reason and line comes out.

mod addition_warnings;
mod ban;
mod charge;
mod composition;
mod decision;
mod gcra;
mod lint;
mod refusal_page;
mod rules;
mod schedule;
mod site_policy;
mod template;
mod uncharged;

pub use addition_warnings::AdditionReview;
pub use ban::{Ban, BanTarget, Cause, check_denied_network};
pub use charge::{BudgetKey, Charge, Claim, LimitSource, Memo, OverLimit, RateScope, SiteRate, SiteRateId};
pub use composition::{Addition, Composition, compose};
pub use decision::{Crawler, Decision, Ground, PassReason, Reason, Refusal, Standing, Verdict};
pub use gcra::{RateState, RateStates, tolerance};
pub use lint::{group_allowing, lint};
pub use refusal_page::{RefusalFacts, RefusalPage};
pub use rules::{BoundAs, LineSources, Rules};
pub use schedule::Schedule;
pub use site_policy::{
    Assessment, Blame, CACHE_LIFE, CookiePattern, Mode, Policy, RequestExemptions, is_acme_challenge,
};
pub use template::{MAX_PAGE_BYTES, PLAIN_STYLE, Template, escape_html};
pub use uncharged::{Uncharged, asset_allowance, is_asset, may_name_a_file, names_a_file, names_any_file};
