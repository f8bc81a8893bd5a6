//! A group's Crawl-delay, Request-rate and Visit-time lines. None of them is in RFC 9309.

use std::fmt;

use smallvec::SmallVec;

use super::directive::Directive;
use super::rule::Line;
use crate::time::Micros;

/// Bounds the work of a request and the size of a budget.
pub const MAX_TIMING_LINES: usize = 64;

/// Keeps every sum of times exact in the shared store's floating point.
const MAX_PERIOD_SECONDS: f64 = 366.0 * 86_400.0;

pub const MINUTES_PER_DAY: u16 = 24 * 60;

/// `burst` requests at once, then one per `interval`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub interval: Micros,
    pub burst: u32,
    pub line: Line,
}

pub type Limits = SmallVec<[Limit; 2]>;

#[derive(Clone, Debug, Default)]
pub struct Timing {
    delays: Vec<Limit>,
    rates: Vec<(Limit, Option<Window>)>,
    visits: Vec<(Window, Line)>,
}

/// One line that sets a limit.
#[derive(Clone, Copy, Debug)]
pub(super) enum TimingLine {
    Delay(Limit),
    Rate(Limit, Option<Window>),
    Visit(Window, Line),
}

impl TimingLine {
    /// `None` for a line that sets no limit. The error says how such a line is written.
    pub fn parse(directive: Directive, value: &str, line: Line) -> Result<Option<Self>, &'static str> {
        match directive {
            Directive::CrawlDelay => {
                let seconds = decimal(value).ok_or("give a number of seconds up to a year, such as `10` or `0.5`")?;
                Ok(Limit::new(1, seconds, line).map(Self::Delay))
            }
            Directive::RequestRate => {
                let (requests, seconds, window) = request_rate(value).ok_or(
                    "write requests/time, such as `1/10s` or `100/15m 0100-0459`; the units are s, m, h and d",
                )?;
                Ok(Limit::new(requests, seconds, line).map(|limit| Self::Rate(limit, window)))
            }
            _ => {
                let window = Window::parse(value).ok_or("write two times of day, such as `0100-0459`")?;
                Ok(Some(Self::Visit(window, line)))
            }
        }
    }

    pub fn line(&self) -> Line {
        match self {
            Self::Delay(limit) | Self::Rate(limit, _) => limit.line,
            Self::Visit(_, line) => *line,
        }
    }

    pub fn window(self) -> Option<Window> {
        match self {
            Self::Delay(_) => None,
            Self::Rate(_, window) => window,
            Self::Visit(window, _) => Some(window),
        }
    }
}

impl Timing {
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn len(&self) -> usize {
        self.delays.len() + self.rates.len() + self.visits.len()
    }

    /// The Visit-time line that closes the site at this minute of the day: the next to open.
    pub fn closed_by(&self, minute: u16) -> Option<(Window, Line)> {
        if self.visits.iter().any(|(window, _)| window.contains(minute)) {
            return None;
        }
        self.visits.iter().min_by_key(|(window, _)| window.edges()[0].wrapping_sub(minute)).copied()
    }

    /// Every limit that must hold at this minute of the day.
    pub fn limits(&self, minute: u16) -> Limits {
        let covers = |window: &Option<Window>| window.is_some_and(|window| window.contains(minute));
        let windowed = self.rates.iter().any(|(_, window)| covers(window));
        let rates = self.rates.iter().filter(|(_, window)| if windowed { covers(window) } else { window.is_none() });
        self.delays.iter().chain(rates.map(|(limit, _)| limit)).copied().collect()
    }

    /// The minutes of the day at which [`Self::limits`] may change.
    pub fn rate_changes(&self) -> impl Iterator<Item = u16> {
        self.rates.iter().filter_map(|(_, window)| *window).flat_map(Window::edges)
    }

    pub fn depends_on_time_of_day(&self) -> bool {
        !self.visits.is_empty() || self.rate_changes().next().is_some()
    }

    /// For how long a request can matter to any of these limits.
    pub fn retention(&self) -> Micros {
        let all = self.delays.iter().chain(self.rates.iter().map(|(limit, _)| limit));
        all.map(|limit| limit.interval * limit.burst).max().unwrap_or_default()
    }

    pub(super) fn add(&mut self, line: TimingLine) {
        match line {
            _ if self.room() == 0 => {}
            TimingLine::Delay(limit) => self.delays.push(limit),
            TimingLine::Rate(limit, window) => self.rates.push((limit, window)),
            TimingLine::Visit(window, line) => self.visits.push((window, line)),
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = Line> {
        let limits = self.delays.iter().chain(self.rates.iter().map(|(limit, _)| limit));
        limits.map(|limit| limit.line).chain(self.visits.iter().map(|(_, line)| *line))
    }

    /// The part of these lines that can stand beside `other` and never relax it.
    ///
    /// A further window would add hours or replace a rate. Of two delays, some crawlers read only one.
    pub(super) fn stricter_than(&self, other: &Self) -> Self {
        let longest_delay = other.delays.iter().map(|limit| limit.interval).max();
        let slowest_rate = other.rates.iter().map(|(limit, _)| limit.interval).max();
        let mut stricter = self.clone();
        stricter.delays.retain(|limit| Some(limit.interval) > longest_delay);
        stricter
            .rates
            .retain(|(limit, window)| slowest_rate.is_none_or(|slowest| window.is_none() && limit.interval > slowest));
        stricter.visits.retain(|_| other.visits.is_empty());
        stricter
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.visits.extend(other.visits.iter().take(self.room()));
        self.delays.extend(other.delays.iter().take(self.room()));
        self.rates.extend(other.rates.iter().take(self.room()));
    }

    fn room(&self) -> usize {
        MAX_TIMING_LINES - self.len()
    }
}

impl Limit {
    /// A rate as `Request-rate` writes it, without times of day. It stands on no line of robots.txt.
    pub fn parse_rate(text: &str) -> Option<Self> {
        match request_rate(text)? {
            (requests, seconds, None) => Self::new(requests, seconds, 0),
            (.., Some(_)) => None,
        }
    }

    /// `None` where the period is zero, which is no limit.
    fn new(requests: u32, seconds: f64, line: Line) -> Option<Self> {
        let interval = (Micros((seconds * 1e6).round() as i64) / requests).max(Micros(1));
        (seconds > 0.0).then_some(Self { interval, burst: requests, line })
    }
}

fn decimal(text: &str) -> Option<f64> {
    let plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|number| plain && *number <= MAX_PERIOD_SECONDS)
}

fn request_rate(value: &str) -> Option<(u32, f64, Option<Window>)> {
    let (requests, rest) = value.split_once('/')?;
    let requests: u32 = requests.trim().parse().ok().filter(|requests| *requests > 0)?;
    let (number, rest) = split_run(rest, |character| character.is_ascii_digit() || character == '.');
    let (unit, window) = split_run(rest, |character| character.is_ascii_alphabetic());
    let unit_seconds = match unit.to_ascii_lowercase().as_str() {
        "" | "s" => 1.0,
        "m" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return None,
    };
    let seconds = unit_seconds * if number.is_empty() && !unit.is_empty() { 1.0 } else { decimal(number)? };
    let window = if window.is_empty() { None } else { Some(Window::parse(window)?) };
    (seconds > 0.0 && seconds <= MAX_PERIOD_SECONDS).then_some((requests, seconds, window))
}

fn split_run(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(|character| !belongs(character)).unwrap_or(text.len()))
}

/// A part of each day, as in `Visit-time: 0100-0459`.
///
/// Its ends are minutes since midnight. The last minute is inside, and the window may cross midnight.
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
