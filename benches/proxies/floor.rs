//! pingora with no rules, on its own server: mimalloc, fat LTO, no work stealing, no modules.

use async_trait::async_trait;
use pingora_core::Result;
use pingora_core::listeners::tls::TlsSettings;
use pingora_core::modules::http::HttpModules;
use pingora_core::server::Server;
use pingora_core::server::configuration::ServerConf;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_http::ResponseHeader;
use pingora_proxy::{ProxyHttp, Session, http_proxy_service};

/// Marks what is to be refused, since the floor has no rules. Every peer is sent it.
pub const REFUSE: &str = "X-Refuse";

/// The body of a refusal, which nginx and HAProxy are given too.
pub const REFUSAL: &str = "robots.txt does not allow you this path (line 167: Disallow: /).";

/// Makes the benchmark's own program the floor: two addresses, the origin, and the certificate's stem.
pub const VARIABLE: &str = "BENCH_FLOOR";

struct Floor(HttpPeer);

pub fn serve(settings: &str) {
    let [plain, tls, origin, stem] = settings.splitn(4, ' ').collect::<Vec<_>>()[..] else {
        panic!("{VARIABLE} has four parts")
    };
    let mut server = Server::new_with_opt_and_conf(None, ServerConf { work_stealing: false, ..ServerConf::default() });
    let mut service = http_proxy_service(&server.configuration, Floor(HttpPeer::new(origin, false, String::new())));
    let mut settings = TlsSettings::intermediate(&format!("{stem}.crt"), &format!("{stem}.key")).unwrap();
    settings.enable_h2();
    service.add_tcp(plain);
    service.add_tls_with_settings(tls, None, settings);
    server.bootstrap();
    server.add_service(service);
    server.run_forever();
}

#[async_trait]
impl ProxyHttp for Floor {
    type CTX = ();

    fn new_ctx(&self) {}

    fn init_downstream_modules(&self, _modules: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, _context: &mut ()) -> Result<bool> {
        if session.get_header_bytes(REFUSE) != b"1" {
            return Ok(false);
        }
        let mut header = ResponseHeader::build_no_case(403, Some(4))?;
        header.set_content_length(REFUSAL.len())?;
        session.write_response_header(Box::new(header), false).await?;
        session.write_response_body(Some(REFUSAL.into()), true).await?;
        Ok(true)
    }

    async fn upstream_peer(&self, _session: &mut Session, _context: &mut ()) -> Result<Box<HttpPeer>> {
        Ok(Box::new(self.0.clone()))
    }
}
