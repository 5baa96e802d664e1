//! Caches and controllers that are behind.

use super::*;
use crate::planner::retried_sets;

#[test]
fn a_replica_set_that_lags_never_costs_the_replacement() {
    let mut world = World::new(&["n1"], &[SURGE, SCALE]).after(drain(), 9);
    world.now = World::at(10);
    world.run_nodes();
    world.inform_replica_set();
    for _ in 0..100 {
        world.cache.pods = world.truth.pods.clone();
        world
            .startable()
            .iter()
            .for_each(|change| world.submit(change));
        world.run_deployment();
        world.run_replica_set();
    }
    assert_eq!(world.moves(), "0: scale 2, 10: evict old1");
    world.settle();
    assert_eq!((world.workload("web").replicas, world.ready_pods()), (1, 1));
}

#[test]
fn a_pod_that_is_out_of_time_goes_and_a_replacement_that_failed_unheard_is_reported() {
    for fails in [false, true] {
        let mut world = World::new(&["n1"], &[SURGE, SCALE]).with(|world| {
            world.edit_pod("old1", |pod| pod.hook_port = Some(9797));
            world.hooks_answer = false;
        });
        world = world.after(spot(120), 86);
        let replacement = world
            .active_pods()
            .find(|pod| pod.name() != "old1")
            .unwrap()
            .name()
            .to_owned();
        if fails {
            world.edit_pod(&replacement, |pod| pod.state = PodState::Unready);
        }
        world.now = World::at(87);
        for change in world.startable() {
            world.submit(&change);
        }
        assert_eq!(world.moves(), "0: scale 2, 87: evict old1");
        assert_eq!(world.said(Reason::CutOffReached), fails);
    }
}

#[test]
fn a_controller_manager_that_is_behind_is_waited_for() {
    let mut world = World::new(&["n1"], &[SURGE, SCALE]);
    world.interrupt("notice", spot(120));
    for second in 0..40 {
        world.now = World::at(second);
        world.catch_up();
        for change in world.startable() {
            world.submit(&change);
        }
    }
    world.run_until(60);
    assert_eq!(world.moves(), "1: scale 2, 49: evict old1, 49: scale 1");
}

#[test]
fn a_replica_set_that_missed_a_detach_is_prompted_until_it_has_its_pod() {
    let mut world = World::new(&["n1"], &[SURGE, ("strategy", "detach")]);
    world.interrupt("notice", spot(8));
    let mut marks = Vec::new();
    for second in 0..20 {
        world.now = World::at(second);
        for _ in 0..4 {
            world.plan_once();
            world.run_nodes();
        }
        let sets = retried_sets(&world.truth);
        marks.extend(sets.filter_map(|set| set.retry_mark().map(str::to_owned)));
    }
    marks.dedup();
    assert_eq!(world.truth.pods.count(), 0);
    assert!(marks.len() > 5, "{marks:?}");
    assert_eq!(world.truth.surges.count(), 1);

    world.run_until(60);
    assert_eq!((world.ready_pods(), world.truth.surges.count()), (1, 0));
    assert_eq!(retried_sets(&world.truth).count(), 0);
}

#[test]
fn a_pod_that_turned_ready_unheard_is_replaced_first() {
    let mut world = World::new(&["n1"], &[SURGE, SCALE]);
    world.edit_pod("old1", |pod| pod.state = PodState::Unready);
    world.interrupt("notice", spot(120));
    world.catch_up();
    world
        .startable()
        .iter()
        .for_each(|change| world.submit(change));
    world.edit_pod("old1", |pod| {
        pod.state = PodState::Ready {
            since: World::at(0),
        }
    });
    let evictions = world
        .startable()
        .into_iter()
        .filter(|change| matches!(change.request, Request::Evict(_)));
    assert_eq!(evictions.map(|change| world.submit(&change)).count(), 1);
    world.run_until(60);
    assert_eq!(world.moves(), "0: scale 2, 10: evict old1, 10: scale 1");
}

#[test]
fn a_dip_reaches_the_status_although_the_eviction_goes_first() {
    let mut world = World::new(&["n1"], &[SURGE])
        .with(|world| world.start_up = None)
        .after(spot(120), 86);
    world.now = World::at(87);
    let eviction = world
        .startable()
        .into_iter()
        .find(|change| matches!(change.request, Request::Evict(_)));
    world.submit(&eviction.unwrap());
    world.run_until(100);
    let status = world
        .truth
        .interruptions
        .iter()
        .next()
        .unwrap()
        .status
        .as_ref()
        .unwrap();
    assert_eq!(
        json!(status.dips),
        json!(["Deployment ns/web: CutOffReached"])
    );
    assert_eq!(world.leader.memory.notes.unsaved_dips, []);
}

#[test]
fn a_surplus_pod_is_not_taken_for_a_sign_that_the_replica_set_has_caught_up() {
    let mut world = World::new(&["n1", "n1"], &[SURGE]).after(drain(), 9);
    let new: Vec<_> = world
        .active_pods()
        .filter(|pod| !pod.is_ready())
        .map(|pod| pod.name().to_owned())
        .collect();
    for (index, name) in new.iter().enumerate() {
        world.edit_pod(name, |pod| {
            pod.state = PodState::Ready {
                since: World::at(9),
            }
        });
        world.inform_replica_set();
        world.run_predrain();
        if index == 0 {
            world.inform_replica_set();
            world.run_replica_set();
            world.run_predrain();
        }
    }
    // It has heard of no eviction since the first, and acts on whatever size predrain has reached.
    world.run_deployment();
    world.run_replica_set();
    world.run_until(60);
    assert_eq!(world.active_pods().map(Pod::name).collect::<Vec<_>>(), new);
}

#[test]
fn a_dip_that_is_not_stored_yet_does_not_keep_a_postponed_interruption_busy() {
    let notice = json!({"nodeName": "n1", "cause": "Maintenance", "deadline": World::at(120)});
    let mut world = World::new(&["n1"], &[SURGE])
        .with(|world| world.start_up = None)
        .after(notice, 86);
    world.now = World::at(87);
    world.plan();
    assert_eq!(world.leader.memory.notes.unsaved_dips.len(), 1);
    world.edit_interruption("notice", |spec| spec.deadline = Some(World::at(100_000)));
    world.settle();
    assert_eq!(
        (world.phase(), world.leader.memory.notes.unsaved_dips.len()),
        (Phase::Pending, 0)
    );
}

#[test]
fn a_delete_past_a_budget_reports_a_replacement_that_failed_unheard() {
    let mut world = World::new(&["n1"], &[SURGE, ("on-deadline", "delete")]);
    world.add_budget(BudgetRule::MinAvailable(Amount::Count(2)));
    let mut world = world.after(spot(120), 86);
    let replacement = world
        .active_pods()
        .find(|pod| pod.name() != "old1")
        .unwrap()
        .name()
        .to_owned();
    world.settle();
    world.fail_pod(&replacement, PodState::Unready);
    world.now = World::at(87);
    for change in world.startable() {
        world.submit(&change);
    }
    assert_eq!(world.story("delete"), "87: delete old1");
    assert!(world.said(Reason::CutOffReached));
}

#[test]
fn every_replica_lets_a_drainer_through_once_the_status_says_that_no_surge_can_be_stored() {
    let held = |world: &World| hold(&world.truth, &world.policy, world.now, world.pod("old1"));
    let mut world = World::new(&["n1"], &[SURGE]);
    world.interrupt(
        "notice",
        json!({"nodeName": "n1", "cause": "Drain", "action": "surge"}),
    );
    world.catch_up();
    assert!(matches!(held(&world), Hold::Waiting(_)));
    let mut changes = world.startable().into_iter();
    let saving = changes
        .find(|it| matches!(it.request, Request::SaveSurge(_)))
        .unwrap();
    let refusal = crate::planner::RequestError::Refused("no".into());
    world
        .leader
        .memory
        .record(&saving, Some(&refusal), world.now);
    assert!(
        matches!(held(&world), Hold::Waiting(_)),
        "only the leader knows yet"
    );
    world.settle();
    assert_eq!(held(&world), Hold::None);
}
