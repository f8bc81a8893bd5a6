//! An HTML page with `{{placeholders}}`.

use std::str::FromStr;

use strum::VariantNames;

use crate::diagnostic::Mistake;

pub const MAX_PAGE_BYTES: u64 = 64 << 10;

/// For the pages that visitors get from robotgate itself.
pub const PLAIN_STYLE: &str = ":root{color-scheme:light dark}\
    body{max-width:32rem;margin:20vh auto;padding:1rem;font:1rem/1.5 system-ui,sans-serif;overflow-wrap:anywhere}\
    button{padding:.6rem 1.4rem;font:inherit}";

#[derive(Debug)]
pub struct Template<P> {
    /// Each text, and the placeholder after it.
    parts: Vec<(String, Option<P>)>,
}

impl<P: Copy + PartialEq + FromStr + VariantNames> Template<P> {
    /// An error comes with its offset in the text.
    pub fn parse(text: &str) -> Result<Self, (usize, Mistake)> {
        if text.trim().is_empty() {
            return Err((0, Mistake::new("the page is empty", "write its HTML, or remove it from [pages]")));
        }
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once("{{") {
            let known = after.split_once("}}").and_then(|(name, after)| Some((name.trim().parse().ok()?, after)));
            let Some((placeholder, after)) = known else {
                let names: Vec<_> = P::VARIANTS.iter().map(|name| format!("{{{{{name}}}}}")).collect();
                let mistake = Mistake::new("this is not a placeholder", format!("choose from {}", names.join(", ")));
                return Err((text.len() - after.len(), mistake));
            };
            parts.push((before.into(), Some(placeholder)));
            rest = after;
        }
        parts.push((rest.into(), None));
        Ok(Self { parts })
    }

    pub fn has(&self, placeholder: P) -> bool {
        self.parts.iter().any(|(_, after)| *after == Some(placeholder))
    }

    /// Without the values of its placeholders.
    pub fn size(&self) -> usize {
        self.parts.iter().map(|(text, _)| text.len()).sum()
    }

    /// `markup` gives HTML, so it must escape any text.
    pub fn render(&self, markup: impl Fn(P) -> String) -> String {
        let mut page = String::with_capacity(self.size() + 256);
        for (text, placeholder) in &self.parts {
            page += text;
            page.extend(placeholder.map(&markup));
        }
        page
    }
}

/// maud leaves the apostrophe, which may quote an attribute in a site's page.
pub fn escape_html(text: &str) -> String {
    maud::html! { (text) }.into_string().replace('\'', "&#39;")
}
