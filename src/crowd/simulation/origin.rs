//! An origin, and the work that it has.

use std::ops::Range;

/// Times are in seconds.
#[derive(Clone)]
pub struct Origin {
    pub workers: usize,
    /// All requests share the processors, as in a Go program. Otherwise they queue for a worker, as in PHP-FPM.
    pub shares_processors: bool,
    /// It stops working on a request that nobody waits for any longer.
    pub cancels: bool,
    /// Multiplies all work.
    pub slowness: f64,
    /// While it lasts, a database adds this much to each request but an asset's, however few there are.
    pub slow_database: (Range<f64>, f64),
    /// While it lasts, all work takes so many times as long.
    pub busy_machine: (Range<f64>, f64),
    /// Nothing is answered during any of these.
    pub stalls: Vec<Range<f64>>,
}

impl Default for Origin {
    fn default() -> Self {
        Self {
            workers: 4,
            shares_processors: false,
            cancels: false,
            slowness: 1.0,
            slow_database: (0.0..0.0, 0.0),
            busy_machine: (0.0..0.0, 1.0),
            stalls: Vec::new(),
        }
    }
}

/// The requests that an origin has, each with the work that is left of it.
#[derive(Default)]
pub struct Backlog {
    /// Without a request where nobody waits for it.
    jobs: Vec<(Option<usize>, f64)>,
    time: f64,
}

impl Origin {
    pub fn work_at(&self, work: f64, now: f64) -> f64 {
        work * self.slowness * if self.busy_machine.0.contains(&now) { self.busy_machine.1 } else { 1.0 }
    }

    /// When an answer goes out whose work is done now.
    pub fn answer_time(&self, uses_database: bool, now: f64) -> f64 {
        let time = now + if uses_database && self.slow_database.0.contains(&now) { self.slow_database.1 } else { 0.0 };
        self.stalls.iter().find(|stall| uses_database && stall.contains(&time)).map_or(time, |stall| stall.end)
    }
}

impl Backlog {
    pub fn add(&mut self, origin: &Origin, request: usize, work: f64, now: f64) {
        self.advance(origin, now);
        self.jobs.push((Some(request), work));
    }

    /// Gives the requests that it has hung up on.
    pub fn hang_up(&mut self, origin: &Origin, now: f64, on: impl Fn(usize) -> bool) -> Vec<usize> {
        self.advance(origin, now);
        let left = self.jobs.iter_mut().filter_map(|(request, _)| request.take_if(|request| on(*request))).collect();
        self.jobs.retain(|(request, _)| request.is_some() || !origin.cancels);
        left
    }

    /// When the next job is done.
    pub fn next_end(&self, origin: &Origin) -> Option<f64> {
        let (running, speed) = self.running(origin);
        self.jobs[..running].iter().map(|(_, left)| self.time + left.max(0.0) / speed).min_by(f64::total_cmp)
    }

    /// Call at the time of `next_end`.
    pub fn take_done(&mut self, origin: &Origin, now: f64) -> Option<usize> {
        self.advance(origin, now);
        let running = 0..self.running(origin).0;
        let done = running.min_by(|one, other| self.jobs[*one].1.total_cmp(&self.jobs[*other].1)).unwrap();
        self.jobs.remove(done).0
    }

    fn advance(&mut self, origin: &Origin, now: f64) {
        let (running, speed) = self.running(origin);
        self.jobs[..running].iter_mut().for_each(|(_, left)| *left -= (now - self.time) * speed);
        self.time = now;
    }

    /// How many jobs are being worked on, and how fast each.
    fn running(&self, origin: &Origin) -> (usize, f64) {
        match origin.shares_processors {
            true => (self.jobs.len(), (origin.workers as f64 / self.jobs.len() as f64).min(1.0)),
            false => (self.jobs.len().min(origin.workers), 1.0),
        }
    }
}
