//! The page of the browser check, which the guard against crowds shows too.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use strum::{EnumString, VariantNames};

use super::languages::Language;
use crate::diagnostic::Mistake;
use crate::policy::{PLAIN_STYLE, Template, escape_html};

/// Without scripts the page works too. This carries a `#fragment` along, which no server sees, keeps the page out of the
/// history, and goes back after a download, which leaves the page where it is.
const SCRIPT: &str = "{let form=document.getElementById('robotgate'),{next,saved}=form.dataset,\
    probe=tries=>{let image=new Image;image.onload=()=>history.length>1?history.back():close();\
    image.onerror=()=>tries&&setTimeout(probe,1e3,tries-1);image.src=saved+'&'+tries},\
    go=url=>{if(saved&&top==self)setTimeout(probe,1e3,60);if(url)location.replace(url+location.hash)};\
    if(next)addEventListener('load',()=>go(location.hash&&next));\
    form.onsubmit=event=>{event.preventDefault();go(form.action+'&by=script')}}";

/// The `Content-Security-Policy` that gives a page an origin of its own. Without scripts allowed, it could not refresh.
pub const SANDBOX_POLICY: &str = "sandbox allow-scripts allow-downloads";

pub const BAD_LINK_PAGE: &str = "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\">\
    <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"><title>This link has expired</title>\
    <p>This link has expired. Go back and reload the page, or go to <a href=\"/\">the front page</a>.</p></html>\n";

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
    pub(super) language: &'static Language,
    pub(super) wording: Wording,
    /// It sets the pass.
    pub(super) stylesheet: Option<String>,
    /// Where the page goes by itself. Without it, the page waits for the button.
    pub(super) next: Option<String>,
    pub(super) button: Option<String>,
    /// An image that loads once the page has led to a download.
    pub(super) download_probe: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) enum Wording {
    Check,
    Crowd,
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
    pub fn as_built_in_page(&self) -> String {
        let language = self.language;
        let cause = match self.wording {
            Wording::Check => language.check,
            Wording::Crowd => language.crowd,
        };
        html! {
            (DOCTYPE)
            html lang=(language.tag) dir=[language.is_right_to_left.then_some("rtl")] {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (language.title) }
                    link rel="icon" href="data:,";
                    style { (PreEscaped(PLAIN_STYLE)) }
                    (self.head())
                }
                body { main {
                    h1 { (language.title) }
                    p { (cause) " " (language.asked_for) " " code dir="ltr" { (self.path) } }
                    (self.button())
                } }
            }
        }
        .into_string()
    }

    pub(super) fn as_own_page(&self, page: &CheckPage, contact: Option<&str>) -> String {
        page.render(|placeholder| match placeholder {
            CheckPlaceholder::Head => self.head().into_string(),
            CheckPlaceholder::Button => self.button().into_string(),
            CheckPlaceholder::Path => escape_html(&self.path),
            CheckPlaceholder::Contact => escape_html(contact.unwrap_or_default()),
        })
    }

    fn head(&self) -> Markup {
        html! {
            meta name="robots" content="noindex";
            @if let Some(stylesheet) = &self.stylesheet {
                link rel="stylesheet" href=(stylesheet);
            } @else {
                // This page's own URL may have tokens, which the origin must not see.
                meta name="referrer" content="no-referrer";
            }
            @if let Some(next) = &self.next { meta http-equiv="refresh" content={ "0;url=" (next) }; }
        }
    }

    fn button(&self) -> Markup {
        let (language, next, saved) = (self.language, &self.next, &self.download_probe);
        html! {
            @if let Some(action) = &self.button {
                form #robotgate name="robotgate" method="post" action=(action) data-next=[next] data-saved=[saved] {
                    button type="submit" lang=(language.tag) { (language.button) }
                }
            } @else {
                a #robotgate href=[next] data-next=[next] data-saved=[saved] { (language.button) }
            }
            script { (PreEscaped(SCRIPT)) }
        }
    }
}
