//! The page of the browser check.

use std::sync::LazyLock;

use maud::{PreEscaped, html};
use strum::{EnumString, VariantNames};

use crate::diagnostic::Mistake;
use crate::policy::{Template, escape_html};

/// Without scripts the check works too. This only carries a `#fragment` along, which no server sees.
const KEEP_FRAGMENT: &str = "onload=()=>{let f=document.forms.robotgate,h=location.hash;\
    if(h&&f.dataset.next)location.replace(f.dataset.next+h);f.action+=h}";

pub const BAD_LINK_PAGE: &str = "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><title>This link has expired</title>\
    <p>This link has expired. Go back and reload the page, or go to <a href=\"/\">the front page</a>.</p></html>\n";

pub(super) static BUILT_IN_CHECK_PAGE: LazyLock<CheckPage> =
    LazyLock::new(|| parse_check_page(include_str!("page.html")).expect("the built-in page is valid"));

pub type CheckPage = Template<CheckPlaceholder>;

#[derive(Clone, Copy, Debug, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum CheckPlaceholder {
    Head,
    Button,
    Path,
    Contact,
}

/// The signed URLs for one showing of the page.
pub struct CheckLinks {
    /// Where the visitor is going, made printable.
    pub(super) path: String,
    pub(super) button: String,
    /// The stylesheet that sets the pass, and where the page then goes by itself. Without them it waits for the button.
    pub(super) automatic: Option<(String, String)>,
}

pub fn parse_check_page(text: &str) -> Result<CheckPage, (usize, Mistake)> {
    let page = CheckPage::parse(text)?;
    if !page.has(CheckPlaceholder::Head) || !page.has(CheckPlaceholder::Button) {
        return Err((
            0,
            Mistake::new("nobody could get past this page", "put {{head}} in its head, and {{button}} in its body"),
        ));
    }
    Ok(page)
}

impl CheckLinks {
    pub(super) fn as_html(&self, page: &CheckPage, contact: Option<&str>) -> String {
        page.render(|placeholder| match placeholder {
            CheckPlaceholder::Head => html! {
                meta name="robots" content="noindex";
                @if let Some((stylesheet, next)) = &self.automatic {
                    link rel="stylesheet" href=(stylesheet);
                    meta http-equiv="refresh" content={ "0;url=" (next) };
                } @else {
                    // This page's own URL has tokens, which the origin must not see.
                    meta name="referrer" content="no-referrer";
                }
            }
            .into_string(),
            CheckPlaceholder::Button => html! {
                form name="robotgate" method="post" action=(self.button) data-next=[self.automatic.as_ref().map(|(_, next)| next)] {
                    button type="submit" { "Continue" }
                }
                script { (PreEscaped(KEEP_FRAGMENT)) }
            }
            .into_string(),
            CheckPlaceholder::Path => escape_html(&self.path),
            CheckPlaceholder::Contact => escape_html(contact.unwrap_or_default()),
        })
    }
}
