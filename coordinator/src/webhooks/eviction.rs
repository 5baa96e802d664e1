//! Holds another drainer's eviction of a pod until its replacement is Ready. The caller does the evicting.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::ensure;
use jiff::Timestamp;
use k8s_openapi::api::policy::v1::Eviction;
use kube::core::{
    Status,
    admission::{AdmissionRequest, AdmissionResponse},
};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::{
    cluster::{Cache, read::Guarded},
    notices::{
        eviction::{Answer, Attempt, Decision, EvictionConfig, LONGEST_LAG, decide},
        taints::TaintRules,
        write::Write,
    },
    policy::Policy,
    snapshot::Key,
    sources::store::Store,
    time::Moment,
};

/// Well inside the 2 s that the API server waits.
const ANSWER_WITHIN: Duration = Duration::from_millis(750);

pub type Request = AdmissionRequest<Guarded<Eviction>>;

pub struct EvictionWebhook {
    pub store: Store,
    pub cache: Cache,
    pub policy: Arc<Policy>,
    pub taints: TaintRules,
    pub config: EvictionConfig,
    pub last_write_failed: AtomicBool,
}

impl EvictionWebhook {
    /// The controller's only dry-run evictions are its probes.
    pub fn is_probe(&self, request: &Request) -> bool {
        request.dry_run && request.user_info.username.as_ref() == Some(&self.config.own_user)
    }

    pub async fn respond(self: &Arc<Self>, request: &Request) -> AdmissionResponse {
        let (attempt, mut response) = (attempt(request), AdmissionResponse::from(request));
        let (namespace, pod) = (&*attempt.pod.namespace, &*attempt.pod.name);
        match self.answer(&attempt).await {
            Answer::Pass => {}
            Answer::PassWithWarning(warning) => {
                if !attempt.dry_run {
                    warn!(namespace, pod, "{warning}");
                }
                response.warnings = Some(vec![warning]);
            }
            Answer::Hold(why) => {
                info!(
                    namespace,
                    pod,
                    caller = attempt.user,
                    why,
                    "held an eviction"
                );
                response.allowed = false;
                // Every drainer retries on 429. With retryAfterSeconds, client-go would retry without showing the message.
                response.result = Status::failure(&why, "TooManyRequests").with_code(429);
            }
        }
        response
    }

    async fn answer(self: &Arc<Self>, attempt: &Attempt) -> Answer {
        let (policy, now) = (&self.policy, Timestamp::now());
        let decide =
            |snapshot: &_| decide(snapshot, policy, &self.taints, &self.config, attempt, now);
        match self.cache.read(decide) {
            Decision::Answer(answer, renewal) => {
                if let Some(write) = renewal {
                    tokio::spawn(self.clone().record(write));
                }
                answer
            }
            Decision::Announce(answer, write) => {
                // Assume that a slow write will succeed, unless the previous write failed.
                match timeout(ANSWER_WITHIN, tokio::spawn(self.clone().record(write))).await {
                    Ok(Ok(true)) => answer,
                    Err(_) if !self.last_write_failed.load(Ordering::Relaxed) => answer,
                    _ => Answer::PassWithWarning(
                        "predrain did not hold this eviction: it cannot record an Interruption"
                            .into(),
                    ),
                }
            }
        }
    }

    async fn record(self: Arc<Self>, write: Write) -> bool {
        let result = self.store.write(write).await.and_then(|earlier| {
            let age = earlier.map_or(Duration::ZERO, |it| Timestamp::now().after(it.noticed_at()));
            ensure!(
                age <= LONGEST_LAG,
                "the cache is more than {} s behind",
                age.as_secs()
            );
            Ok(())
        });
        if let Err(error) = &result {
            warn!("cannot record a held eviction: {error:#}");
        }
        self.last_write_failed
            .store(result.is_err(), Ordering::Relaxed);
        result.is_ok()
    }
}

fn attempt(request: &Request) -> Attempt {
    let eviction = request.object.as_ref().and_then(|it| it.get().ok());
    let options = eviction.and_then(|it| it.delete_options.clone());
    let options = options.unwrap_or_default();
    Attempt {
        pod: Key::new(
            request.namespace.as_deref().unwrap_or_default(),
            &request.name,
        ),
        uid: options.preconditions.and_then(|required| required.uid),
        user: request.user_info.username.clone().unwrap_or_default(),
        // `kubectl drain --dry-run=server` says so only in the Eviction's own options.
        dry_run: request.dry_run || options.dry_run.is_some_and(|stages| !stages.is_empty()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(dry_run: bool, object: Value) -> Attempt {
        let request = json!({
            "uid": "1", "operation": "CREATE", "namespace": "shop", "name": "web-1", "userInfo": {"username": "admin"},
            "kind": {"group": "policy", "version": "v1", "kind": "Eviction"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
            "dryRun": dry_run, "object": object,
        });
        attempt(&serde_json::from_str(&request.to_string()).unwrap())
    }

    #[test]
    fn a_dry_run_of_either_kind_and_a_precondition_are_seen() {
        assert!(read(true, json!({})).dry_run);
        assert!(read(false, json!({"deleteOptions": {"dryRun": ["All"]}})).dry_run);
        let real = read(
            false,
            json!({"deleteOptions": {"preconditions": {"uid": "u"}}}),
        );
        assert_eq!((real.dry_run, real.uid), (false, Some("u".into())));
    }

    #[test]
    fn an_eviction_that_cannot_be_read_still_names_its_pod() {
        let attempt = read(false, json!({"metadata": {"creationTimestamp": 7}}));
        assert_eq!(attempt.pod, Key::new("shop", "web-1"));
    }
}
