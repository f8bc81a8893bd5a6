//! `[defaults]` in robotgate.toml: settings that every site has unless its own file says otherwise.

use serde::Deserialize;
use toml::{Table, Value};

use super::document::{Document, Problem};
use super::site::SiteConfig;
use crate::diagnostic::Mistake;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct SiteDefaults {
    /// Checked, and with paths that start at the main file's folder.
    settings: SiteConfig,
    /// As written, which tells a key that is set from one that is left out.
    #[serde(skip)]
    written: Table,
}

impl SiteDefaults {
    /// Call once, with the main file that they were read from.
    pub(super) fn finish(&mut self, document: &Document) -> Result<(), Problem> {
        let Some(Value::Table(written)) = document.parse::<Table>()?.remove("defaults") else { return Ok(()) };
        if written.contains_key("hosts") || written.contains_key("defaults") {
            let mistake =
                Mistake::new("sites cannot share `hosts` or `defaults`", "write that key in a site's own file");
            return Err(document.error_near("defaults", mistake));
        }
        self.settings.validate_settings().map_err(|(key, mistake)| document.error_near(key, mistake))?;
        self.settings.resolve_paths(document);
        self.written = written;
        Ok(())
    }

    /// Tables are merged key by key. Any other value of the site's, a list too, replaces the default.
    pub fn parse_site(&self, document: &Document) -> Result<SiteConfig, Problem> {
        if self.written.is_empty() {
            return SiteConfig::parse(document);
        }
        let own: Table = document.parse()?;
        if own.get("defaults") == Some(&Value::Boolean(false)) {
            return SiteConfig::parse(document);
        }
        // The defaults are known to be good, and only the site's own text can show the line at fault.
        let Ok(merged) = merge(self.written.clone(), own.clone()).try_into::<SiteConfig>() else {
            return SiteConfig::parse(document);
        };
        let mut site = merged.checked(document)?;
        self.copy_paths(&mut site, &own);
        Ok(site)
    }

    /// A path that the site has taken over starts at the main file's folder, and not at the site's.
    fn copy_paths(&self, site: &mut SiteConfig, own: &Table) {
        let is_taken_over = |key: &str| !own.contains_key(key);
        let is_taken_over_in = |table: &str, key: &str| own.get(table).and_then(|table| table.get(key)).is_none();
        let defaults = &self.settings;
        if is_taken_over("upstream") {
            site.upstream.clone_from(&defaults.upstream);
        }
        if is_taken_over("robots") {
            site.robots.clone_from(&defaults.robots);
        }
        if is_taken_over("robots_add") {
            site.robots_add.clone_from(&defaults.robots_add);
        }
        if is_taken_over_in("origin", "ca") {
            site.origin.ca.clone_from(&defaults.origin.ca);
        }
        if is_taken_over_in("deny", "addresses") {
            site.deny.clone_from(&defaults.deny);
        }
        if is_taken_over_in("pages", "refusal") {
            site.pages.refusal.clone_from(&defaults.pages.refusal);
            site.pages.refusal_named_at.clone_from(&defaults.pages.refusal_named_at);
        }
        if is_taken_over_in("pages", "check") {
            site.pages.check.clone_from(&defaults.pages.check);
            site.pages.check_named_at.clone_from(&defaults.pages.check_named_at);
        }
        let Some((tls, default_tls)) = site.tls.as_mut().zip(defaults.tls.as_ref()) else { return };
        if is_taken_over_in("tls", "certificate") {
            tls.certificate.clone_from(&default_tls.certificate);
        }
        if is_taken_over_in("tls", "key") {
            tls.key.clone_from(&default_tls.key);
        }
    }
}

fn merge(mut defaults: Table, own: Table) -> Table {
    for (key, value) in own {
        let merged = match (defaults.remove(&key), value) {
            (Some(Value::Table(default_table)), Value::Table(table)) => Value::Table(merge(default_table, table)),
            (_, value) => value,
        };
        defaults.insert(key, merged);
    }
    defaults
}
