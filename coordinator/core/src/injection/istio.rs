//! Keeps the sidecar's port out of an Istio mesh. The controller calls a pod's address without mTLS, which `STRICT` refuses.
//!
//! Webhooks run in the order of their names, and Istio's is not called twice by default. So its injector has usually
//! turned the annotation into arguments already, and those must be changed too. If it comes later, the API server
//! calls predrain again. Setting the annotation before Istio has run would replace the mesh's own default list.
//! <https://github.com/istio/istio/blob/master/manifests/charts/istio-control/istio-discovery/files/injection-template.yaml>

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube_core::ResourceExt;
use serde_json::json;

use super::patch::Additions;

const INJECTED: &str = "sidecar.istio.io/status";
/// Istio's CNI plug-in reads this when the pod starts, and so does the injector if it runs again.
const EXEMPT_PORTS: &str = "traffic.sidecar.istio.io/excludeInboundPorts";
/// The first sets the rules up. With the CNI plug-in, the second checks them.
const INIT_CONTAINERS: [&str; 2] = ["istio-init", "istio-validation"];
const EXEMPT_PORTS_FLAG: &str = "-d";

/// Addresses init containers by index, so call it before adding any.
pub fn exempt(additions: &mut Additions, pod: &Pod, spec: &PodSpec, port: i32) {
    if !pod.annotations().contains_key(INJECTED) {
        return;
    }
    let mut listed = pod.annotations().get(EXEMPT_PORTS).cloned();
    let init_containers = spec.init_containers.iter().flatten().enumerate();
    for (index, container) in init_containers.filter(|(_, it)| INIT_CONTAINERS.contains(&&*it.name))
    {
        let mut arguments = container.args.clone().unwrap_or_default();
        let mut from_flag = arguments
            .iter_mut()
            .skip_while(|it| *it != EXEMPT_PORTS_FLAG);
        let Some(ports) = from_flag.nth(1) else {
            continue;
        };
        listed.get_or_insert_with(|| ports.clone());
        if let Some(longer) = with_port(ports, port) {
            *ports = longer;
            additions.add(
                &["spec", "initContainers", &index.to_string(), "args"],
                json!(arguments),
            );
        }
    }
    if let Some(longer) = with_port(&listed.unwrap_or_default(), port) {
        additions.add(&["metadata", "annotations", EXEMPT_PORTS], longer.into());
    }
}

/// `None` if the list has it already.
fn with_port(list: &str, port: i32) -> Option<String> {
    let port = port.to_string();
    let ports = list.split(',').map(str::trim).filter(|it| !it.is_empty());
    let is_listed = ports.clone().any(|it| it == port);
    (!is_listed).then(|| Vec::from_iter(ports.chain([port.as_str()])).join(","))
}
