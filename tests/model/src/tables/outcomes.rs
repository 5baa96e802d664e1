//! What is recorded of each workload. A pod that is stopping serves until it is gone.

use super::*;
use crate::{
    api::{OutageCause, WorkloadOutcome},
    app::Kind,
    snapshot::DEFAULT_GRACE,
    time::Moment,
};

const OPT_IN: &str = "predrain.dev/surge: \"true\"";
const SECOND_REPLICA: &str = "replicas: 2, on different nodes";

impl World {
    fn outcome(&self, name: &str) -> &WorkloadOutcome {
        let outcomes = &self.status_of("notice").outcomes;
        outcomes.iter().find(|it| it.name == name).unwrap()
    }

    /// The final seconds down and short of `web`, and their cause.
    fn figures(&self) -> (u32, u32, Option<OutageCause>) {
        let outcome = self.outcome("web");
        assert_eq!(outcome.counting, None);
        (outcome.seconds_down, outcome.seconds_short, outcome.cause())
    }

    fn remedies(&self) -> &[String] {
        &self.outcome("web").outage.as_ref().unwrap().remedies
    }

    fn starting_in(self, seconds: u64) -> Self {
        self.with(|world| world.start_up = Some(Duration::from_secs(seconds)))
    }

    fn cordon_the_others(&mut self, cordoned: bool) {
        for name in ["n2", "n3", "n4"] {
            self.edit_node(name, |node| node.unschedulable = cordoned);
        }
    }

    /// The next leader comes at this second, and Kubernetes goes on meanwhile.
    fn go_without_leader_until(&mut self, second: i64) {
        self.change_leader();
        while self.second() < second {
            self.now = World::at(self.second() + 1);
            (0..3).for_each(|_| self.run_kubernetes());
        }
    }

    /// As Kubernetes does once the node has been silent for long enough.
    fn miss_node(&mut self) {
        let now = Some(self.now);
        self.edit_node("n1", |node| {
            (node.ready, node.is_silent, node.ready_changed) = (false, true, now)
        });
    }
}

#[test]
fn each_workload_gets_its_seconds_its_cause_and_a_remedy() {
    use Kind::*;
    use OutageCause::*;
    let timeout = [SURGE, ("timeout", "4s")];
    #[rustfmt::skip]
    let cases: [(_, &[_], &[_], _, &[_]); 7] = [
        (Deployment, &["n1"], &[SURGE], (0, 0, None), &[]),
        (Deployment, &["n1"], &[], (8, 10, Some(NotOptedIn)), &[OPT_IN]),
        (Deployment, &["n1", "n2"], &[], (0, 10, Some(NotOptedIn)), &[OPT_IN]),
        (Deployment, &["n1"], &timeout, (4, 6, Some(SurgeTimedOut)), &["predrain.dev/timeout: 24s"]),
        (Recreate, &["n1"], &[SURGE], (8, 10, Some(NotSurged)), &[SECOND_REPLICA]),
        (StatefulSet, &["n1"], &[], (10, 12, Some(NotSurged)), &[SECOND_REPLICA]),
        (StatefulSet, &["n1", "n2"], &[], (0, 12, Some(NotSurged)), &[]),
    ];
    for (kind, nodes, annotations, figures, remedies) in cases {
        let world = World::of(kind, nodes, annotations).after(spot(120), 60);
        assert_eq!(world.figures(), figures, "{kind:?} on {nodes:?}");
        let found = world
            .outcome("web")
            .outage
            .iter()
            .flat_map(|it| &it.remedies);
        assert_eq!(Vec::from_iter(found), remedies, "{kind:?} on {nodes:?}");
    }
}

#[test]
fn the_shutdown_time_that_is_advised_would_have_lost_nothing() {
    let run = |annotations: &[_]| {
        World::new(&["n1"], annotations)
            .starting_in(109)
            .with(|it| it.measure_pods_of(0, Some(109)))
            .after(spot(120), 200)
    };
    let world = run(&[SURGE]);
    assert_eq!(world.figures(), (20, 22, Some(OutageCause::CutOffReached)));
    assert_eq!(
        world.outcome("web").to_string(),
        "Deployment ns/web was DOWN for 20 s. Its cut-off came before its replacement was Ready. Its replacement spent \
         0 s waiting for a node, 0 s waiting for its images, volumes and network, and 109 s starting. To avoid it: predrain.dev/shutdown-time: 5s"
    );
    assert_eq!(
        run(&[]).remedies(),
        [OPT_IN, "predrain.dev/shutdown-time: 5s"]
    );
    assert_eq!(
        run(&[SURGE, ("shutdown-time", "5s")]).figures(),
        (0, 0, None)
    );
}

#[test]
fn a_wait_for_a_node_or_an_image_calls_for_headroom() {
    let mut world = World::new(&["n1"], &[SURGE]).starting_in(20);
    world.cordon_the_others(true);
    let mut world = world.after(spot(30), 40);
    let so_far = world.outcome("web");
    assert!(so_far.is_down() && so_far.seconds_down >= 10, "{so_far}");
    world.cordon_the_others(false);
    world.settle();
    let replacement = world.active_pods().next().unwrap().name().to_owned();
    world.edit_pod(&replacement, |pod| {
        pod.start_times.seconds_pulling = Some(12)
    });
    world.run_until(100);
    let outage = world.outcome("web").outage.as_ref().unwrap();
    assert_eq!(
        (
            outage.seconds_waiting_for_node,
            outage.seconds_pulling,
            outage.seconds_starting
        ),
        (40, 12, 8)
    );
    assert_eq!(outage.remedies, ["headroom.enabled: true"]);
}

#[test]
fn a_slow_start_calls_for_the_hint_that_was_given_or_a_boost_or_else_a_second_replica() {
    for (has_hint, has_cpu_limit, remedy) in [
        (true, true, "policy.rebalance.action: prepare"),
        (false, true, "predrain.dev/boost: 4x"),
        (false, false, SECOND_REPLICA),
    ] {
        let mut world = World::new(&["n1"], &[SURGE]).starting_in(150);
        if has_cpu_limit {
            world.size_app(0, 0);
        }
        if has_hint {
            world.interrupt("hint", json!({"nodeName": "n1", "cause": "Rebalance"}));
        }
        world.run_until(100);
        let world = world.after(spot(220), 300);
        let [found] = world.remedies() else {
            panic!("{}", world.outcome("web"))
        };
        assert!(found.starts_with(remedy), "{found}");
    }
}

#[test]
fn a_setting_that_was_in_force_is_no_remedy() {
    let opted_out = ("headroom", "false");
    for (annotations, remedy) in [
        (&[SURGE][..], SECOND_REPLICA),
        (&[SURGE, opted_out], "predrain.dev/headroom: \"true\""),
    ] {
        let mut world = World::new(&["n1"], annotations);
        world.policy.headroom.enabled = true;
        world.cordon_the_others(true);
        let mut world = world.after(spot(30), 40);
        world.cordon_the_others(false);
        world.run_until(100);
        assert_eq!(world.remedies(), [remedy]);
    }
}

#[test]
fn the_count_goes_on_after_the_node_has_gone() {
    let mut world = World::new(&["n1"], &[])
        .starting_in(50)
        .after(spot(120), 20);
    let node = world.truth.node("n1").unwrap().meta.clone();
    world.truth.nodes.remove(&node.key, &node.uid);
    world.run_until(30);
    assert!(world.phase() == Phase::Ended && world.outcome("web").is_down());
    world.run_until(50);
    assert_eq!(world.figures(), (48, 50, Some(OutageCause::NotOptedIn)));
    assert_eq!(world.status_of("notice").counted_at, None);
    world.plan();
    assert!(world.leader.memory.notes.outcomes.is_empty());
}

#[test]
fn a_change_of_leader_at_any_time_changes_the_figures_by_no_more_than_the_pods_time_to_stop() {
    for kind in [Kind::Deployment, Kind::StatefulSet] {
        let run = |gap: Option<(i64, i64)>| {
            let mut world = World::of(kind, &["n1"], &[]).after(drain(), gap.map_or(0, |it| it.0));
            world.go_without_leader_until(gap.map_or(0, |it| it.0 + it.1));
            world.run_until(400);
            world.figures()
        };
        let (down, short, cause) = run(None);
        for gap in (0..15).flat_map(|from| [(from, 8), (from, 300)]) {
            let found = run(Some(gap));
            assert!(
                (down..=down + 2).contains(&found.0) && (found.1, found.2) == (short, cause),
                "{kind:?}, with no leader at {gap:?}: {found:?}"
            );
        }
    }
}

#[test]
fn a_node_that_is_missed_went_at_its_deadline_or_when_it_fell_silent() {
    for (notice, pods_are_heard_first, down) in [
        (spot(30), false, 70),
        (spot(30), true, 70),
        (drain(), false, 72),
    ] {
        let mut world = World::new(&["n1"], &[]);
        world.add_budget(BudgetRule::MinAvailable(Amount::Count(1)));
        let mut world = world.after(notice, 73);
        assert_eq!(
            world.outcome("web").seconds_down,
            0,
            "it may be a rehearsal"
        );
        if pods_are_heard_first {
            world.fail_pod("old1", PodState::Unready);
            world.catch_up();
            world.plan();
        }
        world.miss_node();
        let end = world.now.plus(DEFAULT_GRACE);
        world.edit_pod("old1", |pod| pod.meta.deleting = Some(end));
        world.catch_up();
        world.plan();
        world.now = World::at(90);
        let old = world.pod("old1").meta.clone();
        world.truth.pods.remove(&old.key, &old.uid);
        world.run_until(200);
        assert_eq!(world.figures(), (down, down, Some(OutageCause::NodeLost)));
        assert_eq!(world.remedies(), [OPT_IN]);
    }
}

#[test]
fn an_outage_counts_from_when_the_pod_stopped_however_late_its_kubelet_says_so() {
    // The replacement is Ready at 10 s.
    for (reported_at, is_removed_at_once) in [(7, false), (7, true), (16, false), (16, true)] {
        let mut world = World::new(&["n1"], &[]).after(drain(), 1);
        world.edit_pod("old1", |pod| {
            (pod.meta.deleting, pod.grace) = (Some(World::at(30)), DEFAULT_GRACE)
        });
        world.run_until(reported_at);
        world.edit_pod("old1", |pod| {
            (pod.state, pod.was_ready_until) = (PodState::Finished, Some(World::at(2)))
        });
        if is_removed_at_once {
            let old = world.pod("old1").meta.clone();
            world.truth.pods.remove(&old.key, &old.uid);
        }
        world.run_until(60);
        assert_eq!(
            world.figures(),
            (8, 10, Some(OutageCause::NotOptedIn)),
            "{reported_at}, {is_removed_at_once}"
        );
    }
}

#[test]
fn pods_that_an_owner_adds_during_an_outage_do_not_lengthen_it() {
    let mut world = World::new(&["n1"], &[]).after(drain(), 5);
    world.apply_replicas(2);
    world.go_without_leader_until(30);
    world.run_until(60);
    assert_eq!(world.figures(), (8, 10, Some(OutageCause::NotOptedIn)));
}

#[test]
fn a_hint_leaves_the_count_to_the_notice_that_follows_it() {
    let mut world = World::new(&["n1"], &[SURGE]).starting_in(100);
    world.interrupt(
        "hint",
        json!({"nodeName": "n1", "cause": "Rebalance", "action": "drain"}),
    );
    world.run_until(20);
    let world = world.after(spot(50), 200);
    assert_eq!(world.figures(), (61, 63, Some(OutageCause::CutOffReached)));
    assert_eq!(world.status_of("hint").outcomes[0].outage, None);
}

#[test]
fn an_owner_that_wants_no_pod_ends_the_outage() {
    let mut world = World::new(&["n1"], &[]).starting_in(500).after(drain(), 25);
    world.apply_replicas(0);
    world.run_until(60);
    assert_eq!(world.figures(), (23, 25, Some(OutageCause::NotOptedIn)));
}

#[test]
fn only_what_served_clients_can_be_down() {
    let mut world = World::new(&["n1"], &[]).with(|world| world.start_up = None);
    world.fail_pod("old1", PodState::Unready);
    world.add_neighbour("logs", "DaemonSet", &[], |_| {});
    world.add_neighbour("batch", "Workflow", &[], |pod| {
        pod.runs_to_completion = true
    });
    world.add_neighbour("bare", "", &[], |pod| pod.controller = None);
    let world = world.after(drain(), 60);
    let status = world.status_of("notice");
    assert_eq!(
        Vec::from_iter(status.outcomes.iter().map(ToString::to_string)),
        [
            "DaemonSet ns/logs lost nothing.",
            "Deployment ns/web lost nothing.",
            "Pod ns/bare is GONE. It has no owner to replace it.",
            "Workflow ns/batch lost nothing.",
        ]
    );
    assert_eq!(status.counted_at, None);
}

#[test]
fn an_outage_that_never_ends_is_written_ever_more_rarely() {
    let mut world = World::new(&["n1"], &[])
        .with(|world| world.start_up = None)
        .after(drain(), 5);
    let before = world.revision;
    world.run_until(24 * 3600);
    assert!(world.outcome("web").seconds_down > 21 * 3600);
    assert!(
        world.revision - before < 100,
        "{} writes",
        world.revision - before
    );
}

/// The model's controllers would take minutes over so many, so the pods are moved by hand.
#[test]
fn a_full_node_fits_and_its_recoveries_share_a_few_writes() {
    let mut world = World::empty();
    for index in 0..250 {
        world.add_app(
            format!("{index:x<253}").leak(),
            Kind::ReplicaSet,
            &["n1"],
            &[],
        );
    }
    world.interrupt("notice", spot(120));
    let old: Vec<_> = world.truth.pods.iter().cloned().collect();
    let (mut writes, mut largest) = (0, 0);
    for second in 0..=25 {
        world.now = World::at(second);
        for (index, pod) in (0..).zip(&old) {
            if second == 1 {
                world.truth.pods.remove(&pod.meta.key, &pod.meta.uid);
            } else if second == 2 + index % 24 {
                world.truth.pods.put(Pod {
                    node: Some("n2".into()),
                    state: PodState::Ready { since: world.now },
                    ..pod.clone()
                });
            }
        }
        world.catch_up();
        for change in world.plan().changes {
            if let Request::SaveStatus { status, .. } = &change.request {
                writes += 1;
                largest = largest.max(serde_json::to_string(status).unwrap().len());
                world.submit(&change);
            }
        }
    }
    assert!(
        writes <= 5 && largest < 400_000,
        "{writes} writes, of up to {largest} bytes"
    );
    let status = world.status_of("notice");
    assert_eq!(status.harm_in_words().unwrap(), "250 of 250 workloads DOWN");
    assert_eq!(
        (status.harmed()[0].seconds_down, status.counted_at),
        (24, None)
    );
}

#[test]
fn the_time_that_a_replacement_spent_crashing_is_not_avoided() {
    let mut world = World::new(&["n1"], &[SURGE]).after(drain(), 1);
    world.edit_pods_of(0, |pod| pod.has_crashed = !pod.is_ready());
    world.run_until(100);
    assert_eq!(world.outcome("web").seconds_avoided, 0);
}

#[test]
fn only_what_a_plain_drain_would_have_added_counts_as_avoided() {
    let timeout = [SURGE, ("timeout", "4s")];
    #[rustfmt::skip]
    let cases: [(&[_], &[_], _); 6] = [
        (&["n1"], &[SURGE], 8),
        (&["n1"], &[SURGE, SCALE], 8),
        (&["n1", "n1"], &[("surge", "1")], 8),
        (&["n1"], &timeout, 4),
        (&["n1", "n2"], &[SURGE], 0),
        (&["n1"], &[], 0),
    ];
    for (nodes, settings, avoided) in cases {
        let world = World::new(nodes, settings).after(drain(), 100);
        assert_eq!(
            world.outcome("web").seconds_avoided,
            avoided,
            "{nodes:?}, {settings:?}"
        );
    }
}
