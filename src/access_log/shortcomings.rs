//! What was wrong with the logs, short of making them useless.

use serde::Serialize;

const SKIPPED_SAMPLES: usize = 5;

#[derive(Default)]
pub struct Shortcomings {
    /// Lines that could not be read.
    pub skipped: u64,
    pub samples: Vec<Unreadable>,
    /// About whole files.
    pub warnings: Vec<String>,
}

impl Shortcomings {
    pub(super) fn skip(&mut self, sample: impl FnOnce() -> Unreadable) {
        self.skipped += 1;
        if self.samples.len() < SKIPPED_SAMPLES {
            self.samples.push(sample());
        }
    }
}

#[derive(Serialize)]
pub struct Unreadable {
    pub file: String,
    pub line: u64,
    pub text: String,
}
