//! A timer for a deadline that is nearly always put off before it comes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::{Sleep, sleep};

use crate::runtime::coarse_now;
use crate::time::{Micros, Monotonic};

/// It goes on sleeping until the earlier time, and only then looks again. So most requests never touch the runtime's timers.
#[derive(Default)]
pub struct Timer(Option<(Monotonic, Pin<Box<Sleep>>)>);

impl Timer {
    pub fn poll_until(&mut self, context: &mut Context<'_>, deadline: Monotonic) -> Poll<()> {
        loop {
            if let Some((_, sleeping)) = self.0.as_mut().filter(|(wakes_at, _)| *wakes_at <= deadline) {
                ready!(sleeping.as_mut().poll(context));
            }
            let left = deadline - coarse_now();
            if left <= Micros::ZERO {
                return Poll::Ready(());
            }
            self.0 = Some((deadline, Box::pin(sleep(left.into()))));
        }
    }
}
