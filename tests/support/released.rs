//! What a release wrote, with its times moved so that it seems just written. The plain functions are for the first.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};

use super::repository;

/// A folder of `tests/fixtures`.
pub struct Release(&'static str);

const FIRST: Release = Release("0.1.0");
pub const SECOND: Release = Release("7a3e3e8");

impl Release {
    pub fn path(&self, name: &str) -> PathBuf {
        repository().join("tests/fixtures").join(self.0).join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn written_at(&self) -> Timestamp {
        self.read("written-at").trim().parse().unwrap()
    }

    pub fn age(&self) -> SignedDuration {
        Timestamp::now().duration_since(self.written_at())
    }

    /// Moves every time that stands in double quotes.
    pub fn as_if_just_written(&self, text: &str) -> String {
        let age = self.age();
        let moved =
            |part: &str| part.parse::<Timestamp>().map_or_else(|_| part.into(), |time| (time + age).to_string());
        text.split('"').map(moved).collect::<Vec<_>>().join("\"")
    }
}

pub fn path(name: &str) -> PathBuf {
    FIRST.path(name)
}

pub fn read(name: &str) -> String {
    FIRST.read(name)
}

pub fn age() -> SignedDuration {
    FIRST.age()
}

pub fn as_if_just_written(text: &str) -> String {
    FIRST.as_if_just_written(text)
}
