use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, NamedGroup, RootCertStore, ServerConfig, StreamOwned};
use tokio::runtime::Runtime;

use super::client::Headers;
use super::{Client, Response, Setup};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// One HTTP/2 connection.
pub struct H2 {
    pub runtime: Arc<Runtime>,
    pub sender: h2::client::SendRequest<Bytes>,
}

/// What browsers offer. They send a key for the first.
pub const BROWSERS_GROUPS: [NamedGroup; 3] = [NamedGroup::X25519, NamedGroup::secp256r1, NamedGroup::secp384r1];

fn provider(groups: &[NamedGroup]) -> Arc<CryptoProvider> {
    pingora_core::tls::install_default_crypto_provider();
    let all = CryptoProvider::get_default().unwrap();
    let named = |name: &NamedGroup| *all.kx_groups.iter().find(|group| group.name() == *name).unwrap();
    Arc::new(CryptoProvider { kx_groups: groups.iter().map(named).collect(), ..CryptoProvider::clone(all) })
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate that ends as `year` begins, and its key.
    pub fn issue(&self, host: &str, year: i32) -> (String, String) {
        let (mut params, key) = (CertificateParams::new([host.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// Writes a site's certificate for `NAME.org`, and gives the site's `[tls]` table.
    pub fn install(&self, setup: &Setup, name: &str, year: i32) -> String {
        let (certificate, key) = self.issue(&format!("{name}.org"), year);
        setup.write(&format!("{name}.crt"), certificate);
        setup.write(&format!("{name}.key"), key);
        format!("[tls]\ncertificate = '../{name}.crt'\nkey = '../{name}.key'\n")
    }

    pub fn server(&self, host: &str) -> Arc<ServerConfig> {
        let (certificate, key) = self.issue(host, 2100);
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let builder = ServerConfig::builder_with_provider(provider(&[NamedGroup::X25519]))
            .with_safe_default_protocol_versions()
            .unwrap();
        Arc::new(
            builder
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap())
                .unwrap(),
        )
    }

    pub fn client(&self, protocol: &str, groups: &[NamedGroup]) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let builder =
            ClientConfig::builder_with_provider(provider(groups)).with_safe_default_protocol_versions().unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config)
    }

    pub fn http1(&self, socket: std::net::TcpStream, host: &str) -> Client {
        Client::over(StreamOwned::new(
            ClientConnection::new(self.client("http/1.1", &BROWSERS_GROUPS), host.to_owned().try_into().unwrap())
                .unwrap(),
            socket,
        ))
    }

    pub fn http2(&self, address: SocketAddr) -> H2 {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        self.http2_in(Arc::new(runtime), address)
    }

    /// For many connections, which can share one thread.
    pub fn http2_in(&self, runtime: Arc<Runtime>, address: SocketAddr) -> H2 {
        let sender = runtime.block_on(async {
            let socket = tokio::net::TcpStream::connect(address).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let tls = pingora_core::tls::TlsConnector::from(self.client("h2", &BROWSERS_GROUPS))
                .connect("example.org".try_into().unwrap(), socket)
                .await
                .unwrap();
            // On a busy machine many small frames can wait unread, which the library would take for an attack.
            let mut builder = h2::client::Builder::new();
            let (sender, connection) = builder.data_frame_budget(usize::MAX).handshake(tls).await.unwrap();
            tokio::spawn(connection);
            sender
        });
        H2 { runtime, sender }
    }
}

impl H2 {
    /// Sends a GET. Dropping the result cancels it.
    pub fn start(&mut self, user_agent: &str, path: &str) -> h2::client::ResponseFuture {
        let request = http::Request::get(format!("https://example.org{path}")).header("user-agent", user_agent);
        self.sender.send_request(request.body(()).unwrap(), true).unwrap().0
    }

    /// Sends each part of the body as a frame of its own; the last ends the stream.
    pub fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        parts: &[&'static str],
    ) -> Result<Response, h2::Error> {
        let request = http::Request::builder().method(method).uri(format!("https://example.org{path}"));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        self.runtime.block_on(async {
            let (response, mut sending) =
                self.sender.clone().ready().await?.send_request(request.body(()).unwrap(), parts.is_empty())?;
            for (place, part) in parts.iter().enumerate() {
                // Apart, so that the proxy reads them apart.
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
                sending.send_data(Bytes::from_static(part.as_bytes()), place + 1 == parts.len())?;
            }
            let (head, mut receiving) = response.await?.into_parts();
            let mut body = Vec::new();
            while let Some(data) = receiving.data().await.transpose()? {
                receiving.flow_control().release_capacity(data.len())?;
                body.extend_from_slice(&data);
            }
            let headers = head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
            Ok(Response { status: head.status.as_u16(), headers: Headers(headers.collect()), body })
        })
    }
}
