//! An open-loop load generator: requests leave on a fixed schedule, however the earlier ones fare.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

/// Long, so that a busy machine fails no request. It hides no outage: TCP's retries go to the same dead pod.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct RequestCounts {
    /// Requests that have their outcome.
    pub sent: usize,
    pub pending: usize,
    /// When each failed request left, counted from the start, and what became of it.
    pub failures: Vec<(Duration, String)>,
}

impl RequestCounts {
    pub fn ensure_none_failed(&self) -> Result<()> {
        ensure!(self.sent > 0, "no request was sent");
        let first = &self.failures[..self.failures.len().min(5)];
        ensure!(
            first.is_empty(),
            "{} of {} requests failed, first {first:?}",
            self.failures.len(),
            self.sent
        );
        Ok(())
    }
}

pub struct Load {
    counts: Arc<Mutex<RequestCounts>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Load {
    /// Each request has a connection of its own, so that each is routed afresh.
    pub fn start(target: SocketAddr, per_second: u32) -> Self {
        Self::of(per_second, move || {
            exchange(from_unused_port(target), target, ("GET", "/", ""), PATIENCE)
        })
    }

    /// For requests of another kind. Each is to be answered with 200.
    pub fn of<Request>(per_second: u32, send: impl Fn() -> Request + Send + 'static) -> Self
    where
        Request: Future<Output = Result<(u16, String)>> + Send + 'static,
    {
        let counts = Arc::new(Mutex::new(RequestCounts::default()));
        let (stop, mut stopped) = oneshot::channel();
        let shared = counts.clone();
        let task = tokio::spawn(async move {
            let (start, mut in_flight) = (Instant::now(), JoinSet::new());
            let mut schedule = tokio::time::interval(Duration::from_secs(1) / per_second.max(1));
            loop {
                tokio::select! {
                    _ = schedule.tick() => in_flight.spawn(attempt(send(), start.elapsed(), shared.clone())),
                    _ = &mut stopped => break,
                };
                while in_flight.try_join_next().is_some() {}
            }
            in_flight.join_all().await;
        });
        Self { counts, stop, task }
    }

    pub fn so_far(&self) -> RequestCounts {
        self.counts.lock().unwrap().clone()
    }

    /// Stops sending, and waits for the requests in flight.
    pub async fn stop(self) -> Result<RequestCounts> {
        drop(self.stop);
        self.task.await?;
        Ok(self.counts.lock().unwrap().clone())
    }
}

async fn attempt(
    request: impl Future<Output = Result<(u16, String)>>,
    left: Duration,
    counts: Arc<Mutex<RequestCounts>>,
) {
    counts.lock().unwrap().pending += 1;
    let failure = match request.await {
        Ok((200, _)) => None,
        Ok((status, _)) => Some(format!("status {status}")),
        Err(error) => Some(error.root_cause().to_string()),
    };
    let mut counts = counts.lock().unwrap();
    counts.sent += 1;
    counts.pending -= 1;
    counts
        .failures
        .extend(failure.map(|failure| (left, failure)));
}

/// One plain HTTP request on a new connection. Returns the status and the body.
pub async fn request(
    target: SocketAddr,
    method: &str,
    path: &str,
    body: &str,
    patience: Duration,
) -> Result<(u16, String)> {
    let connect = TcpStream::connect(target);
    exchange(connect, target, (method, path, body), patience).await
}

/// A node remembers for two minutes where it sent a connection that got no answer. If the kernel picked the same port
/// again, that request would go to the dead pod too, long after the outage.
async fn from_unused_port(target: SocketAddr) -> io::Result<TcpStream> {
    // Below the ports that the kernel hands out.
    const PORTS: Range<u16> = 12_000..32_768;
    static USED: AtomicUsize = AtomicUsize::new(0);
    let port = PORTS.start + (USED.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16;
    let (socket, any) = match target {
        SocketAddr::V4(_) => (TcpSocket::new_v4()?, IpAddr::from([0_u8; 4])),
        SocketAddr::V6(_) => (TcpSocket::new_v6()?, IpAddr::from([0_u8; 16])),
    };
    socket.set_reuseaddr(true)?;
    // If another program has the port, the kernel picks one.
    let _ = socket.bind(SocketAddr::new(any, port));
    socket.connect(target).await
}

async fn exchange(
    connect: impl Future<Output = io::Result<TcpStream>>,
    target: SocketAddr,
    (method, path, body): (&str, &str, &str),
    patience: Duration,
) -> Result<(u16, String)> {
    let exchange = async {
        let stream = connect.await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let request = (http::Request::builder().method(method).uri(path))
            .header("host", target.to_string())
            .header("content-type", "application/json")
            .body(Full::new(Bytes::from(body.to_owned())))?;
        let answer = async move {
            let response = sender.send_request(request).await?;
            let status = response.status().as_u16();
            let body = response.into_body().collect().await?.to_bytes();
            anyhow::Ok((status, String::from_utf8_lossy(&body).into_owned()))
        };
        tokio::join!(answer, connection).0
    };
    let answer = tokio::time::timeout(patience, exchange)
        .await
        .unwrap_or_else(|late| Err(late.into()));
    answer.with_context(|| format!("{method} http://{target}{path}"))
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;
    use tokio::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn requests_leave_while_earlier_ones_hang_and_failures_count() {
        const HELD: usize = 5;
        let (seen, all_arrived) = (
            Arc::new(AtomicUsize::new(0)),
            Arc::new(Barrier::new(HELD + 1)),
        );
        let barrier = all_arrived.clone();
        let server = axum::Router::new().fallback(async move || {
            if seen.fetch_add(1, Ordering::SeqCst) >= HELD {
                return StatusCode::OK;
            }
            barrier.wait().await;
            StatusCode::SERVICE_UNAVAILABLE
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let load = Load::start(listener.local_addr().unwrap(), 100);
        tokio::spawn(axum::serve(listener, server).into_future());

        all_arrived.wait().await;
        let counts = load.stop().await.unwrap();
        assert_eq!(counts.failures.len(), HELD, "{counts:?}");
        assert!(counts.ensure_none_failed().is_err());
    }
}
