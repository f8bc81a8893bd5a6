//! Polls a URL, or a site's origin, in the background.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use rustix::process::{Resource, getrlimit};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use url::Url;

use super::content::{Content, too_large};
use crate::config::{HostPattern, Problem, SiteConfig};
use crate::diagnostic::{Code, Mistake};
use crate::runtime::Task;
use crate::upstream::{Origin, fetch};

const MAX_REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(10);

/// The first wait after a failure. It doubles up to the polling interval.
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// Validators go by the second and can miss a change, so every so many polls do without them.
const UNCONDITIONAL_EVERY: u32 = 10;

/// Keeps a thousand sites from asking their one server all at once.
const MAX_STARTING_DOWNLOADS: usize = 32;

/// A download that takes longer goes on, but lets the next one start.
const HEAD_START: Duration = Duration::from_millis(100);

pub type Wake = Arc<dyn Fn() + Send + Sync>;

pub struct Poll {
    pub url: Url,
    /// The URL as messages give it.
    pub name: String,
    /// Requests for this site's own hosts go to its upstream.
    pub site: Option<(Arc<SiteConfig>, Arc<Origin>)>,
    /// The first request goes to the upstream, whatever the URL's host.
    pub starts_at_origin: bool,
    /// A client chose the URL's host. A redirect that is made from it must not lead robotgate to another server.
    pub host_is_a_clients: bool,
    /// 404 and 410 mean an empty file, not a failure.
    pub absent_is_empty: bool,
    /// A directory of keys may not redirect, and is fetched again when its `Cache-Control` says so.
    pub holds_keys: bool,
    pub limit: u64,
    pub every: Duration,
}

pub struct Remote {
    latest: watch::Receiver<Option<Content>>,
    /// The interval. Each value that is sent also starts a poll.
    every: watch::Sender<Duration>,
    _task: Task,
}

#[derive(Clone, Default)]
struct Download {
    body: Bytes,
    headers: HeaderMap,
}

impl Remote {
    pub fn start(poll: Poll, runtime: &Handle, wake: Wake) -> Self {
        let (publish, latest) = watch::channel(None);
        let (every, interval) = watch::channel(poll.every);
        let task = Task::spawn(runtime, poll.run(publish, interval, wake));
        Self { latest, every, _task: task }
    }

    pub fn latest(&self) -> Option<Content> {
        self.latest.borrow().clone()
    }

    pub fn poll_now(&self) {
        self.every.send_modify(|_| {});
    }

    pub fn set_interval(&self, interval: Duration) {
        self.every.send_if_modified(|every| std::mem::replace(every, interval) != interval);
    }
}

impl Poll {
    async fn run(self, publish: watch::Sender<Option<Content>>, mut interval: watch::Receiver<Duration>, wake: Wake) {
        let mut held: Option<Download> = None;
        let mut retry = FIRST_RETRY;
        let mut failed = false;
        for round in 1.. {
            let attempt =
                run_queued(failed, async { tokio::time::timeout(TIMEOUT, self.download(held.as_ref())).await });
            let result =
                attempt.await.unwrap_or_else(|_| Err(anyhow!("no whole answer within {} s", TIMEOUT.as_secs())));
            failed = result.is_err();
            let every = *interval.borrow();
            let wait = match &result {
                Ok(download) if self.holds_keys => max_age(&download.headers).map_or(every, |age| age.min(every)),
                Ok(_) => every,
                Err(_) => retry.min(every),
            };
            retry = if result.is_ok() { FIRST_RETRY } else { wait * 2 };
            let labelled_html = result.as_ref().is_ok_and(|download| {
                download.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
            });
            let bytes = result.as_ref().map(|download| download.body.clone());
            let bytes = bytes.map_err(|error| Problem::error(Code::Unreachable, &self.name, fetch_mistake(error)));
            let earlier = publish.borrow().clone();
            let content = Content::after(earlier.as_ref(), bytes, labelled_html);
            let changed = earlier.is_none_or(|earlier| earlier.version != content.version);
            publish.send_replace(Some(content));
            if changed {
                wake();
            }
            let poked = match tokio::time::timeout(wait, interval.changed()).await {
                // The owner has gone, and this task is about to be ended.
                Ok(Err(_)) => return,
                outcome => outcome.is_ok(),
            };
            held = result.ok().filter(|_| !poked && round % UNCONDITIONAL_EVERY != 0);
        }
    }

    async fn download(&self, held: Option<&Download>) -> Result<Download> {
        let mut headers = HeaderMap::new();
        for (validator, condition) in
            [(header::ETAG, header::IF_NONE_MATCH), (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE)]
        {
            headers.extend(held.and_then(|held| held.headers.get(validator)).map(|value| (condition, value.clone())));
        }
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let own = self.site.as_ref().filter(|(site, _)| {
                site.owns(url.host_str().unwrap_or_default())
                    || self.host_is_a_clients && site.hosts.contains(&HostPattern::Any)
                    || self.starts_at_origin && url.host() == self.url.host() && url.port() == self.url.port()
            });
            let response = match own {
                Some((_, origin)) => origin.get(&url, &headers).await?,
                None => fetch::get(&url, &headers).await?,
            };
            match (response.status(), held) {
                (StatusCode::OK, _) => return self.body(response).await,
                (StatusCode::NO_CONTENT | StatusCode::NOT_FOUND | StatusCode::GONE, _) if self.absent_is_empty => {
                    return Ok(Download::default());
                }
                (StatusCode::NOT_MODIFIED, Some(held)) => return Ok(held.clone()),
                (status, _) if status.is_redirection() && !self.holds_keys => {
                    let location = response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
                    url = location.and_then(|location| url.join(location).ok()).context("a redirect leads nowhere")?;
                    if self.site.is_none() && self.url.scheme() == "https" && url.scheme() != "https" {
                        bail!("it redirects from HTTPS to plain HTTP");
                    }
                }
                (status, _) => bail!("the answer is {status}"),
            }
        }
        bail!("more than {MAX_REDIRECTS} redirects")
    }

    async fn body(&self, mut response: reqwest::Response) -> Result<Download> {
        if let Some(size) = response.content_length().filter(|size| *size > self.limit) {
            bail!(too_large(Some(size), self.limit));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > self.limit {
                bail!(too_large(None, self.limit));
            }
        }
        Ok(Download { body: body.into(), headers: response.headers().clone() })
    }
}

/// Never under a minute, whatever the server says.
fn max_age(headers: &HeaderMap) -> Option<Duration> {
    let mut directives = headers.get(header::CACHE_CONTROL)?.to_str().ok()?.split(',');
    let seconds: u64 = directives.find_map(|directive| directive.trim().strip_prefix("max-age=")?.parse().ok())?;
    Some(Duration::from_secs(seconds.max(60)))
}

fn fetch_mistake(error: &anyhow::Error) -> Mistake {
    match error.downcast_ref::<Mistake>() {
        Some(Mistake { cause, remedy }) => Mistake::new(format!("cannot be fetched: {cause}"), remedy),
        None => Mistake::without_remedy(format!("cannot be fetched: {}", error.root_cause())),
    }
}

/// An eighth of the process's descriptors.
pub fn max_downloads() -> usize {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8).clamp(32, 2048) as usize
}

async fn run_queued<T>(is_retry: bool, download: impl Future<Output = T>) -> T {
    QUEUE.run(is_retry, download).await
}

static QUEUE: LazyLock<DownloadQueue> = LazyLock::new(|| DownloadQueue::new(max_downloads()));

/// Decides when a download may start, so that servers that hang cannot hold up those that answer.
struct DownloadQueue {
    starting: Semaphore,
    /// Each holds a descriptor.
    under_way: Semaphore,
    /// Sources whose last download failed get only half of the descriptors.
    retrying: Semaphore,
}

impl DownloadQueue {
    fn new(most: usize) -> Self {
        Self {
            starting: Semaphore::new(MAX_STARTING_DOWNLOADS),
            under_way: Semaphore::new(most),
            retrying: Semaphore::new(most / 2),
        }
    }

    async fn run<T>(&self, is_retry: bool, download: impl Future<Output = T>) -> T {
        let _retrying = if is_retry { Some(self.retrying.acquire().await) } else { None };
        let _under_way = self.under_way.acquire().await;
        let starting = self.starting.acquire().await;
        let mut download = pin!(download);
        if let Ok(outcome) = tokio::time::timeout(HEAD_START, &mut download).await {
            return outcome;
        }
        drop(starting);
        download.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn downloads_that_never_end_leave_a_turn_for_the_next() {
        let queue = Arc::new(DownloadQueue::new(200));
        for is_retry in [false; 50].into_iter().chain([true; 500]) {
            let queue = Arc::clone(&queue);
            tokio::spawn(async move { queue.run(is_retry, pending::<()>()).await });
        }
        let last = tokio::spawn(async move { queue.run(false, async {}).await });
        tokio::time::timeout(Duration::from_secs(30), last).await.expect("it never got a turn").unwrap();
    }
}
