//! The clocks, and tasks that run in the background.

use std::sync::LazyLock;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;

use crate::time::{Micros, Monotonic, Time};

/// Reads the clocks. The code that decides takes its time as a value.
pub fn now() -> Time {
    Time { wall: Timestamp::now(), monotonic: monotonic_now(), error: Micros::ZERO }
}

pub fn monotonic_now() -> Monotonic {
    since_start(ClockId::Monotonic)
}

/// The monotonic clock to within a few milliseconds, for a fifth of the cost.
pub fn coarse_now() -> Monotonic {
    since_start(ClockId::MonotonicCoarse)
}

fn since_start(clock: ClockId) -> Monotonic {
    static START: LazyLock<Micros> = LazyLock::new(|| since_boot(ClockId::MonotonicCoarse));
    let start = *START;
    Monotonic(since_boot(clock) - start)
}

fn since_boot(clock: ClockId) -> Micros {
    let time = clock_gettime(clock);
    Micros::from_seconds(time.tv_sec) + Micros(time.tv_nsec / 1000)
}

/// For polls, health checks and DNS, away from the threads that serve requests.
pub fn background_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .max_blocking_threads(16)
        .thread_name("background")
        .enable_all()
        .build()
}

/// For work that may wait for a disk without end, and so must take no thread of a runtime. It starts at once, and
/// goes on if the future is dropped.
pub fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = std::io::Result<T>> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let started = std::thread::Builder::new().name("disk".into()).spawn(move || _ = sender.send(work()));
    async move {
        started?;
        receiver.await.map_err(|_| std::io::Error::other("a thread has panicked"))
    }
}

/// A background task that ends with its owner.
pub struct Task(tokio::task::JoinHandle<()>);

impl Task {
    pub fn spawn(runtime: &Handle, work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(runtime.spawn(work))
    }

    /// Returns once the task has let go of all that it holds.
    pub async fn stop(mut self) {
        self.0.abort();
        _ = (&mut self.0).await;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
