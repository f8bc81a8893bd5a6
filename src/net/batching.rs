//! Makes a busy worker do its requests' writes one after another.
//!
//! A task that is about to write first lets the other ready tasks catch up. The worker then stays in
//! one part of the code, and the other end is woken once for many writes. An idle worker does not wait.
//! The gain depends on the processor: it is a fifth on some, and nothing on others.

use std::task::{Context, Poll};

/// Polls between looks at the sockets. tokio's 61 would cut each batch short.
pub const EVENT_INTERVAL: u32 = 1024;

/// One trip to the back of the worker's queue. tokio's `yield_now` would also poll the sockets.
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
