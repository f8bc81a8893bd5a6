//! A thread that serves connections.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::{Context, Poll};
use std::time::Duration;

use pingora_timeout::fast_timeout::set_fast_timeout_to_tokio_threshold;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::origin::OriginPool;
use super::supervisor::Supervisor;

/// Polls between looks at the sockets. tokio's 61 would cut each batch of writes short.
const EVENT_INTERVAL: u32 = 1024;

/// One thread with its own runtime and its own pool of upstream connections.
///
/// A request never leaves its thread, which is cheaper than sharing the work.
pub struct Worker {
    pub runtime: Handle,
    pub(super) origin_pool: OriginPool,
    pub(super) supervisor: Supervisor,
    pub(super) connections: AtomicUsize,
    /// Changes at the end of a stop. Each task that may have a request holds a receiver until it has recorded that.
    pub(super) cut_off: watch::Sender<()>,
}

impl Worker {
    pub fn start(idle_origin_connections: usize) -> io::Result<Arc<Self>> {
        // Every timeout of a second or more then uses tokio's timers. pingora's own wake a thread every 10 ms, for good.
        set_fast_timeout_to_tokio_threshold(Some(Duration::ZERO));
        let runtime =
            tokio::runtime::Builder::new_current_thread().event_interval(EVENT_INTERVAL).enable_all().build()?;
        let origin_pool = OriginPool::new(idle_origin_connections);
        let worker = Arc::new(Self {
            runtime: runtime.handle().clone(),
            origin_pool,
            supervisor: Supervisor::default(),
            connections: AtomicUsize::new(0),
            cut_off: watch::Sender::new(()),
        });
        let own = Arc::clone(&worker);
        std::thread::Builder::new()
            .name("worker".into())
            .spawn(move || runtime.block_on(own.origin_pool.sweep_forever()))?;
        Ok(worker)
    }
}

/// One trip to the back of the worker's queue. tokio's `yield_now` would also poll the sockets.
///
/// A task that has read a request, or is about to write, first lets the other ready tasks catch up. A busy worker then stays in one part of
/// the code, and the other end is woken once for many writes. An idle worker does not wait. The gain depends on the
/// processor: it is a fifth on some, and nothing on others.
#[derive(Default)]
pub struct YieldOnce {
    taken: bool,
}

impl YieldOnce {
    pub fn poll(&mut self, context: &Context) -> Poll<()> {
        if std::mem::replace(&mut self.taken, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    pub async fn wait(mut self) {
        std::future::poll_fn(|context| self.poll(context)).await;
    }
}
