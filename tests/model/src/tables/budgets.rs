//! Disruption budgets.

use super::*;

#[test]
fn a_budget_is_overridden_only_on_request_and_for_a_fatal_deadline() {
    for (on_deadline, cause, deleted) in [
        ("delete", "Preemption", "87: delete old1"),
        ("delete", "Drain", ""),
        ("evict", "Preemption", ""),
    ] {
        let mut world = World::new(&["n1"], &[("on-deadline", on_deadline)]);
        world.add_budget(BudgetRule::MinAvailable(Amount::Count(1)));
        let world = world.after(
            json!({"nodeName": "n1", "cause": cause, "deadline": World::at(120)}),
            130,
        );
        assert_eq!(world.moves(), deleted);
        assert_eq!(
            world.phase(),
            if deleted.is_empty() {
                Phase::Missed
            } else {
                Phase::Drained
            }
        );
    }
}

/// Two replicas with `maxUnavailable: 1`, one of them on n1, and a third that was starting until the quota shrank.
fn surged_into_a_full_quota() -> World {
    let mut world = World::new(&["n1", "n2"], &[SURGE, SCALE]);
    world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
    let mut world = world.after(drain(), 5);
    let extra = world
        .active_pods()
        .find(|pod| !pod.is_ready())
        .unwrap()
        .meta
        .clone();
    world.truth.pods.remove(&extra.key, &extra.uid);
    world.quota = Some(2);
    world
}

fn expected_pods(world: &World) -> u32 {
    world.truth.budgets.iter().next().unwrap().expected_pods
}

#[test]
fn a_budget_is_recounted_after_a_surge_is_given_up() {
    let mut world = surged_into_a_full_quota();
    world.run_until(60);
    assert_eq!(
        world.story("scale recount evict"),
        "0: scale 3, 15: scale 2, 15: recount old2, 15: evict old1"
    );
}

#[test]
fn a_budget_is_recounted_after_a_scale_goes_on_as_detach() {
    let mut world =
        World::new(&["n1"], &[SURGE, ("strategy", "scale")]).with(|world| world.quota = Some(2));
    world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(0)));
    assert_eq!(
        world.after(drain(), 60).moves(),
        "0: scale 2, 10: detach old1, 10: scale 1, 10: evict old1"
    );
}

#[test]
fn a_cancelled_surge_leaves_no_budget_overcounted() {
    let mut world = surged_into_a_full_quota();
    world.edit_interruption("notice", |spec| spec.withdrawn = true);
    world.run_until(60);
    assert_eq!(
        world.story("scale recount evict"),
        "0: scale 3, 5: scale 2, 5: recount old1"
    );
    assert_eq!(expected_pods(&world), 2);
    world.assert_no_trace();
}

#[test]
fn a_recount_is_repeated_once_kubernetes_has_seen_the_step_down() {
    let mut world = surged_into_a_full_quota();
    world.edit_interruption("notice", |spec| spec.withdrawn = true);
    world.run_predrain();
    world.run_budget();
    assert_eq!(
        world.story("scale recount"),
        "0: scale 3, 5: scale 2, 5: recount old1"
    );
    assert_eq!(expected_pods(&world), 3);
    world.settle();
    assert_eq!(expected_pods(&world), 2);
    world.assert_no_trace();
}

#[test]
fn a_budget_that_covers_other_workloads_too_is_not_marked_without_end() {
    let mut world =
        World::new(&["n1", "n2"], &[SURGE, SCALE]).with(|world| world.other_replicas = 5);
    world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
    let mut world = world.after(drain(), 60);
    assert_eq!(
        world.story("recount evict"),
        "0: recount old2, 10: evict old1, 10: recount old2"
    );
    world.edit_interruption("notice", |spec| spec.withdrawn = true);
    world.settle();
    world.assert_no_trace();
}

#[test]
fn a_step_down_that_removes_a_pod_needs_no_recount() {
    let mut world = World::new(&["n1", "n2"], &[SURGE, SCALE]);
    world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
    assert_eq!(
        world.after(drain(), 60).story("scale recount evict"),
        "0: scale 3, 10: evict old1, 10: scale 2"
    );
}

#[test]
fn a_budget_that_kubernetes_failed_to_count_is_tried_again_until_the_cut_off() {
    for (known_from, start_up, story) in [
        (25, 10, "0: detach old1, 26: evict old1"),
        (
            1000,
            95,
            "0: detach old1, 87: reattach old1, 87: evict old1",
        ),
        (1000, 10, "0: detach old1"),
    ] {
        let mut world = World::new(&["n1", "n2"], &[SURGE, ("strategy", "detach")]);
        world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
        (world.surges_are_unknown_until, world.start_up) =
            (World::at(known_from), Some(Duration::from_secs(start_up)));
        let world = world.after(spot(120), 100);
        assert_eq!(world.moves(), story);
        assert_eq!(
            world.gave_up("cannot count budget"),
            story.contains("reattach")
        );
    }
}

#[test]
fn the_extra_replica_does_not_hold_a_pod_that_has_turned_unready() {
    let mut world = World::new(&["n1", "n2"], &[SURGE, SCALE]).with(|world| world.start_up = None);
    world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
    let mut world = world.after(spot(120), 5);
    world.fail_pod("old1", PodState::Unready);
    world.run_until(100);
    assert_eq!(
        world.moves(),
        "0: scale 3, 87: detach old1, 87: scale 2, 87: evict old1"
    );
}

#[test]
fn the_extra_replica_does_not_hold_another_workloads_pod_past_its_cut_off() {
    let mut world = World::new(&["n1"], &[SURGE, SCALE])
        .with(|world| (world.start_up, world.other_replicas) = (None, 1));
    world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
    let mut world = world.after(drain(), 5);
    world.add_running_pod(
        "other",
        "n2",
        Pod {
            grace: Duration::from_secs(5),
            ..Pod::default()
        },
    );
    world.interrupt(
        "spot",
        json!({"nodeName": "n2", "cause": "Preemption", "deadline": World::at(35)}),
    );
    world.run_until(30);
    assert_eq!(
        world.moves(),
        "0: scale 2, 27: detach old1, 27: scale 1, 27: evict other"
    );
}

#[test]
fn a_pod_that_no_one_tries_to_evict_ends_no_other_surge() {
    let mut world = World::new(&["n1"], &[SURGE, SCALE]).with(|world| world.other_replicas = 1);
    world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
    let annotations = [("predrain.dev/drain", "wait-completed")]
        .into_iter()
        .collect();
    world.add_running_pod(
        "other",
        "n2",
        Pod {
            annotations,
            ..Pod::default()
        },
    );
    world.interrupt("earlier", json!({"nodeName": "n2", "cause": "Drain"}));
    world.run_until(700);
    assert_eq!(
        world.after(drain(), 800).moves(),
        "700: scale 2, 710: evict old1, 710: scale 1"
    );
}

#[test]
fn a_budget_that_cannot_be_counted_holds_no_detached_pod_past_its_timeout() {
    for turns_unready in [false, true] {
        let mut world = World::new(&["n1"], &[SURGE, ("strategy", "detach")]);
        world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(1)));
        world.surges_are_unknown_until = World::at(10_000);
        let mut world = world.after(drain(), 5);
        if turns_unready {
            world.edit_pod("old1", |pod| pod.state = PodState::Unready);
            world.floor = 0;
        }
        world.run_until(700);
        assert_eq!(
            world.story("detach reattach"),
            "0: detach old1, 600: reattach old1"
        );
        assert_eq!(world.phase(), Phase::Drained);
    }
}

#[test]
fn a_closed_budget_is_asked_again_when_it_opens_after_a_pause_or_at_the_cut_off() {
    let refused = |notice| {
        let mut world = World::new(&["n1"], &[]);
        world.add_budget(BudgetRule::MinAvailable(Amount::Count(1)));
        world.after(notice, 1)
    };
    let asks_at = |mut world: World, second| {
        world.now = World::at(second);
        world.catch_up();
        let changes = world.plan().changes;
        changes
            .iter()
            .any(|it| matches!(it.request, Request::Evict(_)))
    };
    assert!(!asks_at(refused(drain()), 14));
    assert!(asks_at(refused(drain()), 15));
    assert!(!asks_at(refused(spot(18)), 8));
    assert!(asks_at(refused(spot(18)), 9));

    let opened = refused(drain()).with(|world| {
        let mut budget = world.truth.budgets.iter().next().unwrap().clone();
        budget.disruptions_allowed = 1;
        world.truth.budgets.put(budget);
    });
    assert!(asks_at(opened, 1));
}
