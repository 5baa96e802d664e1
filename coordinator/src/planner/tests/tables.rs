//! What predrain writes, and in which second, case by case. Pods take 10 s to start and 2 s to stop.

use std::time::Duration;

use serde_json::{Value, json};

use super::world::{World, owner};
use crate::{
    api::{Phase, marks},
    planner::{Hold, Reason, Request, hold},
    snapshot::{Amount, BudgetRule, Labels, Pod, PodState},
};

const SURGE: (&str, &str) = ("surge", "true");

fn spot(seconds: i64) -> Value {
    json!({"nodeName": "n1", "cause": "Preemption", "deadline": World::at(seconds)})
}

fn drain() -> Value {
    json!({"nodeName": "n1", "cause": "Drain"})
}

impl World {
    fn after(mut self, notice: Value, seconds: i64) -> Self {
        self.interrupt("notice", notice);
        self.run_until(seconds);
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// The writes that begin with one of these words.
    fn story(&self, verbs: &str) -> String {
        let told =
            self.writes.iter().filter(|(_, write)| verbs.split(' ').any(|verb| write.starts_with(verb)));
        told.map(|(second, write)| format!("{second}: {write}")).collect::<Vec<_>>().join(", ")
    }

    fn moves(&self) -> String {
        self.story("scale detach reattach evict delete")
    }

    fn phase(&self) -> Phase {
        self.truth.interruptions.named("", "notice").unwrap().phase()
    }

    fn add_neighbour(
        &mut self,
        name: &str,
        kind: &str,
        annotations: &[(&str, &str)],
        edit: impl FnOnce(&mut Pod),
    ) {
        let annotations: Labels = annotations.iter().copied().collect();
        let mut pod = Pod {
            controller: Some(owner(kind, name)),
            annotations,
            grace: Duration::from_secs(5),
            ..Pod::default()
        };
        edit(&mut pod);
        self.add_running_pod(name, "n1", pod);
    }
}

#[test]
fn the_main_job() {
    let world = World::new(&["n1"], &[SURGE]).after(spot(120), 60);
    assert_eq!(world.story(""), "0: close n1, 0: tell old1, 0: scale 2, 10: evict old1, 10: scale 1");
    assert_eq!(world.phase(), Phase::Drained);
    assert_eq!(
        world.truth.interruptions.iter().next().unwrap().status.as_ref().unwrap().seconds_to_spare,
        Some(108)
    );
}

#[test]
fn annotations_shape_the_surge() {
    type Case<'a> = (&'a [&'a str], &'a [(&'a str, &'a str)], i64, &'a str);
    let cases: [Case; 6] = [
        (&["n1"], &[], 120, "0: evict old1"),
        (&["n1"], &[SURGE, ("strategy", "detach")], 120, "0: detach old1, 10: evict old1"),
        (
            &["n1", "n1", "n2"],
            &[SURGE],
            120,
            "0: scale 5, 10: evict old1, 10: scale 4, 10: evict old2, 10: scale 3",
        ),
        (&["n1", "n1"], &[("surge", "1")], 120, "0: scale 3, 10: evict old1, 20: evict old2, 20: scale 2"),
        // Two waves would not fit before the cut-off at 17 s.
        (
            &["n1", "n1"],
            &[("surge", "1")],
            30,
            "0: scale 4, 10: evict old1, 10: scale 3, 10: evict old2, 10: scale 2",
        ),
        (&["n1"], &[SURGE, ("timeout", "4s")], 120, "0: scale 2, 4: evict old1, 4: scale 1"),
    ];
    for (nodes, annotations, notice, story) in cases {
        let told = World::new(nodes, annotations).after(spot(notice), 100).moves();
        assert_eq!(told, story, "{annotations:?}");
    }
}

#[test]
fn the_cut_off_leaves_each_pod_its_reserve() {
    // Notice, grace period, its value before injection, shutdown-time, and the second of the eviction.
    let cases = [
        (120, 30, None, None, 87),
        (30, 30, None, None, 17),
        (30, 33, Some("30"), None, 17),
        (120, 60, None, None, 57),
        (30, 25, None, None, 2),
        (120, 60, None, Some("10s"), 107),
        (0, 30, None, None, 0),
        (-5, 30, None, None, 0),
    ];
    for (notice, grace, before_injection, shutdown_time, second) in cases {
        let annotations: Vec<_> =
            [SURGE].into_iter().chain(shutdown_time.map(|time| ("shutdown-time", time))).collect();
        let mut world = World::new(&["n1"], &annotations);
        world.start_up = None;
        world.edit_pod("old1", |pod| {
            pod.grace = Duration::from_secs(grace);
            pod.annotations =
                before_injection.map(|seconds| (marks::TEMPLATE_GRACE_PERIOD, seconds)).into_iter().collect();
        });
        let world = world.after(spot(notice), 200);
        assert_eq!(
            world.story("evict"),
            format!("{second}: evict old1"),
            "{notice} s of notice, {grace} s of grace"
        );
        let status = world.truth.interruptions.iter().next().unwrap().status.clone().unwrap();
        assert_eq!(status.dips, ["Deployment ns/web: CutOffReached"]);
    }
}

#[test]
fn a_replacement_that_is_starting_is_kept() {
    let world = World::new(&["n1"], &[SURGE])
        .with(|world| world.start_up = Some(Duration::from_secs(60)))
        .after(spot(30), 60);
    assert_eq!(world.moves(), "0: scale 2, 17: evict old1, 17: scale 1");
    assert_eq!(world.ready_pods(), 1, "the pod that began at 0 s is Ready at 60 s");
}

#[test]
fn a_replica_set_that_lags_never_costs_the_replacement() {
    let mut world = World::new(&["n1"], &[SURGE]).after(drain(), 9);
    world.now = World::at(10);
    world.run_nodes();
    world.inform_replica_set();
    for _ in 0..100 {
        world.cache.pods = world.truth.pods.clone();
        world.startable().iter().for_each(|change| world.submit(change, true));
        world.run_deployment();
        world.run_replica_set();
    }
    assert_eq!(world.moves(), "0: scale 2, 10: evict old1");
    world.settle();
    assert_eq!((world.workload("web").replicas, world.ready_pods()), (1, 1));
}

#[test]
fn a_budget_is_overridden_only_on_request_and_for_a_fatal_deadline() {
    for (on_deadline, cause, deleted) in
        [("delete", "Preemption", "87: delete old1"), ("delete", "Drain", ""), ("evict", "Preemption", "")]
    {
        let mut world = World::new(&["n1"], &[("on-deadline", on_deadline)]);
        world.add_budget(BudgetRule::MinAvailable(Amount::Count(1)));
        let world = world.after(json!({"nodeName": "n1", "cause": cause, "deadline": World::at(120)}), 130);
        assert_eq!(world.moves(), deleted);
        assert_eq!(world.phase(), if deleted.is_empty() { Phase::Missed } else { Phase::Drained });
    }
}

#[test]
fn a_full_quota_is_undone_before_the_eviction() {
    for (strategy, story) in [
        ("scale", "0: scale 2, 0: scale 1, 0: evict old1"),
        ("detach", "0: detach old1, 0: reattach old1, 0: evict old1"),
    ] {
        let world = World::new(&["n1"], &[SURGE, ("strategy", strategy)])
            .with(|world| world.quota = Some(1))
            .after(drain(), 60);
        assert_eq!(world.moves(), story);
        assert!(world.said(Reason::SurgeAbandoned));
    }
}

#[test]
fn a_quota_with_room_for_one_goes_in_waves() {
    let world = World::new(&["n1", "n1"], &[SURGE]).with(|world| world.quota = Some(3)).after(drain(), 60);
    assert_eq!(world.story("evict"), "10: evict old1, 22: evict old2");
}

#[test]
fn pods_that_were_unready_before_are_not_waited_for() {
    let mut world = World::new(&["n1", "n2"], &[SURGE]);
    world.edit_pod("old2", |pod| pod.state = PodState::Unready);
    world.floor = 1;
    assert_eq!(world.after(drain(), 60).story("evict"), "10: evict old1");
}

#[test]
fn a_canary_does_not_stand_in_for_a_stable_pod() {
    let mut world = World::new(&["n1"], &[SURGE]);
    let canary =
        crate::snapshot::Workload { meta: world.meta("ns", "web-v2"), ..world.workload("web-v1").clone() };
    world.put_workload(canary);
    world.add_running_pod(
        "canary",
        "n2",
        Pod { controller: Some(owner("ReplicaSet", "web-v2")), ..Pod::default() },
    );
    assert_eq!(world.after(drain(), 60).moves(), "0: detach old1, 10: evict old1");
}

#[test]
fn the_policy_decides_what_a_cause_leads_to() {
    let week = 7 * 24 * 3600;
    for (cause, deadline, action, story) in [
        ("Freeze", Some(30), None, "0: tell old1, 1830: untell old1"),
        ("Rebalance", None, None, "0: tell old1, 1800: untell old1"),
        ("Rebalance", None, Some("drain"), "0: close n1, 0: tell old1, 10: evict old1, 1800: open n1"),
        ("Maintenance", Some(week), None, "603900: close n1, 603900: tell old1, 603910: evict old1"),
        ("Reboot", Some(300), None, "0: close n1, 0: tell old1, 10: evict old1"),
        ("Preemption", Some(120), Some("ignore"), ""),
        ("Drain", None, Some("cordon"), "0: close n1, 0: tell old1"),
    ] {
        let notice =
            json!({"nodeName": "n1", "cause": cause, "deadline": deadline.map(World::at), "action": action});
        assert_eq!(
            World::new(&["n1"], &[SURGE]).after(notice, week).story("close open tell untell evict"),
            story,
            "{cause}"
        );
    }
}

#[test]
fn the_lead_grows_with_what_the_pods_need() {
    let notice = json!({"nodeName": "n1", "cause": "Maintenance", "deadline": World::at(10_000)});
    let world = World::new(&["n1"], &[("shutdown-time", "30m")]).after(notice, 9000);
    assert_eq!(world.story(""), "8197: close n1, 8197: evict old1");
}

#[test]
fn a_restart_ends_a_reboot_but_not_a_drain() {
    for (cause, phase) in [("Reboot", Phase::Ended), ("Drain", Phase::Drained)] {
        let mut world = World::new(&["n1"], &[])
            .after(json!({"nodeName": "n1", "cause": cause, "deadline": World::at(300)}), 60);
        world.edit_node("n1", |node| node.boot_id = "second".into());
        world.settle();
        assert_eq!(
            (world.phase(), world.truth.node("n1").unwrap().unschedulable),
            (phase, phase != Phase::Ended)
        );
    }
}

#[test]
fn ended_interruptions_are_kept_for_a_day() {
    let mut world = World::new(&["n1"], &[]).after(json!({"nodeName": "n9", "cause": "Drain"}), 24 * 3600);
    assert_eq!((world.phase(), world.story("")), (Phase::Ended, String::new()));
    world.run_until(24 * 3600 + 10);
    assert_eq!(world.truth.interruptions.iter().count(), 0);
}

#[test]
fn pods_leave_in_their_order_and_daemon_sets_last() {
    let mut world = World::new(&["n1"], &[SURGE]);
    let evict = ("predrain.dev/drain", "evict");
    world.add_neighbour("early", "ReplicaSet", &[("predrain.dev/drain-order", "-1")], |_| {});
    world.add_neighbour("late", "ReplicaSet", &[("predrain.dev/drain-order", "1")], |_| {});
    world.add_neighbour("logs", "DaemonSet", &[evict], |_| {});
    world.add_neighbour("critical", "DaemonSet", &[evict], |pod| pod.critical = true);
    world.add_neighbour("network", "DaemonSet", &[], |pod| pod.plumbing = true);
    world.add_neighbour("static", "Node", &[("kubernetes.io/config.mirror", "x")], |_| {});
    world.add_neighbour("skipped", "ReplicaSet", &[("predrain.dev/drain", "skip")], |_| {});
    world.config.drain.daemon_sets = true;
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
    assert_eq!((world.moves(), world.phase()), (String::new(), Phase::Draining));
    world.run_until(1900);
    assert_eq!((world.moves(), world.phase()), ("1800: evict critical".into(), Phase::Drained));
}

#[test]
fn pods_that_ask_to_stay_do_so_until_their_cut_off() {
    for annotation in [("predrain.dev/drain", "wait-completed"), ("karpenter.sh/do-not-disrupt", "true")] {
        let mut world = World::new(&["n2"], &[]);
        world.add_neighbour("stays", "Job", &[annotation], |_| {});
        assert_eq!(world.after(spot(120), 200).moves(), "112: evict stays");
    }
}

#[test]
fn a_pod_that_tolerates_the_taint_is_evicted_once() {
    let mut world = World::new(&["n2"], &[]);
    let add = |world: &mut World, name| {
        world.add_neighbour(name, "DaemonSet", &[("predrain.dev/drain", "evict")], |pod| {
            pod.tolerates_draining = true
        })
    };
    add(&mut world, "first");
    let mut world = world.after(drain(), 1);
    add(&mut world, "second");
    world.run_until(60);
    assert_eq!((world.moves(), world.phase()), ("0: evict first".into(), Phase::Drained));
}

#[test]
fn eviction_waits_for_the_hook_until_the_cut_off() {
    let mut world = World::new(&["n1"], &[SURGE]);
    world.edit_pod("old1", |pod| pod.hook_port = Some(9797));
    world.hooks_answer = false;
    let world = world.after(spot(120), 200);
    assert_eq!(world.story("evict"), "87: evict old1");
    assert!(world.said(Reason::HookNotReady) && !world.said(Reason::CutOffReached));
}

#[test]
fn another_drainer_is_held_until_the_replacement_is_ready() {
    let held = |world: &World| {
        hold(&world.cache, &world.config, world.now, world.cache.pods.named("ns", "old1").unwrap())
    };
    assert_eq!(held(&World::new(&["n1"], &[])), Hold::None);
    let world = World::new(&["n1"], &[SURGE]);
    assert_eq!(held(&world), Hold::Unannounced);
    let pod = json!({"namespace": "ns", "name": "old1", "uid": "old1"});
    let mut world =
        world.after(json!({"nodeName": "n1", "cause": "Drain", "action": "surge", "pod": pod}), 5);
    assert!(matches!(held(&world), Hold::Waiting(message) if message.contains("to be Ready")));
    world.run_until(10);
    assert_eq!((held(&world), world.story("")), (Hold::None, "0: tell old1, 0: scale 2".into()));
}

#[test]
fn a_dry_run_writes_the_plan_and_nothing_else() {
    let mut world = World::new(&["n1"], &[SURGE]).with(|world| world.config.dry_run = true);
    world.interrupt("notice", spot(120));
    world.catch_up();
    let plan = world.plan();
    let [change] = &plan.changes[..] else { panic!("{plan:?}") };
    let Request::SaveStatus { status, .. } = &change.request else { panic!("{plan:?}") };
    assert!(
        status.plan[1].contains("Pod ns/old1 of Deployment web: tell it; surge by scale"),
        "{:?}",
        status.plan
    );
    world.run_until(200);
    assert_eq!((world.story(""), world.notes), (String::new(), vec![]));
}

#[test]
fn winding_down_undoes_everything() {
    for strategy in ["scale", "detach"] {
        let mut world = World::new(&["n1"], &[SURGE, ("strategy", strategy)]).after(drain(), 5);
        world.config.winding_down = true;
        world.run_until(8);
        world.assert_no_trace();
        assert_eq!(world.active_pods().map(Pod::name).collect::<Vec<_>>(), ["old1"]);
    }
}

#[test]
fn a_surge_ends_at_its_age_limit() {
    let mut world = World::new(&["n1"], &[SURGE, ("timeout", "5h")])
        .with(|world| world.start_up = None)
        .after(drain(), 4000);
    assert_eq!(world.moves(), "0: scale 2, 3600: scale 1, 3600: evict old1");
    assert!(world.plan().changes.is_empty() && world.said(Reason::SurgeAbandoned));
}

#[test]
fn a_record_that_lingers_does_not_age_the_next_surge() {
    let mut world = World::new(&["n1", "n2"], &[SURGE, ("strategy", "detach")]).after(drain(), 11);
    world.edit_pod("old1", |pod| pod.meta.deleting = Some(World::at(100_000)));
    world.run_until(5000);
    world.interrupt("later", json!({"nodeName": "n2", "cause": "Drain"}));
    world.run_until(6000);
    assert_eq!(world.story("evict"), "10: evict old1, 5010: evict old2");
}

#[test]
fn an_owner_who_applies_the_surged_count_keeps_it() {
    let mut world = World::new(&["n1"], &[SURGE]).after(drain(), 5);
    world.edit_interruption("notice", |spec| spec.withdrawn = true);
    world.catch_up();
    // The step down is recorded, and the owner gets in before it is written.
    while world.truth.surges.iter().all(|surge| surge.spec.scale.as_ref().unwrap().next_extra.is_none()) {
        world.startable().iter().for_each(|change| world.submit(change, true));
    }
    world.apply_replicas(2);
    world.run_until(60);
    world.assert_no_trace();
}

#[test]
fn scaling_down_past_an_unready_pod_makes_no_ready_one_spare() {
    let mut world = World::new(&["n1", "n1", "n2"], &[SURGE, ("strategy", "detach")]);
    world.edit_pod("old3", |pod| pod.state = PodState::Unready);
    world.floor = 2;
    let mut world = world.after(drain(), 1);
    world.apply_replicas(2);
    world.run_until(60);
    assert!(world.story("evict").starts_with("10: "), "{}", world.moves());
}

#[test]
fn a_pod_that_is_out_of_time_goes_and_a_replacement_that_failed_unheard_is_reported() {
    for fails in [false, true] {
        let mut world = World::new(&["n1"], &[SURGE]).with(|world| {
            world.edit_pod("old1", |pod| pod.hook_port = Some(9797));
            world.hooks_answer = false;
        });
        world = world.after(spot(120), 86);
        let replacement = world.active_pods().find(|pod| pod.name() != "old1").unwrap().name().to_owned();
        if fails {
            world.edit_pod(&replacement, |pod| pod.state = PodState::Unready);
        }
        world.now = World::at(87);
        for change in world.startable() {
            world.submit(&change, true);
        }
        assert_eq!(world.moves(), "0: scale 2, 87: evict old1");
        assert_eq!(world.said(Reason::CutOffReached), fails);
    }
}

#[test]
fn a_controller_manager_that_is_behind_is_waited_for() {
    let mut world = World::new(&["n1"], &[SURGE]);
    world.interrupt("notice", spot(120));
    for second in 0..40 {
        world.now = World::at(second);
        world.catch_up();
        for change in world.startable() {
            world.submit(&change, true);
        }
    }
    world.run_until(60);
    assert_eq!(world.moves(), "1: scale 2, 49: evict old1, 49: scale 1");
}

#[test]
fn a_pod_that_turned_ready_unheard_is_replaced_first() {
    let mut world = World::new(&["n1"], &[SURGE]);
    world.edit_pod("old1", |pod| pod.state = PodState::Unready);
    world.interrupt("notice", spot(120));
    world.catch_up();
    world.startable().iter().for_each(|change| world.submit(change, true));
    world.edit_pod("old1", |pod| pod.state = PodState::Ready { since: World::at(0) });
    let evictions =
        world.startable().into_iter().filter(|change| matches!(change.request, Request::Evict(_)));
    assert_eq!(evictions.map(|change| world.submit(&change, true)).count(), 1);
    world.run_until(60);
    assert_eq!(world.moves(), "0: scale 2, 10: evict old1, 10: scale 1");
}

#[test]
fn a_node_that_is_deleted_before_its_pods_does_not_cost_the_replacement() {
    for (strategy, story) in
        [("scale", "0: scale 2, 4: evict old1, 4: scale 1"), ("detach", "0: detach old1, 4: evict old1")]
    {
        let mut world = World::new(&["n1"], &[SURGE, ("strategy", strategy)]).after(spot(120), 4);
        let node = world.truth.node("n1").unwrap().meta.clone();
        world.truth.nodes.remove(&node.key, &node.uid);
        world.run_until(10);
        assert_eq!((world.moves().as_str(), world.ready_pods()), (story, 1));
        world.run_until(60);
        world.assert_no_trace();
    }
}

#[test]
fn a_dip_reaches_the_status_although_the_eviction_goes_first() {
    let mut world = World::new(&["n1"], &[SURGE]).with(|world| world.start_up = None).after(spot(120), 86);
    world.now = World::at(87);
    let eviction = world.startable().into_iter().find(|change| matches!(change.request, Request::Evict(_)));
    world.submit(&eviction.unwrap(), true);
    world.run_until(100);
    let status = world.truth.interruptions.iter().next().unwrap().status.as_ref().unwrap();
    assert_eq!(status.dips, ["Deployment ns/web: CutOffReached"]);
    assert_eq!(world.cache.unsaved_dips, []);
}
