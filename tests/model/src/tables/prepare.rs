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
        "0: close n1, 150: evict old1, 150: open n1"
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
fn a_pod_that_was_waiting_for_a_node_when_the_hint_came_is_not_moved_on() {
    let mut world = World::new(&["n1"], &[SURGE, ("start-up", "50s")]);
    world.size_nodes([1, 0, 0, 0]);
    world.size_app(0, 1);
    world.apply_replicas_of(0, 2);
    world.run_until(2);
    let mut world = world.after(hint("n2"), 5);
    world.size_nodes([1, 1, 0, 0]);
    world.run_until(100);
    assert_eq!(world.ready_pods(), 2);
    assert_eq!(world.story("close evict"), "");
    assert_eq!(decisions(&world, "notice"), [""; 0]);
}

#[test]
fn hints_with_nothing_to_move_close_nothing() {
    let mut world = World::new(&["n1"], &[SURGE]);
    for node in ["n2", "n3", "n4"] {
        world.interrupt(node, hint(node));
    }
    let world = world.after(spot(120), 60);
    assert_eq!(world.story("close evict"), "0: close n1, 10: evict old1");
}

/// `web` is on n1 and `api` on n2. Both start too slowly for a notice.
fn two_slow_apps(sizes: [u32; 4]) -> World {
    let mut world = World::new(&["n1"], &[SURGE]);
    world.add_app("api", Kind::Deployment, &["n2"], &[SURGE]);
    world.size_nodes(sizes);
    for app in 0..2 {
        world.size_app(app, 1);
        world.measure_pods_of(app, Some(50));
        world.apps[app].start_up = Some(Duration::from_secs(50));
    }
    world
}

#[test]
fn a_hint_gives_way_at_once_to_a_pod_that_has_nowhere_else_to_go() {
    // The room is on the closed node, or the hint's replacement has taken it.
    for sizes in [[2, 1, 0, 0], [1, 1, 1, 0]] {
        let mut world = two_slow_apps(sizes).after(hint("n1"), 10);
        world.interrupt(
            "real",
            json!({"nodeName": "n2", "cause": "Preemption", "deadline": World::at(130)}),
        );
        world.run_until(700);
        let story = world.story("close evict");
        let expected =
            ["60", "62"].map(|at| format!("0: close n1, 10: close n2, {at}: evict api-old1"));
        assert!(expected.contains(&story), "{sizes:?}: {story}");
        assert!(decisions(&world, "notice")[0].contains("its move gave way to pod ns/"));
    }
}

#[test]
fn a_hint_gives_its_place_in_a_quota_to_another_owner() {
    let mut world = two_slow_apps([8; 4])
        .with(|it| it.quota = Some(3))
        .after(hint("n1"), 10);
    world.interrupt(
        "real",
        json!({"nodeName": "n2", "cause": "Preemption", "deadline": World::at(130)}),
    );
    world.run_until(200);
    assert!(decisions(&world, "notice")[0].contains("gave way to Deployment ns/api"));
    assert!(
        !Reason::DIPS.iter().any(|it| world.said(*it)),
        "{:?}",
        world.writes
    );
}

#[test]
fn a_hint_does_not_race_an_owner_that_already_waits_for_a_place_in_a_quota() {
    let mut world = two_slow_apps([8; 4]).with(|it| it.quota = Some(2));
    let api = world.app_named("api").unwrap();
    world.apply_replicas_of(api, 2);
    world.run_until(5);
    let mut world = world.after(hint("n1"), 7);
    world.quota = Some(3);
    world.run_until(10);
    assert_eq!(world.pods_of(api).count(), 2);
    assert!(
        decisions(&world, "notice")[0].contains("waiting for a place in its namespace's quota")
    );
}

#[test]
fn nor_one_that_does_not_report_the_refusal() {
    let mut world = two_slow_apps([8; 4]);
    let db = world.add_app("db", Kind::StatefulSet, &["n3"], &[]);
    world.quota = Some(3);
    world.apply_replicas_of(db, 2);
    world.run_until(6);
    let world = world.after(hint("n1"), 8);
    assert!(
        decisions(&world, "notice")[0].contains("waiting for a place in its namespace's quota")
    );
}

#[test]
fn a_job_without_a_pod_keeps_a_hint_from_moving_only_under_a_quota() {
    for (quota, job_lacks_pods, words) in [
        (Some(3), true, "waiting for a place"),
        (Some(3), false, "moves now"),
        (None, true, "moves now"),
    ] {
        let mut world = two_slow_apps([8; 4]).with(|it| it.quota = quota);
        let job = Workload {
            meta: world.meta("ns", "report"),
            job_lacks_pods,
            ..k8s_openapi::api::batch::v1::Job::default().into()
        };
        world.put_workload(job);
        world.run_until(6);
        let decided = decisions(&world.after(hint("n1"), 8), "notice");
        assert!(
            decided[0].contains(words),
            "{quota:?}, {job_lacks_pods}: {decided:?}"
        );
    }
}

#[test]
fn a_hint_gives_its_place_in_a_quota_to_a_stateful_set() {
    let mut world = two_slow_apps([8; 4]);
    let db = world.add_app("db", Kind::StatefulSet, &["n3"], &[]);
    let mut world = world.with(|it| it.quota = Some(4)).after(hint("n1"), 10);
    world.apply_replicas_of(db, 2);
    world.run_until(30);
    assert!(decisions(&world, "notice")[0].contains("gave way to StatefulSet ns/db"));
}

#[test]
fn a_hint_moves_nothing_that_could_preempt_or_come_back() {
    let outranking: Edit = &|world| {
        let high = std::sync::Arc::new(crate::snapshot::Placement {
            priority: 1000,
            ..Default::default()
        });
        world.edit_pods_of(0, |pod| pod.placement = high.clone());
    };
    let tolerant: Edit = &|world| world.edit_pods_of(0, |pod| pod.tolerates_draining = true);
    for (change, sizes, words) in [
        (outranking, [1, 1, 0, 0], "could preempt another pod"),
        (outranking, [1, 1, 1, 0], "moves now"),
        (tolerant, [8; 4], "tolerates the cordon"),
    ] {
        let world = two_slow_apps(sizes).with(change).after(hint("n1"), 5);
        assert!(decisions(&world, "notice")[0].contains(words), "{words}");
    }
}

#[test]
fn hints_take_the_places_that_drains_leave() {
    let mut world = two_slow_apps([8; 4]);
    world.policy.limits.concurrent_drains = 1;
    world.interrupt("second", hint("n2"));
    let world = world.after(hint("n1"), 200);
    assert_eq!(
        world.story("close evict"),
        "0: close n1, 50: evict old1, 50: close n2, 100: evict api-old1"
    );

    let mut world = two_slow_apps([8; 4]);
    world.policy.limits.concurrent_drains = 1;
    let mut world = world.after(hint("n1"), 10);
    world.interrupt("real", json!({"nodeName": "n2", "cause": "Drain"}));
    world.run_until(70);
    assert!(
        world
            .story("close evict")
            .starts_with("0: close n1, 10: close n2, 60: evict api-old1")
    );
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
fn a_move_that_is_given_up_gets_an_event_and_opens_the_node() {
    let world = cluster(Kind::Deployment).with(|world| world.quota = Some(3));
    let world = world.after(hint("n1"), 2000);
    assert!(world.said(Reason::NotPrepared));
    assert_eq!(world.story("close open"), "0: close n1, 10: open n1");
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
        "Spot nodes of m5 in a: successors prefer others",
    ] {
        assert!(plan.contains(words), "{words}: {plan}");
    }
    assert_eq!(world.writes, []);
}
