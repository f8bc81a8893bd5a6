//! A front end's question about its client's request, in the headers that all front ends share, and the verdict on it.

use std::borrow::Cow;
use std::sync::Arc;

use crate::client::{AddressSet, Forwarded, client_address};
use crate::crowd::ClientLeft;
use crate::gate::Via;
use crate::handlers::app::App;
use crate::handlers::carry_out::{Answer, carry_out};
use crate::handlers::reply::Reply;
use crate::logging::Throttle;
use crate::message::names::{FORWARDED_FOR, FORWARDED_HOST, HOST};
use crate::message::{IdentityHeaders, Peer, Request, RequestHead, RequestUrl, Scheme, normal_host, split_target};
use crate::runtime::now;
use crate::site::{Route, Snapshot};

const FORWARDED_URI: &str = "x-forwarded-uri";
const FORWARDED_METHOD: &str = "x-forwarded-method";

/// Carries X-Forwarded-For from a front end's first question to its second.
pub const KEPT_HOPS: &str = "robotgate-forwarded-for";

pub struct Question<'a> {
    pub app: &'a App,
    pub head: RequestHead<'a>,
    pub peer: &'a Peer,
    /// The client's.
    pub method: &'a str,
    /// X-Forwarded-For as one line that ends with the front end's peer.
    pub hops: Vec<u8>,
    /// Where the client's address is read from, if `hops` does not have it.
    pub kept_hops: Option<&'a [u8]>,
}

pub enum Verdict {
    Pass(IdentityHeaders),
    /// No site has this host, or the question does not say what is asked for.
    NotJudged,
    /// What the client gets in place of the page.
    Reply(Reply),
}

impl<'a> Question<'a> {
    pub fn new(app: &'a App, head: RequestHead<'a>, peer: &'a Peer) -> Self {
        let hops = head.headers.get_all(FORWARDED_FOR).collect::<Vec<_>>().join(&b',');
        let method = head.headers.get(FORWARDED_METHOD).and_then(|method| str::from_utf8(method).ok()).unwrap_or("GET");
        Self { app, head, peer, method, hops, kept_hops: None }
    }

    /// Whether it says what the client asks for. If it does not, that is noted.
    pub fn check_uri(&self) -> bool {
        let has_uri = self.head.headers.contains(FORWARDED_URI);
        if !has_uri {
            self.note_unreadable("has no X-Forwarded-Uri, so it passes unjudged");
        }
        has_uri
    }

    /// The front end is set up wrongly, which the log, the metrics and the status page then say.
    pub fn note_unreadable(&self, fault: &'static str) {
        static UNREADABLE: Throttle = Throttle::every(60);
        let problem = self.app.counts.note_unreadable_question(fault, now().wall);
        if UNREADABLE.allows(now()) {
            tracing::error!("{}", problem.message());
        }
    }

    /// The one that the client has named. `None` if it is malformed.
    pub fn host(&self) -> Option<Cow<'a, str>> {
        let hosts = self.head.headers.get(FORWARDED_HOST).or(self.head.headers.get(HOST)).unwrap_or_default();
        normal_host(hosts.split(|byte| *byte == b',').next()?.trim_ascii())
    }

    /// `None` if the path is malformed.
    pub fn url_at(&self, host: Cow<'a, str>) -> Option<RequestUrl<'a>> {
        let target = match self.head.headers.get(FORWARDED_URI)? {
            // What nginx makes of `GET http://example.org?query`.
            query @ [b'?', ..] => split_target(&[b"/", query].concat())?.1.into_owned().into(),
            uri => split_target(uri)?.1,
        };
        Some(RequestUrl { host, authority: self.head.headers.get(FORWARDED_HOST).unwrap_or_default(), target })
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.head.headers.get(name)?).ok()
    }

    /// Decides and records. A site's own page over `max_page_bytes` gives way to a short one.
    pub async fn judge(
        &self,
        via: Via,
        mut snapshot: Arc<Snapshot>,
        url: &RequestUrl<'_>,
        max_page_bytes: usize,
        client_left: ClientLeft<'_>,
    ) -> Verdict {
        let app = self.app;
        let client = self.client(snapshot.config.client_address_header.0.as_str(), &snapshot.trusted);
        let request = Request {
            scheme: self.scheme(),
            is_behind_a_proxy: true,
            ..Request::with_headers(now(), self.method, url, self.head.headers, client)
        };
        let site = match snapshot.route_and_refresh(request.host) {
            Route::Ready(site) => site,
            Route::AwaitsRules => {
                snapshot = Box::pin(app.gate.await_rules(via, &request)).await;
                snapshot.route(request.host)
            }
        };
        let action = app.gate.decide_live(&snapshot, site, via, &request, client_left).await;
        match carry_out(app, &snapshot, via, &request, action, max_page_bytes) {
            Answer::Own(reply) => Verdict::Reply(reply),
            Answer::NotOurs => Verdict::NotJudged,
            Answer::Pass(decided, _) => Verdict::Pass(decided.decision.identity_headers()),
        }
    }

    /// A front end passes on a header such as CF-Connecting-IP from anyone. It counts only if the front
    /// end's own peer, the last of the hops, is trusted too.
    fn client(&self, address_header: &str, trusted: &AddressSet) -> Forwarded {
        let (peer, hops) = (self.peer.address, self.kept_hops.unwrap_or(&self.hops));
        if address_header == FORWARDED_FOR || !self.head.headers.contains(address_header) {
            return client_address(peer, std::iter::once(hops), trusted);
        }
        let sender = client_address(peer, hops.rsplit(|byte| *byte == b',').next().into_iter(), trusted).address;
        client_address(sender, self.head.headers.get_all(address_header), trusted)
    }

    /// A front end knows its own scheme, which need not be that of a client behind a CDN.
    fn scheme(&self) -> Scheme {
        let is_direct =
            !self.hops.contains(&b',') && self.head.headers.get(KEPT_HOPS).is_none_or(|hops| !hops.contains(&b','));
        if is_direct && self.head.claims_https() { Scheme::Https } else { Scheme::Unknown }
    }
}

pub fn pass() -> Reply {
    Reply::text(200, "")
}

/// All three headers are always there, so that a front end that copies them overwrites a client's own.
pub fn pass_as(mut identity: IdentityHeaders) -> Reply {
    identity.crawler.get_or_insert_with(|| "-".into());
    pass_with(identity.headers())
}

pub fn pass_with<'a>(headers: impl Iterator<Item = (&'static str, &'a str)>) -> Reply {
    let headers = headers.filter_map(|(name, value)| Some((name, value.try_into().ok()?)));
    headers.fold(pass(), |reply, (name, value)| reply.with(name, value))
}
