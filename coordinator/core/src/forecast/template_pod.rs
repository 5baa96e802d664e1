//! A pod to judge a workload by, where none is running: the one that Kubernetes would make from its template.

use k8s_openapi::{api::apps::v1::ReplicaSet, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube_core::{ObjectMeta, ResourceExt};

use super::{Assumptions, inventory::Subject, sample::Sample};
use crate::{
    injection::{self, Injection},
    policy::Policy,
    snapshot::{HASH_LABELS, Snapshot, Workload},
};

/// Makes the pod, as injection would leave it. The ReplicaSet that it would have is in the snapshot meanwhile.
pub fn with<T>(
    subject: &Subject,
    snapshot: &mut Snapshot,
    policy: &Policy,
    assumed: &Assumptions,
    judge: impl FnOnce(&Sample) -> T,
) -> T {
    let mut pod = subject.template.pod();
    let workload = subject.workload.as_deref();
    let set = workload
        .filter(|it| matches!(it.kind(), "Deployment" | "Rollout"))
        .map(|owner| {
            let hash = HASH_LABELS[usize::from(owner.kind() == "Rollout")];
            pod.labels_mut().insert(hash.into(), "template".into());
            let set = ReplicaSet {
                metadata: made_by(subject, Some(owner)),
                ..ReplicaSet::default()
            };
            Workload {
                replicas: 0,
                ..set.into()
            }
        });
    pod.metadata = ObjectMeta {
        labels: pod.metadata.labels,
        annotations: pod.metadata.annotations,
        ..made_by(subject, set.as_ref().or(workload))
    };
    if let Some(set) = &set {
        snapshot.table_for(set).overwrite(set.clone());
    }

    let mut row = pod.clone().into();
    let settings = policy.settings_of(snapshot, &row);
    let injection = match assumed.injection_is_off {
        true => Injection::skipped("webhooks.injection.enabled is false"),
        false => injection::inject(
            &pod,
            &settings,
            &Default::default(),
            Some(&Default::default()),
        ),
    };
    if !injection.patch.is_empty() {
        row = injection.apply(&pod).into();
    }
    let result = judge(&Sample {
        injection_warnings: injection.warnings,
        ..Sample::new(snapshot, policy, subject, &row)
    });
    if let Some(set) = &set {
        snapshot.table_for(set).remove(&set.meta.key, &set.meta.uid);
    }
    result
}

fn made_by(subject: &Subject, owner: Option<&Workload>) -> ObjectMeta {
    ObjectMeta {
        // No real object has a colon in its name.
        name: Some(format!("{}:{}", subject.kind, subject.key.name)),
        namespace: Some(subject.key.namespace.to_string()),
        uid: owner.map(|it| format!("{}:", it.meta.uid)),
        owner_references: owner.map(|it| vec![controlled_by(it)]),
        ..ObjectMeta::default()
    }
}

fn controlled_by(owner: &Workload) -> OwnerReference {
    let owner = owner.reference();
    OwnerReference {
        api_version: owner.api_version,
        kind: owner.kind,
        name: owner.name,
        uid: owner.uid,
        controller: Some(true),
        block_owner_deletion: None,
    }
}
