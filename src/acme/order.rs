//! One order, from the names to the chain of certificates, or to the reason why none came.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeType, Error, Identifier, NewOrder, Order,
    OrderStatus, RetryPolicy,
};
use rcgen::{CertificateParams, DistinguishedName, KeyPair};

use crate::diagnostic::Mistake;
use crate::store::{AcmeState, OfferedToken};
use crate::text::printable;

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));

const MAX_CAUSE_BYTES: usize = 600;

/// Gives the chain as PEM.
pub async fn obtain(
    account: &Account,
    names: &[String],
    key: &KeyPair,
    replaces: Option<CertificateIdentifier<'static>>,
    state: &AcmeState,
) -> Result<String> {
    let mut order = place(account, names, replaces).await?;
    let _tokens = offer_tokens(&mut order, state).await?;
    let status = order.poll_ready(&POLLING).await;
    if !matches!(status, Ok(OrderStatus::Ready)) {
        report_failed_challenge(&mut order).await?;
        bail!("the CA calls the order {:?}", status?);
    }
    let mut request = CertificateParams::new(names)?;
    request.distinguished_name = DistinguishedName::new();
    order.finalize_csr(request.serialize_request(key)?.der()).await?;
    Ok(order.poll_certificate(&POLLING).await?)
}

/// An order that names the certificate it replaces is free of the CA's rate limits.
async fn place(account: &Account, names: &[String], replaces: Option<CertificateIdentifier<'_>>) -> Result<Order> {
    let identifiers: Vec<_> = names.iter().cloned().map(Identifier::Dns).collect();
    if let Some(replaces) = replaces {
        match account.new_order(&NewOrder::new(&identifiers).replaces(replaces)).await {
            Ok(order) => return Ok(order),
            Err(Error::Api(problem)) if matches!(problem.status, Some(429 | 500..)) => bail!(Error::Api(problem)),
            // The CA lacks the field, or says `alreadyReplaced`, which it would repeat until the certificate has expired.
            Err(_) => {}
        }
    }
    Ok(account.new_order(&NewOrder::new(&identifiers)).await?)
}

async fn offer_tokens<'a>(order: &mut Order, state: &'a AcmeState) -> Result<Vec<OfferedToken<'a>>> {
    let (mut tokens, mut authorizations) = (Vec::new(), order.authorizations());
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        if authorization.status == AuthorizationStatus::Pending {
            let mut challenge =
                authorization.challenge(ChallengeType::Http01).context("the CA offers no HTTP challenge")?;
            tokens.push(state.offer(&challenge.token, challenge.key_authorization().as_str()));
            challenge.set_ready().await?;
        }
    }
    Ok(tokens)
}

/// The order only says that it has failed. The challenge says why.
async fn report_failed_challenge(order: &mut Order) -> Result<()> {
    let mut authorizations = order.authorizations();
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        let state = authorization.refresh().await?;
        if let Some(problem) = state.challenges.iter().find_map(|challenge| challenge.error.clone()) {
            return Err(Error::Api(problem).into());
        }
    }
    Ok(())
}

/// Why no certificate came, and what the operator can do about it.
pub fn describe(error: &anyhow::Error) -> String {
    let (cause, remedy) = match error.downcast_ref() {
        Some(Error::Api(problem)) => {
            let kind = problem.r#type.as_deref().and_then(|kind| kind.rsplit(':').next()).unwrap_or_default();
            (format!("the CA says: {}", problem.detail.as_deref().unwrap_or(kind)), remedy_for(kind))
        }
        Some(Error::Other(_)) => (
            format!("the CA cannot be reached: {}", error.root_cause()),
            "check the network, and `directory` and `ca` under [acme]",
        ),
        Some(Error::Json(_)) => {
            ("the CA's answer is not ACME".into(), "check `directory` under [acme], or wait if the CA has an outage")
        }
        _ => (format!("{error:#}"), ""),
    };
    Mistake::new(printable(cause.as_bytes(), MAX_CAUSE_BYTES), remedy).to_string()
}

/// By the types of RFC 8555 section 6.7.
fn remedy_for(kind: &str) -> &'static str {
    match kind {
        "dns" => "give each of the site's hosts an A or AAAA record for this server",
        "connection" => {
            "open port 80 to the internet, and have a proxy listener on it, for IPv6 too if there is an AAAA record"
        }
        "unauthorized" | "incorrectResponse" => {
            "another server has answered; have each host, and /.well-known/acme-challenge/ on port 80, lead to this robotgate"
        }
        "caa" => "allow this CA in the domain's CAA record",
        "rateLimited" => "robotgate waits for as long as the CA asks",
        "rejectedIdentifier" | "unsupportedIdentifier" | "malformed" => {
            "check that each of the site's hosts is a public name"
        }
        "invalidContact" | "unsupportedContact" => "correct `email` under [acme]",
        "externalAccountRequired" => "choose a CA that needs no external account",
        _ => "",
    }
}
