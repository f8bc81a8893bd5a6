//! The small site that `robotgate demo` stands in front of.

use std::io;
use std::net::{SocketAddr, TcpListener};

use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::l4::stream::Stream;
use pingora_http::ResponseHeader;

use crate::handlers::TEXT;

const PAGE: &str = "Hello from the origin. robotgate let this request through.\n";

/// Serves on a free port of loopback until the process ends.
pub fn start() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    std::thread::Builder::new().name("demo-origin".into()).spawn(move || {
        runtime.block_on(async {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(greet(ServerSession::new_http1(Box::new(Stream::from(stream)))));
            }
        });
    })?;
    Ok(address)
}

async fn greet(mut session: ServerSession) -> pingora_core::Result<()> {
    if session.read_request().await? {
        let mut header = ResponseHeader::build(200, None)?;
        header.insert_header("Content-Type", TEXT)?;
        header.set_content_length(PAGE.len())?;
        session.drain_request_body().await?;
        session.set_keepalive(None);
        session.write_response_header(Box::new(header)).await?;
        session.write_response_body(PAGE.into(), true).await?;
    }
    Ok(())
}
