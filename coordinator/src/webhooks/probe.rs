//! Has the API server call the webhooks from time to time, and reports whether it got through.
//!
//! Every replica probes, and records failures in an annotation on its own pod, so a stale result goes with the pod.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client,
    api::Patch,
    core::{
        Resource,
        admission::{AdmissionRequest, AdmissionResponse},
    },
};
use prometheus::{IntCounterVec, Registry};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::config::WebhooksConfig;
use crate::{
    api::marks,
    cluster::{Cache, ownership::patching, read::Api},
    reachability::{self, ProbeHistory, ProbeResult, Webhook},
    snapshot::Key,
    telemetry,
};

/// This namespace always exists, and unlike `kube-system`, no cloud exempts it from webhooks.
const NAMESPACE: &str = "default";
const POD: &str = "predrain-webhook-probe";
const ROUTINE_PAUSE: Duration = Duration::from_secs(20);
const SHORT_PAUSE: Duration = Duration::from_secs(2);
/// The API server waits for each of the webhooks, and for anyone else's.
const TIMEOUT: Duration = Duration::from_secs(15);

pub fn answer<K: Resource>(webhook: Webhook, request: &AdmissionRequest<K>) -> AdmissionResponse {
    let mut response = AdmissionResponse::from(request);
    response.warnings = Some(vec![webhook.receipt()]);
    response
}

pub struct Prober {
    client: Client,
    cache: Cache,
    own: Key,
    records: Vec<(Webhook, ProbeHistory)>,
    probes: IntCounterVec,
}

impl Prober {
    pub fn new(
        client: &Client,
        cache: &Cache,
        own: &Key,
        config: &WebhooksConfig,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let name = "predrain_webhook_probes_total";
        let help = "Tests of whether the API server reaches a webhook, by webhook and outcome.";
        let probes = telemetry::counters(registry, name, help, &["webhook", "outcome"])?;
        let served = [
            config.eviction.is_some().then_some(Webhook::Eviction),
            config.mutates().then_some(Webhook::Mutating),
        ];
        let mut records = Vec::new();
        for webhook in served.into_iter().flatten() {
            for outcome in ProbeResult::ALL {
                probes.with_label_values(&[webhook.name(), outcome.name()]);
            }
            records.push((webhook, ProbeHistory::default()));
        }
        Ok(Self {
            client: client.clone(),
            cache: cache.clone(),
            own: own.clone(),
            records,
            probes,
        })
    }

    pub async fn run(mut self) {
        // Until this pod is Ready, the Service may have no endpoints, and a probe would fail for no reason.
        while self.own_pod(|pod| pod.is_ready()) != Some(true) {
            sleep(SHORT_PAUSE).await;
        }
        let mut pause = SHORT_PAUSE;
        loop {
            sleep(pause).await;
            let needs_confirming = self.probe().await;
            if let Err(error) = self.report().await {
                warn!("cannot note on this pod which webhooks are reached: {error:#}");
            }
            pause = if needs_confirming {
                SHORT_PAUSE
            } else {
                ROUTINE_PAUSE
            };
        }
    }

    fn own_pod<T>(&self, read: impl Fn(&crate::snapshot::Pod) -> T) -> Option<T> {
        self.cache
            .read(|snapshot| snapshot.pods.get(&self.own).map(read))
    }

    /// Returns whether a result needs confirming by another probe soon.
    async fn probe(&mut self) -> bool {
        let answer = self.send().await;
        let answer = answer.inspect_err(|error| warn!("cannot probe the webhooks: {error:#}"));
        let mut needs_confirming = false;
        for (webhook, record) in &mut self.records {
            let outcome = match &answer {
                Ok((status, warnings)) => ProbeResult::of(*webhook, *status, warnings),
                Err(_) => ProbeResult::Unknown,
            };
            let (name, was_unreachable) = (webhook.name(), record.is_unreachable());
            if let (ProbeResult::Unknown, Ok((status, _))) = (outcome, &answer) {
                warn!(webhook = name, status, "the API server refused a probe");
            }
            self.probes.with_label_values(&[name, outcome.name()]).inc();
            needs_confirming |= record.note(outcome);
            match (was_unreachable, record.is_unreachable()) {
                (false, true) => warn!(
                    webhook = name,
                    "the API server does not reach a webhook, so {}",
                    webhook.loss()
                ),
                (true, false) => info!(webhook = name, "the API server reaches a webhook again"),
                _ => {}
            }
        }
        needs_confirming
    }

    /// The answer's status and warnings. kube's own calls drop the warnings.
    async fn send(&self) -> anyhow::Result<(u16, Vec<String>)> {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{POD}/eviction?dryRun=All");
        let body =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": POD}});
        let request = http::Request::post(path)
            .header("content-type", "application/json")
            .body(body.to_string().into_bytes().into())?;
        let response = timeout(TIMEOUT, self.client.send(request)).await??;
        let warnings = response.headers().get_all("warning").iter();
        let warnings = warnings.map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
        Ok((response.status().as_u16(), warnings.collect()))
    }

    async fn report(&self) -> anyhow::Result<()> {
        let unreachable = self.records.iter().filter(|it| it.1.is_unreachable());
        let mark = reachability::mark(&BTreeSet::from_iter(unreachable.map(|it| it.0)));
        let key = marks::UNREACHABLE_WEBHOOKS;
        if self.own_pod(|pod| pod.annotations.get(key) != mark.as_deref()) == Some(true) {
            let pods = Api::<Pod>::namespaced(self.client.clone(), &self.own.namespace);
            let patch = Patch::Merge(json!({"metadata": {"annotations": {key: mark}}}));
            timeout(TIMEOUT, pods.patch(&self.own.name, &patching(), &patch)).await??;
        }
        Ok(())
    }
}
