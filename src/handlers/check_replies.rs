//! Turns the browser check's answers into replies.

use http::HeaderValue;
use http::header::{LOCATION, SET_COOKIE};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::reply::{HTML, Reply, TEXT};
use crate::browser_check::{BAD_LINK_PAGE, CheckAnswer, CheckLinks, pass_cookie};
use crate::message::Request;
use crate::policy::{Reason, Refusal};
use crate::site::Site;

const NOT_IN_A_LOCATION: &AsciiSet = &CONTROLS.add(b' ');

pub(super) fn check_page(site: &Site, links: &CheckLinks, max_page_bytes: usize) -> Reply {
    let contact = site.config.contact.as_ref().map(|contact| contact.0.as_str());
    refusal_with(site.browser_check.page(links, contact, max_page_bytes))
}

pub(super) fn answer_check(site: &Site, answer: CheckAnswer, request: &Request, max_page_bytes: usize) -> Reply {
    match answer {
        CheckAnswer::Stylesheet(pass) => with_pass(Reply::new(200, "text/css", "/**/\n"), pass, request),
        CheckAnswer::GoOn { to, new_pass, passed } => {
            passed.inspect(|result| site.stats.count_check(*result));
            // A form on a page that a ticket has opened may post to that URL, and must keep its body.
            let status = if passed.is_some() || matches!(request.method, "GET" | "HEAD") { 303 } else { 307 };
            with_pass(Reply::text(status, "").with(LOCATION, location_on_this_site(&to)), new_pass, request)
        }
        CheckAnswer::Button(links) => check_page(site, &links, max_page_bytes),
        CheckAnswer::TooManyPasses(wait) => {
            let seconds = wait.ceil_seconds().max(1);
            let refusal = Refusal { reason: Reason::Rate, line: None, retry_after: Some(seconds) };
            Reply::refusal(
                refusal,
                TEXT,
                format!("Too many browsers at your address have just been checked. Reload this page in {seconds} s.\n"),
            )
        }
        CheckAnswer::BadLink => refusal_with(BAD_LINK_PAGE.into()),
    }
}

/// 403, since `wget -p` would fetch the stylesheet of a 200, and a cache would keep the page.
fn refusal_with(page: String) -> Reply {
    Reply::refusal(Refusal { reason: Reason::BrowserCheck, line: None, retry_after: None }, HTML, page)
}

fn with_pass(reply: Reply, pass: Option<String>, request: &Request) -> Reply {
    let Some(pass) = pass else { return reply };
    let cookie = pass_cookie(&pass, request.scheme);
    reply.with(SET_COOKIE, HeaderValue::try_from(cookie).expect("a pass is digits and hex"))
}

/// A browser takes `//host` and `/\host` for another site, and `/.//host` for a path on this one.
fn location_on_this_site(target: &[u8]) -> HeaderValue {
    let guard = if matches!(target, [b'/', b'/' | b'\\', ..]) { "/." } else { "" };
    HeaderValue::try_from(format!("{guard}{}", percent_encode(target, NOT_IN_A_LOCATION))).expect("it is escaped")
}
