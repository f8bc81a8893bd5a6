//! A thread that serves connections.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use pingora_timeout::fast_timeout::set_fast_timeout_to_tokio_threshold;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::batching::EVENT_INTERVAL;
use super::origin_pool::OriginPool;

/// One thread with its own runtime and its own pool of upstream connections.
///
/// A request never leaves its thread, which is cheaper than sharing the work.
pub struct Worker {
    pub runtime: Handle,
    pub(super) origin_pool: OriginPool,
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
