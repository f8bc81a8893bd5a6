//! Which addition each line of a composed robots.txt is from.

use std::sync::Arc;

use crate::robots::Line;

#[derive(Clone, Debug)]
pub struct LineSources {
    /// The site's own file ends here.
    pub last_own_line: Line,
    /// The first line of each run from one source. `None` marks copies of the site's own lines.
    runs: Vec<(Line, Option<Arc<str>>)>,
}

impl LineSources {
    /// For a file to which nothing is added.
    pub const OWN: Self = Self::after(Line::MAX);

    pub(super) const fn after(last_own_line: Line) -> Self {
        Self { last_own_line, runs: Vec::new() }
    }

    /// Call for each added line, in order.
    pub(super) fn note(&mut self, line: Line, label: Option<&Arc<str>>) {
        if self.runs.last().is_none_or(|(_, last)| last.as_ref() != label) {
            self.runs.push((line, label.cloned()));
        }
    }

    pub(super) fn forget_after(&mut self, last: Line) {
        self.runs.retain(|(first, _)| *first <= last);
    }

    /// `None` for a line of the site's own.
    pub fn of(&self, line: Line) -> Option<&Arc<str>> {
        self.runs[..self.runs.partition_point(|(first, _)| *first <= line)].last()?.1.as_ref()
    }
}
