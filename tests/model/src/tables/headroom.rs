//! Holding room, handing it over, and who comes first when it is short.

use super::*;
use crate::{
    app::Kind,
    headroom::{self, Gap},
    snapshot::Resources,
};

/// Each of `web`'s pods takes a core.
fn cluster(nodes: &[&str], sizes: [u32; 4]) -> World {
    World::new(nodes, &[SURGE]).with(|world| {
        world.size_nodes(sizes);
        world.size_app(0, 1);
    })
}

fn holding(nodes: &[&str], sizes: [u32; 4], options: Value) -> World {
    cluster(nodes, sizes).with(|world| {
        world.hold_headroom(options);
        world.run_until(0);
    })
}

impl World {
    /// Each placeholder's cores, and its node.
    fn held(&self) -> String {
        let one = |pod: &&Pod| {
            format!(
                "{} on {}",
                pod.requests.get("cpu") / 1000,
                pod.node.as_deref().unwrap_or("none")
            )
        };
        let mut all: Vec<_> = self.placeholders().iter().map(one).collect();
        all.sort();
        all.join(", ")
    }

    fn gaps(&self) -> Vec<Gap> {
        let report = headroom::report(&self.truth, &self.policy, self.now).unwrap();
        report.uncovered.iter().map(|it| it.gap).collect()
    }
}

#[test]
fn the_room_is_for_the_fullest_node_and_never_only_on_it() {
    for (nodes, sizes, options, held, gaps) in [
        (
            &["n1", "n1", "n2"][..],
            [2, 2, 2, 2],
            json!({}),
            "2 on n4",
            &[][..],
        ),
        (
            &["n1", "n2", "n3", "n4"],
            [2, 2, 2, 2],
            json!({}),
            "1 on n3, 1 on n4",
            &[],
        ),
        (
            &["n1"],
            [2, 0, 0, 0],
            json!({}),
            "1 on n1, 1 on none",
            &[Gap::NoRoom],
        ),
        (
            &["n1", "n2"],
            [1, 1, 1, 1],
            json!({"nodes": 2}),
            "1 on n3, 1 on n4",
            &[],
        ),
        (
            &["n1", "n1"],
            [2, 2, 2, 2],
            json!({"max": {"cpu": "1500m"}}),
            "1 on n4",
            &[Gap::OverCap],
        ),
        (
            &["n1"],
            [2, 2, 2, 2],
            json!({"max": {"cpu": 0}}),
            "",
            &[Gap::OverCap],
        ),
        (
            &["n1"],
            [2, 2, 2, 2],
            json!({"nodeSelector": {"pool": "other"}}),
            "",
            &[],
        ),
    ] {
        let mut world = holding(nodes, sizes, options.clone());
        assert_eq!(
            (&*world.held(), &*world.gaps()),
            (held, gaps),
            "{nodes:?} {options}"
        );
        let writes = world.writes.len();
        world.run_until(600);
        assert_eq!(world.writes[writes..], [], "it has come to rest");
    }
}

#[test]
fn what_is_free_is_held_for_the_pods_that_fit_until_a_node_takes_it_all() {
    let mut world = cluster(&["n1"], [5, 2, 0, 0]);
    let large = world.add_app("large", Kind::Deployment, &["n1"], &[SURGE]);
    world.size_app(large, 4);
    world.hold_headroom(json!({"prePull": false}));
    world.run_until(600);
    assert_eq!(world.story("hold release"), "0: hold 5, 2: hold 2");
    let report = headroom::report(&world.truth, &world.policy, world.now).unwrap();
    assert_eq!((report.covered, &*report.uncovered[0].name), (1, "large"));
    world.size_nodes([5, 2, 0, 5]);
    world.run_until(610);
    assert_eq!((&*world.held(), &*world.gaps()), ("5 on n4", &[][..]));
}

#[test]
fn a_placeholder_that_admission_enlarges_stays() {
    let mut world = cluster(&["n1"], [4; 4]);
    world.added_by_admission = crate::making_time::cores(1).without("pods");
    world.hold_headroom(json!({"prePull": false, "max": {"cpu": 1}}));
    world.run_until(600);
    assert_eq!(
        (&*world.story("hold release"), &*world.held()),
        ("0: hold 1", "2 on n4")
    );
}

#[test]
fn a_placeholder_makes_way_for_a_pod_that_may_not_preempt() {
    let mut world = holding(&["n1"], [1, 1, 0, 1], json!({"prePull": false}));
    let patient = world.add_app("patient", Kind::Deployment, &["n2"], &[]);
    world.size_app(patient, 1);
    let never = std::sync::Arc::new(crate::snapshot::Placement {
        never_preempts: true,
        ..Default::default()
    });
    world.edit_pods_of(patient, |pod| pod.placement = never.clone());
    let world = world.after(json!({"nodeName": "n2", "cause": "Drain"}), 15);
    assert_eq!(
        (world.ready_pods_of(patient), &*world.held()),
        (1, "1 on none")
    );
}

#[test]
fn a_gated_replacement_keeps_nobody_waiting_for_room() {
    let mut world = cluster(&["n1"], [2, 0, 0, 0]);
    let batch = world.add_app("batch", Kind::Deployment, &["n1"], &[]);
    world.size_app(batch, 1);
    world.template.is_gated = true;
    assert_eq!(
        world.after(spot(120), 30).story("evict"),
        "0: evict batch-old1"
    );
}

#[test]
fn it_grows_soon_and_shrinks_late() {
    let mut world = holding(&["n1"], [4, 0, 0, 2], json!({"prePull": false}));

    world.add_running_pod("old2", "n1", world.pod("old1").clone());
    world.apply_replicas(2);
    world.run_until(100);
    assert_eq!(world.held(), "2 on n4");
    world.apply_replicas(0);
    world.run_until(400);
    assert_eq!(
        world.story("hold release"),
        "0: hold 1, 17: hold 2, 17: release 1, 220: release 2"
    );
}

#[test]
fn a_copy_stays_where_the_other_would_be_moved_to() {
    let mut world = holding(&["n1"], [2, 0, 0, 0], json!({}));
    world.size_nodes([2, 0, 0, 2]);
    world.run_until(600);
    assert_eq!(world.held(), "1 on n1, 1 on n4");
    world.add_app("batch", Kind::Deployment, &["n4"], &[]);
    world.run_until(800);
    assert_eq!(world.held(), "1 on n4");
}
#[test]
fn a_rollouts_extra_pod_does_not_count() {
    let mut world = World::of(Kind::MidRollout, &["n1", "n1"], &[SURGE]);
    world.size_nodes([4; 4]);
    world.size_app(0, 1);
    world.hold_headroom(json!({}));
    world.run_until(60);
    assert_eq!(
        (world.active_pods().count(), &*world.held()),
        (3, "2 on n4")
    );
}

#[test]
fn a_notice_gets_the_room_at_once_and_the_next_placeholder_waits_for_a_node() {
    let world = holding(&["n1", "n1"], [2, 0, 0, 2], json!({})).after(spot(120), 30);
    assert_eq!(
        world.story("hold release evict"),
        "0: hold 2, 0: release 2, 0: hold 2, 10: evict old1, 10: evict old2"
    );
    assert_eq!(world.held(), "2 on none");
}

#[test]
fn a_drain_with_no_deadline_takes_other_room_first() {
    let world = holding(&["n1"], [1, 1, 0, 1], json!({})).after(drain(), 30);
    assert_eq!(
        (&*world.story("hold release"), &*world.held()),
        ("0: hold 1", "1 on n4")
    );
}

#[test]
fn a_placeholder_leaves_a_node_that_closes_and_goes_with_a_cleanup() {
    let mut world = holding(&["n1"], [1, 1, 1, 1], json!({}));
    world.edit_node("n4", |node| node.unschedulable = true);
    world.run_until(1);
    assert_eq!(world.held(), "1 on n3");
    world.edit_node("n4", |node| node.unschedulable = false);
    world.policy.winding_down = true;
    world.run_until(2);
    world.assert_no_trace();
}

#[test]
fn a_pull_that_fails_keeps_the_room_and_the_other_images() {
    let mut world = cluster(&["n1"], [2; 4]);
    let app = world.add_app("missing", Kind::Deployment, &["n1"], &[SURGE]);
    world.size_app(app, 1);
    world.hold_headroom(json!({}));
    world.run_until(600);
    let report = headroom::report(&world.truth, &world.policy, world.now).unwrap();
    assert_eq!(
        (report.covered, &*world.story("hold release pull")),
        (1, "0: hold 2, 0: pull missing web, 0: pull missing")
    );
    assert_eq!(
        report.uncovered[0].message,
        "room is held, but an image is not pulled: missing on n4"
    );
}

#[test]
fn a_dry_run_only_says_what_it_would_hold() {
    let mut world = cluster(&["n1", "n1"], [2; 4]).with(|it| it.policy.dry_run = true);
    world.hold_headroom(json!({}));
    world.run_until(60);
    let report = headroom::report(&world.truth, &world.policy, world.now).unwrap();
    assert_eq!(
        (report.wanted.to_string(), report.held.to_string()),
        ("2 cpu".into(), "nothing".into())
    );
    assert_eq!(world.writes, []);
}

#[test]
fn a_plain_pod_waits_until_the_replacements_have_their_nodes_or_to_its_cut_off() {
    for (node_comes, batch_node, batch_cores, story) in [
        (40, "n1", 1, "40: evict batch-old1, 50: evict old1"),
        (40, "n2", 1, "40: evict batch-old1, 50: evict old1"),
        (200, "n1", 1, "87: evict batch-old1, 87: evict old1"),
        (40, "n1", 0, "0: evict batch-old1, 50: evict old1"),
    ] {
        let mut world = cluster(&["n1"], [2, 1, 0, 0]);
        let batch = world.add_app("batch", Kind::Deployment, &[batch_node], &[]);
        world.size_app(batch, batch_cores);
        world.interrupt(
            "second",
            json!({"nodeName": "n2", "cause": "Preemption", "deadline": World::at(120)}),
        );

        let mut world = world.after(spot(120), node_comes);
        world.size_nodes([2, 1, 0, 1]);
        world.run_until(node_comes + 30);
        assert_eq!(world.story("evict"), story, "{node_comes} {batch_node}");
    }
}

#[test]
fn replacements_leave_the_failing_pool_unless_only_it_has_room() {
    for (sizes, node) in [([1, 1, 1, 1], "n2"), ([0, 0, 1, 1], "n4")] {
        let mut world = cluster(&["n3"], sizes);
        world.policy.pools.avoid_for.0 = Duration::from_secs(600);
        let world = world.after(json!({"nodeName": "n3", "cause": "Preemption"}), 30);
        assert_eq!(
            world.active_pods().next().unwrap().node.as_deref(),
            Some(node)
        );
    }
}

#[test]
fn a_pod_with_no_requests_waits_only_where_places_for_pods_are_scarce() {
    let resources = |it: Value| Resources::read(&serde_json::from_value(it).unwrap());
    for (places, waits) in [("1", true), ("2", false)] {
        let mut world = cluster(&["n1"], [2, 0, 0, 0]);
        for (node, pods) in [("n2", places), ("n3", "0"), ("n4", "0")] {
            world.edit_node(node, |it| it.allocatable = resources(json!({"pods": pods})));
        }
        world.add_neighbour("batch", "Job", &[], |pod| {
            pod.requests = resources(json!({"pods": "1"})).into()
        });
        let world = world.after(spot(120), 5);
        assert_eq!(
            world.waiting().contains(&("batch", "Room")),
            waits,
            "{places}"
        );
    }
}

#[test]
fn a_notice_costs_as_many_writes_in_a_large_pool_as_in_a_small_one() {
    let writes = |more_nodes: usize| {
        let mut world = cluster(&["n1"], [4; 4]);
        world.policy.pools.avoid_for = crate::time::HumanDuration::seconds(1800);
        let labels = world.truth.node("n1").unwrap().labels.clone();
        for name in (0..more_nodes).map(|index| format!("pool{index}")) {
            world.add_spot_node(&name, 4);
            world.edit_node(&name, |node| node.labels = labels.clone());
        }
        world.run_until(0);
        let before = world.revision;
        let world = world.after(spot(120), 60);
        assert!(
            world
                .active_pods()
                .all(|pod| matches!(pod.node.as_deref(), Some("n3" | "n4")))
        );
        world.revision - before
    };
    assert_eq!(writes(0), writes(50));
}

#[test]
fn two_placeholders_for_one_place_are_not_both_deleted() {
    let mut world = holding(&["n1"], [2, 0, 2, 2], json!({}));
    let first = world.placeholders()[0].name().to_owned();
    let state = PodState::Unschedulable(Default::default());
    world.edit_pod(&first, |pod| (pod.node, pod.state) = (None, state));
    let twin = Pod {
        meta: world.meta("ns", &format!("{first}0")),
        ..world.pod(&first).clone()
    };
    let second = twin.name().to_owned();
    world.truth.pods.put(twin);
    let deletions = |world: &mut World| {
        world.catch_up();
        let mut changes = world.startable();
        changes.retain(|it| matches!(it.request, Request::DeletePlaceholder { .. }));
        changes.retain(|it| [&*first, &*second].contains(&&*it.subject.key.name));
        assert_eq!(changes.len(), 1);
        changes.remove(0)
    };
    let early = deletions(&mut world);
    // The scheduler places that one while its deletion is on its way.
    world.edit_pod(&early.subject.key.name, |pod| pod.node = Some("n3".into()));
    let late = deletions(&mut world);
    assert_ne!(early.subject.key, late.subject.key);
    world.submit(&early);
    world.submit(&late);
    assert_eq!(world.held(), "1 on n3");
}

#[test]
fn a_placeholder_that_the_kubelet_rejects_is_not_made_again_at_once() {
    let mut world = holding(&["n1"], [2, 0, 0, 2], json!({}));
    let mut made = std::collections::BTreeSet::new();
    for second in 1..=70 {
        for pod in Vec::from_iter(world.placeholders().into_iter().cloned()) {
            made.insert(pod.meta.uid.clone());
            world.edit_pod(pod.name(), |pod| pod.state = PodState::Finished);
        }
        world.run_until(second);
    }
    assert_eq!(made.len(), 3);
    world.run_until(100);
    assert_eq!(world.gaps(), []);
}
