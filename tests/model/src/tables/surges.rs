//! Starting replacements, and putting the owner back.

use super::*;

#[test]
fn the_main_job() {
    let world = World::new(&["n1"], &[SURGE]).after(spot(120), 60);
    assert_eq!(
        world.story(""),
        "0: close n1, 0: tell old1, 0: detach old1, 10: evict old1"
    );
    assert_eq!(world.phase(), Phase::Drained);
    assert_eq!(
        world
            .truth
            .interruptions
            .iter()
            .next()
            .unwrap()
            .status
            .as_ref()
            .unwrap()
            .seconds_to_spare,
        Some(108)
    );
}

#[test]
fn annotations_shape_the_surge() {
    type Case<'a> = (&'a [&'a str], &'a [(&'a str, &'a str)], i64, &'a str);
    let cases: [Case; 6] = [
        (&["n1"], &[], 120, "0: evict old1"),
        (&["n1"], &[SURGE], 120, "0: detach old1, 10: evict old1"),
        (
            &["n1", "n1", "n2"],
            &[SURGE, SCALE],
            120,
            "0: scale 5, 10: evict old1, 10: scale 4, 10: evict old2, 10: scale 3",
        ),
        (
            &["n1", "n1"],
            &[("surge", "1"), SCALE],
            120,
            "0: scale 3, 10: evict old1, 20: evict old2, 20: scale 2",
        ),
        // Two waves would not fit before the cut-off at 17 s.
        (
            &["n1", "n1"],
            &[("surge", "1"), SCALE],
            30,
            "0: scale 4, 10: evict old1, 10: scale 3, 10: evict old2, 10: scale 2",
        ),
        (
            &["n1"],
            &[SURGE, ("timeout", "4s"), SCALE],
            120,
            "0: scale 2, 4: evict old1, 4: scale 1",
        ),
    ];
    for (nodes, annotations, notice, story) in cases {
        let told = World::new(nodes, annotations)
            .after(spot(notice), 100)
            .moves();
        assert_eq!(told, story, "{annotations:?}");
    }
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
    world.add_canary();
    assert_eq!(
        world.after(drain(), 60).moves(),
        "0: detach old1, 10: evict old1"
    );
}

#[test]
fn winding_down_undoes_everything() {
    for strategy in ["scale", "detach"] {
        let mut world = World::new(&["n1"], &[SURGE, ("strategy", strategy)]).after(drain(), 5);
        world.policy.winding_down = true;
        world.run_until(8);
        world.assert_no_trace();
        assert_eq!(
            world.active_pods().map(Pod::name).collect::<Vec<_>>(),
            ["old1"]
        );
    }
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
    let mut world = World::new(&["n1"], &[SURGE, SCALE]).after(drain(), 5);
    world.edit_interruption("notice", |spec| spec.withdrawn = true);
    world.catch_up();
    // The step down is recorded, and the owner gets in before it is written.
    while world
        .truth
        .surges
        .iter()
        .all(|surge| surge.spec.scale.as_ref().unwrap().next_extra.is_none())
    {
        world
            .startable()
            .iter()
            .for_each(|change| world.submit(change));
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
    assert!(
        world.story("evict").starts_with("10: "),
        "{}",
        world.moves()
    );
}

#[test]
fn a_node_that_is_deleted_before_its_pods_does_not_cost_the_replacement() {
    for (strategy, story) in [
        ("scale", "0: scale 2, 4: evict old1, 4: scale 1"),
        ("detach", "0: detach old1, 4: evict old1"),
    ] {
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
fn another_drainer_is_held_until_the_replacement_is_ready() {
    let held = |world: &World| {
        hold(
            &world.cache,
            &world.policy,
            world.now,
            world.cache.pods.named("ns", "old1").unwrap(),
        )
    };
    assert_eq!(held(&World::new(&["n1"], &[])), Hold::None);
    let world = World::new(&["n1"], &[SURGE, SCALE]);
    assert_eq!(held(&world), Hold::Unannounced);
    let pod = json!({"namespace": "ns", "name": "old1", "uid": "old1"});
    let mut world = world.after(
        json!({"nodeName": "n1", "cause": "Drain", "action": "surge", "pod": pod}),
        5,
    );
    assert!(matches!(held(&world), Hold::Waiting(message) if message.contains("to be Ready")));
    world.run_until(10);
    assert_eq!(
        (held(&world), world.story("")),
        (Hold::None, "0: tell old1, 0: scale 2".into())
    );
}

#[test]
fn a_record_that_lingers_does_not_lower_the_next_floor() {
    let mut world = World::new(&["n1", "n1", "n2"], &[SURGE, ("strategy", "detach")]);
    world.edit_pod("old2", |pod| pod.state = PodState::Unready);
    world.floor = 2;
    let mut world = world.after(drain(), 11);
    world.edit_pod("old1", |pod| pod.meta.deleting = Some(World::at(100_000)));
    world.run_until(50);
    world.renew_promise();
    world.interrupt("later", json!({"nodeName": "n2", "cause": "Drain"}));
    world.run_until(100);
    assert_eq!(
        world.story("evict"),
        "0: evict old2, 10: evict old1, 60: evict old3"
    );
}

#[test]
fn a_step_down_keeps_the_replacement_beside_an_unrelated_unready_pod() {
    let mut world = World::new(&["n1", "n2"], &[SURGE]);
    world.edit_pod("old2", |pod| pod.state = PodState::Unready);
    world.floor = 1;
    let mut world = world.after(drain(), 5);
    let replacement = world
        .active_pods()
        .find(|pod| pod.name().starts_with("new"))
        .unwrap()
        .name()
        .to_owned();
    world.run_until(60);
    assert_eq!(
        world.active_pods().map(Pod::name).collect::<Vec<_>>(),
        [&replacement, "old2"]
    );
}
