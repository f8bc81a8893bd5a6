//! A request to a proxy listener.

use std::sync::Arc;

use http::Method;

use super::app::App;
use super::carry_out::{Answer, carry_out};
use super::exchange::Exchange;
use super::reply::Reply;
use crate::browser_check::CheckMarks;
use crate::client::{Forwarded, client_address};
use crate::config::{FrontEnd, ListenMode};
use crate::crowd::ClientLeft;
use crate::gate::{Via, has_checkpoint};
use crate::logging::Throttle;
use crate::message::{Forwarding, Framing, Hop, Peer, Request, RequestHead, Scheme};
use crate::runtime::now;
use crate::site::{Route, Snapshot};
use crate::stats::Rejection;

/// What the transport does next.
pub enum Step {
    Respond(Reply),
    /// Boxed, since it would otherwise be copied at each step on its way to the relay.
    Forward(Box<Exchange>),
}

pub(super) async fn handle(
    app: &App,
    front_end: Option<FrontEnd>,
    head: RequestHead<'_>,
    peer: &Peer,
    client_left: ClientLeft<'_>,
) -> Step {
    if head.method == Method::CONNECT {
        return Step::Respond(Reply::text(405, "CONNECT is not supported.\n"));
    }
    let Some(url) = head.url() else { return Step::Respond(app.reject_malformed()) };
    let Ok(framing) = Framing::of(head.headers) else {
        app.counts.reject(Rejection::Malformed);
        return Step::Respond(Reply::text(501, "The only transfer coding that is supported is chunked.\n"));
    };
    let mut snapshot = app.gate.current.load_full();
    let peer_is_trusted = snapshot.trusted.contains(peer.address);
    let client = find_client(head, peer, &snapshot);
    let request = Request {
        is_behind_a_proxy: peer_is_trusted,
        scheme: match (peer_is_trusted && head.claims_https(), peer.is_tls) {
            (true, _) => Scheme::Https,
            (false, false) => Scheme::Http,
            // A CDN's own connection says nothing about its client's.
            (false, true) if client.address != peer.address || client.unread => Scheme::Unknown,
            (false, true) => Scheme::Https,
        },
        ..Request::with_headers(now(), head.method.as_str(), &url, head.headers, client)
    };

    let site = match snapshot.route_and_refresh(request.host) {
        Route::Ready(site) => site,
        Route::AwaitsRules => {
            snapshot = Box::pin(app.gate.await_rules(Via::Proxy, &request)).await;
            snapshot.route(request.host)
        }
    };
    let action = app.gate.decide_live(&snapshot, site, Via::Proxy, &request, client_left).await;
    match carry_out(app, &snapshot, Via::Proxy, &request, action, usize::MAX) {
        Answer::Own(reply) => Step::Respond(reply),
        Answer::NotOurs => Step::Respond(Reply::unknown_host()),
        Answer::Pass(decided, record) => {
            let mut forwarding = Forwarding {
                identity: decided.decision.identity_headers(),
                client: client.address,
                peer_is_trusted,
                hop: match front_end {
                    Some(_) if peer_is_trusted => Hop::Optional,
                    _ => peer.hop(head.headers, peer_is_trusted, snapshot.config.trusts_by_default),
                },
                judged_mark: None,
                address_header: snapshot.config.client_address_header.0.clone(),
                hidden_marks: has_checkpoint(decided.site, Via::Proxy).then_some(&CheckMarks),
                first_headers: decided.arrival.as_ref().map(|arrival| Box::new(arrival.headers.clone())),
            };
            // The origin may be an nginx that asks about the request again.
            if snapshot.config.listens_as(ListenMode::ForwardAuth) {
                let (mark, target) = (&app.gate.loop_mark, forwarding.target(&url.target));
                let digest = mark.digest(head.method.as_str(), &url.host, target, head.headers);
                forwarding.judged_mark =
                    Some(mark.with_proof(digest, forwarding.identity.headers().collect(), now().wall));
            }
            let exchange = Box::new(Exchange {
                site: Arc::clone(decided.site),
                record,
                origin_request: decided.site.stats.origin_health.follow(&request, decided.decision.identity.class),
                forwarding,
                framing,
                deferred_charge: decided.deferred_charge,
                place: decided.place,
                scheme: request.scheme,
                arrival_id: decided.arrival.map(|arrival| arrival.id),
                pass_to_give: decided.pass_to_give,
            });
            exchange.on_start(request.time.wall);
            Step::Forward(exchange)
        }
    }
}

fn find_client(head: RequestHead, peer: &Peer, snapshot: &Snapshot) -> Forwarded {
    static UNTRUSTED: Throttle = Throttle::once();
    let (name, peer) = (snapshot.config.client_address_header.0.as_str(), peer.address);
    let client = client_address(peer, head.headers.get_all(name), &snapshot.trusted);
    if client.unread && client.address == peer && UNTRUSTED.allows(now()) {
        tracing::warn!(
            "{name} from {peer} is ignored and replaced; if {peer} is your proxy, add it to trusted_proxies (said once)"
        );
    }
    client
}
