//! Upgrades the CustomResourceDefinitions, which Helm installs once and never touches again.

use anyhow::Context;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
};

use super::{cluster, output};
use crate::api::{Interruption, MANAGER, Surge};

pub async fn apply(client: &Client) -> anyhow::Result<()> {
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    for definition in [Interruption::crd(), Surge::crd()] {
        let name = definition.name_any();
        let applied =
            definitions.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(definition)).await;
        applied.map_err(cluster::plainly).with_context(|| format!("cannot apply {name}"))?;
        output::print(&format!("customresourcedefinition/{name} applied\n"));
    }
    Ok(())
}
