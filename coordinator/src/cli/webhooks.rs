//! What `status` and `check` say of webhooks that the API server does not reach.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt, api::ListParams};

use super::{
    cluster::{self, CONTROLLERS},
    output,
};
use crate::{
    api::marks,
    reachability::{self, Webhook},
    snapshot,
};

/// The webhooks that the controllers' probes have found unreachable.
pub async fn unreachable(client: &Client) -> anyhow::Result<BTreeSet<Webhook>> {
    match cluster::list::<Pod>(client, ListParams::default().labels(CONTROLLERS)).await {
        Err(kube::Error::Api(status)) if status.code == 403 => {
            output::warn(
                "whether the API server reaches predrain's webhooks was not checked, as you may not list pods in all namespaces",
            );
            Ok(BTreeSet::new())
        }
        pods => Ok(marked_on(&pods.map_err(cluster::api_error)?)),
    }
}

/// A pod that is not Ready may have stopped probing.
pub fn marked_on(own_pods: &[Pod]) -> BTreeSet<Webhook> {
    let is_ready = |pod: &&Pod| snapshot::Pod::from((*pod).clone()).is_ready();
    let ready = own_pods.iter().filter(is_ready);
    let marks = ready.filter_map(|pod| pod.annotations().get(marks::UNREACHABLE_WEBHOOKS));
    marks.flat_map(|mark| reachability::marked(mark)).collect()
}

pub fn warning(webhook: &Webhook) -> String {
    let (name, loss) = (webhook.name(), webhook.loss());
    format!(
        "the API server does not reach the {name} webhook, so {loss}; see to firewalls, \
         networkPolicy.webhookFrom and controller.hostNetwork"
    )
}
