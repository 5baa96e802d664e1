//! A successor's CPU limit goes up until it is Ready, and then back.

use std::sync::Arc;

use super::*;
use crate::{app::Kind, snapshot::CreateFailure};

fn boosted(kind: Kind, annotations: &[(&str, &str)]) -> World {
    World::of(kind, &["n1"], annotations).with(|world| {
        world.size_nodes([8; 4]);
        world.size_app(0, 1);
    })
}

fn excuses(world: &World) -> Vec<&str> {
    let mut events: Vec<_> = world
        .events
        .iter()
        .filter(|it| it.reason == Reason::NotBoosted)
        .collect();
    events.dedup_by_key(|it| &it.occasion);
    events
        .iter()
        .map(|it| it.message.split_once(", as ").unwrap().1)
        .collect()
}

#[test]
fn every_successor_is_boosted_until_it_is_ready() {
    for (kind, annotations, story) in [
        (
            Kind::Deployment,
            &[SURGE, ("strategy", "detach"), ("boost", "2x")][..],
            "0: resize 18000, 10: resize 9000",
        ),
        (
            Kind::Deployment,
            &[("boost", "12")],
            "0: resize 12000, 10: resize 9000",
        ),
        (
            Kind::StatefulSet,
            &[("boost", "2x")],
            "2: resize 18000, 12: resize 9000",
        ),
        (Kind::Deployment, &[SURGE], ""),
    ] {
        let world = boosted(kind, annotations).after(spot(120), 60);
        assert_eq!(world.story("resize"), story, "{kind:?} {annotations:?}");
        assert!(world.active_pods().all(|it| !it.is_boosted()));
    }
}

#[test]
fn a_pod_that_starts_after_the_move_is_not() {
    let mut world = boosted(Kind::Deployment, &[("boost", "2x")]).after(spot(600), 60);
    world.apply_replicas(2);
    world.run_until(100);
    assert_eq!(world.story("resize"), "0: resize 18000, 10: resize 9000");
}

#[test]
fn where_it_cannot_apply_the_move_goes_on_and_one_event_says_why() {
    let containers = |edit: fn(&mut crate::snapshot::Containers)| {
        move |world: &mut World| {
            world.edit_pods_of(0, |pod| edit(Arc::make_mut(&mut pod.containers)))
        }
    };
    let cases: [(_, Edit); 6] = [
        (
            "it is Guaranteed",
            &containers(|it| it.is_guaranteed = true),
        ),
        (
            "it has no CPU limit",
            &containers(|it| it.all[0].cpu_limit = None),
        ),
        (
            "its resizePolicy",
            &containers(|it| it.all[0].restarts_on_resize = true),
        ),
        (
            "its CPU limit is that high",
            &containers(|it| it.all[0].cpu_limit = Some(12_000)),
        ),
        ("the resize was refused", &|world| {
            world.most_cpu = Some(10_000)
        }),
        ("the value boost.enabled", &|world| {
            world.policy.boost.enabled = false
        }),
    ];
    for (why, change) in cases {
        let world = boosted(
            Kind::Deployment,
            &[SURGE, ("strategy", "detach"), ("boost", "12")],
        );
        let world = world.with(change).after(spot(120), 60);
        assert_eq!(world.story("resize evict"), "10: evict old1", "{why}");
        assert!(
            matches!(excuses(&world)[..], [found] if found.starts_with(why)),
            "{why}: {:?}",
            excuses(&world)
        );
        assert!(world.active_pods().all(|it| !it.is_boosted()));
    }
}

#[test]
fn it_gives_way_to_a_replacement_that_needs_the_quota() {
    let annotations = [SURGE, ("strategy", "detach"), ("boost", "2x")];
    let mut world = boosted(Kind::Deployment, &annotations).after(spot(120), 3);
    let failure = CreateFailure {
        message: "pods is forbidden: exceeded quota: cpu, requested: limits.cpu=9".into(),
        since: world.now,
    };
    world.edit_workload("web-v1", |set| set.create_failure = Some(failure.into()));
    world.run_predrain();
    assert_eq!(world.story("resize"), "0: resize 18000, 3: resize 9000");
    assert_eq!(
        excuses(&world),
        ["a replacement needs what is left of the ResourceQuota"]
    );
}

#[test]
fn a_limit_that_someone_else_has_set_since_stays() {
    let mut world = boosted(Kind::Deployment, &[("boost", "2x")]).after(spot(120), 5);
    let name = world.active_pods().next().unwrap().name().to_owned();
    world.edit_pod(&name, |pod| {
        Arc::make_mut(&mut pod.containers).all[0].cpu_limit = Some(500)
    });
    world.run_until(60);
    assert_eq!(world.pod(&name).containers.all[0].cpu_limit, Some(500));
    assert!(!world.pod(&name).is_boosted());
}

#[test]
fn it_ends_at_a_cleanup_or_at_the_age_limit() {
    let never_ready =
        || boosted(Kind::Deployment, &[("boost", "2x")]).with(|it| it.start_up = None);
    assert_eq!(
        never_ready().after(drain(), 4000).story("resize"),
        "0: resize 18000, 3600: resize 9000"
    );
    let mut world = never_ready().after(drain(), 5);
    world.policy.winding_down = true;
    world.run_until(6);
    assert_eq!(world.story("resize"), "0: resize 18000, 5: resize 9000");
    world.assert_no_trace();
}

#[test]
fn a_mark_that_someone_forges_raises_nothing() {
    let mut world = boosted(Kind::Deployment, &[]);
    world.edit_pod("old1", |pod| pod.state = PodState::Starting);
    world.edit_pod("old1", |pod| pod.meta.created = World::at(0));
    world.annotate(
        "old1",
        marks::BOOSTED,
        Some(r#"{"app": {"from": 9000, "to": 64000}}"#),
    );
    world.run_until(60);
    assert_eq!(world.story("resize"), "");
    assert!(!world.pod("old1").is_boosted());
}
