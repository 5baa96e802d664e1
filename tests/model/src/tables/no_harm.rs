//! Ordinary clusters on which predrain could do worse than a plain drain.

use super::*;
use crate::{
    api::{OutageCause, conditions},
    app::{Kind, with},
    checker::breach::Remover,
    planner::{self, Step},
    snapshot::{Resources, Selector, Service},
};

#[test]
fn an_owner_who_scales_up_during_a_move_keeps_the_pod() {
    let mut world = World::new(&["n1"], &[SURGE]).after(drain(), 5);
    world.apply_replicas(2);
    world.run_until(60);
    assert_eq!((world.workload("web").replicas, world.ready_pods()), (2, 2));
}

#[test]
fn a_refused_detach_goes_on_as_a_scale_unless_the_owner_rules_that_out() {
    for (annotations, refused, story) in [
        (
            &[SURGE][..],
            &[Step::Detach][..],
            "0: scale 2, 10: evict old1, 10: scale 1",
        ),
        (
            &[SURGE, ("strategy", "detach")],
            &[Step::Detach],
            "0: evict old1",
        ),
        (&[SURGE], &[Step::Detach, Step::Scale], "0: evict old1"),
    ] {
        let mut world =
            World::new(&["n1"], annotations).with(|it| it.refused_steps = refused.into());
        if story == "0: evict old1" {
            world.floor = 0;
        }
        let world = world.after(spot(120), 60);
        assert_eq!(world.moves(), story);
        assert_eq!(world.gave_up("was refused"), story == "0: evict old1");
    }
}

#[test]
fn a_budget_that_cannot_be_counted_in_time_is_got_round_by_scale() {
    for (deadline, story) in [
        (
            30,
            "0: detach old1, 0: reattach old1, 0: scale 2, 10: evict old1, 10: scale 1",
        ),
        (120, "0: detach old1, 30: evict old1"),
    ] {
        let mut world = World::new(&["n1"], &[SURGE]);
        world.add_budget(BudgetRule::MinAvailable(Amount::Count(1)));
        world.surges_are_unknown_until = World::at(30);
        assert_eq!(world.after(spot(deadline), 60).moves(), story);
    }
}

#[test]
fn a_replacement_that_crashes_beside_the_old_pod_leaves_no_back_off_to_sit_out() {
    for (strategy, has_budget, dies_early) in [
        ("auto", false, true),
        ("auto", true, false),
        ("scale", false, true),
        ("scale", true, false),
    ] {
        let mut world = World::new(&["n1"], &[SURGE, ("strategy", strategy)]);
        if has_budget {
            world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
        }
        let mut world = world.after(spot(120), 1);
        let crashing = world.active_pods().find(|it| !it.is_ready()).unwrap();
        let crashing = crashing.name().to_owned();
        world.edit_pod(&crashing, |pod| {
            (pod.state, pod.is_crash_looping) = (PodState::Failing("CrashLoopBackOff".into()), true)
        });
        world.run_until(50);
        if dies_early {
            world.remove_node("n1");
        }
        world.run_until(if dies_early { 60 } else { 94 });
        assert_eq!(
            world.gave_up("crashed repeatedly"),
            !dies_early,
            "{strategy}"
        );
        assert_eq!(
            (world.ready_pods(), world.active_pods().count()),
            (1, 1),
            "{strategy}"
        );
    }
}

#[test]
fn a_surge_stays_a_moment_for_a_crash_that_shows_only_after_the_old_pod_has_gone() {
    for crashes_again in [true, false] {
        let mut world = World::new(&["n1"], &[SURGE, ("timeout", "5s")]).after(drain(), 1);
        let replacement = world.active_pods().find(|it| !it.is_ready()).unwrap();
        let replacement = replacement.name().to_owned();
        world.edit_pod(&replacement, |pod| {
            (pod.state, pod.has_crashed) = (PodState::Failing("Error".into()), true)
        });
        world.run_until(10);
        assert_eq!(world.pods_of(0).count(), 1, "the old pod has gone");
        world.edit_pod(&replacement, |pod| pod.is_crash_looping = crashes_again);
        world.run_until(25);
        assert_eq!(world.ready_pods(), u32::from(crashes_again));
        assert!(world.truth.surges.iter().next().is_none());
    }
}

#[test]
fn bystanders_that_a_budget_lets_go_only_one_by_one_are_not_held_for_room() {
    let requests = Resources::read(&serde_json::from_value(json!({"cpu": "9"})).unwrap());
    for (at_once, waits) in [(1, false), (2, true)] {
        let mut world = World::new(&["n1"], &[SURGE]);
        world.size_nodes([8; 4]);
        let other = world.add_app("api", Kind::Deployment, &["n1", "n1"], &[]);
        for app in [0, other] {
            world.edit_pods_of(app, |pod| pod.requests = requests.clone().into());
        }
        world.edit_pods_of(other, |pod| {
            pod.labels = with(&pod.labels, "budget", Some("api"))
        });
        let selector = Selector::equal_to(&[("budget".into(), "api".into())].into());
        world.add_budget_over(
            "api",
            selector,
            BudgetRule::MaxUnavailable(Amount::Count(at_once)),
        );
        assert_eq!(world.after(spot(120), 10).story("evict").is_empty(), waits);
    }
}

#[test]
fn a_surge_does_not_wait_for_the_place_in_a_quota_that_a_bystander_frees() {
    let mut world = World::new(&["n1"], &[SURGE]);
    let other = world.add_app("api", Kind::Deployment, &["n1"], &[]);
    (world.quota, world.floor) = (Some(2), 0);
    let world = world.after(spot(120), 14);
    assert!(world.gave_up("no extra pod can be created"));
    assert_eq!(world.ready_pods_of(other), 1);
}

#[test]
fn nor_for_the_place_of_a_pod_whose_own_surge_ran_out_of_time() {
    let mut world = World::new(&["n1"], &[SURGE]);
    let other = world.add_app("api", Kind::Deployment, &["n1"], &[SURGE]);
    world.edit_pods_of(other, |pod| pod.grace = Duration::from_secs(600));
    (world.quota, world.floor) = (Some(2), 0);
    let world = world.after(spot(120), 14);
    assert_eq!(world.ready_pods_of(other), 1, "{:?}", world.writes);
}

#[test]
fn nor_until_the_grace_period_ends_of_a_pod_that_has_long_gone() {
    let mut world = World::new(&["n1", "n1"], &[("surge", "1")]).after(drain(), 5);
    world.quota = Some(2);
    let first = world.active_pods().find(|it| it.detached.is_some());
    let first = first.unwrap().meta.clone();
    world.edit_pod(&first.key.name, |pod| {
        pod.meta.deleting = Some(World::at(600))
    });
    world.run_until(7);
    world.truth.pods.remove(&first.key, &first.uid);
    world.run_until(60);
    assert!(world.gave_up("no extra pod"), "{:?}", world.writes);
}

#[test]
fn a_change_of_readiness_during_an_eviction_is_explained_afterwards() {
    let mut world = World::new(&["n1"], &[SURGE]).after(spot(120), 9);
    world.now = World::at(10);
    world.run_kubernetes();
    let replacement = world.active_pods().find(|it| it.name() != "old1").unwrap();
    let replacement = replacement.name().to_owned();
    world.now = World::at(12);
    world.fail_pod(&replacement, PodState::Unready);
    world.evict("old1", Remover::User).unwrap();
    world.run_until(13);
    let words = format!("pod {replacement} turned unready during its eviction");
    assert!(world.events.iter().any(|it| it.message.ends_with(&words)));
    assert_eq!(
        world.status_of("notice").dips[0].cause,
        OutageCause::NotSurged
    );
}

#[test]
fn what_an_upgrade_switches_off_is_undone_while_other_moves_go_on() {
    let mut world = World::new(&["n1"], &[SURGE, ("boost", "4x")]);
    world.size_nodes([64; 4]);
    world.size_app(0, 1);
    let custom = world.add_app("api", Kind::Custom, &["n1"], &[SURGE]);
    let mut world = world.after(spot(120), 2);
    let kind = world.workload("api").kind.resource.clone();
    world.policy.dropped_owners = vec![(kind.group, kind.plural)];
    (world.policy.boost.enabled, world.apps[custom].floor) = (false, 0);
    assert_eq!(planner::left_to_undo(&world.truth, &world.policy).len(), 2);
    world.run_until(5);
    assert_eq!(planner::left_to_undo(&world.truth, &world.policy), [""; 0]);
    assert_eq!(world.workload("api").replicas, 1);
    assert!(world.pod("old1").detached.is_some());
}

#[test]
fn a_deadline_takes_the_place_of_the_default_timeout_only() {
    for (annotations, notice, story) in [
        (&[SURGE][..], spot(900), "660: evict old1"),
        (&[SURGE, ("timeout", "10m")], spot(900), "600: evict old1"),
        (&[SURGE], drain(), "600: evict old1"),
    ] {
        let world = World::new(&["n1"], annotations)
            .with(|it| it.start_up = Some(Duration::from_secs(660)));
        assert_eq!(world.after(notice, 900).story("evict"), story);
    }
}

#[test]
fn a_node_that_cannot_be_closed_is_not_emptied_in_a_loop() {
    let mut world = World::new(&["n4"], &[]).with(|it| it.refused_steps = vec![Step::MarkNode]);
    world.now = world.now.checked_add(Duration::from_millis(500)).unwrap();
    world.interrupt("notice", json!({"nodeName": "n4", "cause": "Drain"}));
    world.plan_once();
    world.plan_once();
    world.now = World::at(1);
    world.run_until(60);
    assert_eq!(world.story("evict"), "0: evict old1");
    assert!(
        world
            .status_of("notice")
            .message
            .contains("cannot be cordoned")
    );
}

#[test]
fn an_uncordon_calls_off_a_manual_drain_and_no_notice() {
    for (notice, is_over) in [(drain(), true), (spot(120), false)] {
        let mut world = World::new(&["n1"], &[SURGE]).after(notice, 5);
        world.edit_node("n1", |node| node.unschedulable = false);
        world.run_until(30);
        assert_eq!(world.phase() == Phase::Ended, is_over);
        assert_eq!(world.truth.node("n1").unwrap().taints.is_empty(), is_over);
        assert_eq!(world.moves().ends_with("5: reattach old1"), is_over);
    }
}

#[test]
fn an_app_that_comes_back_to_a_drained_node_shows_in_its_condition() {
    let mut world = World::new(&["n2"], &[]).after(drain(), 5);
    let reason = |world: &World| {
        let notice = world.truth.interruptions.named("", "notice").unwrap();
        notice
            .condition(conditions::DRAINED)
            .unwrap()
            .reason
            .clone()
    };
    assert_eq!(reason(&world), "Drained");
    world.edit_pod("old1", |pod| {
        (pod.node, pod.tolerates_draining, pod.meta.created) =
            (Some("n1".into()), true, World::at(4))
    });
    world.run_until(10);
    assert_eq!(reason(&world), conditions::PODS_CAME_BACK);
}

#[test]
fn only_pods_that_could_take_a_replacements_place_wait_for_it() {
    let requests = |it| Resources::read(&serde_json::from_value(it).unwrap());
    let (gpu, cpu) = (
        json!({"cpu": "9", "nvidia.com/gpu": "1"}),
        json!({"cpu": "9"}),
    );
    for (needs, others_need, waits) in [(&gpu, &cpu, false), (&gpu, &gpu, true), (&cpu, &cpu, true)]
    {
        let mut world = World::new(&["n1"], &[SURGE]);
        world.size_nodes([8; 4]);
        world.edit_pods_of(0, |pod| pod.requests = requests(needs.clone()).into());
        world.add_neighbour("other", "Fleet", &[], |pod| {
            pod.requests = requests(others_need.clone()).into()
        });
        let world = world.after(spot(120), 10);
        assert_eq!(
            world.waiting().contains(&("other", "Room")),
            waits,
            "{needs} and {others_need}"
        );
    }
}

#[test]
fn a_bystander_waits_for_room_no_longer_than_its_timeout() {
    let requests = Resources::read(&serde_json::from_value(json!({"cpu": "9"})).unwrap());
    let mut world = World::new(&["n1"], &[SURGE]);
    world.size_nodes([8; 4]);
    world.edit_pods_of(0, |pod| pod.requests = requests.clone().into());
    world.add_neighbour("other", "Fleet", &[], |pod| {
        pod.requests = requests.clone().into()
    });
    assert_eq!(
        world.after(spot(3600), 700).story("evict"),
        "600: evict other"
    );
}

#[test]
fn waves_collapse_while_the_first_is_slower_than_the_old_pods_were() {
    let world = World::new(&["n1"; 3], &[("surge", "1"), ("start-up", "2s")])
        .with(|it| it.start_up = Some(Duration::from_secs(35)));
    let world = world.after(spot(90), 90);
    let story = "35: evict old1, 49: evict old2, 49: evict old3";
    assert_eq!(world.story("evict"), story);
    assert!(!world.said(Reason::CutOffReached));
}

#[test]
fn a_pod_that_stays_keeps_its_node_in_the_load_balancer_until_its_cut_off() {
    for (notice, is_excluded) in [(drain(), false), (spot(900), false), (spot(120), true)] {
        let mut world = World::new(&["n1"], &[("drain", "skip")]);
        let labels = world
            .pod("old1")
            .labels
            .iter()
            .map(|(key, value)| (key.into(), value.into()));
        let selector = Selector::equal_to(&labels.collect());
        let meta = world.meta("ns", "edge");
        world.truth.services.put(Service {
            meta,
            selector,
            is_node_local: true,
            is_node_local_inside: false,
            aws_targets_nodes: None,
        });
        let world = world.after(notice, 100);
        let marks = world.truth.node("n1").unwrap().marks.clone().unwrap();
        assert_eq!(marks.excluded_from_load_balancers, is_excluded);
    }
}

#[test]
fn a_budget_that_finds_only_a_detached_pod_does_not_keep_it_on_the_node() {
    for notice in [spot(120), drain()] {
        let mut world = World::new(&["n1"], &[SURGE]);
        world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
        (world.quota, world.floor) = (Some(1), 0);
        assert_eq!(
            world.after(notice, 60).moves(),
            "0: detach old1, 10: reattach old1, 10: evict old1"
        );
    }
}

#[test]
fn a_pod_that_is_out_of_time_from_the_start_is_surged_only_past_a_budget() {
    for (has_budget, story) in [
        (false, "0: evict old1"),
        (true, "0: detach old1, 10: evict old1"),
    ] {
        let mut world = World::new(&["n1"], &[SURGE, ("shutdown-time", "10m")]);
        if has_budget {
            world.add_budget(BudgetRule::MinAvailable(Amount::Count(1)));
        }
        assert_eq!(world.after(spot(120), 60).moves(), story);
    }
}

#[test]
fn a_neighbour_whose_place_in_a_quota_a_replacement_holds_is_prompted_until_it_has_its_pod() {
    let mut world = World::new(&["n1"], &[SURGE]);
    let other = world.add_app("api", Kind::Deployment, &["n2"], &[]);
    world.quota = Some(3);
    let mut world = world.after(spot(120), 1);
    world.apply_replicas_of(other, 2);
    world.run_until(5);
    assert_eq!(planner::retried_sets(&world.truth).count(), 1);
    world.run_until(30);
    assert_eq!(planner::retried_sets(&world.truth).count(), 0);
    assert_eq!(world.ready_pods_of(other), 2);
}
