//! The pollers against a scripted server on the loopback interface.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use prometheus::{Registry, TextEncoder};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    sync::watch,
    time::timeout,
};

use super::{
    aws, azure, gcp,
    metadata::Metadata,
    poll::{Feed, LatestReading, poll},
};
use crate::{
    api::Cause,
    notices::signal::Source,
    sources::{self, health::Health},
};

const SPOT: &str = r#"{"action":"terminate","time":"2027-03-02T10:17:00Z"}"#;
/// In place of a reply: the connection stays open and silent.
const HANG: &str = "";

fn reply(status: u16, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\netag: e{status}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Replies that say nothing about any event.
fn faults() -> Vec<String> {
    let cut_off = "HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{".to_owned();
    let redirect = "HTTP/1.1 302 Found\r\nconnection: close\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n";
    let oversized = reply(200, &" ".repeat(2 << 20));
    vec![
        reply(429, ""),
        reply(503, ""),
        reply(200, "{"),
        reply(200, ""),
        cut_off,
        oversized,
        redirect.into(),
        HANG.into(),
    ]
}

/// Gives the replies in order, one for each request, and keeps the requests.
async fn scripted(replies: Vec<String>) -> (Metadata, Arc<Mutex<Vec<String>>>) {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let metadata = Metadata::new(Some(&listener.local_addr().unwrap().to_string())).unwrap();
    let (requests, mut replies) = (Arc::new(Mutex::new(Vec::new())), VecDeque::from(replies));
    let seen = requests.clone();
    tokio::spawn(async move {
        let mut hanging = Vec::new();
        loop {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap());
            }
            seen.lock()
                .unwrap()
                .push(String::from_utf8(head).unwrap().to_lowercase());
            match replies.pop_front().filter(|reply| reply != HANG) {
                Some(reply) => drop(stream.write_all(reply.as_bytes()).await),
                None => hanging.push(stream),
            }
        }
    });
    (metadata, requests)
}

fn spot(metadata: &Metadata) -> aws::Item<'_> {
    aws::Item::new(
        metadata,
        "spot/instance-action",
        sources::aws::metadata::spot,
    )
}

/// Each of [`faults`] is an error, and the next poll returns the notice.
async fn survives_faults(mut feed: impl Feed) {
    for fault in faults() {
        assert!(feed.read().await.is_err(), "{:.60}", fault);
    }
    assert_eq!(feed.read().await.unwrap().signals.len(), 1);
}

#[tokio::test]
async fn aws_faults_are_never_read_as_idle() {
    let (metadata, _) =
        scripted([vec![reply(200, "token")], faults(), vec![reply(200, SPOT)]].concat()).await;
    survives_faults(spot(&metadata)).await;
}

#[tokio::test]
async fn azure_faults_are_never_read_as_idle() {
    let events = r#"{"Events":[{"EventId":"A","EventType":"Preempt","Resources":["vm"]}]}"#;
    let (metadata, _) = scripted([faults(), vec![reply(200, events)]].concat()).await;
    survives_faults(&azure::Service::new(&metadata, "vm")).await;
}

fn azure_events(kind: &str) -> String {
    let event = format!(r#"{{"EventId":"{kind}","EventType":"{kind}","Resources":["vm"]}}"#);
    reply(200, &format!(r#"{{"Events":[{event}]}}"#))
}

/// The causes that each poll returned, and the year of each request's API version.
async fn poll_azure(replies: Vec<String>, polls: usize) -> (Vec<Option<Vec<Cause>>>, Vec<String>) {
    let (metadata, requests) = scripted(replies).await;
    let (service, mut heard) = (azure::Service::new(&metadata, "vm"), Vec::new());
    for _ in 0..polls {
        let reading = (&service).read().await.ok();
        heard.push(reading.map(|it| it.signals.iter().map(|signal| signal.cause).collect()));
    }
    let year = |request: &String| request.split_once("api-version=").unwrap().1[..4].to_owned();
    let years = requests.lock().unwrap().iter().map(year).collect();
    (heard, years)
}

#[tokio::test]
async fn azure_without_the_preview_is_asked_for_the_stable_version_in_the_same_poll() {
    for status in [404, 400] {
        let preempt = azure_events("Preempt");
        let (heard, years) = poll_azure(vec![reply(status, ""), preempt.clone(), preempt], 2).await;
        assert_eq!(heard, vec![Some(vec![Cause::Preemption]); 2]);
        assert_eq!(years, ["2024", "2020", "2020"]);
    }
}

#[tokio::test]
async fn a_fault_of_the_azure_preview_hides_no_notice_and_ends_no_hint() {
    let hint = azure_events("SpotRebalanceRecommendation");
    let (heard, years) = poll_azure(vec![hint, reply(500, ""), azure_events("Preempt")], 3).await;
    let both = vec![Cause::Preemption, Cause::Rebalance];
    assert_eq!(heard, [Some(vec![Cause::Rebalance]), None, Some(both)]);
    assert_eq!(years, ["2024", "2024", "2020"]);
}

#[tokio::test]
async fn gcp_faults_are_never_read_as_idle() {
    let (metadata, _) = scripted([faults(), vec![reply(200, "TRUE")]].concat()).await;
    survives_faults(gcp::Key::new(&metadata, "preempted", |body| {
        sources::gcp::preempted(body, Duration::ZERO)
    }))
    .await;
}

#[tokio::test]
async fn an_expired_token_is_renewed_within_the_same_poll() {
    let script = vec![
        reply(200, "old"),
        reply(404, ""),
        reply(401, ""),
        reply(200, "new"),
        reply(200, SPOT),
    ];
    let (metadata, requests) = scripted(script).await;
    let mut feed = spot(&metadata);
    assert_eq!(feed.read().await.unwrap().signals.len(), 0);
    assert_eq!(feed.read().await.unwrap().signals.len(), 1);
    let requests = requests.lock().unwrap();
    assert!(
        requests[2].contains("x-aws-ec2-metadata-token: old")
            && requests[3].starts_with("put /latest/api/token")
    );
    assert!(requests[4].contains("x-aws-ec2-metadata-token: new"));
}

#[tokio::test]
async fn a_missing_token_route_is_a_failure_and_not_idle() {
    let (metadata, _) = scripted(vec![reply(404, "")]).await;
    assert!(spot(&metadata).read().await.is_err());
}

#[tokio::test]
async fn gcp_waits_on_the_last_tag_and_starts_over_after_a_failure() {
    let (metadata, requests) =
        scripted(vec![reply(200, "NONE"), reply(503, ""), reply(200, "NONE")]).await;
    let mut feed = gcp::Key::new(
        &metadata,
        "maintenance-event",
        sources::gcp::maintenance_event,
    );
    for etag in ["0", "e200", "0"] {
        let _ = feed.read().await;
        let request = requests.lock().unwrap().pop().unwrap();
        assert!(
            request.contains(&format!("wait_for_change=true&last_etag={etag}&")),
            "{request}"
        );
    }
}

#[tokio::test]
async fn failures_are_counted_and_publish_nothing() {
    let script = vec![
        reply(200, "token"),
        reply(200, SPOT),
        reply(503, ""),
        reply(500, ""),
        reply(200, SPOT),
        reply(404, ""),
    ];
    let (metadata, requests) = scripted(script).await;
    let (registry, (sender, mut readings)) = (Registry::new(), watch::channel(LatestReading::None));
    let health = Health::new(&registry).unwrap();
    let listen = async {
        for (signals, requests_made) in [(1, 2), (0, 6)] {
            timeout(Duration::from_secs(30), readings.changed())
                .await
                .unwrap()
                .unwrap();
            assert_eq!(
                readings
                    .borrow_and_update()
                    .as_ref()
                    .unwrap()
                    .0
                    .signals
                    .len(),
                signals
            );
            assert_eq!(requests.lock().unwrap().len(), requests_made);
        }
        TextEncoder::new()
            .encode_to_string(&registry.gather())
            .unwrap()
    };
    let metrics = tokio::select! {
        () = poll(Source::AwsSpot, Duration::from_millis(10), spot(&metadata), &health, sender) => unreachable!(),
        metrics = listen => metrics,
    };
    assert!(
        metrics.contains(r#"predrain_source_errors_total{source="aws-spot",stage="poll"} 2"#),
        "{metrics}"
    );
    assert!(
        metrics.contains(r#"predrain_source_last_success_age_seconds{source="aws-spot"}"#),
        "{metrics}"
    );
}
