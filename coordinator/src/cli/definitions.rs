//! Upgrades the CustomResourceDefinitions, which Helm installs once and never touches again.

use anyhow::Context;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Client, ResourceExt,
    api::{Patch, PatchParams},
};

use super::{cluster, output};
use crate::{
    api::{self, MANAGER},
    cluster::read::Api,
};

pub async fn apply(client: &Client) -> anyhow::Result<()> {
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    for (_, definition) in api::definitions() {
        let definition: CustomResourceDefinition = serde_json::from_value(definition)?;
        let name = definition.name_any();
        let applied = definitions
            .patch(
                &name,
                &PatchParams::apply(MANAGER).force(),
                &Patch::Apply(definition),
            )
            .await;
        applied
            .map_err(cluster::api_error)
            .with_context(|| format!("cannot apply {name}"))?;
        output::print(&format!("customresourcedefinition/{name} applied\n"));
    }
    Ok(())
}
