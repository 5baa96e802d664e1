//! `predrain cleanup`: runs the controller's own loop here, with every interruption called off.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Node, Pod},
};
use kube::{
    Client, Resource, ResourceExt,
    api::{GroupVersionKind, ListParams, Patch},
    discovery,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    cluster::{self, CONTROLLERS, Connection},
    definitions,
    output::{self, GOOD, PLAIN, line},
    release::{Reader, Release},
    wind_down,
};
use crate::{
    api::{Interruption, Phase, Surge},
    cluster::{
        ownership,
        read::{Api, Guarded},
        watches::ExtraOwner,
    },
    planner,
    snapshot::{Key, PodState, Snapshot},
    sources::cluster_api::Machines,
    time::HumanDuration,
};

const STOP_TIMEOUT: Duration = Duration::from_secs(45);
const RELEASE_TRIES: usize = 10;
const POLL_EVERY: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Arguments {
    /// Only list what is in flight.
    #[arg(long)]
    dry_run: bool,
    /// First scale this Deployment, the controller, to zero.
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = deployment)]
    stop_controller: Option<Key>,
    /// The controller's configuration file. Cluster API's hooks are released only with it.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Give up after this long.
    #[arg(long, value_name = "DURATION", default_value = "4m")]
    timeout: HumanDuration,
}

fn deployment(text: &str) -> Result<Key, &'static str> {
    let parts = text
        .trim()
        .split_once('/')
        .filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    parts
        .map(|(namespace, name)| Key::new(namespace, name))
        .ok_or("expected a form like predrain/predrain-controller")
}

pub async fn run(
    arguments: Arguments,
    connection: &Connection,
    reader: &Reader,
) -> anyhow::Result<bool> {
    let release = arguments.config.as_deref().map(reader.file);
    let release = release.transpose()?.unwrap_or_default();
    let client = connection.client().await?;
    if !arguments.dry_run {
        ensure_no_controller(&client, arguments.stop_controller.as_ref()).await?;
    }

    let found = Leftovers::gather(&client).await?;
    let verb = if arguments.dry_run {
        "would undo"
    } else {
        "undoing"
    };
    found
        .in_flight
        .iter()
        .for_each(|item| output::print(&line(PLAIN, format!("{verb}: {item}"))));
    if arguments.dry_run && !found.in_flight.is_empty() {
        return Ok(true);
    }
    let mut failures = Vec::new();
    if !arguments.dry_run {
        let own = arguments
            .stop_controller
            .as_ref()
            .map(|key| &*key.namespace);
        let namespace = own
            .or(connection.namespace.as_deref())
            .unwrap_or(client.default_namespace());
        // Cluster API's hooks never time out, so release them first, in case the rest fails.
        if let Some(config) = &release.cluster_api {
            let machines = Machines {
                client: &client,
                namespace,
                config,
            };
            match machines.release_all().await {
                Ok(0) => {}
                Ok(count) => {
                    let machines = output::count(count, "Machine");
                    output::print(&line(PLAIN, format!("released {machines}")));
                }
                Err(error) => failures.push(error),
            }
        }
        failures.extend(found.undo(client, release, arguments.timeout.0).await.err());
    }
    failures
        .iter()
        .for_each(|error| output::warn(format!("{error:#}")));
    if failures.is_empty() {
        output::print(&line(GOOD, "Nothing is left in flight."));
    }
    Ok(failures.is_empty())
}

/// A running controller would redo everything that the cleanup undoes.
async fn ensure_no_controller(client: &Client, to_stop: Option<&Key>) -> anyhow::Result<()> {
    if let Some(key) = to_stop {
        match stop(client, key).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {
                output::warn(format!("there is no Deployment {key}"))
            }
            stopped => stopped
                .map_err(cluster::api_error)
                .context("cannot stop the controller")?,
        }
    }
    let (path, started) = (
        Pod::url_path(&(), to_stop.map(|key| &*key.namespace)),
        Instant::now(),
    );
    loop {
        let pods =
            cluster::list_at::<Pod>(client, &path, ListParams::default().labels(CONTROLLERS)).await;
        let mut pods = pods
            .map_err(cluster::api_error)?
            .into_iter()
            .map(crate::snapshot::Pod::from);
        // A pod on a dead node stays Terminating, so count it as stopped after its grace period.
        let is_alive = |pod: &crate::snapshot::Pod| match pod.meta.deleting {
            Some(end) => end > Timestamp::now() && pod.state != PodState::Finished,
            None => pod.is_ready() || (to_stop.is_some() && pod.is_active()),
        };
        let Some(alive) = pods.find(is_alive) else {
            return Ok(());
        };
        if started.elapsed() > STOP_TIMEOUT
            || (to_stop.is_none()
                && alive.meta.deleting.is_none()
                && !is_stopping(client, &alive).await)
        {
            let deployment = alive.name().rsplitn(3, '-').last().unwrap_or_default();
            bail!(
                "the controller {} is running; `predrain drain --cancel` calls a drain off, and \
                 --stop-controller {}/{deployment} stops it for good",
                alive.meta.key,
                alive.namespace()
            );
        }
        sleep(POLL_EVERY).await;
    }
}

/// Scales the Deployment to zero, and gives up ownership of `replicas` so that Helm can set it again.
async fn stop(client: &Client, key: &Key) -> kube::Result<()> {
    let deployments = Api::<Deployment>::namespaced(client.clone(), &key.namespace);
    let to_zero = Patch::Merge(json!({"spec": {"replicas": 0}}));
    deployments
        .patch_scale(&key.name, &ownership::patching(), &to_zero)
        .await?;
    if let Err(error) = release_replicas(&deployments, key).await {
        output::warn(format!(
            "the next `helm upgrade` may need --force-conflicts: {}",
            cluster::api_error(error)
        ));
    }
    Ok(())
}

async fn release_replicas(deployments: &Api<Deployment>, key: &Key) -> kube::Result<()> {
    let mut tries = 1..RELEASE_TRIES;
    loop {
        let Some(patch) = ownership::releasing(deployments.get(&key.name).await?.meta()) else {
            return Ok(());
        };
        match deployments
            .patch(&key.name, &ownership::patching(), &patch)
            .await
        {
            Err(error) if ownership::has_moved(&error) && tries.next().is_some() => {}
            released => return released.map(drop),
        }
    }
}

/// Just after a Deployment is deleted or scaled to zero, its pods do not show it yet.
async fn is_stopping(client: &Client, pod: &crate::snapshot::Pod) -> bool {
    let deployments = Api::<Deployment>::namespaced(client.clone(), pod.namespace());
    let is_down = |deployment: &Deployment| {
        deployment.metadata.deletion_timestamp.is_some()
            || deployment.spec.iter().all(|spec| spec.replicas == Some(0))
    };
    deployments
        .list(&ListParams::default().labels(CONTROLLERS))
        .await
        .is_ok_and(|all| all.iter().flat_map(Guarded::get).all(is_down))
}

struct Leftovers {
    in_flight: Vec<String>,
    surges: Vec<Surge>,
    /// Whether the CRDs are there.
    has_crds: bool,
}

impl Leftovers {
    async fn undo(
        self,
        client: Client,
        mut release: Release,
        limit: Duration,
    ) -> anyhow::Result<()> {
        if self.in_flight.is_empty() {
            return Ok(());
        }
        add_owners_of(&self.surges, &client, &mut release.extra_owners).await?;
        if !self.has_crds {
            output::warn(
                "predrain's CRDs are gone, and with them the record of any raised replicas; check those yourself",
            );
            definitions::apply(&client).await?;
        }
        wind_down::run(client, release.policy, &release.extra_owners, limit).await
    }

    async fn gather(client: &Client) -> anyhow::Result<Self> {
        let all = ListParams::default;
        // Keep only snapshot rows: the uninstall Job has the controller's memory limit.
        let mut snapshot = Snapshot::default();
        let (nodes, pods) = (Node::url_path(&(), None), Pod::url_path(&(), None));
        tokio::try_join!(
            cluster::for_each(client, &nodes, all(), |node: Node| snapshot
                .nodes
                .put(node.into())),
            cluster::for_each(client, &pods, all(), |pod: Pod| snapshot
                .pods
                .put(pod.into())),
        )
        .map_err(cluster::api_error)?;
        let surges = none_without_crd(cluster::list::<Surge>(client, all()).await)?;
        let interruptions = none_without_crd(cluster::list::<Interruption>(client, all()).await)?;
        let has_crds = surges.is_some() && interruptions.is_some();
        let surges = surges.unwrap_or_default();

        surges
            .iter()
            .for_each(|surge| snapshot.surges.put(surge.clone().into()));
        let open = interruptions.into_iter().flatten().filter(|interruption| {
            interruption.phase() != Phase::Ended && !interruption.outlasts_cleanup(Timestamp::now())
        });
        let open = open.map(|interruption| format!("Interruption {}", interruption.name_any()));
        Ok(Self {
            in_flight: open.chain(planner::in_flight(&snapshot)).collect(),
            surges,
            has_crds,
        })
    }
}

fn none_without_crd<T>(listed: kube::Result<T>) -> anyhow::Result<Option<T>> {
    match listed {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        listed => listed.map(Some).map_err(cluster::api_error),
    }
}

/// Adds the custom kinds that the Surges name, since the ConfigMap with `extraOwners` may be deleted.
async fn add_owners_of(
    surges: &[Surge],
    client: &Client,
    owners: &mut Vec<ExtraOwner>,
) -> anyhow::Result<()> {
    for workload in surges.iter().map(|surge| &surge.spec.workload) {
        let Some((group, version)) = workload
            .api_version
            .split_once('/')
            .filter(|(group, _)| *group != "apps")
        else {
            continue;
        };
        let found = discovery::pinned_kind(
            client,
            &GroupVersionKind::gvk(group, version, &workload.kind),
        )
        .await;
        let (resource, _) = found
            .map_err(cluster::api_error)
            .with_context(|| format!("cannot find the kind {}", workload.kind))?;
        let (group, resource) = (group.into(), resource.plural);
        let owner = ExtraOwner { group, resource };
        if !owners.contains(&owner) {
            owners.push(owner);
        }
    }
    Ok(())
}
