//! predrain's Helm release in the lab.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Lab;
use super::object::{Object, merge};
use super::steps::describe;
use super::wait::until;
use crate::cluster::{CONTROL, User};
use crate::host::shell::Run;

/// The name of the release, its namespace and its Lease.
pub const RELEASE: &str = "predrain";
pub const CHART: &str = "charts/predrain";
pub const COMPONENT: &str = "app.kubernetes.io/component";
pub const CONTROLLER_NODES: [&str; 2] = ["node2", "node3"];

/// Or the pod that pulls images for one. These are predrain's own, to make and to delete.
pub fn is_placeholder(pod: &Value) -> bool {
    pod.namespace() == RELEASE && pod.label(COMPONENT).starts_with("headroom")
}
impl Lab {
    /// Writes the lab's own chart values with these on top, for a scenario that runs Helm itself.
    pub fn values_file(&self, values: Value) -> Result<PathBuf> {
        let mut all = json!({
            "image": {"registry": "localhost"},
            "agent": {"metadataEndpoint": format!("http://{CONTROL}:{}", crate::clouds::PORT)},
        });
        merge(&mut all, values);
        ensure!(
            all.text("/agent/metadataEndpoint")
                .starts_with(&format!("http://{CONTROL}:")),
            "in the lab, agent.metadataEndpoint must be a stand-in on {CONTROL}"
        );
        let path = self.cluster.folder().join("values.json");
        fs::write(&path, all.to_string())?;
        Ok(path)
    }

    pub fn spot_values(&self) -> Result<Value> {
        let yaml = fs::read_to_string(self.repository().join(CHART).join("values-spot.yaml"))?;
        Ok(serde_saphyr::from_str(&yaml)?)
    }

    /// Waits until this many placeholders are running, and no other is left.
    pub async fn placeholders(&self, count: usize) -> Result<Vec<Value>> {
        until(&format!("{count} placeholders to run"), async || {
            let pods = self
                .own_api
                .within(RELEASE)
                .list("pods", &format!("{COMPONENT}=headroom"))
                .await?;
            ensure!(
                pods.len() == count && pods.iter().all(Object::is_ready),
                "there are {}",
                describe(&pods)
            );
            Ok(pods)
        })
        .await
    }
    /// Installs or upgrades the release, and waits until it works. New controllers start on node2 and node3.
    pub async fn install(&self, values: Value) -> Result<()> {
        let controllers = (COMPONENT, "controller");
        if self.controllers().await?.is_empty() {
            self.place_in(RELEASE, controllers, &CONTROLLER_NODES);
        }
        let mut helm = self.command("helm");
        helm.env("KUBECONFIG", self.cluster.kubeconfig(User::Harness));
        helm.args([
            "upgrade",
            "--install",
            RELEASE,
            CHART,
            "--namespace",
            RELEASE,
            "--create-namespace",
        ]);
        // These spare Helm most of its work. The API server checks all fields, and the reset keeps the CRDs current,
        // as the upgrade's hook would. The scenarios in `lifecycle.rs` run Helm as a user does.
        helm.args(["--disable-openapi-validation", "--no-hooks"]);
        let crd = "interruptions.predrain.dev";
        let has_crds = self.own_api.find("customresourcedefinition", crd).await?;
        helm.args(has_crds.map(|_| "--skip-crds"));
        helm.arg("--values")
            .arg(self.values_file(values)?)
            .run()
            .await?;
        self.predrain_ready().await?;
        self.place_in(RELEASE, controllers, &[]);
        Ok(())
    }

    /// Waits until the release has rolled out, and a controller leads.
    pub async fn predrain_ready(&self) -> Result<()> {
        let api = self.own_api.within(RELEASE);
        until("predrain to be ready", async || {
            let mut wanted = 0;
            for (kind, count, updated) in [
                ("deployments", "/spec/replicas", "updatedReplicas"),
                (
                    "daemonsets",
                    "/status/desiredNumberScheduled",
                    "updatedNumberScheduled",
                ),
            ] {
                for owner in api.list(kind, "").await? {
                    let count = owner.pointer(count).and_then(Value::as_u64).unwrap_or(0);
                    let current =
                        owner["status"]["observedGeneration"] == owner["metadata"]["generation"];
                    let updated = owner["status"][updated].as_u64().unwrap_or(0);
                    ensure!(
                        current && updated == count,
                        "{} is rolling out",
                        owner.name()
                    );
                    wanted += count;
                }
            }
            let pods = api
                .list("pods", &format!("{COMPONENT} in (controller,agent)"))
                .await?;
            let ready = pods.len() as u64 == wanted && pods.iter().all(Object::is_ready);
            ensure!(ready, "its pods: {}", describe(&pods));
            if pods.iter().any(|pod| pod.label(COMPONENT) == "controller") {
                self.leader().await?;
            }
            Ok(())
        })
        .await
    }

    pub async fn controllers(&self) -> Result<Vec<Value>> {
        self.own_api
            .within(RELEASE)
            .list("pods", &format!("{COMPONENT}=controller"))
            .await
    }

    pub async fn scale_controllers(&self, replicas: u32) -> Result<()> {
        self.within(RELEASE)
            .scale("deployment", "predrain-controller", replicas)
            .await
    }

    /// Waits until the last has gone.
    pub async fn stop_controllers(&self) -> Result<()> {
        self.scale_controllers(0).await?;
        until("the controllers to stop", async || {
            ensure!(self.controllers().await?.is_empty(), "one is left");
            Ok(())
        })
        .await
    }

    /// The pod of the controller that holds the Lease now.
    pub async fn leader(&self) -> Result<Value> {
        let lease = self.own_api.within(RELEASE).get("lease", RELEASE).await?;
        let holder = lease.text("/spec/holderIdentity");
        let leader = self
            .controllers()
            .await?
            .into_iter()
            .find(|pod| holder.starts_with(pod.name()));
        leader.with_context(|| {
            format!("the Lease is held by {holder:?}, which is no controller's pod")
        })
    }

    pub async fn agent(&self, node: &str) -> Result<Value> {
        let agents = self
            .own_api
            .within(RELEASE)
            .list("pods", &format!("{COMPONENT}=agent"))
            .await?;
        agents
            .into_iter()
            .find(|pod| pod.node() == node)
            .with_context(|| format!("{node} has no agent"))
    }
}
