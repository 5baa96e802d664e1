//! The per-node agent: turns its cloud's metadata notices into `Interruption`s, and answers the cloud.

mod aws;
mod azure;
pub(crate) mod config;
mod gcp;
mod metadata;
mod poll;
#[cfg(test)]
mod tests;

use std::{pin::pin, time::Duration};

use futures::{StreamExt, future::join};
use k8s_openapi::api::core::v1::Node;

use prometheus::{IntGauge, Registry};
use tokio::time::sleep;
use tracing::{info, warn};

use self::{config::AgentConfig, metadata::Metadata, poll::Poller};
use crate::{
    cluster::read::{self, Api},
    notices::signal::Source,
    sources::{health::Health, machine::Machine},
    telemetry::{self, Readiness},
};

const PORT: u16 = 9798;

/// The agent turns unready when its cloud's most urgent source has been silent for this long.
const UNREADY_AFTER: Duration = Duration::from_secs(60);

pub(crate) async fn run(
    config: AgentConfig,
    dry_run: bool,
    node_name: String,
) -> anyhow::Result<()> {
    let stop = telemetry::stop_requested()?;
    let metadata = Metadata::new(config.metadata_endpoint.as_deref())?;
    let client = crate::cluster::connect().await?;

    let (registry, readiness) = (Registry::new(), Readiness::default());
    let health = Health::new(&registry)?;
    let help = "1 once the node's providerID names a cloud that the agent polls.";
    let watching = telemetry::register(&registry, IntGauge::new("predrain_agent_watching", help))?;
    telemetry::serve(PORT, registry, readiness.clone()).await?;

    let work = async {
        let machine = identify(Api::all(client.clone()), &node_name, &readiness).await;
        watching.set(1);
        let poller = Poller {
            client,
            node_name,
            health: health.clone(),
        };
        let listen = async {
            match &machine {
                Machine::Aws { .. } => aws::listen(&metadata, &poller).await,
                Machine::Azure(vm) => {
                    let approves = config.azure.approve_events && !dry_run;
                    azure::listen(&metadata, &poller, &vm.name, approves).await
                }
                Machine::Gcp => {
                    gcp::listen(&metadata, &poller, config.gcp.preemption_notice.0).await
                }
            }
        };
        join(listen, report_readiness(&machine, &health, &readiness)).await
    };
    tokio::select! {
        () = stop => info!("stopping"),
        _ = work => {}
    }
    Ok(())
}

/// Waits for the Node's providerID. Probing for the cloud would send requests to whatever owns the metadata address.
async fn identify(nodes: Api<Node>, name: &str, readiness: &Readiness) -> Machine {
    let mut reported = None;
    loop {
        let mut updates = pin!(read::watch_object(nodes.clone(), name));
        while let Some(update) = updates.next().await {
            match update {
                Ok(Some(node)) => {
                    // Turn Ready even outside a cloud, so that such a node doesn't block the DaemonSet's rollout.
                    readiness.set(true);
                    let id = node
                        .spec
                        .and_then(|spec| spec.provider_id)
                        .unwrap_or_default();
                    if let Some(machine) = Machine::parse(&id) {
                        info!(
                            node = name,
                            provider_id = id,
                            "watching the metadata service"
                        );
                        return machine;
                    }
                    if reported.as_ref() != Some(&id) {
                        warn!(
                            node = name,
                            provider_id = id,
                            "waiting for a providerID of AWS, Azure or GCP"
                        );
                        reported = Some(id);
                    }
                }
                Ok(None) => warn!(node = name, "waiting for the Node to be registered"),
                Err(error) => {
                    warn!(node = name, %error, "cannot watch the Node");
                    sleep(Duration::from_secs(2)).await;
                }
            }
        }
    }
}

async fn report_readiness(machine: &Machine, health: &Health, readiness: &Readiness) {
    let urgent = match machine {
        Machine::Aws { .. } => Source::AwsSpot,
        Machine::Azure(_) => Source::AzureScheduledEvents,
        Machine::Gcp => Source::GcpPreempted,
    };
    loop {
        sleep(Duration::from_secs(5)).await;
        readiness.set(
            health
                .age(urgent.name())
                .is_some_and(|age| age < UNREADY_AFTER),
        );
    }
}
