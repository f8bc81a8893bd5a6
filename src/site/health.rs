//! How the last attempt to load a site or an address list went.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;

use super::loaded_site::Site;
use crate::config::Problem;

pub struct SiteHealth {
    pub name: Arc<str>,
    pub path: Option<PathBuf>,
    pub site: Option<Arc<Site>>,
    pub config_problems: Vec<Problem>,
    pub rules_problem: Option<Problem>,
    /// About what is active, which works as it is written.
    pub warnings: Vec<Problem>,
    pub missing_rules: Option<MissingRules>,
    pub rules_changed: Option<Timestamp>,
    pub rules_confirmed: Option<Timestamp>,
}

/// The origin or the URL answers 404 for robots.txt, or gives an empty file. Both mean that all is allowed.
#[derive(Clone, Copy)]
pub struct MissingRules {
    /// Within the last day.
    pub had_rules: bool,
}

#[derive(Clone, Debug)]
pub struct ListHealth {
    pub name: String,
    pub ok: bool,
    pub confirmed: Option<Timestamp>,
}

impl SiteHealth {
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.config_problems.iter().chain(&self.rules_problem).chain(&self.warnings)
    }
}

impl MissingRules {
    pub fn message(self, source: &str) -> String {
        match self.had_rules {
            true => format!(
                "{source} had rules, but now answers 404 or is empty, so they no longer apply; restore the file"
            ),
            false => format!("{source} answers 404 or is empty, so it holds no crawler to any rule"),
        }
    }
}
