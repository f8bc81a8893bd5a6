//! How much detail the counts keep.

/// How much detail is kept of what clients can grow.
#[derive(Clone, Copy)]
pub struct StatsLimits {
    pub unlisted: usize,
    /// Visitors that the estimate of robots among browsers follows at once.
    pub visitors: usize,
}

impl StatsLimits {
    pub const LIVE: Self = Self { unlisted: 200, visitors: 4096 };
    pub const REPLAY: Self = Self { unlisted: 1000, visitors: 1 << 18 };
}
