//! Follows the Compute Engine metadata server.

use std::time::Duration;

use futures::future::join3;
use http::{Method, StatusCode, header::ETAG};

use super::{
    metadata::{Metadata, Reply, send},
    poll::{Feed, Poller},
};
use crate::{
    notices::signal::{Reading, Source, Unreadable},
    sources::gcp,
};

/// How long the server may hold a request. A connection that dies silently hides a change for about this long.
const WAIT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(2);
/// Limits the request rate if the server answers at once instead of waiting.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
const UPCOMING_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn listen(metadata: &Metadata, poller: &Poller, notice: Duration) {
    let preempted = Key::new(metadata, "preempted", |body| gcp::preempted(body, notice));
    let event = Key::new(metadata, "maintenance-event", gcp::maintenance_event);
    join3(
        poller.follow(Source::GcpPreempted, MIN_INTERVAL, preempted),
        poller.follow(Source::GcpMaintenanceEvent, MIN_INTERVAL, event),
        poller.follow(
            Source::GcpUpcomingMaintenance,
            UPCOMING_INTERVAL,
            Upcoming(metadata),
        ),
    )
    .await;
}

async fn get(metadata: &Metadata, key: &str, timeout: Duration) -> anyhow::Result<Reply> {
    let request = metadata.request(
        Method::GET,
        &format!("/computeMetadata/v1/instance/{key}"),
        timeout,
    );
    send(request.header("Metadata-Flavor", "Google")).await
}

/// A key that is read by waiting for it to change.
pub(super) struct Key<'a, P> {
    metadata: &'a Metadata,
    key: &'static str,
    parse: P,
    etag: Option<String>,
}

impl<'a, P: Fn(&str) -> Result<Reading, Unreadable>> Key<'a, P> {
    pub(super) fn new(metadata: &'a Metadata, key: &'static str, parse: P) -> Self {
        Self {
            metadata,
            key,
            parse,
            etag: None,
        }
    }
}

impl<P: Fn(&str) -> Result<Reading, Unreadable>> Feed for Key<'_, P> {
    async fn read(&mut self) -> anyhow::Result<Reading> {
        // After a failure, ask with ETag 0, which the server answers at once.
        let (etag, wait) = self
            .etag
            .take()
            .map_or(("0".to_owned(), Duration::ZERO), |etag| (etag, WAIT));
        let key = format!(
            "{}?wait_for_change=true&last_etag={etag}&timeout_sec={}",
            self.key,
            WAIT.as_secs()
        );
        let reply = get(self.metadata, &key, wait + TIMEOUT).await?;
        let reading = (self.parse)(reply.text()?)?;
        let etag = reply
            .headers
            .get(ETAG)
            .and_then(|etag| etag.to_str().ok())
            .map(|etag| etag.trim_matches('"'));
        self.etag = etag
            .filter(|etag| etag.bytes().all(|byte| byte.is_ascii_alphanumeric()))
            .map(str::to_owned);
        Ok(reading)
    }
}

struct Upcoming<'a>(&'a Metadata);

impl Feed for Upcoming<'_> {
    async fn read(&mut self) -> anyhow::Result<Reading> {
        let reply = get(self.0, "upcoming-maintenance?alt=json", TIMEOUT).await?;
        match reply.status {
            // Many machine series lack the key.
            StatusCode::NOT_FOUND => Ok(Reading::default()),
            StatusCode::SERVICE_UNAVAILABLE if gcp::means_no_upcoming_maintenance(&reply.body) => {
                Ok(Reading::default())
            }
            _ => Ok(gcp::upcoming_maintenance(reply.text()?)?),
        }
    }
}
