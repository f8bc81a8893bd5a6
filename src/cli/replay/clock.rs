//! Makes a clock for budgets out of the times in a log.

use jiff::Timestamp;

use crate::access_log::LogRecord;
use crate::time::{Micros, Monotonic, SECOND, Time};

/// A step back this long is another file's start, as from `zcat *.gz`, not a slow request.
const NEW_START: Micros = Micros::from_seconds(600);

/// Lets every budget recover between two such files.
const RECOVERY: Micros = Micros::from_seconds(2 * 86_400);

pub struct LogClock {
    /// The first and the last time that it has been given.
    pub span: Option<(Timestamp, Timestamp)>,
    /// The times have been coarse or out of order.
    pub is_doubtful: bool,
    /// The furthest that budgets have got, and how far they are ahead of the log's clock.
    latest: Monotonic,
    shift: Micros,
}

impl LogClock {
    pub fn new() -> Self {
        Self { span: None, is_doubtful: false, latest: Monotonic(Micros(i64::MIN / 2)), shift: Micros::ZERO }
    }

    pub fn time_of(&mut self, record: &LogRecord<&[u8]>) -> Time {
        let (first, last) = self.span.get_or_insert((record.time, record.time));
        (*first, *last) = (record.time.min(*first), record.time.max(*last));
        let mut monotonic = Time::from(record.time).monotonic + self.shift;
        self.is_doubtful |= record.coarse || monotonic < self.latest;
        if monotonic < self.latest - NEW_START && self.shift < Micros(i64::MAX / 4) {
            self.shift = self.shift + (self.latest + RECOVERY - monotonic);
            monotonic = self.latest + RECOVERY;
        }
        self.latest = self.latest.max(monotonic);
        Time { wall: record.time, monotonic, error: if record.coarse { SECOND } else { Micros(1) } }
    }
}
