//! Serves the webhooks over TLS, one request to a connection.
//!
//! The API server would keep a connection to a replica that is leaving or has lost its node, and the next eviction
//! sent down it would fail open. A new connection always goes to a current endpoint.

use std::{io::ErrorKind, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::{ServerConfig, crypto::aws_lc_rs, server::ResolvesServerCert};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

/// The API server has stopped waiting well before this.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for the evictions of a full node at once. Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 256;

pub fn acceptor(certificate: Arc<dyn ResolvesServerCert>) -> Result<TlsAcceptor, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    // The API server resumes no session, so tickets would only slow each answer.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

pub async fn serve(mut listener: TcpListener, acceptor: TlsAcceptor, routes: Router) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (stream, peer) = Listener::accept(&mut listener).await;
        let exchange = exchange(stream, peer, acceptor.clone(), routes.clone());
        tokio::spawn(async move {
            let _ = timeout(CONNECTION_TIMEOUT, exchange).await;
            drop(permit);
        });
    }
}

async fn exchange(stream: TcpStream, peer: SocketAddr, acceptor: TlsAcceptor, routes: Router) {
    let _ = stream.set_nodelay(true);
    match acceptor.accept(stream).await {
        Ok(stream) => {
            let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(routes));
            let _ = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(stream, service)
                .await;
        }
        // A TLS alert is the only sign that the certificate is not trusted. A closed connection is just a TCP probe.
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            warn!(%peer, %error, "a webhook handshake failed")
        }
        Err(_) => {}
    }
}
