//! Polls Azure Scheduled Events, and approves an event once the node is drained for it.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeSet,
    pin::pin,
    time::Duration,
};

use futures::{StreamExt, future::join4};
use http::{Method, StatusCode};
use kube::{
    ResourceExt,
    runtime::{reflector, watcher},
};
use reqwest::RequestBuilder;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::{
    metadata::{Metadata, send},
    poll::{Feed, Poller},
};
use crate::{
    api::{Cause, Interruption},
    cluster::read::{self, Api},
    notices::signal::{Reading, Signal, Source},
    sources::{azure::event, wire},
};

const SOURCE: Source = Source::AzureScheduledEvents;
const EVENTS: &str = "/metadata/scheduledevents?api-version=2020-07-01";
/// The preview version, which alone lists rebalance hints.
const EVENTS_WITH_HINTS: &str = "/metadata/scheduledevents?api-version=2024-07-09";
const COMPUTE: &str = "/metadata/instance/compute?api-version=2021-02-01";

/// Azure allows 5 requests a second for all the software on a machine.
const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(3);
/// The first request switches the service on, which can take two minutes.
const FIRST_TIMEOUT: Duration = Duration::from_secs(150);
/// How long to use the stable API version after the preview turned out to be unavailable.
const PREVIEW_UNAVAILABLE_PAUSE: Duration = Duration::from_mins(5);
/// How long to use it after any other failure, so that a broken preview cannot hide a notice.
const PREVIEW_FAILURE_PAUSE: Duration = Duration::from_secs(10);

pub(super) async fn listen(metadata: &Metadata, poller: &Poller, name: &str, approves: bool) {
    let service = Service::new(metadata, name);
    let approve = async {
        if approves {
            service.approve_when_drained(poller).await;
        }
    };
    // A separate request with a long timeout switches the service on, so the polls can keep a short one.
    let switch_on = send(service.request(Method::GET, EVENTS, FIRST_TIMEOUT));
    let _ = join4(
        switch_on,
        service.learn_name(),
        poller.follow(SOURCE, INTERVAL, &service),
        approve,
    )
    .await;
}

pub(super) struct Service<'a> {
    metadata: &'a Metadata,
    name_in_provider_id: &'a str,
    own_name: OnceCell<String>,
    /// Event IDs from the last poll. Cleared if a poll fails, because an approval cannot be undone.
    approvable: RefCell<Vec<String>>,
    preview_from: Cell<Instant>,
    /// Rebalance hints from the last preview response. The stable version omits hints, which must not end them.
    hints: RefCell<Vec<Signal>>,
}

impl<'a> Service<'a> {
    pub(super) fn new(metadata: &'a Metadata, name_in_provider_id: &'a str) -> Self {
        Self {
            metadata,
            name_in_provider_id,
            own_name: OnceCell::new(),
            approvable: RefCell::default(),
            preview_from: Cell::new(Instant::now()),
            hints: RefCell::default(),
        }
    }

    fn request(&self, method: Method, path: &str, timeout: Duration) -> RequestBuilder {
        self.metadata
            .request(method, path, timeout)
            .header("Metadata", "true")
    }

    /// Reads the VM's name from the metadata service, in case it differs from the one in the providerID.
    async fn learn_name(&self) {
        let ask = async || {
            let reply = send(self.request(Method::GET, COMPUTE, TIMEOUT)).await?;
            anyhow::Ok(wire::required(&wire::json(reply.text()?)?, "name")?.to_owned())
        };
        loop {
            match ask().await {
                Ok(name) => return drop(self.own_name.set(name)),
                Err(error) => debug!(
                    error = format!("{error:#}"),
                    "cannot read the machine's name yet"
                ),
            }
            sleep(Duration::from_secs(30)).await;
        }
    }

    async fn poll(&self) -> anyhow::Result<event::Document> {
        if Instant::now() >= self.preview_from.get() {
            let skip_preview = |time| self.preview_from.set(Instant::now() + time);
            match self
                .poll_preview()
                .await
                .inspect_err(|_| skip_preview(PREVIEW_FAILURE_PAUSE))?
            {
                Some(document) => return Ok(document),
                None => skip_preview(PREVIEW_UNAVAILABLE_PAUSE),
            }
        }
        let reply = send(self.request(Method::GET, EVENTS, TIMEOUT)).await?;
        let mut document = self.parse(reply.text()?)?;
        document
            .reading
            .signals
            .extend_from_slice(&self.hints.borrow());
        Ok(document)
    }

    /// `None` if the preview version is unavailable.
    async fn poll_preview(&self) -> anyhow::Result<Option<event::Document>> {
        let reply = send(self.request(Method::GET, EVENTS_WITH_HINTS, TIMEOUT)).await?;
        if matches!(
            reply.status,
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST
        ) {
            debug!(status = %reply.status, "this machine is offered no rebalance hints");
            return Ok(None);
        }
        let document = self.parse(reply.text()?)?;
        let mut hints = document.reading.signals.clone();
        hints.retain(|signal| signal.cause == Cause::Rebalance);
        self.hints.replace(hints);
        Ok(Some(document))
    }

    fn parse(&self, body: &str) -> anyhow::Result<event::Document> {
        let own_name = self
            .own_name
            .get()
            .map_or(self.name_in_provider_id, String::as_str);
        Ok(event::document(
            body,
            &[self.name_in_provider_id, own_name],
        )?)
    }

    async fn approve_when_drained(&self, poller: &Poller) {
        let on_node =
            watcher::Config::default().fields(&format!("spec.nodeName={}", poller.node_name));
        let (interruptions, writer) = reflector::store();
        let updates = read::watch(Api::<Interruption>::all(poller.client.clone()), on_node);
        let mut updates = pin!(reflector(writer, updates.map(Ok)));
        let mut approved = BTreeSet::new();
        loop {
            let _ = timeout(INTERVAL, updates.next()).await;
            let stored = interruptions.state();
            approved.retain(|uid| stored.iter().any(|entry| entry.uid() == *uid));
            for entry in stored.iter().filter(|entry| SOURCE.is_source_of(entry)) {
                let is_its_event = |id: &&String| Some(id.to_lowercase()) == entry.spec.event_id;
                let id = self.approvable.borrow().iter().find(is_its_event).cloned();
                let Some(id) =
                    id.filter(|_| entry.is_drained() && !approved.contains(&entry.uid()))
                else {
                    continue;
                };
                match self.approve(&id).await {
                    Ok(()) => {
                        info!(event = id, "approved the event, as the node is drained");
                        approved.insert(entry.uid());
                    }
                    Err(error) => {
                        poller.health.count(SOURCE.name(), "answer");
                        warn!(
                            event = id,
                            error = format!("{error:#}"),
                            "cannot approve the event; trying again"
                        );
                    }
                }
            }
        }
    }

    async fn approve(&self, id: &str) -> anyhow::Result<()> {
        let request = self
            .request(Method::POST, EVENTS, TIMEOUT)
            .json(&json!({"StartRequests": [{"EventId": id}]}));
        send(request).await?.text().map(drop)
    }
}

impl Feed for &Service<'_> {
    async fn read(&mut self) -> anyhow::Result<Reading> {
        let document = self
            .poll()
            .await
            .inspect_err(|_| self.approvable.borrow_mut().clear())?;
        self.approvable.replace(document.approvable);
        Ok(document.reading)
    }
}
