//! A hint moves what a notice would not suffice for, and costs nothing else. A notice leaves these pods 15 s.

use super::*;
use crate::{app::Kind, time::HumanDuration};

fn hint(node: &str) -> Value {
    json!({"nodeName": node, "cause": "Rebalance", "action": "prepare"})
}

/// `web` starts in 150 s and `api` in 10 s. `db` has not opted in.
fn cluster(kind: Kind) -> World {
    let mut world = World::of(kind, &["n1"], &[SURGE]);
    world.start_up = Some(Duration::from_secs(150));
    world.measure_pods_of(0, Some(150));
    world.add_app("api", Kind::Deployment, &["n1"], &[SURGE]);
    world.add_app("db", Kind::Deployment, &["n1"], &[]);
    world
}

fn decisions(world: &World, name: &str) -> Vec<String> {
    let status = world
        .truth
        .interruptions
        .named("", name)
        .unwrap()
        .status
        .iter();
    status
        .flat_map(|it| &it.prepared)
        .map(ToString::to_string)
        .collect()
}

#[test]
fn only_what_a_notice_would_not_suffice_for_moves() {
    let world = cluster(Kind::Deployment).after(hint("n1"), 2000);
    assert_eq!(
        world.story("close open evict"),
        "0: close n1, 150: evict old1, 1800: open n1"
    );
    assert_eq!(
        decisions(&world, "notice"),
        [
            "Deployment ns/api stays, as it starts in 10 s, and a notice would leave it 15 s",
            "Deployment ns/web moves now, as it starts in 150 s, and a notice would leave it 15 s",
        ]
    );
    world.assert_no_trace();
}

#[test]
fn it_goes_by_the_nodes_cloud() {
    for (provider, story) in [
        ("aws:///a/i-1", "150: evict old1"),
        ("gce://a/b/c", "10: evict api-old1, 150: evict old1"),
    ] {
        let world = cluster(Kind::Deployment)
            .with(|it| it.edit_node("n1", |node| node.provider_id = provider.into()));
        assert_eq!(world.after(hint("n1"), 300).story("evict"), story);
    }
}

#[test]
fn a_prepared_node_is_never_called_drained() {
    let world = World::new(&["n1"], &[SURGE])
        .with(|it| it.edit_node("n1", |node| node.provider_id = "gce:".into()));
    let world = world.after(hint("n1"), 60);
    let status = world
        .truth
        .interruptions
        .named("", "notice")
        .unwrap()
        .status
        .clone()
        .unwrap();
    assert_eq!((status.phase, status.drained_at), (Phase::Pending, None));
    assert_eq!(status.message, "prepared: moved 1 of 1 opted-in workloads");
}

#[test]
fn a_quick_app_with_no_room_moves_once_a_node_comes() {
    let mut world = World::new(&["n1"], &[SURGE]);
    world.size_nodes([2, 0, 0, 0]);
    world.size_app(0, 1);
    let mut world = world.after(hint("n1"), 90);
    assert!(decisions(&world, "notice")[0].contains("moves now, as no other node is sure"));
    world.size_nodes([2, 0, 0, 2]);
    world.run_until(200);
    assert_eq!(world.story("evict"), "100: evict old1");
}

#[test]
fn no_pod_goes_without_a_replacement() {
    let cases: [(_, Edit); 4] = [
        (Kind::Deployment, &|world| world.start_up = None),
        (Kind::Deployment, &|world| world.quota = Some(3)),
        (Kind::StatefulSet, &|_| ()),
        (Kind::Recreate, &|_| ()),
    ];
    for (kind, change) in cases {
        let world = cluster(kind).with(change).after(hint("n1"), 2000);
        assert_eq!(world.story("evict delete"), "", "{kind:?}");
        assert!(!Reason::DIPS.iter().any(|it| world.said(*it)), "{kind:?}");
        world.assert_no_trace();
    }
}

#[test]
fn an_event_says_when_a_move_is_given_up() {
    let world = cluster(Kind::Deployment).with(|world| world.quota = Some(3));
    assert!(world.after(hint("n1"), 2000).said(Reason::NotPrepared));
}

#[test]
fn the_notice_finishes_what_the_hint_began() {
    let mut world = cluster(Kind::Deployment).after(hint("n1"), 140);
    world.interrupt("real", spot(170));
    world.run_until(170);
    assert_eq!(
        world.story("evict"),
        "140: evict db-old1, 150: evict api-old1, 150: evict old1"
    );
    assert!(!Reason::DIPS.iter().any(|it| world.said(*it)));
}

#[test]
fn a_workload_is_not_chased_from_node_to_node() {
    for (second, moves) in [(300, 1), (4000, 2)] {
        let mut world = cluster(Kind::Deployment).after(hint("n1"), second);
        world.interrupt("next", hint("n4"));
        world.run_until(second + 300);
        assert_eq!(world.story("evict").matches("evict").count(), moves);
        assert_eq!(
            decisions(&world, "next")[0].contains("another hint has moved it"),
            moves == 1
        );
    }
}

#[test]
fn another_drainer_is_not_left_waiting_on_a_hint() {
    let mut world = cluster(Kind::Deployment)
        .with(|it| it.start_up = None)
        .after(hint("n1"), 10);
    assert_eq!(world.drainer_evicts("old1", 30), Hold::Unannounced);
    world.run_until(45);
    assert!(world.said(Reason::SurgeTimedOut));
    assert_eq!(world.story("evict"), "", "the drainer may yet call it off");
}

#[test]
fn a_dry_run_says_what_would_move_and_where_not_to() {
    let mut world = cluster(Kind::Deployment);
    world.size_nodes([8; 4]);
    (world.policy.dry_run, world.policy.pools.avoid_for) = (true, HumanDuration::seconds(600));
    let world = world.after(hint("n1"), 200);
    let plan = world
        .truth
        .interruptions
        .named("", "notice")
        .unwrap()
        .status
        .clone()
        .unwrap()
        .plan
        .join("\n");
    for words in [
        "ns/web moves now",
        "ns/api stays",
        "evict it only once it is replaced",
        "Spot nodes of m5 in a: new pods prefer others",
    ] {
        assert!(plan.contains(words), "{words}: {plan}");
    }
    assert_eq!(world.writes, []);
}
