//! What a refused client is told, and a site's own HTML page for telling it.

use std::fmt::Write;
use std::net::IpAddr;

use http::StatusCode;
use jiff::Timestamp;
use maud::{DOCTYPE, PreEscaped, html};
use serde::Serialize;
use strum::{EnumString, VariantNames};

use super::decision::{Decision, Reason, Refusal};
use super::template::{PLAIN_STYLE, Template, escape_html};
use crate::text::address_text;

/// Its fields are those of `application/problem+json`: RFC 9457.
#[derive(Serialize)]
pub struct RefusalFacts<'a> {
    pub status: u16,
    pub title: &'static str,
    pub detail: String,
    pub reason: Reason,
    pub address: Option<IpAddr>,
    pub retry_after: Option<u64>,
    /// The end of a ban.
    pub until: Option<Timestamp>,
    pub contact: Option<&'a str>,
}

pub type RefusalPage = Template<RefusalPlaceholder>;

#[derive(Clone, Copy, Debug, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum RefusalPlaceholder {
    Status,
    Reason,
    Message,
    Address,
    RetryAfter,
    Until,
    Contact,
}

impl<'a> RefusalFacts<'a> {
    pub fn new(decision: &Decision, refusal: Refusal, address: Option<IpAddr>, contact: Option<&'a str>) -> Self {
        let status = refusal.reason.status();
        Self {
            status,
            title: StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or_default(),
            detail: decision.message(refusal),
            reason: refusal.reason,
            address,
            retry_after: refusal.retry_after,
            until: decision.ban_ends(),
            contact,
        }
    }

    pub fn into_text(self) -> String {
        let mut text = self.detail + "\n";
        if let Some(address) = self.address {
            text.extend(["Your address is ", &address_text(address), ".\n"]);
        }
        if let Some(contact) = self.contact {
            _ = writeln!(text, "If this is a mistake, contact {contact}");
        }
        text
    }

    /// For a person, on a site that has no page of its own.
    pub fn as_built_in_page(&self) -> String {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) }
                    link rel="icon" href="data:,";
                    style { (PreEscaped(PLAIN_STYLE)) }
                }
                body { main {
                    h1 { (self.title) }
                    p { (self.detail) }
                    @if let Some(address) = self.address { p { "Your address is " (address) "." } }
                    @if let Some(contact) = self.contact {
                        p {
                            "If this is a mistake, contact "
                            @match link_to(contact) {
                                Some(link) => { a href=(link) { (contact.trim_start_matches("mailto:")) } }
                                None => { (contact) }
                            }
                        }
                    }
                } }
            }
        }
        .into_string()
    }

    pub fn as_html(&self, page: &RefusalPage) -> String {
        page.render(|placeholder| escape_html(&self.value(placeholder)))
    }

    /// Empty for a fact that this refusal does not have.
    fn value(&self, placeholder: RefusalPlaceholder) -> String {
        let value = match placeholder {
            RefusalPlaceholder::Status => Some(self.status.to_string()),
            RefusalPlaceholder::Reason => Some(self.reason.as_str().into()),
            RefusalPlaceholder::Message => Some(self.detail.clone()),
            RefusalPlaceholder::Address => self.address.map(|address| address.to_string()),
            RefusalPlaceholder::RetryAfter => self.retry_after.map(|seconds| seconds.to_string()),
            RefusalPlaceholder::Until => self.until.map(|until| format!("{until:.0}")),
            RefusalPlaceholder::Contact => self.contact.map(Into::into),
        };
        value.unwrap_or_default()
    }
}

/// `None` for a contact that is a sentence, or a name.
fn link_to(contact: &str) -> Option<String> {
    match contact.split_once(':') {
        _ if contact.contains(' ') => None,
        Some(("mailto" | "https" | "http" | "tel", _)) => Some(contact.into()),
        None if contact.contains('@') => Some(format!("mailto:{contact}")),
        _ => None,
    }
}
