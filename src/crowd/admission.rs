//! Who needs a place at a site's origin, and how one is asked for.

use std::sync::Arc;
use std::time::Duration;

use super::queue::{Admission, QueueClient, QueueLoad, RobotQueue, Standing};
use super::waiting_room::WaitingRoom;
use crate::client::Class;
use crate::config::SiteConfig;
use crate::policy::Decision;

/// The requests that compete for one site's origin.
#[derive(Clone)]
pub struct Crowd {
    /// `None` where robots may have as many requests at the origin as they like.
    pub robot_share: Option<RobotShare>,
    /// Outlives a reload, so that requests under way stay counted.
    queue: Arc<RobotQueue>,
}

/// How much of the origin robots may have, and who counts as one.
#[derive(Clone)]
pub struct RobotShare {
    /// Requests at the origin at once.
    pub places: usize,
    pub max_wait: Duration,
    /// Never browsers.
    classes: Vec<Class>,
    counts_named_clients: bool,
}

impl Crowd {
    /// The new number of places holds at once, also for the crowd from before the reload.
    pub fn new(config: &SiteConfig, before_reload: Option<&Self>) -> Self {
        let robot_share = RobotShare::of(config);
        let queue = before_reload.map(|earlier| Arc::clone(&earlier.queue)).unwrap_or_default();
        queue.set_places(robot_share.as_ref().map_or(usize::MAX, |share| share.places));
        Self { robot_share, queue }
    }

    pub fn needs_place(&self, standing: Standing, decision: &Decision) -> bool {
        let Some(share) = &self.robot_share else { return false };
        if standing == Standing::DoubtedBrowser {
            return share.classes.contains(&Class::Crawler);
        }
        share.classes.contains(&decision.identity.class) || share.counts_named_clients && decision.is_named_by_a_group()
    }

    /// Gives a free place, or a ticket with which to wait in `room`. Without a room, the request does not queue.
    pub fn admit(&self, client: QueueClient, room: Option<&WaitingRoom>) -> Admission {
        let room = room.filter(|_| !self.max_wait().is_zero());
        self.queue.admit(client, room.map(|room| &room.queued))
    }

    /// For how long a request may queue.
    pub fn max_wait(&self) -> Duration {
        self.robot_share.as_ref().map_or(Duration::ZERO, |share| share.max_wait)
    }

    pub fn load(&self) -> QueueLoad {
        self.queue.load()
    }
}

impl RobotShare {
    fn of(config: &SiteConfig) -> Option<Self> {
        let origin = &config.origin;
        let classes = &origin.robot_classes.as_ref().unwrap_or(&config.wildcard).0;
        Some(Self {
            places: origin.robot_concurrency?.get() as usize,
            max_wait: origin.robot_wait.0,
            classes: classes.iter().copied().filter(|class| *class != Class::Browser).collect(),
            counts_named_clients: origin.robot_classes.is_none(),
        })
    }
}
