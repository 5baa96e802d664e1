//! How the controller and the agent reach the API server.
//!
//! A watch cannot tell a quiet cluster from an API server that died without closing the connection.
//! kube's own client notices after five minutes, which is longer than any notice. This one uses TCP keepalives.

use std::time::Duration;

use anyhow::Context;
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use tower::{BoxError, ServiceBuilder};

const QUIET_BEFORE_PROBE: Duration = Duration::from_secs(4);
const PROBE_EVERY: Duration = Duration::from_secs(1);
const PROBES: u32 = 4;
/// Reconnecting is faster than waiting for TCP's exponential backoff.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Times a request out, so that a dead connection can't use up a notice.
pub async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
    Ok(answer.context("the API server did not answer in time")??)
}

/// The client never retries: a refused eviction must come back to the planner at once.
pub async fn connect() -> anyhow::Result<Client> {
    let mut config = Config::infer()
        .await
        .context("cannot find the API server")?;
    if config.proxy_url.is_some() {
        config.default_retry = false;
        return Ok(config.try_into()?);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(QUIET_BEFORE_PROBE));
    tcp.set_keepalive_interval(Some(PROBE_EVERY));
    tcp.set_keepalive_retries(Some(PROBES));
    // No probe is sent while a request is unacknowledged.
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(QUIET_BEFORE_PROBE + PROBE_EVERY * PROBES));
    let mut tls = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    tls.set_connect_timeout(Some(HANDSHAKE_TIMEOUT));
    let https = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(tls);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(https);
    Ok(Client::new(service, config.default_namespace))
}
