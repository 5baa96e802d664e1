//! The main job, for each kind of owner.

use super::*;
use crate::app::Kind;

#[test]
fn each_kind_of_owner_is_surged_in_its_own_way() {
    let scale = "0: scale 3, 10: evict old1, 10: scale 2";
    for (kind, strategy, story) in [
        (Kind::MidRollout, "auto", "0: detach old1, 10: evict old1"),
        (
            Kind::PausedCanary,
            "scale",
            "0: detach old1, 10: evict old1",
        ),
        (Kind::ReplicaSet, "auto", "0: detach old1, 10: evict old1"),
        (
            Kind::CustomWithReplicaSets,
            "auto",
            "0: detach old1, 10: evict old1",
        ),
        (Kind::Recreate, "auto", "0: evict old1"),
        (Kind::ReplicaSet, "scale", scale),
        (Kind::CustomWithReplicaSets, "scale", scale),
        (
            Kind::Custom,
            "auto",
            "0: scale 3, 10: evict old1, 20: scale 2",
        ),
        (Kind::StatefulSet, "auto", "0: evict web-0"),
        (
            Kind::StatefulSet,
            "scale",
            "0: scale 3, 10: evict web-0, 22: scale 2",
        ),
    ] {
        let mut world = World::of(kind, &["n1", "n2"], &[SURGE, ("strategy", strategy)]);
        // The canary of a rollout comes last, and would share n1.
        if kind == Kind::MidRollout {
            world.edit_pod("old3", |pod| pod.node = Some("n2".into()));
        }
        assert_eq!(world.after(spot(120), 60).moves(), story, "{kind:?}");
    }
}

#[test]
fn a_member_that_has_been_scaled_away_is_not_waited_for() {
    let world = World::of(
        Kind::StatefulSet,
        &["n2", "n2", "n1"],
        &[SURGE, ("strategy", "scale")],
    );
    let mut world = world.after(drain(), 11);
    world.apply_replicas(1);
    world.interrupt("second", json!({"nodeName": "n2", "cause": "Drain"}));
    world.run_until(100);
    assert_eq!(world.workload("web").replicas, 1, "{}", world.moves());
}

#[test]
fn an_owner_is_found_by_its_uid_in_its_own_namespace_for_as_long_as_it_exists() {
    let mut world = World::new(&["n1"], &[]);
    let pod = world.pod("old1").clone();
    let replicas = |world: &World, pod| Some(world.truth.creator_of(pod)?.replicas);
    world.edit_workload("web-v1", |it| it.replicas = 7);
    assert_eq!(replicas(&world, &pod), Some(7));

    let mut stranger = pod.clone();
    stranger.meta.key.namespace = "other".into();
    assert_eq!(replicas(&world, &stranger), None);

    world.edit_workload("web-v1", |it| it.meta.uid = "a namesake".into());
    assert_eq!(replicas(&world, &pod), None);
}
