//! The checker is told things that the planner would not say, and has to see through them.

use serde_json::json;

use super::breach::{Breach, Remover};
use crate::{
    api::GaveUp,
    app::Kind,
    planner::{Change, Event, HookAnswer, Plan, Reason, Request},
    snapshot::{Amount, BudgetRule},
    world::{World, surge_in},
};

const SURGE: (&str, &str) = ("surge", "true");
const UNEXPLAINED: [Breach; 1] = [Breach::UnexplainedDip];

fn untrue(reason: Reason) -> [Breach; 1] {
    [Breach::UntrueEvent(reason, String::new())]
}

/// `web` has two pods on n1 and one on n2, and `api` one on n1. Those on n1 have their cut-off at 87 s.
fn noticed(kind: Kind, annotations: &[(&str, &str)]) -> World {
    let mut world = World::of(kind, &["n1", "n1", "n2"], annotations);
    world.add_app("api", Kind::Deployment, &["n1"], &[SURGE]);
    world.notice("notice", 120);
    world
}

impl World {
    fn notice(&mut self, name: &str, deadline: i64) {
        let spec = json!({"nodeName": "n1", "cause": "Preemption", "deadline": Self::at(deadline)});
        self.interrupt(name, spec);
        self.catch_up();
    }

    fn claim(&mut self, second: i64, workload: &str, reason: Reason, pod: &str) {
        self.now = Self::at(second);
        self.say(Event::on_workload(self.workload(workload), reason, "").once_for(pod));
    }

    /// Stores that web's surge is given up, and says so.
    fn give_up(&mut self) {
        let mut surge = surge_in(&self.truth, "web").unwrap().object.clone();
        surge.spec.gave_up = Some(GaveUp {
            at: self.now,
            reason: String::new(),
        });
        let change = Change::new(&self.workload("web").meta, Request::SaveSurge(surge.into()));
        self.witness_plan(&Plan {
            changes: vec![change.clone()],
            ..Plan::default()
        });
        self.submit(&change);
        self.claim(self.second(), "web", Reason::SurgeAbandoned, "");
    }

    fn evicting(&self, pod: &str) -> Vec<Breach> {
        self.judge_removal(pod, Remover::Eviction)
    }
}

#[test]
#[should_panic(expected = "UnexplainedDip when old1 went by Eviction")]
fn a_dip_fails_the_test() {
    noticed(Kind::Deployment, &[SURGE]).terminate("old1", Remover::Eviction);
}

#[test]
fn an_event_excuses_only_its_own_pod_and_workload() {
    let mut world = noticed(Kind::Deployment, &[SURGE]);
    world.claim(87, "web", Reason::CutOffReached, "old1");
    world.claim(87, "api", Reason::CutOffReached, "old2");
    world.claim(87, "web", Reason::Evicted, "old2");
    assert_eq!(world.evicting("old1"), []);
    world.terminate("old1", Remover::Eviction);
    assert_eq!(world.evicting("old2"), UNEXPLAINED);
    assert_eq!(world.evicting("api-old1"), UNEXPLAINED);
}

#[test]
fn an_event_excuses_nothing_under_a_later_notice() {
    let mut world = noticed(Kind::Deployment, &[SURGE]);
    world.claim(87, "web", Reason::CutOffReached, "old1");
    world.edit_interruption("notice", |spec| spec.withdrawn = true);
    world.notice("later", 87);
    assert_eq!(world.evicting("old1"), UNEXPLAINED);
}

#[test]
fn a_limit_must_have_come_when_it_is_claimed() {
    for (reason, limit) in [(Reason::CutOffReached, 87), (Reason::SurgeTimedOut, 30)] {
        let mut world = noticed(Kind::Deployment, &[SURGE, ("timeout", "30s")]);
        world.claim(limit - 1, "web", reason, "old1");
        world.now = World::at(limit);
        assert_eq!(world.evicting("old1"), untrue(reason));
        world.claim(limit, "web", reason, "old1");
        assert_eq!(world.evicting("old1"), []);
    }
}

#[test]
fn a_cut_off_that_was_postponed_counts_only_until_the_controller_hears_of_it() {
    let mut world = noticed(Kind::Deployment, &[SURGE]);
    world.edit_interruption("notice", |spec| spec.deadline = Some(World::at(500)));
    world.claim(87, "web", Reason::CutOffReached, "old1");
    assert_eq!(world.evicting("old1"), []);
    world.catch_up();
    assert_eq!(world.evicting("old1"), untrue(Reason::CutOffReached));
}

#[test]
fn not_surged_needs_a_setup_that_rules_a_surge_out() {
    for (kind, strategy, pod, is_true) in [
        (Kind::Deployment, "detach", "old1", false),
        (Kind::Recreate, "auto", "old1", true),
        (Kind::StatefulSet, "auto", "web-0", true),
        (Kind::StatefulSet, "scale", "web-0", false),
        (Kind::Custom, "detach", "old1", true),
    ] {
        let mut world = noticed(kind, &[SURGE, ("strategy", strategy)]);
        world.claim(0, "web", Reason::NotSurged, pod);
        let breaches = &untrue(Reason::NotSurged)[usize::from(is_true)..];
        assert_eq!(world.evicting(pod), breaches, "{kind:?}, {strategy}");
    }
}

/// Whatever `prepare` sets up strikes once the surge is stored, before its pods are created.
fn given_up(prepare: impl FnOnce(&mut World)) -> World {
    let mut world = noticed(Kind::Deployment, &[SURGE, ("strategy", "scale")]);
    while world.workload("web").replicas == 3 {
        for change in world.startable() {
            world.submit(&change);
        }
    }
    prepare(&mut world);
    world.run_kubernetes();
    world.catch_up();
    world.give_up();
    world
}

#[test]
fn a_surge_may_be_abandoned_only_for_an_obstacle_that_lasts() {
    let outage = |seconds| given_up(|world| world.webhook_is_down_until = World::at(seconds));
    let abandoned = untrue(Reason::SurgeAbandoned);
    assert_eq!(given_up(|_| {}).evicting("old1"), abandoned);
    assert_eq!(outage(6).evicting("old1"), abandoned);
    assert_eq!(outage(80).evicting("old1"), abandoned);
    let too_late =
        given_up(|world| (world.webhook_is_down_until, world.now) = (World::at(90), World::at(84)));
    assert_eq!(too_late.evicting("old1"), []);
}

#[test]
fn an_abandoned_surge_excuses_only_its_own_pods() {
    let world = given_up(|world| world.quota = Some(4));
    assert_eq!(world.evicting("old1"), []);
    assert_eq!(world.evicting("old2"), []);
    assert_eq!(world.evicting("old3"), UNEXPLAINED);
    assert_eq!(world.evicting("api-old1"), UNEXPLAINED);
}

#[test]
fn a_flap_is_waited_out_if_the_pod_was_ready_under_the_notice_and_there_is_time() {
    let mut world = World::new(&["n1", "n1"], &[SURGE]);
    world.flap("old1", 4);
    world.notice("notice", 120);
    world.flap("old2", 4);
    assert_eq!(world.evicting("old1"), []);
    assert_eq!(world.evicting("old2"), [Breach::BrieflyUnready]);
    world.notice("sooner", 0);
    assert_eq!(world.evicting("old2"), []);
}

#[test]
fn an_app_that_is_working_is_waited_for_until_its_cut_off() {
    let mut world = noticed(Kind::Deployment, &[]);
    world.hooks_answer = false;
    world.witness_hook(&"old1".into(), &HookAnswer::Working(String::new()));
    assert_eq!(world.evicting("old1"), [Breach::HookCutShort]);
    world.now = World::at(87);
    assert_eq!(world.evicting("old1"), []);
}

#[test]
fn a_delete_needs_the_cut_off_and_a_budget_that_refused_that_pod() {
    let mut world = noticed(Kind::Deployment, &[("on-deadline", "delete")]);
    world.add_budget(BudgetRule::MaxUnavailable(Amount::Count(0)));
    let deleting = |world: &World, pod| world.judge_removal(pod, Remover::Delete);
    assert!(world.evict("old1", Remover::Eviction).is_err());
    assert_eq!(deleting(&world, "old1"), [Breach::DeleteNotAllowed]);
    world.now = World::at(87);
    assert_eq!(deleting(&world, "old1"), []);
    assert_eq!(deleting(&world, "old2"), [Breach::NoBudgetRefused]);
}
