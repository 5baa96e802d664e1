//! Whether the API server reaches the webhooks. They fail open, so nothing else would tell.
//!
//! A probe is a dry-run eviction of a pod that does not exist. The API server calls the webhooks before it looks up the
//! pod, and returns their warnings, so each webhook can confirm in the response that it was called.

use std::collections::{BTreeSet, VecDeque};

use serde::Serialize;

/// One miss may be a replica restarting. Two in five probes are a fault, even if only one replica is affected.
const PROBES_KEPT: usize = 5;
const FAILURE_THRESHOLD: usize = 2;

/// One of the two webhook configurations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Webhook {
    Eviction,
    Mutating,
}

impl Webhook {
    pub fn name(self) -> &'static str {
        match self {
            Self::Eviction => "eviction",
            Self::Mutating => "mutating",
        }
    }

    /// The warning with which it answers a probe.
    pub fn receipt(self) -> String {
        format!("the probe reached predrain's {} webhook", self.name())
    }

    /// What is lost while it is not reached.
    pub fn loss(self) -> &'static str {
        match self {
            Self::Eviction => "other drainers' evictions are not held",
            Self::Mutating => "new pods are neither injected nor steered",
        }
    }
}

/// The value of [`UNREACHABLE_WEBHOOKS`](crate::api::marks::UNREACHABLE_WEBHOOKS).
pub fn mark(unreachable: &BTreeSet<Webhook>) -> Option<String> {
    let names = Vec::from_iter(unreachable.iter().map(|it| it.name()));
    Some(names.join(" ")).filter(|mark| !mark.is_empty())
}

pub fn marked(mark: &str) -> BTreeSet<Webhook> {
    let all = [Webhook::Eviction, Webhook::Mutating].into_iter();
    all.filter(|it| mark.split_whitespace().any(|word| word == it.name()))
        .collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeResult {
    Reached,
    Missed,
    /// The request may have been rejected before the webhook was called.
    Unknown,
}

impl ProbeResult {
    pub const ALL: [Self; 3] = [Self::Reached, Self::Missed, Self::Unknown];

    /// From the status and the warnings of the API server's answer.
    pub fn of(webhook: Webhook, status: u16, warnings: &[String]) -> Self {
        let receipt = webhook.receipt();
        match status {
            _ if warnings.iter().any(|it| it.contains(&receipt)) => Self::Reached,
            // The request passed admission, so the webhook should have been called.
            200..300 | 404 => Self::Missed,
            _ => Self::Unknown,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Reached => "reached",
            Self::Missed => "missed",
            Self::Unknown => "unknown",
        }
    }
}

/// The latest probes of one webhook.
#[derive(Debug, Default)]
pub struct ProbeHistory {
    misses: VecDeque<bool>,
}

impl ProbeHistory {
    /// Returns whether the result contradicts `is_unreachable`, in which case the next probe should follow soon.
    pub fn note(&mut self, outcome: ProbeResult) -> bool {
        if outcome == ProbeResult::Unknown {
            return false;
        }
        let is_miss = outcome == ProbeResult::Missed;
        self.misses.push_front(is_miss);
        self.misses.truncate(PROBES_KEPT);
        is_miss != self.is_unreachable()
    }

    pub fn is_unreachable(&self) -> bool {
        self.misses.iter().filter(|it| **it).count() >= FAILURE_THRESHOLD
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::{ProbeResult::*, Webhook::*, *};

    #[test]
    fn only_a_probe_that_passed_admission_can_have_missed() {
        let warnings = [format!("299 - \"{}\"", Mutating.receipt())];
        for (webhook, status, expected) in [
            (Mutating, 404, Reached),
            (Mutating, 403, Reached),
            (Eviction, 404, Missed),
            (Eviction, 201, Missed),
            (Eviction, 403, Unknown),
            (Eviction, 429, Unknown),
            (Eviction, 500, Unknown),
        ] {
            let found = ProbeResult::of(webhook, status, &warnings);
            assert_eq!(found, expected, "{webhook:?} {status}");
        }
    }

    #[test]
    fn one_miss_is_forgiven_and_every_other_one_is_not() {
        // A probe is reached (r), missed (m) or unknown (?). After it, the webhook counts as unreachable (X) or not.
        for (probes, expected) in [
            ("rrmrrrrm", "........"),
            ("mmrrrr", ".XXXX."),
            ("rmrmrmrm", "...XXXXX"),
            ("?m????m?????", "......XXXXXX"),
        ] {
            let mut record = ProbeHistory::default();
            let verdict = |probe| {
                record.note(match probe {
                    'r' => Reached,
                    'm' => Missed,
                    _ => Unknown,
                });
                if record.is_unreachable() { 'X' } else { '.' }
            };
            assert_eq!(String::from_iter(probes.chars().map(verdict)), expected);
        }
    }

    #[test]
    fn a_mark_is_read_back_and_other_words_are_not() {
        let both = BTreeSet::from([Eviction, Mutating]);
        assert_eq!(mark(&both).as_deref(), Some("eviction mutating"));
        assert_eq!(marked("eviction mutating"), both);
        assert_eq!(mark(&marked("evictions \u{1b}[2J")), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_lasting_state_is_found_and_the_haste_ends(
            past in vec(select(&ProbeResult::ALL[..]), 0..12),
            lasting in select(&[Reached, Missed][..]),
        ) {
            let mut record = ProbeHistory::default();
            for outcome in past {
                record.note(outcome);
            }
            prop_assert!((0..PROBES_KEPT).any(|_| !record.note(lasting)));
            prop_assert_eq!(record.is_unreachable(), lasting == Missed);
            prop_assert!(!record.note(lasting));
        }
    }
}
