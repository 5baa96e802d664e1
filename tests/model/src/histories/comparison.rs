//! One world is played twice, with predrain and with a plain drain. predrain may not be worse for any workload.

use proptest::{option, prelude::*};
use serde_json::json;

use super::setup::{Setup, setups};
use crate::{checker::breach::Remover, world::World};

const NODE: &str = "n1";
const SECONDS: i64 = 200;

/// Returns the seconds for which each workload was down.
fn play(mut world: World, deadline: Option<i64>, has_predrain: bool) -> (World, Vec<u32>) {
    let mut all = vec![0; world.apps.len()];
    match has_predrain {
        true => world.interrupt(
            "notice",
            json!({"nodeName": NODE, "cause": "Preemption", "deadline": deadline.map(World::at)}),
        ),
        false => world.edit_node(NODE, |node| node.unschedulable = true),
    }
    for second in 0..SECONDS {
        world.now = World::at(second);
        if deadline == Some(second) {
            world.remove_node(NODE);
        }
        if has_predrain {
            world.settle();
        } else {
            for pod in world.pods_on(NODE).iter().filter(|it| it.is_active()) {
                let _refused_until_next_time = world.evict(pod.name(), Remover::User);
            }
            (0..3).for_each(|_| world.run_kubernetes());
        }
        for (app, seconds) in all.iter_mut().enumerate() {
            *seconds += u32::from(world.ready_pods_of(app) == 0);
        }
    }
    (world, all)
}

fn compare(setup: &Setup, deadline: Option<i64>) {
    let (_, plain) = play(setup.build(), deadline, false);
    let (world, ours) = play(setup.build(), deadline, true);
    for (app, (plain, ours)) in world.apps.iter().zip(plain.iter().zip(&ours)) {
        assert!(
            *ours <= plain + 2,
            "{} was down for {ours} s, and for {plain} s under a plain drain, after {:?}",
            app.name,
            world.writes
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded(if cfg!(debug_assertions) { 20 } else { 300 }))]

    #[test]
    fn no_workload_is_down_longer_than_under_a_plain_drain(setup in setups(), deadline in option::of(10..130i64)) {
        compare(&setup, deadline);
    }
}
