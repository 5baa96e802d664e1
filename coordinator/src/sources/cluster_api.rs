//! Holds a deleting Cluster API Machine while its pods surge, and again while its DaemonSet pods stop.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher,
};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::store::Store;
use crate::{
    cluster::{
        Cache,
        ownership::patching,
        read::{self, Api},
    },
    notices::cluster_api::{self, ClusterApiConfig, Machine, MachinePlan},
    policy::Policy,
    time::Moment,
};

const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
const RECONNECT_PAUSE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Machines<'a> {
    pub client: &'a Client,
    /// predrain's namespace, which has the kubeconfig Secret for the management cluster.
    pub namespace: &'a str,
    pub config: &'a ClusterApiConfig,
}

impl Machines<'_> {
    /// Takes predrain's hooks off every Machine, and returns how many had any. The controller must have stopped.
    pub(crate) async fn release_all(&self) -> anyhow::Result<usize> {
        let Some(api) = self.api().await? else {
            return Ok(0);
        };
        let mut released = 0;
        for object in read::list(&api, &ListParams::default().labels(&self.labels())).await? {
            let mut machine = Machine::from(&object);
            machine.version = None;
            let plan = MachinePlan::release(&machine);
            if !plan.annotations.is_empty() {
                let done = annotate(&api, &machine, &plan).await;
                done.with_context(|| format!("releasing Machine {}", machine.name))?;
                released += 1;
            }
        }
        Ok(released)
    }

    pub(super) async fn follow(&self, cache: &Cache, policy: &Policy, store: &Store) {
        loop {
            // Starting over reads the kubeconfig again, whose credentials may have been rotated.
            let Err(error) = self.follow_once(cache, policy, store).await;
            warn!("cannot follow Cluster API's Machines: {error:#}");
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn follow_once(
        &self,
        cache: &Cache,
        policy: &Policy,
        store: &Store,
    ) -> anyhow::Result<Infallible> {
        let api = self.api().await?.context("the cluster has no such kind")?;
        let ours = watcher::Config::default().labels(&self.labels());
        let mut events = read::events(api.clone(), ours)
            .try_ready_chunks(500)
            .boxed();
        let mut cache_changes = cache.debounced_changes();
        let (mut known, mut listed, mut pause) = (BTreeMap::new(), false, Duration::MAX);
        loop {
            tokio::select! {
                Some(batch) = events.next() => for event in batch.map_err(|error| error.1)?.into_iter().filter_map(read::readable) {
                    match event {
                        watcher::Event::Init => (known, listed, pause) = (BTreeMap::new(), false, Duration::MAX),
                        watcher::Event::InitDone => listed = true,
                        watcher::Event::Apply(object) | watcher::Event::InitApply(object) => {
                            known.insert(object.metadata.name.clone(), Machine::from(&object));
                        }
                        watcher::Event::Delete(object) => drop(known.remove(&object.metadata.name)),
                    }
                },
                _ = cache_changes.next() => {}
                () = sleep(pause) => {}
            }
            if !listed {
                continue;
            }
            let (config, now) = (self.config, Timestamp::now());
            let (plans, writes) = cache
                .read(|snapshot| cluster_api::plan(snapshot, policy, config, known.values(), now));
            let mut result = store.apply(writes).await;
            for (machine, plan) in plans
                .iter()
                .filter(|(_, plan)| !plan.annotations.is_empty())
            {
                let done = annotate(&api, machine, plan).await;
                result = result.and(done.with_context(|| format!("Machine {}", machine.name)));
            }
            let wake_at = plans.iter().filter_map(|(_, plan)| plan.wake_at).min();
            pause = wake_at.map_or(Duration::MAX, |time| time.after(Timestamp::now()));
            if let Err(error) = result {
                warn!("cannot keep up with Cluster API: {error:#}");
                sleep(RETRY_PAUSE).await;
                pause = Duration::ZERO;
            }
        }
    }

    fn labels(&self) -> String {
        format!("cluster.x-k8s.io/cluster-name={}", self.config.cluster_name)
    }

    /// The Machines in the newest version that is served, if any is.
    async fn api(&self) -> anyhow::Result<Option<Api<DynamicObject>>> {
        let namespace = self.namespace;
        let client = match &self.config.kubeconfig_secret {
            Some(name) => management_client(self.client, namespace, name)
                .await
                .with_context(|| {
                    format!("cannot use the kubeconfig in Secret {namespace}/{name}")
                })?,
            None => self.client.clone(),
        };
        for version in VERSIONS {
            let kind = GroupVersionKind::gvk("cluster.x-k8s.io", version, "Machine");
            let kind = ApiResource::from_gvk(&kind);
            let api = Api::namespaced_with(client.clone(), &self.config.namespace, &kind);
            match timeout(REQUEST_TIMEOUT, api.list(&ListParams::default().limit(1))).await? {
                Ok(_) => return Ok(Some(api)),
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}

async fn annotate(
    api: &Api<DynamicObject>,
    machine: &Machine,
    plan: &MachinePlan,
) -> anyhow::Result<()> {
    let mut patch = json!({"metadata": {"annotations": plan.annotations}});
    if let Some(version) = &machine.version {
        patch["metadata"]["resourceVersion"] = json!(version);
    }
    let (name, patch) = (&machine.name, Patch::Merge(patch));
    match timeout(REQUEST_TIMEOUT, api.patch(name, &patching(), &patch)).await? {
        // The watch will bring the newer state.
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {}
        Err(error) => return Err(error.into()),
        Ok(_) if plan.timed_out.is_empty() => {
            info!(machine = name, changes = ?plan.annotations, "changed hooks")
        }
        Ok(_) => warn!(machine = name, hooks = ?plan.timed_out, "released hooks whose time was up"),
    }
    Ok(())
}

async fn management_client(client: &Client, namespace: &str, name: &str) -> anyhow::Result<Client> {
    let data = Api::<Secret>::namespaced(client.clone(), namespace)
        .get(name)
        .await?
        .read()?
        .data
        .unwrap_or_default();
    let only_entry = data.values().next().filter(|_| data.len() == 1);
    let Some(entry) = data.get("value").or(data.get("kubeconfig")).or(only_entry) else {
        bail!("it has no key named value or kubeconfig");
    };
    // The parser's own message may quote the credentials.
    let parsed = str::from_utf8(&entry.0)
        .ok()
        .and_then(|yaml| Kubeconfig::from_yaml(yaml).ok());
    let kubeconfig = parsed.context("it is not a kubeconfig")?;
    Ok(
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await?
            .try_into()?,
    )
}
