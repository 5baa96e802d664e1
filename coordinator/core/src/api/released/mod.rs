//! What releases have stored must open whole. Marks that only one module reads are pinned in its own tests.

mod names;

use std::time::Duration;

use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Action, Cause, Interruption, OutageCause, Phase, Surge,
    marks::{self, HookOutcome},
};
use crate::{
    planner::{self, Request},
    policy::Policy,
    snapshot::{Node, Pod, Snapshot, Workload},
    time::Moment,
};

fn releases() -> [Value; 3] {
    [
        include_str!("0.1.0.yaml"),
        include_str!("0.2.0.yaml"),
        include_str!("0.3.0.yaml"),
    ]
    .map(|yaml| serde_saphyr::from_str(yaml).unwrap())
}

fn read<T: DeserializeOwned>(stored: &Value) -> T {
    serde_json::from_value(stored.clone()).unwrap()
}

fn assert_survives<T: Serialize + DeserializeOwned>(stored: &Value) {
    assert_eq!(&json!(read::<T>(stored)), stored);
}

fn json_mark(object: &Value, key: &str) -> Value {
    serde_json::from_str(object["metadata"]["annotations"][key].as_str().unwrap()).unwrap()
}

#[test]
fn resources_lose_no_field() {
    for release in releases() {
        assert_survives::<Interruption>(&release["interruption"]);
        assert_survives::<Surge>(&release["surge"]);
        assert_survives::<Vec<Cause>>(&release["causes"]);
        assert_survives::<Vec<Action>>(&release["actions"]);
        assert_survives::<Vec<Phase>>(&release["phases"]);
    }
}

#[test]
fn marks_are_understood() {
    for release in releases() {
        let node = Node::from(read::<core::Node>(&release["node"]));
        assert_eq!(
            json!(node.marks),
            json_mark(&release["node"], "predrain.dev/marks")
        );
        assert!(node.has_taint(marks::DRAINING_TAINT));

        let pod = Pod::from(read::<core::Pod>(&release["pod"]));
        assert_eq!(
            json!(pod.notice()),
            json_mark(&release["pod"], "predrain.dev/notice")
        );
        assert_eq!(
            json!(pod.detached),
            json_mark(&release["pod"], "predrain.dev/detached-from")
        );
        assert_eq!(
            json!(pod.hook_outcome().map(HookOutcome::as_str)),
            release["pod"]["metadata"]["annotations"]["predrain.dev/hook"]
        );
        assert_eq!(
            pod.annotations.get(marks::TEMPLATE_GRACE_PERIOD),
            Some("30")
        );
        assert!(pod.is_marked_surplus() && pod.recount_mark().is_some());
        for outcome in read::<Vec<String>>(&release["hookOutcomes"]) {
            assert!(HookOutcome::parse(&outcome).is_some(), "{outcome}");
        }
    }
}

#[test]
fn marks_from_0_2_0_on_are_taken_off() {
    for release in &releases()[1..] {
        let mut snapshot = Snapshot::default();
        let set = Workload::from(read::<apps::ReplicaSet>(&release["replicaSet"]));
        snapshot.table_for(&set).put(set);
        snapshot
            .nodes
            .put(read::<core::Node>(&release["avoidedNode"]).into());
        let plan = planner::plan(
            &snapshot,
            &Default::default(),
            &Policy::default(),
            Default::default(),
        );
        let requests: Vec<_> = plan.changes.iter().map(|it| &it.request).collect();
        assert!(
            matches!(requests[..], [Request::MarkNode { taints, .. }, Request::MarkRetry(None)] if taints.is_empty()),
            "{plan:?}"
        );
    }
}

#[test]
fn a_boost_and_a_placeholder_are_cleaned_up() {
    for release in &releases()[1..] {
        let (mut snapshot, policy) = (
            Snapshot::default(),
            Policy {
                winding_down: true,
                ..Policy::default()
            },
        );
        let pods = ["boostedPod", "placeholder", "lentPod"]
            .map(|name| Pod::from(read::<core::Pod>(&release[name])));
        assert_eq!(crate::headroom::pulled_images(&pods[1]).len(), 2);
        snapshot.pods.extend(pods);
        let plan = planner::plan(&snapshot, &Default::default(), &policy, Default::default());
        let requests: Vec<_> = plan.changes.into_iter().map(|it| it.request).collect();
        let given_back = [
            ("predrain.dev/lent", None),
            ("cluster-autoscaler.kubernetes.io/safe-to-evict", None),
            ("karpenter.sh/do-not-disrupt", Some("5m")),
        ];
        assert_eq!(
            requests,
            [
                Request::Resize([("app".into(), 100)].into()),
                Request::DeletePlaceholder {
                    only_if_unchanged: true
                },
                Request::Annotate {
                    step: planner::Step::Lend,
                    annotations: given_back
                        .map(|(key, was)| (key.into(), was.map(String::from)))
                        .into()
                },
            ]
        );
    }
}
#[test]
fn a_count_of_outcomes_is_taken_up() {
    for release in &releases()[1..] {
        assert_survives::<Vec<OutageCause>>(&release["outageCauses"]);
        let mut interruption: Interruption = read(&release["interruption"]);
        let status = interruption.status.as_mut().unwrap();
        status.phase = Phase::Ended;
        let now = status.counted_at.unwrap().plus(Duration::from_secs(30));
        let mut snapshot = Snapshot::default();
        snapshot.interruptions.put(interruption.into());
        let workload = Workload::from(read::<apps::Deployment>(&release["deployment"]));
        snapshot.table_for(&workload).put(workload);
        let plan = planner::plan(&snapshot, &Default::default(), &Policy::default(), now);
        let Request::SaveStatus { status, .. } = &plan.changes[0].request else {
            panic!("{plan:?}")
        };
        let web = &status.outcomes[1];
        assert_eq!((web.seconds_down, web.seconds_short), (22 + 30, 25 + 30));
    }
}

/// A `Surge` is looked up by a name that is derived from its workload.
#[test]
fn raised_replicas_are_taken_back() {
    for release in releases() {
        let mut snapshot = Snapshot::default();
        let workload = Workload::from(read::<apps::Deployment>(&release["deployment"]));
        snapshot.table_for(&workload).put(workload);
        let surge: Surge = read(&release["surge"]);
        let now = surge.spec.started_at;
        snapshot.surges.put(surge.into());
        let plan = planner::plan(&snapshot, &Default::default(), &Policy::default(), now);
        let [change] = &plan.changes[..] else {
            panic!("{plan:?}")
        };
        assert!(
            matches!(change.request, Request::Scale { replicas: 3, .. }),
            "{plan:?}"
        );
    }
}
