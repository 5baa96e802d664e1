//! Which scenario a free cluster plays next.

use std::cmp::Reverse;
use std::time::Duration;

use serde_json::Value;

use crate::harness::{Cpu, Scenario};

/// What an installation costs, with a margin. A scenario that needs none may pass those that are so much longer.
const WORTH_OF_A_RELEASE: Duration = Duration::from_secs(15);

pub struct Schedule {
    waiting: Vec<Scenario>,
    running: Vec<Cpu>,
}

impl Schedule {
    pub fn new(scenarios: Vec<Scenario>) -> Self {
        Self {
            waiting: scenarios,
            running: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// `installed` are the values of the cluster's release. `None` if all that are left must wait for another to end.
    ///
    /// The sensitive go first, while there are light ones to run beside them. Then a third of the clusters play light
    /// ones, so that the CPU is neither idle at first nor short later. Otherwise the longest goes first, so that no
    /// cluster is left working alone at the end.
    pub fn start(&mut self, installed: Option<&Value>) -> Option<Scenario> {
        let light = self.running.iter().filter(|cpu| **cpu == Cpu::Light);
        let wants_light = light.count() * 3 < self.running.len();
        let rank = |scenario: &Scenario| {
            let bonus = WORTH_OF_A_RELEASE * scenario.can_reuse(installed).into();
            let suits_the_mix = (scenario.cpu == Cpu::Light) == wants_light;
            let is_sensitive = scenario.cpu == Cpu::Sensitive;
            (is_sensitive, suits_the_mix, scenario.takes + bonus)
        };
        let get_along = |one, other| {
            one == Cpu::Light || other == Cpu::Light || (one, other) == (Cpu::Busy, Cpu::Busy)
        };
        let (index, _) = (self.waiting.iter().enumerate())
            .filter(|(_, it)| self.running.iter().all(|other| get_along(it.cpu, *other)))
            .min_by_key(|(_, it)| Reverse(rank(it)))?;
        let scenario = self.waiting.remove(index);
        self.running.push(scenario.cpu);
        Some(scenario)
    }

    pub fn end(&mut self, scenario: &Scenario) {
        if let Some(index) = self.running.iter().position(|cpu| *cpu == scenario.cpu) {
            self.running.remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn scenario(name: &str, seconds: u64) -> Scenario {
        Scenario::new("a", name, |_| Box::pin(async { Ok(()) })).takes(seconds)
    }

    #[test]
    fn the_longest_goes_first_unless_a_release_can_be_reused() {
        let values = json!({"dryRun": true});
        let mut alike = scenario("alike", 40).values(values.clone());
        alike.shares_release = true;
        let mut schedule = Schedule::new(vec![scenario("mid", 50), alike, scenario("long", 99)]);
        let order = std::iter::from_fn(|| Some(schedule.start(Some(&values))?.name));
        assert_eq!(Vec::from_iter(order), ["a::long", "a::alike", "a::mid"]);
    }

    #[test]
    fn only_light_scenarios_run_beside_a_sensitive_one() {
        let mut schedule = Schedule::new(vec![
            scenario("busy", 99),
            scenario("light", 10).light(),
            scenario("first", 30).alone(),
            scenario("second", 20).alone(),
        ]);
        let first = schedule.start(None).unwrap();
        assert_eq!(first.name, "a::first");
        assert_eq!(schedule.start(None).unwrap().name, "a::light");
        assert!(schedule.start(None).is_none());
        schedule.end(&first);
        assert_eq!(schedule.start(None).unwrap().name, "a::second");
    }
}
