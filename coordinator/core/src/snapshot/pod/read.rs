//! Cutting a Kubernetes pod down to a [`Pod`].

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use predrain_sidecar::protocol::PORT_NAME;

use super::{Claim, DEFAULT_GRACE, ENABLE_DAEMON_SET_EVICTION, MIRROR, Pod, PodState};
use crate::{
    api::{
        marks::{self, Detachment, UnreadyMark},
        settle,
    },
    snapshot::{
        Containers, Labels, LifecycleTraits, Meta, Owner, Placement, Resources, StartTimes,
        containers::{all_containers, container_statuses},
        lifecycle::sleep_of,
        names::{Copies, shared},
    },
    time::Moment,
};

thread_local! {
    static REQUESTS: Copies<Resources> = const { Copies::new() };
    static CONTAINERS: Copies<Containers> = const { Copies::new() };
    static PLACEMENTS: Copies<Placement> = const { Copies::new() };
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        let (spec, status) = (pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
        let meta = Meta::from(&pod.metadata);
        let annotations = Labels::only(&pod.metadata.annotations, |key| {
            key.starts_with(marks::PREFIX)
                || marks::LENDABLE.contains(&key)
                || [
                    marks::DELETION_COST,
                    marks::REQUEST_EVICT_ONLY,
                    ENABLE_DAEMON_SET_EVICTION,
                    MIRROR,
                ]
                .contains(&key)
        });
        let grace = spec
            .termination_grace_period_seconds
            .and_then(|seconds| u64::try_from(seconds).ok());
        let controller = Owner::controlling(&pod.metadata);
        let labels = Labels::all(&pod.metadata.labels);
        let placement = placement(&spec, &labels, controller.as_ref());
        let requests = REQUESTS.with(|known| known.share(Resources::requested_by(&spec, &status)));
        let containers = Containers::read(&spec, &status, sidecar(&spec).unwrap_or_default().0);
        let is_crash_looping = container_statuses(&status).any(is_crash_looping);
        let has_crashed = container_statuses(&status).any(has_crashed);
        let detached: Option<Box<Detachment>> = annotations
            .get(marks::DETACHED_FROM)
            .and_then(|json| serde_json::from_str(json).ok());
        Self {
            node: spec
                .node_name
                .as_deref()
                .filter(|name| !name.is_empty())
                .map(shared),
            labels,
            // Anyone can write the annotation, but only someone who may change owners can complete the picture.
            detached: detached.filter(|detachment| {
                controller.as_ref().is_none_or(|it| &*it.kind == "Surge")
                    && pod
                        .metadata
                        .owner_references
                        .iter()
                        .flatten()
                        .any(|owner| owner.uid == detachment.workload.uid)
            }),
            annotations,
            controller,
            state: state(&status, sidecar(&spec)),
            was_ready_until: was_ready_until(&status),
            unready_mark: unready_mark(&spec, &status).map(Box::new),
            start_times: StartTimes::read(&spec, &status, meta.created),
            runs_to_completion: matches!(
                spec.restart_policy.as_deref(),
                Some("Never" | "OnFailure")
            ),

            has_started: status
                .container_statuses
                .iter()
                .flatten()
                .map(|it| it.started == Some(true))
                .min()
                == Some(true),
            has_succeeded: status.phase.as_deref() == Some("Succeeded"),
            has_crashed,
            is_crash_looping,
            evicted_at: evicted_at(&status).map(Box::new),
            pre_stop_sleep: pre_stop_sleep(&spec).unwrap_or_default(),
            is_hurried: (pod.metadata.deletion_grace_period_seconds).is_some_and(|given| {
                given > 0 && Some(given) < spec.termination_grace_period_seconds
            }),
            lifecycle: LifecycleTraits::read(&spec),
            grace: grace
                .map_or(DEFAULT_GRACE, Duration::from_secs)
                .saturating_sub(settle::beyond_floor(&spec)),
            critical: matches!(
                spec.priority_class_name.as_deref(),
                Some("system-node-critical" | "system-cluster-critical")
            ),
            is_node_plugin: is_node_plugin(&spec),
            tolerates_draining: spec.tolerations.iter().flatten().any(tolerates_draining),
            hook_port: sidecar(&spec).map(|(_, port)| port),
            address: status.pod_ip.and_then(|address| address.parse().ok()),
            claims: claims(&spec, &meta.key.name),
            requests,
            containers: CONTAINERS.with(|known| known.share(containers)),
            placement,
            is_nominated: status.nominated_node_name.is_some_and(|it| !it.is_empty()),
            is_gated: spec.scheduling_gates.iter().flatten().next().is_some(),
            meta,
        }
    }
}

fn state(status: &core::PodStatus, sidecar: Option<(&str, u16)>) -> PodState {
    let condition = |kind: &str| {
        status
            .conditions
            .iter()
            .flatten()
            .find(|condition| condition.type_ == kind)
    };
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return PodState::Finished;
    }
    // The kubelet folds readiness gates into this condition.
    if let Some(ready) = condition("Ready").filter(|ready| ready.status == "True") {
        return PodState::Ready {
            since: ready
                .last_transition_time
                .as_ref()
                .map(|time| time.0)
                .unwrap_or_default(),
        };
    }
    if let Some(scheduled) =
        condition("PodScheduled").filter(|scheduled| scheduled.status == "False")
    {
        return PodState::Unschedulable(scheduled.message.clone().unwrap_or_default());
    }

    // The app goes on working while its sidecar restarts.
    let is_running = status.phase.as_deref() == Some("Running");
    let is_sidecar = |name: &str| sidecar.is_some_and(|(sidecar, _)| sidecar == name);
    let failure = container_statuses(status)
        .filter(|container| !(is_running && is_sidecar(&container.name)))
        .filter_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_ref())
        .find(|reason| !matches!(reason.as_str(), "ContainerCreating" | "PodInitializing"));
    match failure {
        Some(reason) => PodState::Failing(reason.clone()),
        None if is_running => PodState::Unready,
        None => PodState::Starting,
    }
}

fn unready_mark(spec: &core::PodSpec, status: &core::PodStatus) -> Option<UnreadyMark> {
    let condition = |kind: &str| {
        status
            .conditions
            .iter()
            .flatten()
            .find(|it| it.type_ == kind)
    };
    let ready = condition("Ready")
        .filter(|it| it.status == "False" && it.reason.as_deref() == Some(marks::UNREADY_REASON))?;
    let gates = spec
        .readiness_gates
        .iter()
        .flatten()
        .map(|it| &*it.condition_type);
    let mut needed = gates.chain(["ContainersReady"]);
    let all_hold = needed.all(|kind| condition(kind).is_some_and(|it| it.status == "True"));
    let message = ready.message.as_deref().filter(|_| all_hold)?;
    let since = ready
        .last_probe_time
        .as_ref()
        .or(ready.last_transition_time.as_ref());
    Some(UnreadyMark {
        boot: message.strip_prefix(marks::UNREADY_MESSAGE)?.into(),
        ready_since: since?.0,
    })
}

fn has_crashed(container: &core::ContainerStatus) -> bool {
    let mut exits = container.state.iter().flat_map(|it| &it.terminated);
    container.restart_count > 0 || exits.any(|it| it.exit_code != 0)
}

/// During the pause, a container shows as terminated at first, and as waiting only later.
fn is_crash_looping(container: &core::ContainerStatus) -> bool {
    let is_down = container.state.iter().any(|it| it.running.is_none());
    is_down && !container.ready && container.restart_count > 0
}

fn evicted_at(status: &core::PodStatus) -> Option<Timestamp> {
    let mut conditions = status.conditions.iter().flatten();
    let evicted = conditions.find(|it| it.reason.as_deref() == Some("EvictionByEvictionAPI"))?;
    Some(evicted.last_transition_time.as_ref()?.0)
}

fn is_node_plugin(spec: &core::PodSpec) -> bool {
    let mut host_paths = spec
        .volumes
        .iter()
        .flatten()
        .filter_map(|volume| volume.host_path.as_ref());
    spec.host_network == Some(true)
        || host_paths
            .any(|host| host.path.contains("/cni") || host.path.contains("kubelet/plugins"))
}

fn tolerates_draining(toleration: &core::Toleration) -> bool {
    let unset = |field: &Option<String>| field.as_deref().is_none_or(str::is_empty);
    (unset(&toleration.effect) || toleration.effect.as_deref() == Some("NoSchedule"))
        && (unset(&toleration.key) || toleration.key.as_deref() == Some(marks::DRAINING_TAINT))
        && unset(&toleration.value)
}

/// The sidecar's container and port.
fn sidecar(spec: &core::PodSpec) -> Option<(&str, u16)> {
    all_containers(spec).find_map(|container| {
        let mut ports = container.ports.iter().flatten();
        let port = ports.find(|port| port.name.as_deref() == Some(PORT_NAME))?;
        Some((
            container.name.as_str(),
            port.container_port.try_into().ok()?,
        ))
    })
}

fn claims(spec: &core::PodSpec, pod: &str) -> Vec<Claim> {
    let claim = |volume: &core::Volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
        // A StatefulSet names each member's claim after the member.
        (Some(source), _) => Some(Claim {
            name: source.claim_name.clone(),
            private: source.claim_name.ends_with(&format!("-{pod}")),
        }),
        (_, Some(_)) => Some(Claim {
            name: format!("{pod}-{}", volume.name),
            private: true,
        }),
        _ => None,
    };
    spec.volumes.iter().flatten().filter_map(claim).collect()
}

fn placement(spec: &core::PodSpec, labels: &Labels, controller: Option<&Owner>) -> Arc<Placement> {
    let mut placement = Placement::read(spec, labels);
    // It names the pod's node, so no two could share it, and a DaemonSet's pod is never replaced elsewhere.
    if controller.is_some_and(|owner| &*owner.kind == "DaemonSet") {
        placement.node_affinity = None;
    }
    PLACEMENTS.with(|known| known.share(placement))
}

/// The longest that a `preStop` hook is known to sleep: by the `sleep` action, by that command, in a shell or not,
/// or as the floor of `settle: auto`.
fn pre_stop_sleep(spec: &core::PodSpec) -> Option<Duration> {
    let hooks = all_containers(spec).filter_map(|it| it.lifecycle.as_ref()?.pre_stop.as_ref());
    hooks.filter_map(sleep_of).chain(settle::floor(spec)).max()
}

/// The kubelet first reports `Ready=False` as it takes the pod on, so a later transition was one from Ready.
fn was_ready_until(status: &core::PodStatus) -> Option<Timestamp> {
    let mut conditions = status.conditions.iter().flatten();
    let ready = conditions.find(|it| it.type_ == "Ready" && it.status != "True")?;
    let (turned, started) = (
        ready.last_transition_time.as_ref()?.0,
        status.start_time.as_ref()?.0,
    );
    // The two are stamped one after the other, in whole seconds.
    let was_ready = turned > started.plus(Duration::from_secs(1));
    was_ready.then(|| exited_at(status).map_or(turned, |at| at.min(turned)))
}

/// When its last container exited. The kubelet reports on a stopping pod only once it has torn the sandbox down, which can
/// take many seconds on a busy node.
fn exited_at(status: &core::PodStatus) -> Option<Timestamp> {
    let mut containers = status.container_statuses.iter().flatten();
    containers.try_fold(None, |latest, container| {
        let exit = container.state.as_ref()?.terminated.as_ref()?;
        Some(latest.max(Some(exit.finished_at.as_ref()?.0)))
    })?
}

#[cfg(test)]
mod tests {

    use serde_json::{Value, json};

    use super::*;

    fn pod(object: Value) -> Pod {
        serde_json::from_value::<core::Pod>(object).unwrap().into()
    }

    #[test]
    fn a_pre_stop_sleep_is_found_in_its_usual_forms() {
        let exec = |command: &[&str]| json!({"exec": {"command": command}});
        for (hook, seconds) in [
            (json!({"sleep": {"seconds": 15}}), 15),
            (exec(&["/bin/sleep", "20"]), 20),
            (
                exec(&["sh", "-c", "sleep 5; nginx -s quit && sleep 1m"]),
                65,
            ),
            (exec(&["sh", "-c", "sleep $DELAY"]), 0),
            (exec(&["/app/asleep", "7"]), 0),
            (json!({"httpGet": {"port": 80}}), 0),
        ] {
            let containers =
                json!([{"name": "other"}, {"name": "app", "lifecycle": {"preStop": hook}}]);
            let found = pod(json!({"spec": {"containers": containers}})).pre_stop_sleep;
            assert_eq!(found.as_secs(), seconds, "{hook}");
        }
    }

    #[test]
    fn a_pod_that_has_never_been_ready_is_told_from_one_that_has() {
        for (turned, was_ready) in [("10:00:00", false), ("10:00:01", false), ("10:00:09", true)] {
            let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": format!("2027-01-01T{turned}Z")});
            let status = json!({"phase": "Running", "startTime": "2027-01-01T10:00:00Z", "conditions": [ready]});
            let found = pod(json!({"status": status})).was_ready_until;
            assert_eq!(found.is_some(), was_ready, "{turned}");
        }
    }

    #[test]
    fn a_pod_that_was_ready_only_in_its_first_second_is_known_by_its_earlier_version() {
        let start = "2027-01-01T10:00:00Z";
        let version = |is_ready: &str| {
            let ready = json!({"type": "Ready", "status": is_ready, "lastTransitionTime": start});
            let status = json!({"phase": "Running", "startTime": start, "conditions": [ready]});
            pod(
                json!({"metadata": {"creationTimestamp": start}, "spec": {"nodeName": "n1", "containers": []}, "status": status}),
            )
        };
        let mut pods = crate::snapshot::Table::default();
        for (is_ready, has_been) in [
            ("False", false),
            ("True", true),
            ("False", true),
            ("False", true),
        ] {
            pods.put(version(is_ready));
            assert_eq!(pods.iter().next().unwrap().has_been_ready(), has_been);
        }
    }

    #[test]
    fn a_pod_was_ready_no_longer_than_its_containers_ran() {
        let at = |second: i64| Timestamp::from_second(second).unwrap();
        let container = |exit: &Option<i64>| {
            let state = exit.map_or(
                json!({"running": {}}),
                |it| json!({"terminated": {"exitCode": 0, "finishedAt": at(it)}}),
            );
            json!({"name": "a", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state})
        };
        for (exits, until) in [
            ([Some(50), Some(53)], 53),
            ([Some(50), None], 65),
            ([Some(50), Some(70)], 65),
        ] {
            let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": at(65)});
            let containers = Vec::from_iter(exits.iter().map(container));
            let status =
                json!({"startTime": at(0), "conditions": [ready], "containerStatuses": containers});
            assert_eq!(
                pod(json!({"status": status})).was_ready_until,
                Some(at(until)),
                "{exits:?}"
            );
        }
    }
}
