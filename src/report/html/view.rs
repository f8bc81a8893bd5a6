//! What the operator has asked the status page for, and the links that change it.

use std::time::Duration;

use jiff::Timestamp;

#[derive(Clone)]
pub struct View {
    pub site: Option<String>,
    /// As it was written, such as `7d`.
    pub period: Option<String>,
    pub query: Option<String>,
    pub started: Timestamp,
    pub keep_addresses: Duration,
}

impl View {
    pub const DEFAULT_PERIOD: &str = "30d";

    pub fn period(&self) -> &str {
        self.period.as_deref().unwrap_or(Self::DEFAULT_PERIOD)
    }

    pub(super) fn of_site(&self, site: Option<&str>) -> Self {
        Self { site: site.map(Into::into), query: None, ..self.clone() }
    }

    pub(super) fn of_period(&self, period: &str) -> Self {
        Self { period: Some(period.into()), query: None, ..self.clone() }
    }

    pub(super) fn searching(&self, query: &str) -> Self {
        Self { query: Some(query.into()), ..self.clone() }
    }

    /// It is relative, so that it works below a front end's path.
    pub(super) fn link(&self) -> String {
        let pairs = [("site", &self.site), ("period", &self.period), ("q", &self.query)];
        let given = pairs.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        format!("?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
    }
}
