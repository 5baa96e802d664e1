//! The webhooks, which every replica serves: one holds other drainers' evictions, one injects the sidecar, and one steers
//! new pods away from a failing pool.
//! All of them fail open.

mod certificate;
pub mod config;
mod eviction;
mod injection;
mod path;
mod probe;
mod resync;
mod server;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, Uri},
    routing::post,
};
use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Pod, policy::v1::Eviction};
use kube::{
    Client,
    core::{
        DynamicObject,
        admission::{AdmissionResponse, AdmissionReview, META_API_VERSION_V1, META_KIND},
    },
};
use prometheus::{IntCounterVec, Registry};
use tokio::time::{sleep, timeout};

use self::{
    certificate::{CertificateReconciler, ServingKey},
    config::WebhooksConfig,
    eviction::EvictionWebhook,
    injection::Injector,
    path::{EvictionPath, PathReconciler},
    probe::Prober,
};
use crate::{
    cluster::{Cache, read::Guarded},
    notices::taints::TaintRules,
    policy::Policy,
    pools,
    reachability::Webhook,
    snapshot::Key,
    sources::store::Store,
    telemetry,
};

/// The API server accepts objects of up to 3 MiB.
const MAX_REVIEW_BYTES: usize = 4 << 20;
/// How long readiness waits for the certificate and the path. After that, the replica's other work starts without them.
const CERTIFICATE_WAIT: Duration = Duration::from_secs(5);

/// Where the webhooks are served.
pub struct Replica<'a> {
    pub pod: &'a Key,
    pub port: u16,
}

struct Webhooks {
    eviction_path: Arc<EvictionPath>,
    evictions: Option<Arc<EvictionWebhook>>,
    injector: Option<Injector>,
    cache: Cache,
    policy: Arc<Policy>,
    answers: IntCounterVec,
}

type Reply = Result<Json<AdmissionReview<DynamicObject>>, StatusCode>;

/// Serves the configured webhooks in the background. Call it once the cache is filled.
pub async fn start(
    client: &Client,
    replica: Replica<'_>,
    cache: &Cache,
    policy: &Arc<Policy>,
    config: WebhooksConfig,
    taints: TaintRules,
    registry: &Registry,
) -> anyhow::Result<()> {
    let evictions = config.eviction.clone().map(|config| EvictionWebhook {
        store: Store::new(client.clone()),
        cache: cache.clone(),
        policy: policy.clone(),
        taints,
        config,
        last_write_failed: false.into(),
    });
    let injector = config.injection.clone().map(|config| Injector {
        client: client.clone(),
        cache: cache.clone(),
        policy: policy.clone(),
        config,
    });
    let name = "predrain_webhook_answers_total";
    let help = "Answers to the API server, by webhook and outcome.";
    let eviction_path = Arc::new(EvictionPath::default());
    let webhooks = Webhooks {
        eviction_path: eviction_path.clone(),
        evictions: evictions.map(Arc::new),
        cache: cache.clone(),
        policy: policy.clone(),
        injector,
        answers: telemetry::counters(registry, name, help, &["webhook", "outcome"])?,
    };
    let routes = Router::new()
        .route("/evict", post(evict))
        .route("/evict/{token}", post(evict))
        .route("/probe", post(answer_probe))
        .route("/inject", post(inject))
        .route("/steer", post(steer))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
        .with_state(Arc::new(webhooks));

    let serving = Arc::new(ServingKey::default());
    tokio::spawn(server::serve(
        telemetry::listen(replica.port).await?,
        server::acceptor(serving.clone())?,
        routes,
    ));

    let certificates = CertificateReconciler::new(client, &replica.pod.namespace, &config, serving);
    let paths = (config.eviction.as_ref())
        .map(|_| PathReconciler::new(client, &config.name, eviction_path));
    let first_sync = async {
        while !certificates.refresh().await {
            sleep(CERTIFICATE_WAIT / 10).await;
        }
        while let Some(paths) = &paths
            && !paths.refresh().await
        {
            sleep(CERTIFICATE_WAIT / 10).await;
        }
    };
    let _ = timeout(CERTIFICATE_WAIT, first_sync).await;
    tokio::spawn(certificates.run());
    if let Some(paths) = paths {
        tokio::spawn(paths.run());
    }
    tokio::spawn(Prober::new(client, cache, replica.pod, &config, registry)?.run());
    Ok(())
}

async fn evict(
    State(webhooks): State<Arc<Webhooks>>,
    uri: Uri,
    Json(review): Json<AdmissionReview<Guarded<Eviction>>>,
) -> Reply {
    if !webhooks.eviction_path.is(uri.path()) {
        webhooks
            .answers
            .with_label_values(&["eviction", "refused"])
            .inc();
        return Err(StatusCode::NOT_FOUND);
    }
    let request = review.request.ok_or(StatusCode::UNPROCESSABLE_ENTITY)?;
    let response = match &webhooks.evictions {
        Some(evictions) if evictions.is_probe(&request) => {
            return review_of(probe::answer(Webhook::Eviction, &request));
        }
        Some(evictions) => evictions.respond(&request).await,
        None => (&request).into(),
    };
    webhooks.reply("eviction", response)
}

async fn answer_probe(Json(review): Json<AdmissionReview<Guarded<Eviction>>>) -> Reply {
    let request = review.request.ok_or(StatusCode::UNPROCESSABLE_ENTITY)?;
    review_of(probe::answer(Webhook::Mutating, &request))
}

async fn inject(
    State(webhooks): State<Arc<Webhooks>>,
    Json(review): Json<AdmissionReview<Guarded<Pod>>>,
) -> Reply {
    let request = review.request.ok_or(StatusCode::UNPROCESSABLE_ENTITY)?;
    let response = match &webhooks.injector {
        Some(injector) => injector.respond(&request).await,
        None => (&request).into(),
    };
    webhooks.reply("injection", response)
}

async fn steer(
    State(webhooks): State<Arc<Webhooks>>,
    Json(review): Json<AdmissionReview<Guarded<Pod>>>,
) -> Reply {
    let request = review.request.ok_or(StatusCode::UNPROCESSABLE_ENTITY)?;
    let patch = webhooks.cache.read(|snapshot| {
        let (namespace, pod) = (request.namespace.as_ref()?, request.object.as_ref()?);
        pools::steer(
            snapshot,
            &webhooks.policy,
            Timestamp::now(),
            namespace,
            pod.get().ok()?,
        )
    });
    let response = AdmissionResponse::from(&request);
    let steered = patch.and_then(|patch| response.clone().with_patch(patch).ok());
    webhooks.reply("pools", steered.unwrap_or(response))
}

impl Webhooks {
    fn reply(&self, webhook: &str, response: AdmissionResponse) -> Reply {
        let outcome = match (response.allowed, &response.patch, &response.warnings) {
            (false, ..) => "held",
            (true, Some(_), _) => "injected",
            (true, None, Some(_)) => "skipped",
            (true, None, None) => "passed",
        };
        self.answers.with_label_values(&[webhook, outcome]).inc();
        review_of(response)
    }
}

fn review_of(mut response: AdmissionResponse) -> Reply {
    response.types.api_version = META_API_VERSION_V1.into();
    response.types.kind = META_KIND.into();
    Ok(Json(response.into_review()))
}
