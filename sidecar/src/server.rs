//! Accepts connections, within limits that keep a noisy neighbour from using up the pod's memory.

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use predrain_sidecar::protocol::PORT;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{
    log,
    routes::{Caller, READ_TIMEOUT, Routes},
};

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 8192;
const LINGER: Duration = Duration::from_millis(250);
const ACCEPT_BACK_OFF: Duration = Duration::from_secs(1);
const TOO_SLOW: &[u8] =
    b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

pub async fn bind(address: Option<SocketAddr>) -> io::Result<TcpListener> {
    // The IPv6 socket takes IPv4 as well. The second address is for kernels without IPv6.
    let every_address = [
        (Ipv6Addr::UNSPECIFIED, PORT).into(),
        (Ipv4Addr::UNSPECIFIED, PORT).into(),
    ];
    let candidates = if address.is_some() {
        address.as_slice()
    } else {
        &every_address
    };
    TcpListener::bind(candidates).await.map_err(|error| {
        let port = address.map_or(PORT, |address| address.port());
        io::Error::new(
            error.kind(),
            format!("can't listen on port {port}: {error}"),
        )
    })
}

pub async fn serve(listener: TcpListener, routes: Routes) -> Infallible {
    let routes = Rc::new(routes);
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = permits.clone().acquire_owned().await;
        match listener.accept().await {
            Ok((stream, peer)) => {
                let caller = if peer.ip().to_canonical().is_loopback() {
                    Caller::InPod
                } else {
                    Caller::Outside
                };
                let routes = routes.clone();
                tokio::task::spawn_local(async move {
                    serve_connection(stream, caller, &routes).await;
                    drop(permit);
                });
            }
            Err(error) => {
                log::warn(format_args!("can't accept a connection: {error}"));
                sleep(ACCEPT_BACK_OFF).await;
            }
        }
    }
}

async fn serve_connection(mut stream: TcpStream, caller: Caller, routes: &Routes) {
    let service =
        service_fn(
            |request| async move { Ok::<_, Infallible>(routes.answer(request, caller).await) },
        );
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(READ_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(&mut stream), service)
        .await;
    // Closing with input unread resets the connection, and the caller would never see why it was refused.
    let close = async {
        if served.is_err_and(|error| error.is_timeout()) {
            stream.write_all(TOO_SLOW).await?;
        }
        stream.shutdown().await?;
        while stream.read(&mut [0; 1024]).await? > 0 {}
        io::Result::Ok(())
    };
    let _ = timeout(LINGER, close).await;
}
