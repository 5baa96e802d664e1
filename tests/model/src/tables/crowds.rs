//! More nodes or pods go at once than one plan deals with.

use super::*;
use crate::{app::Kind, planner::RequestError};

const NODES: usize = 70;
const LAST: &str = "spot69";

fn crowd(spec: Value) -> World {
    let mut world = World::empty();
    for name in (0..NODES).map(|index| format!("spot{index:02}")) {
        world.add_spot_node(&name, 8);
        let mut spec = spec.clone();
        spec["nodeName"] = json!(name);
        world.interrupt(&name, spec);
    }
    world
}

/// The statuses that the next plan would write, if it were let.
fn offered(world: &mut World) -> Vec<String> {
    world.catch_up();
    let changes = world.plan().changes.into_iter();
    let statuses = changes.filter(|it| matches!(it.request, Request::SaveStatus { .. }));
    statuses.map(|it| it.subject.key.to_string()).collect()
}

#[test]
fn each_status_has_its_turn_and_keeps_its_dips() {
    let mut world = crowd(spot(120));
    world.add_app("web", Kind::Deployment, &[LAST], &[SURGE, ("timeout", "0")]);
    assert!((1..NODES).contains(&offered(&mut world).len()));

    world.run_until(6);
    for interruption in world.truth.interruptions.iter() {
        assert_eq!(interruption.phase(), Phase::Drained);
    }
    let dips = &world.status_of(LAST).dips;
    assert_eq!(json!(dips), json!(["Deployment ns/web: SurgeTimedOut"]));
    world.run_until(30);
    let outcome = &world.status_of(LAST).outcomes[0];
    assert_eq!((outcome.seconds_short, &outcome.counting), (10, &None));
}

#[test]
fn a_node_whose_pods_may_go_at_once_does_not_wait_for_its_first_turn() {
    let mut world = crowd(json!({"cause": "Drain", "action": "surge"}));
    assert_eq!(offered(&mut world).len(), NODES);
}

#[test]
fn news_keeps_its_turn_among_quiet_ones_until_it_is_written() {
    let mut world = crowd(json!({"cause": "Maintenance", "deadline": World::at(100_000)}));
    world.run_until(5);
    world.interrupt("notice", spot(120));
    for _ in 0..5 {
        assert_eq!(offered(&mut world), ["notice"]);
    }
}

#[test]
fn none_is_forgotten_when_the_clock_is_set_back() {
    let mut world = crowd(json!({"cause": "Rebalance"}));
    world.run_until(600);
    world.now = World::at(5);
    for name in ["spot00", "spot35", LAST] {
        world.edit_interruption(name, |it| it.withdrawn = true);
    }
    world.run_until(7);
    for name in ["spot00", "spot35", LAST] {
        assert_eq!(world.status_of(name).phase, Phase::Ended);
    }
}

#[test]
fn evictions_that_keep_failing_do_not_crowd_out_the_others() {
    let mut world = World::empty();
    for index in 0..600 {
        world.add_neighbour(&format!("pod{index:03}"), "Job", &[], |_| ());
    }
    world.interrupt("notice", drain());
    let mut asked = std::collections::BTreeSet::new();
    let mut new_in_each_plan = Vec::new();
    for _ in 0..4 {
        world.catch_up();
        let before = asked.len();
        for change in world.plan().changes {
            if let Request::Evict(_) = change.request {
                let refusal = RequestError::Refused("no".into());
                world
                    .leader
                    .memory
                    .record(&change, Some(&refusal), world.now);
                asked.insert(change.subject.key);
            } else {
                world.submit(&change);
            }
        }
        new_in_each_plan.push(asked.len() - before);
    }
    assert_eq!(new_in_each_plan, [0, 256, 256, 88]);
}
