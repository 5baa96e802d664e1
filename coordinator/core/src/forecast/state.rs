//! Workloads that keep state, for which a second copy is not simply a good thing.

use super::{result::Finding, sample::Sample};

/// For a workload that could be surged.
pub fn data_in_pod(sample: &Sample) -> Option<Finding> {
    let store = sample.pod.lifecycle.store()?;
    let harm = match sample.pod.claims.is_empty() && !is_stateful_set(sample) {
        true => "with its data in the pod: a move loses the data, and a surge puts",
        false => "on a volume: a surge puts",
    };
    let remedy = match sample.settings.surge {
        Some(_) => "set predrain.dev/surge: \"false\"",
        None => "do not opt it in",
    };
    let message = format!(
        "it runs {store} {harm} two stores behind one Service; {remedy}, and keep it off spot nodes, unless it is a \
         cache that may be lost"
    );
    Some(Finding::advice("data-in-pod", message))
}

/// What would help a StatefulSet that is not surged.
pub fn stateful_set_advice(sample: &Sample) -> Option<String> {
    if !is_stateful_set(sample) || sample.subject.replicas() == 0 {
        return None;
    }
    let mut steps = Vec::new();
    if sample.subject.replicas() == 1 {
        steps.push("run a second member on another node, or keep it off spot nodes");
    } else {
        if sample.is_on_one_node() {
            steps.push("spread its members over nodes");
        }
        if sample.snapshot.budgets_of(sample.pod).next().is_none() {
            steps.push("add a budget with maxUnavailable: 1, so that they leave one at a time");
        }
    }
    if sample.pod.lifecycle.store().is_none() {
        steps.push("if any member can serve any request, set predrain.dev/surge: \"true\" and predrain.dev/strategy: scale");
    }
    let advice = steps.join("; ");
    (!advice.is_empty())
        .then(|| format!("a member starts again only after it has stopped: {advice}"))
}

fn is_stateful_set(sample: &Sample) -> bool {
    sample.subject.kind == "StatefulSet"
}

/// A claim that is not among the objects could be one that rules a surge out.
pub fn provisos(sample: &Sample) -> impl Iterator<Item = String> {
    let (claims, pod) = (&sample.snapshot.claims, sample.pod);
    let unknown = pod
        .claims
        .iter()
        .filter(|it| !it.private && claims.named(pod.namespace(), &it.name).is_none());
    unknown.map(|it| format!("its claim {} can attach to two nodes at a time", it.name))
}
