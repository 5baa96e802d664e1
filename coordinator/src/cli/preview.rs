//! `predrain drain --dry-run`: the controller's own dry run, made here on a copy of the cluster.

use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use super::{
    inventory,
    output::{self, Format, HEADING, PLAIN, line},
    release::Reader,
};
use crate::{
    api::Interruption,
    forecast::Inventory,
    planner::{self, Request},
};

#[derive(Serialize)]
struct Preview {
    node: String,
    message: String,
    plan: Vec<String>,
}

pub async fn print(
    client: Client,
    reader: &Reader,
    interruptions: Vec<Interruption>,
    format: Format,
) -> anyhow::Result<()> {
    let mut release = reader.installed_or_defaults(&client).await;
    release.policy.dry_run = true;
    let Inventory {
        mut snapshot,
        warnings,
        ..
    } = inventory::from_cluster(&client, None, &release.extra_owners).await?;
    warnings.iter().for_each(output::warn);
    let now = Timestamp::now();
    for mut interruption in interruptions {
        let name = Some(interruption.spec.node_name.clone());
        (interruption.metadata.name, interruption.metadata.uid) = (name.clone(), name);
        interruption.spec.noticed_at = Some(now);
        snapshot.interruptions.put(interruption.into());
    }
    let previews = planner::plan(&snapshot, &Default::default(), &release.policy, now)
        .changes
        .into_iter()
        .filter_map(|change| match change.request {
            Request::SaveStatus { before, status } => Some(Preview {
                node: before.spec.node_name,
                message: status.message,
                plan: status.plan,
            }),
            _ => None,
        });
    let previews: Vec<_> = previews.collect();
    let text = |it: &Preview| {
        let steps = it.plan.iter().map(|step| line(PLAIN, format!("  {step}")));
        line(HEADING, format!("{}: {}", it.node, it.message)) + &steps.collect::<String>()
    };
    format.show(&previews, || previews.iter().map(text).collect())
}
