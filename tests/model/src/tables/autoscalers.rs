//! What Karpenter and the Cluster Autoscaler are shown of a surge.

use k8s_openapi::api::core::v1::Taint;

use super::*;
use crate::{
    api::marks::{DO_NOT_DISRUPT, LENT, SAFE_TO_EVICT},
    app::Kind,
};

const KARPENTER: &str = "karpenter.sh/disrupted";
const AUTOSCALER: &str = "ToBeDeletedByClusterAutoscaler";

impl World {
    fn tainted(mut self, key: &str, seconds: i64) -> Self {
        let taint = Taint {
            key: key.into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        };
        self.edit_node("n1", |node| node.taints.push(taint));
        self.after(
            json!({"nodeName": "n1", "cause": "Drain", "action": "surge"}),
            seconds,
        )
    }

    fn pods_with(&self, key: &str) -> Vec<&str> {
        let pods = self.truth.pods.iter().filter(|pod| pod.is_active());
        pods.filter(|pod| pod.annotations.get(key).is_some())
            .map(Pod::name)
            .collect()
    }

    fn call_off(&mut self) {
        self.edit_interruption("notice", |spec| spec.withdrawn = true);
        self.settle();
    }
}

#[test]
fn the_autoscaler_may_evict_surged_pods_and_those_under_their_budget() {
    let mut world = World::new(&["n1", "n2"], &[SURGE]);
    world.add_neighbour("plain", "ReplicaSet", &[], |_| {});
    world.add_neighbour("kept", "ReplicaSet", &[(SAFE_TO_EVICT, "false")], |_| {});
    let mut world = world.tainted(AUTOSCALER, 1);
    assert_eq!(world.pods_with(LENT), ["old1"]);
    world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
    world.run_until(2);
    assert_eq!(world.pods_with(LENT), ["old1", "plain"]);
    assert_eq!(
        world.pod("old1").annotations.get(SAFE_TO_EVICT),
        Some("true")
    );
    world.call_off();
    assert_eq!(
        (world.pods_with(LENT), world.pods_with(SAFE_TO_EVICT)),
        (vec![], vec!["kept"])
    );
}

#[test]
fn karpenter_counts_each_pod_once_and_predrain_evicts_those_that_it_hid() {
    for strategy in ["scale", "detach"] {
        let annotations = [("surge", "1"), ("strategy", strategy)];
        let mut world = World::new(&["n1", "n1"], &annotations).tainted(KARPENTER, 5);
        assert_eq!(world.pods_with(DO_NOT_DISRUPT), ["old1"], "{strategy}");
        world.run_until(15);
        assert_eq!(world.pods_with(DO_NOT_DISRUPT), ["old2"], "{strategy}");
        world.run_until(60);
        assert_eq!(
            world.story("evict"),
            "10: evict old1, 20: evict old2",
            "{strategy}"
        );
    }
}

#[test]
fn karpenters_mark_is_renewed_until_the_timeout_and_would_run_out_by_itself() {
    let mut world = World::new(&["n1"], &[SURGE, ("timeout", "100s")])
        .with(|world| world.start_up = None)
        .tainted(KARPENTER, 0);
    for second in 0..100 {
        world.run_until(second);
        let period = world.pod("old1").annotations.get(DO_NOT_DISRUPT).unwrap();
        let left = period.trim_end_matches('s').parse::<i64>().unwrap() - 3600 - second;
        assert!((15..=30).contains(&left), "{left} s are left at {second} s");
    }
    world.run_until(101);
    assert_eq!(world.pods_with(DO_NOT_DISRUPT), [""; 0]);
    assert_eq!(
        world.story("evict"),
        "",
        "Karpenter may yet change its mind"
    );
}

#[test]
fn a_pods_own_wish_not_to_be_disrupted_stands_and_an_expired_one_is_put_back() {
    for (own, lent) in [("true", vec![]), ("2h", vec![]), ("5m", vec!["old1"])] {
        let mut world = World::new(&["n1"], &[SURGE]);
        world.annotate("old1", DO_NOT_DISRUPT, Some(own));
        let mut world = world.tainted(KARPENTER, 5);
        assert_eq!(world.pods_with(LENT), lent, "{own}");
        world.call_off();
        assert_eq!(world.pod("old1").annotations.get(DO_NOT_DISRUPT), Some(own));
    }
    let mut world = World::new(&["n1"], &[SURGE]).tainted(KARPENTER, 5);
    world.annotate("old1", DO_NOT_DISRUPT, Some("true"));
    world.run_until(60);
    assert_eq!(
        (world.story("evict"), world.pods_with(LENT)),
        (String::new(), vec![])
    );
}

#[test]
fn a_pod_that_needs_room_of_its_own_is_not_hidden_from_karpenter() {
    for (kind, annotations) in [
        (Kind::Deployment, &[][..]),
        (Kind::Recreate, &[SURGE]),
        (Kind::StatefulSet, &[SURGE, ("strategy", "scale")]),
    ] {
        let world = World::of(kind, &["n1"], annotations).tainted(KARPENTER, 5);
        assert_eq!(world.pods_with(DO_NOT_DISRUPT), [""; 0], "{kind:?}");
    }
}
