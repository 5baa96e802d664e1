//! Keeps Interruptions in step with what another drainer is doing.
//!
//! An ended Interruption never restarts, but a drainer may retry the same node or pod. So each attempt gets a numbered
//! name. The name is deterministic, so two replicas with the same cache don't create duplicates.

use std::collections::BTreeMap;

use serde_json::json;

use super::write::{NAME_PREFIX, Write, digest, updated_deadline};
use crate::api::{Interruption, InterruptionSpec, Phase};

#[derive(Clone, Debug, PartialEq)]
pub struct Announcement {
    prefix: String,
    pub spec: InterruptionSpec,
    pub annotations: Option<BTreeMap<String, String>>,
}

impl Announcement {
    /// `kind` goes into the object's name. `subject` distinguishes this announcement from others on the node.
    pub fn new(kind: &str, subject: &[&str], spec: InterruptionSpec) -> Self {
        let digest = digest(&subject.join("\n"));
        let node: String = spec.node_name.chars().take(NAME_PREFIX).collect();
        Self {
            prefix: format!("{}-{kind}-{digest}-", node.trim_end_matches('.')),
            spec,
            annotations: None,
        }
    }

    fn attempt(&self, interruption: &Interruption) -> Option<u32> {
        let name = interruption.metadata.name.as_ref()?;
        name.strip_prefix(&self.prefix)?.parse().ok()
    }

    /// The latest attempt, unless it was withdrawn or cleaned up.
    pub fn current<'a>(&self, existing: &[&'a Interruption]) -> Option<&'a Interruption> {
        let numbered = existing.iter().filter(|it| self.attempt(it).is_some());
        numbered
            .copied()
            .max_by_key(|it| self.attempt(it))
            .filter(|latest| !latest.spec.withdrawn && !latest.was_cleaned_up())
    }

    pub fn next_attempt(&self, existing: &[&Interruption]) -> Write {
        let attempts = existing.iter().filter_map(|it| self.attempt(it));
        let latest = attempts.max().unwrap_or(0);
        let name = format!("{}{}", self.prefix, latest.saturating_add(1));
        let mut new = Interruption::new(&name, self.spec.clone());
        new.metadata.annotations = self.annotations.clone();
        Write::Create(new.into())
    }
}

/// The writes that create the `wanted` Interruptions and withdraw the others from `source`, which is a prefix if it
/// ends in `/`. One that the planner has ended is created again only after it has dropped out of `wanted` and returned.
pub fn synchronise(
    source: &str,
    wanted: &[Announcement],
    existing: &[&Interruption],
) -> Vec<Write> {
    let is_from = |name: &str| name == source || source.ends_with('/') && name.starts_with(source);
    let is_ours = |it: &&Interruption| it.spec.source.as_deref().is_some_and(is_from);
    let mut unwanted: Vec<_> = existing
        .iter()
        .copied()
        .filter(is_ours)
        .filter(|it| !it.spec.withdrawn)
        .collect();
    let mut writes = Vec::new();
    for announcement in wanted {
        let Some(current) = announcement.current(existing) else {
            writes.push(announcement.next_attempt(existing));
            continue;
        };
        unwanted.retain(|other| other.metadata.name != current.metadata.name);
        let moved = |stated| updated_deadline(current.spec.cause, current.spec.deadline, stated);
        let deadline = announcement.spec.deadline.map(moved);
        if deadline.is_some()
            && deadline != current.spec.deadline
            && current.phase() != Phase::Ended
        {
            writes.push(Write::update(
                current,
                json!({"spec": {"deadline": deadline}}),
            ));
        }
    }
    let withdraw = |it| Write::update(it, json!({"spec": {"withdrawn": true}}));
    writes.extend(unwanted.into_iter().map(withdraw));
    writes
}

#[cfg(test)]
mod tests {
    use kube_core::ResourceExt;
    use proptest::prelude::*;

    use super::*;
    use crate::api::{Cause, InterruptionStatus};

    fn announcement(node: &str) -> Announcement {
        let spec = InterruptionSpec {
            node_name: node.into(),
            source: Some("taint/a".into()),
            ..Default::default()
        };
        Announcement::new("taint", &[node], spec)
    }

    /// Carries out one round, and returns how many writes it took.
    fn settle(wanted: &[Announcement], stored: &mut Vec<Interruption>) -> usize {
        let writes = synchronise("taint/", wanted, &Vec::from_iter(stored.iter()));
        for write in writes.clone() {
            write.apply(stored);
        }
        writes.len()
    }

    #[test]
    fn what_a_release_has_announced_is_found_again() {
        let stored = Interruption::new("n1-taint-676b8bb84c-1", announcement("n1").spec);
        assert_eq!(settle(&[announcement("n1")], &mut vec![stored]), 0);
    }

    #[test]
    fn what_the_planner_ended_comes_back_only_with_a_new_taint() {
        let (wanted, mut stored) = ([announcement("n1")], Vec::new());
        settle(&wanted, &mut stored);
        stored[0].status = Some(InterruptionStatus {
            phase: Phase::Ended,
            ..Default::default()
        });
        assert_eq!(settle(&wanted, &mut stored), 0);
        settle(&[], &mut stored);
        settle(&wanted, &mut stored);
        assert!(stored[1].name_any().ends_with("-2"));
    }

    #[test]
    fn what_a_cleanup_ended_comes_back_once() {
        let (wanted, mut stored) = ([announcement("n1")], Vec::new());
        settle(&wanted, &mut stored);
        stored[0].status =
            serde_json::from_value(json!({"phase": "Ended", "message": "predrain was cleaned up"}))
                .ok();
        settle(&wanted, &mut stored);
        assert_eq!((settle(&wanted, &mut stored), stored.len()), (0, 2));
    }

    #[test]
    fn a_deadline_is_added_and_never_forgotten() {
        let (mut wanted, mut stored) = ([announcement("n1")], Vec::new());
        settle(&wanted, &mut stored);
        let deadline = "2027-03-02T10:17:00Z".parse().ok();
        wanted[0].spec.deadline = deadline;
        settle(&wanted, &mut stored);
        settle(&[announcement("n1")], &mut stored);
        assert_eq!((stored.len(), stored[0].spec.deadline), (1, deadline));
    }

    #[test]
    fn only_a_preemption_cannot_be_put_off() {
        let [early, late] =
            ["10:17", "10:19"].map(|at| format!("2027-03-02T{at}:00Z").parse().ok());
        for (cause, expected) in [(Cause::Drain, late), (Cause::Preemption, early)] {
            let (mut wanted, mut stored) = ([announcement("n1")], Vec::new());
            for deadline in [early, late] {
                (wanted[0].spec.cause, wanted[0].spec.deadline) = (cause, deadline);
                settle(&wanted, &mut stored);
            }
            assert_eq!(stored[0].spec.deadline, expected);
        }
    }

    #[test]
    fn other_sources_are_left_alone() {
        let mut stored = vec![Interruption::new("by-hand", InterruptionSpec::default())];
        assert_eq!(settle(&[], &mut stored), 0);
        for (source, withdrawals) in [("cluster-api", 1), ("cluster-api-upgrade", 0)] {
            stored[0].spec.source = Some(source.into());
            assert_eq!(
                synchronise("cluster-api", &[], &[&stored[0]]).len(),
                withdrawals,
                "{source}"
            );
        }
    }

    #[test]
    fn the_longest_node_name_gives_a_valid_name() {
        let mut stored = Vec::new();
        settle(
            &[announcement(&format!(
                "{}.{}",
                "a".repeat(199),
                "b".repeat(53)
            ))],
            &mut stored,
        );
        assert!(stored[0].name_any().len() <= 253 && !stored[0].name_any().contains(".-"));
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn one_round_leaves_exactly_the_wanted_in_force(
            rounds in prop::collection::vec(prop::collection::btree_set("n[1-3]", 0..3), 1..30),
        ) {
            let mut stored = Vec::new();
            for nodes in rounds {
                let wanted: Vec<_> = nodes.iter().map(|node| announcement(node)).collect();
                settle(&wanted, &mut stored);
                let mut current: Vec<_> =
                    stored.iter().filter(|it| !it.spec.withdrawn).map(|it| it.spec.node_name.clone()).collect();
                current.sort();
                prop_assert_eq!(current, Vec::from_iter(nodes));
                prop_assert_eq!(settle(&wanted, &mut stored), 0);
            }
        }
    }
}
