//! Which pods leave a node, and in which turn.

use super::*;

#[test]
fn pods_leave_in_their_order_and_daemon_sets_last() {
    let mut world = World::new(&["n1"], &[SURGE]);
    let evict = ("predrain.dev/drain", "evict");
    world.add_neighbour(
        "early",
        "ReplicaSet",
        &[("predrain.dev/drain-order", "-1")],
        |_| {},
    );
    world.add_neighbour(
        "late",
        "ReplicaSet",
        &[("predrain.dev/drain-order", "1")],
        |_| {},
    );
    world.add_neighbour("logs", "DaemonSet", &[evict], |_| {});
    world.add_neighbour("critical", "DaemonSet", &[evict], |pod| pod.critical = true);
    world.add_neighbour("network", "DaemonSet", &[], |pod| pod.is_node_plugin = true);
    world.add_neighbour(
        "static",
        "Node",
        &[("kubernetes.io/config.mirror", "x")],
        |_| {},
    );
    world.add_neighbour(
        "skipped",
        "ReplicaSet",
        &[("predrain.dev/drain", "skip")],
        |_| {},
    );
    world.policy.drain.daemon_sets = true;
    let world = world.after(drain(), 60);
    assert_eq!(
        world.story("evict"),
        "0: evict early, 10: evict old1, 12: evict late, 14: evict logs, 16: evict critical"
    );
    assert_eq!(world.phase(), Phase::Drained);
}

#[test]
fn a_daemon_set_pod_is_awaited_for_half_an_hour() {
    let mut world = World::new(&["n2"], &[]);
    let evict = ("predrain.dev/drain", "evict");
    world.add_neighbour("logs", "DaemonSet", &[evict], |_| {});
    world.add_neighbour("critical", "DaemonSet", &[evict], |pod| pod.critical = true);
    world.edit_pod("logs", |pod| pod.meta.deleting = Some(World::at(1800)));
    let mut world = world.after(drain(), 1799);
    assert_eq!(
        (world.moves(), world.phase()),
        (String::new(), Phase::Draining)
    );
    world.run_until(1900);
    assert_eq!(
        (world.moves(), world.phase()),
        ("1800: evict critical".into(), Phase::Drained)
    );
}

#[test]
fn a_pod_that_tolerates_the_taint_is_evicted_once() {
    let mut world = World::new(&["n2"], &[]);
    let add = |world: &mut World, name| {
        world.add_neighbour(
            name,
            "DaemonSet",
            &[("predrain.dev/drain", "evict")],
            |pod| pod.tolerates_draining = true,
        )
    };
    add(&mut world, "first");
    let mut world = world.after(drain(), 1);
    add(&mut world, "second");
    world.edit_pod("second", |pod| pod.meta.created = World::at(1));
    world.run_until(60);
    assert_eq!(
        (world.moves(), world.phase()),
        ("0: evict first".into(), Phase::Drained)
    );
}

#[test]
fn a_pod_that_outstays_its_grace_period_holds_up_no_later_one() {
    let mut world = World::new(&["n2"], &[]);
    world.add_neighbour("finalized", "ReplicaSet", &[], |_| {});
    world.add_neighbour(
        "late",
        "ReplicaSet",
        &[("predrain.dev/drain-order", "1")],
        |_| {},
    );
    world.edit_pod("finalized", |pod| pod.meta.deleting = Some(World::at(5)));
    world.interrupt("notice", drain());
    for second in 0..40 {
        world.now = World::at(second);
        world.run_predrain();
    }
    assert_eq!(world.moves(), "35: evict late");
    assert_eq!(
        world.waiting(),
        [("finalized", "Removal"), ("late", "Shutdown")]
    );
}

#[test]
fn the_last_room_goes_to_the_pod_whose_turn_is_first() {
    let mut world = World::new(&["n1"], &[SURGE, SCALE]);
    world.policy.limits.extra_pods = 1;
    // It comes before web by name, and after it in the drain order.
    let later = Workload {
        meta: world.meta("ns", "later"),
        controller: None,
        ..world.workload("web-v1").clone()
    };
    world.put_workload(later);
    world.add_neighbour(
        "later",
        "ReplicaSet",
        &[
            ("predrain.dev/surge", "true"),
            ("predrain.dev/drain-order", "1"),
            ("predrain.dev/strategy", "scale"),
        ],
        |_| {},
    );
    world.interrupt("notice", drain());
    world.catch_up();
    let limited = |world: &World, name: &str| {
        let plan =
            crate::planner::plan(&world.cache, &world.leader.memory, &world.policy, world.now);
        plan.changes.iter().any(|change| {
            matches!(&change.request, Request::SaveSurge(surge) if surge.spec.workload.name == name && surge.spec.scale.is_none())
        })
    };
    assert_eq!(
        (limited(&world, "web"), limited(&world, "later")),
        (false, true)
    );
}

#[test]
fn a_critical_pod_outlasts_those_that_may_need_it_unless_it_states_its_order() {
    let mut world = World::new(&["n1"], &[SURGE]);
    world.add_neighbour("mounts", "ReplicaSet", &[], |pod| pod.critical = true);
    world.add_neighbour(
        "logs",
        "DaemonSet",
        &[("predrain.dev/drain", "evict")],
        |_| {},
    );
    world.add_neighbour(
        "first",
        "ReplicaSet",
        &[("predrain.dev/drain-order", "-1")],
        |pod| pod.critical = true,
    );
    assert_eq!(
        world.after(drain(), 60).story("evict"),
        "0: evict first, 10: evict old1, 12: evict logs, 14: evict mounts"
    );
}

#[test]
fn a_timeout_ends_the_wait_for_a_turn_but_not_what_only_a_deadline_ends() {
    let (later, timeout) = (
        ("predrain.dev/drain-order", "1"),
        ("predrain.dev/timeout", "5s"),
    );
    let mut world = World::new(&["n2"], &[]);
    world.add_neighbour(
        "job",
        "Job",
        &[("predrain.dev/drain", "wait-completed"), timeout],
        |_| {},
    );
    world.add_neighbour(
        "asks",
        "ReplicaSet",
        &[("karpenter.sh/do-not-disrupt", "true"), timeout],
        |_| {},
    );
    world.add_neighbour("impatient", "ReplicaSet", &[later, timeout], |_| {});
    world.add_neighbour("patient", "ReplicaSet", &[later], |_| {});
    assert_eq!(world.after(drain(), 1000).moves(), "5: evict impatient");
}

#[test]
fn a_tolerant_pod_that_the_cache_had_missed_is_moved_and_a_later_one_is_named() {
    let mut world = World::new(&["n2"], &[]).after(drain(), 0);
    for (name, created) in [("missed", -1), ("later", 0)] {
        world.add_neighbour(name, "ReplicaSet", &[], |pod| pod.tolerates_draining = true);
        world.edit_pod(name, |pod| pod.meta.created = World::at(created));
    }
    world.run_until(60);
    assert_eq!(
        (world.moves(), world.phase()),
        ("0: evict missed".into(), Phase::Drained)
    );
    let status = world
        .truth
        .interruptions
        .iter()
        .next()
        .unwrap()
        .status
        .as_ref()
        .unwrap();
    assert!(status.message.ends_with(": ns/later"), "{}", status.message);
}
