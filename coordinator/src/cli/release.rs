//! What the commands need of the controller's configuration.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, ResourceExt, api::ListParams};

use super::{cluster, manifests, output};
use crate::{cluster::watches::ExtraOwner, notices::cluster_api::ClusterApiConfig, policy::Policy};

const LABELS: &str = "app.kubernetes.io/name=predrain,app.kubernetes.io/component=config";

#[derive(Default)]
pub struct Release {
    pub policy: Policy,
    pub extra_owners: Vec<ExtraOwner>,
    pub injection_is_off: bool,
    pub cluster_api: Option<ClusterApiConfig>,
}

/// Parsers for the configuration. They are passed in because `cli` may not import `config`.
pub struct Reader {
    pub file: fn(&Path) -> anyhow::Result<Release>,
    pub text: fn(&str) -> anyhow::Result<Release>,
    /// `None` if the values set nothing that the commands use.
    pub values: fn(serde_json::Value) -> anyhow::Result<Option<Release>>,
}

impl Reader {
    /// `None` if `paths` is empty.
    pub(super) fn values_files(&self, paths: &[PathBuf]) -> anyhow::Result<Option<Release>> {
        if paths.is_empty() {
            return Ok(None);
        }
        let names = Vec::from_iter(paths.iter().map(|it| it.display().to_string())).join(", ");
        let release = (self.values)(manifests::read_values(paths)?).context(names.clone())?;
        if release.is_none() {
            output::warn(format!("{names}: no value there bears on the result"));
        }
        Ok(Some(release.unwrap_or_default()))
    }

    /// Anyone can create a ConfigMap with these labels, so use the result only for output, never for writes.
    pub(super) async fn installed_or_defaults(&self, client: &Client) -> Release {
        self.installed(client).await.unwrap_or_else(|error| {
            output::warn(format!("{error:#}; going by the defaults"));
            Release::default()
        })
    }

    async fn installed(&self, client: &Client) -> anyhow::Result<Release> {
        let found =
            match cluster::list::<ConfigMap>(client, ListParams::default().labels(LABELS)).await {
                Err(kube::Error::Api(status)) if status.code == 403 => Vec::new(),
                found => found.map_err(cluster::api_error)?,
            };
        let namespaces: Vec<_> = found.iter().filter_map(ConfigMap::namespace).collect();
        ensure!(
            found.len() <= 1,
            "predrain seems to be installed more than once, in {}",
            namespaces.join(", ")
        );
        let data = found.first().and_then(|map| map.data.as_ref());
        let yaml = data.and_then(|data| data.get("config.yaml"));
        let release = yaml.map_or(Ok(Release::default()), |yaml| (self.text)(yaml));
        release.context("this version cannot read the installed configuration")
    }
}
