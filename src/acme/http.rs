//! The ACME library's requests, through our own client: with a private CA, timeouts, and `Retry-After`.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Limited};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use jiff::Timestamp;
use parking_lot::Mutex;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Http {
    client: reqwest::Client,
    /// From the last response that was an error. The library drops it.
    retry_after: Arc<Mutex<Option<Timestamp>>>,
}

impl Http {
    pub fn new(client: reqwest::ClientBuilder) -> reqwest::Result<Self> {
        Ok(Self { client: client.timeout(TIMEOUT).build()?, retry_after: Arc::default() })
    }

    pub fn retry_after(&self) -> Option<Timestamp> {
        *self.retry_after.lock()
    }

    async fn send(self, request: Request<BodyWrapper<Bytes>>) -> reqwest::Result<BytesResponse> {
        let (head, body) = request.into_parts();
        let Ok(body) = body.collect().await;
        let request =
            self.client.request(head.method, head.uri.to_string()).headers(head.headers).body(body.to_bytes());
        let response = request.send().await?;
        if !response.status().is_success() {
            *self.retry_after.lock() = retry_after(response.headers());
        }
        Ok(http::Response::from(response).map(|body| Limited::new(body, MAX_RESPONSE_BYTES)).into())
    }
}

impl HttpClient for Http {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let sent = self.clone().send(request);
        Box::pin(async { sent.await.map_err(|error| Error::Other(error.into())) })
    }
}

/// In seconds, or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Timestamp> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Timestamp::now().checked_add(Duration::from_secs(seconds)).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.try_into().ok(),
    }
}
