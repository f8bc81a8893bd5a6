//! A part of each day, as in `Visit-time: 0100-0459`.

use std::fmt;

pub const MINUTES_PER_DAY: u16 = 24 * 60;

/// Minutes since midnight. The last minute is inside, and the window may cross midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    first: u16,
    last: u16,
}

impl Window {
    pub fn parse(text: &str) -> Option<Self> {
        let separator = |character: char| character.is_whitespace() || "-\u{2013}\u{2014}".contains(character);
        let mut times = text.split(separator).filter(|part| !part.is_empty());
        let (first, last) = (minute_of_day(times.next()?)?, minute_of_day(times.next()?)?);
        let window = Self { first: first % MINUTES_PER_DAY, last: last.min(MINUTES_PER_DAY - 1) };
        times.next().is_none().then_some(window)
    }

    pub fn contains(self, minute: u16) -> bool {
        (minute + MINUTES_PER_DAY - self.first) % MINUTES_PER_DAY < self.minutes()
    }

    pub fn minutes(self) -> u16 {
        (self.last + MINUTES_PER_DAY - self.first) % MINUTES_PER_DAY + 1
    }

    /// The minute at which it opens, and the first one after it has closed.
    pub fn edges(self) -> [u16; 2] {
        [self.first, (self.last + 1) % MINUTES_PER_DAY]
    }
}

fn minute_of_day(text: &str) -> Option<u16> {
    if !text.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte)) {
        return None;
    }
    let (hours, minutes) = text.split_once([':', '.']).or_else(|| text.split_at_checked(text.len().checked_sub(2)?))?;
    if hours.len() > 2 || minutes.len() != 2 {
        return None;
    }
    let (hours, minutes): (u16, u16) = (hours.parse().ok()?, minutes.parse().ok()?);
    Some(hours * 60 + minutes).filter(|total| minutes < 60 && *total <= MINUTES_PER_DAY)
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}{:02}-{:02}{:02}", self.first / 60, self.first % 60, self.last / 60, self.last % 60)
    }
}
