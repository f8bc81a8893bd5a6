//! What a request can carry to be exempt from a site's rules. Any client can send these.

use std::str::FromStr;

use http::{HeaderName, Method};

use super::verdict::PassReason;
use crate::diagnostic::Mistake;
use crate::message::{Request, cookies};

#[derive(Debug, Default)]
pub struct RequestExemptions {
    pub methods: Vec<Method>,
    pub headers: Vec<HeaderName>,
    pub cookies: Vec<CookiePattern>,
}

/// A cookie's name. Applications put a hash or a database's name at one end of it, for which `*` stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CookiePattern {
    Exact(String),
    StartsWith(String),
    EndsWith(String),
}

impl RequestExemptions {
    /// A header or a cookie counts only if it has a value. Logging out often leaves an empty one.
    pub fn find(&self, request: &Request) -> Option<PassReason> {
        if self.methods.iter().any(|method| method == request.method) {
            return Some(PassReason::ExemptMethod);
        }
        let headers = request.headers?;
        if self.headers.iter().any(|name| headers.get_all(name.as_str()).any(|value| !value.is_empty())) {
            return Some(PassReason::ExemptHeader);
        }
        let has_cookie =
            |pattern: &CookiePattern| cookies(headers).any(|(name, value)| !value.is_empty() && pattern.matches(name));
        self.cookies.iter().any(has_cookie).then_some(PassReason::ExemptCookie)
    }
}

impl CookiePattern {
    fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::Exact(exact) => name == exact.as_bytes(),
            Self::StartsWith(start) => name.starts_with(start.as_bytes()),
            Self::EndsWith(end) => name.ends_with(end.as_bytes()),
        }
    }
}

impl FromStr for CookiePattern {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let (name, pattern): (_, fn(String) -> Self) = match (text.strip_prefix('*'), text.strip_suffix('*')) {
            (Some(end), _) => (end, Self::EndsWith),
            (_, Some(start)) => (start, Self::StartsWith),
            _ => (text, Self::Exact),
        };
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic() && !b"=;,*".contains(&byte)) {
            let remedy = "write the name alone, such as \"session\"; it may have one * at its start or its end";
            return Err(Mistake::new(format!("`{text}` is not a cookie's name"), remedy));
        }
        Ok(pattern(name.into()))
    }
}
