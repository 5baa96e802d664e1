//! Authenticates the API server by the eviction webhook's secret path. On managed clusters it has no client certificate.
//!
//! The webhook configuration alone holds the path, and every replica serves the one that it finds there. Where the chart
//! omits the path, the first replica to notice writes a random one. A path that the chart sets is never overwritten.

use std::sync::Arc;

use anyhow::anyhow;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{Client, api::Patch};
use rustls::crypto::aws_lc_rs;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tracing::{info, warn};

use super::resync::{self, RESYNC_PERIOD, changes};
use crate::cluster::{
    ownership::{self, patching},
    read::Api,
};

const WEBHOOK: &str = "eviction.predrain.dev";
const PATH_PREFIX: &str = "/evict/";

/// Until the path is known, every request is refused.
#[derive(Default)]
pub struct EvictionPath(watch::Sender<Option<String>>);

impl EvictionPath {
    /// Compares digests, so that the time taken says nothing about the path.
    pub fn is(&self, asked: &str) -> bool {
        let known = self.0.borrow();
        known.as_ref().map(Sha256::digest) == Some(Sha256::digest(asked))
    }
}

pub struct PathReconciler {
    configurations: Api<ValidatingWebhookConfiguration>,
    name: String,
    path: Arc<EvictionPath>,
}

impl PathReconciler {
    pub fn new(client: &Client, name: &str, path: Arc<EvictionPath>) -> Self {
        Self {
            configurations: Api::all(client.clone()),
            name: name.into(),
            path,
        }
    }

    /// Reconciles once, and returns whether that succeeded.
    pub async fn refresh(&self) -> bool {
        let Err(error) = self.reconcile().await else {
            return true;
        };
        if !matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_conflict()) {
            warn!("the eviction webhook's path is not in order: {error:#}");
        }
        false
    }

    pub async fn run(self) {
        let changes = changes(&self.configurations, &self.name);
        resync::run(changes, RESYNC_PERIOD, || self.refresh()).await;
    }

    async fn reconcile(&self) -> anyhow::Result<()> {
        let (api, name) = (&self.configurations, &self.name);
        let Some(found) = api.get_opt(name).await? else {
            return Ok(());
        };
        let mut configuration = found.read()?;
        if path_in(&configuration).is_none() {
            let service = json!({"path": random_path()?});
            let patch = Patch::Strategic(json!({
                "metadata": {"resourceVersion": configuration.metadata.resource_version},
                "webhooks": [{"name": WEBHOOK, "clientConfig": {"service": service}}],
            }));
            configuration = api.patch(name, &patching(), &patch).await?.read()?;
            info!("gave the eviction webhook a secret path");
        }
        let path = path_in(&configuration);
        self.path.0.send_replace(path.map(Into::into));

        // Give up the field, or a Helm upgrade to `secretPath: false` would fail with a conflict.
        if path.is_some_and(|it| it.starts_with(PATH_PREFIX))
            && let Some(patch) = ownership::releasing(&configuration.metadata)
            && let Err(error) = api.patch(name, &patching(), &patch).await
            && !ownership::has_moved(&error)
        {
            return Err(error.into());
        }
        Ok(())
    }
}

fn path_in(configuration: &ValidatingWebhookConfiguration) -> Option<&str> {
    let mut webhooks = configuration.webhooks.iter().flatten();
    let webhook = webhooks.find(|it| it.name == WEBHOOK)?;
    webhook.client_config.service.as_ref()?.path.as_deref()
}

/// In hex, since the API server accepts only path segments that are valid DNS names.
fn random_path() -> anyhow::Result<String> {
    let mut bytes = [0; 16];
    let filled = aws_lc_rs::default_provider().secure_random.fill(&mut bytes);
    filled.map_err(|_| anyhow!("the system gives no random bytes"))?;
    Ok(format!("{PATH_PREFIX}{:032x}", u128::from_le_bytes(bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_path_matches_and_only_once_it_is_known() {
        let (known, path) = (EvictionPath::default(), random_path().unwrap());
        assert!(!known.is("") && !known.is("/evict") && !known.is(&path));
        known.0.send_replace(Some(path.clone()));
        assert!(known.is(&path));
        let (shorter, longer) = (&path[..path.len() - 1], format!("{path}0"));
        for other in [
            "/evict",
            "/evict/",
            shorter,
            &longer,
            &random_path().unwrap(),
        ] {
            assert!(!known.is(other), "{other}");
        }
    }
}
