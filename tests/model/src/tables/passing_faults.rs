//! Faults that pass, and so must not be taken as final while there is time.

use super::*;
use crate::{
    kubernetes::fault::Fault,
    planner::{Step, retried_sets},
};

fn web() -> World {
    World::new(&["n1"], &[SURGE])
}

const CLEAN_MOVE: &str = "0: detach old1, 10: evict old1";

#[test]
fn a_pod_whose_readiness_flaps_is_kept() {
    let mut world = web().after(spot(120), 6);
    world.flap("old1", 2);
    world.run_until(60);
    assert_eq!(world.moves(), CLEAN_MOVE);

    let mut world = web();
    world.flap("old1", 2);
    assert_eq!(
        world.after(spot(120), 60).moves(),
        CLEAN_MOVE,
        "at the notice"
    );
}

#[test]
fn a_pod_whose_node_is_briefly_not_ready_is_kept() {
    let mut world = web().after(spot(120), 3);
    for (ready, second) in [(false, 6), (true, 60)] {
        world.edit_node("n1", |node| node.ready = ready);
        world.run_until(second);
    }
    assert_eq!(world.moves(), CLEAN_MOVE);
}

#[test]
fn a_pod_that_has_long_been_unready_goes_at_once() {
    let mut world = web();
    world.fail_pod("old1", PodState::Unready);
    world.run_until(31);
    assert_eq!(world.after(drain(), 60).moves(), "31: evict old1");
}

#[test]
fn a_replacement_goes_to_the_unready_pod_before_the_ready_one() {
    let mut world = World::new(&["n1", "n1"], &[("surge", "1")]).after(spot(120), 5);
    world.fail_pod("old2", PodState::Unready);
    world.run_until(60);
    assert_eq!(world.story("evict"), "10: evict old2, 20: evict old1");
}

#[test]
fn a_hook_that_has_answered_is_waited_for_through_any_silence() {
    let mut world = web().with(|world| world.hooks_answer = false);
    world.edit_pod("old1", |pod| pod.hook_port = Some(9797));
    let mut world = world.after(spot(120), 20);
    (world.hooks_are_down_until, world.hooks_answer) = (World::at(60), true);
    world.run_until(100);
    assert_eq!(world.story("evict"), "60: evict old1");
}

#[test]
fn a_working_hook_is_waited_for_through_a_second_notice_and_a_neighbours_crash() {
    let mut world = web().with(|world| world.hooks_answer = false);
    world.edit_pod("old1", |pod| pod.hook_port = Some(9797));
    let mut world = world.after(drain(), 30);
    world.hooks_lag_until = World::at(31);
    world.interrupt("spot", spot(150));
    world.run_until(40);
    world.fail_pod("old1", PodState::Failing("CrashLoopBackOff".into()));
    world.run_until(50);
    assert_eq!(world.story("evict"), "");
    world.hooks_answer = true;
    world.run_until(60);
    assert_eq!(world.story("evict"), "50: evict old1");
}

#[test]
fn a_pod_that_is_down_for_a_moment_at_the_notice_is_replaced_first() {
    let faults: [fn(&mut World); 2] = [
        |world| world.edit_node("n1", |node| node.ready = false),
        |world| world.fail_pod("old1", PodState::Failing("CrashLoopBackOff".into())),
    ];
    for fault in faults {
        assert_eq!(web().with(fault).after(spot(120), 60).moves(), CLEAN_MOVE);
    }
}

#[test]
fn a_hook_that_has_never_answered_gets_a_few_seconds() {
    for (down_until, story) in [(3, "3: evict old1"), (100, "5: evict old1")] {
        let mut world = World::new(&["n1"], &[]);
        world.edit_pod("old1", |pod| pod.hook_port = Some(9797));
        world.hooks_are_down_until = World::at(down_until);
        let world = world.after(spot(120), 60);
        assert_eq!(world.story("evict"), story);
        assert_eq!(world.said(Reason::HookUnreachable), down_until > 5);
    }
}

#[test]
fn answers_that_could_not_be_stored_do_not_count_as_a_hooks_silence() {
    let mut world = World::new(&["n1"], &[]).with(|world| world.hooks_answer = false);
    world.edit_pod("old1", |pod| pod.hook_port = Some(9797));
    world.interrupt("notice", spot(120));
    for second in 0..8 {
        world.now = World::at(second);
        world.faults.insert(Step::CallHook, Fault::LostBefore);
        world.plan_once();
    }
    assert!(world.faults.is_empty(), "the store did not fail");
    world.hooks_are_down_until = World::at(10);
    world.run_until(30);
    assert_eq!(world.story("evict"), "");
    assert!(!world.said(Reason::HookUnreachable));
}

#[test]
fn a_webhook_outage_costs_its_own_length_and_no_back_off() {
    for strategy in ["scale", "detach"] {
        for (outage, story) in [
            (6, "16: evict old1"),
            (46, "56: evict old1"),
            (200, "84: evict old1"),
        ] {
            let mut world = World::new(&["n1"], &[SURGE, ("strategy", strategy)]);
            world.webhook_is_down_until = World::at(outage);
            let mut world = world.after(spot(120), 100);
            assert_eq!(world.story("evict"), story, "{strategy}");
            assert_eq!(world.gave_up("failed calling webhook"), outage > 87);
            world.edit_interruption("notice", |spec| spec.withdrawn = true);
            world.run_until(300);
            world.assert_no_trace();
        }
    }
}

/// Undoing the surge does not reset the back-off, since the owner wants more pods than there are.
fn grown_in_an_outage(strategy: &str, outage: i64) -> World {
    let mut world = World::new(&["n1"], &[SURGE, ("strategy", strategy)]);
    world.webhook_is_down_until = World::at(outage);
    let mut world = world.after(spot(120), 10);
    world.apply_replicas(3);
    world.run_until(outage);
    world
}

#[test]
fn an_outage_that_outlasts_the_surge_costs_at_most_twice_its_length() {
    for strategy in ["scale", "detach"] {
        for outage in [100, 130, 300] {
            let mut world = grown_in_an_outage(strategy, outage);
            assert_eq!((world.ready_pods(), world.truth.surges.count()), (0, 0));
            world.run_until(2 * outage + 10);
            assert_eq!(world.ready_pods(), 3, "{strategy}, {outage} s");
            world.edit_interruption("notice", |spec| spec.withdrawn = true);
            world.settle();
            world.assert_no_trace();
        }
    }
}

#[test]
fn a_replica_set_is_left_alone_at_its_longest_pause_or_in_a_cleanup() {
    let marked = |world: &World| retried_sets(&world.truth).count();
    assert_eq!(marked(&grown_in_an_outage("scale", 1100)), 0);

    let mut world = grown_in_an_outage("scale", 200);
    (world.webhook_is_down_until, world.policy.winding_down) = (World::at(900), true);
    assert_eq!(marked(&world), 1);
    world.settle();
    assert_eq!(marked(&world), 0);
}

#[test]
fn a_surge_that_alone_can_open_the_budget_outlasts_the_cut_off() {
    for rule in [
        BudgetRule::MinAvailable(Amount::Count(1)),
        BudgetRule::MaxUnavailable(Amount::Count(0)),
    ] {
        let mut world = web().with(|world| world.webhook_is_down_until = World::at(30));
        world.add_budget(rule);
        let world = world.after(spot(30), 60);
        assert_eq!(world.story("evict"), "40: evict old1", "{rule:?}");
    }
}

#[test]
fn a_quota_that_is_about_to_have_room_is_waited_for() {
    let mut world = World::new(&["n1", "n2"], &[SURGE]).with(|world| world.quota = Some(2));
    world.apply_replicas(1);
    world.edit_pod("old1", |pod| pod.meta.deleting = Some(World::at(25)));
    let world = world.after(json!({"nodeName": "n2", "cause": "Drain"}), 60);
    assert_eq!(world.story("evict"), "35: evict old2");
}

#[test]
fn a_throttled_eviction_is_tried_again_and_overrides_no_budget() {
    let mut world = World::new(&["n1"], &[("on-deadline", "delete")]);
    world.faults.insert(Step::Evict, Fault::Throttled);
    assert_eq!(world.after(spot(0), 10).moves(), "0: evict old1");
}
