//! Reads other drainers' taints.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;

use super::{
    announcement::{Announcement, synchronise},
    write::Write,
};
use crate::{
    api::{
        Action, Cause, InterruptionSpec,
        marks::{DRAINING_TAINT, TAINT_SOURCE},
    },
    policy::Policy,
    snapshot::{Node, Snapshot, Tag},
    time::{HumanDuration, Moment},
};

const MAX_SOURCE_LENGTH: usize = 253;
/// A taint value that would be an older time than this is probably not a timestamp.
const OLDEST_TAINT: Duration = Duration::from_secs(86_400);

/// By the taint's key.
pub type TaintRules = BTreeMap<String, TaintRule>;

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct TaintRule {
    pub cause: Cause,
    /// Stop holding evictions this long after the taint was set, for a drainer that would otherwise give up.
    pub hold_for: Option<HumanDuration>,
}

/// `deadlines` are the drainer's own, by the node's name.
pub fn plan(
    snapshot: &Snapshot,
    policy: &Policy,
    rules: &TaintRules,
    deadlines: &BTreeMap<String, Timestamp>,
    now: Timestamp,
) -> Vec<Write> {
    let mut wanted = Vec::new();
    for node in snapshot.nodes.tagged(Tag::Tainted) {
        let deadline = deadlines.get(node.name()).copied();
        wanted.extend(announcements(node, policy, rules, deadline, now));
    }
    synchronise(TAINT_SOURCE, &wanted, &snapshot.all_interruptions())
}

/// One for each listed taint that keeps new pods off the node. A soft taint is only a hint, and starts nothing.
pub(super) fn announcements(
    node: &Node,
    policy: &Policy,
    rules: &TaintRules,
    deadline: Option<Timestamp>,
    now: Timestamp,
) -> Vec<Announcement> {
    let is_hard = |taint: &&Taint| taint.effect == "NoSchedule" && taint.key != DRAINING_TAINT;
    let mut announcements = Vec::new();
    for taint in node.taints.iter().filter(is_hard) {
        let Some(rule) = rules.get(&taint.key) else {
            continue;
        };
        if !policy.limits.node_selector.selects(&node.labels) {
            break;
        }
        let spec = InterruptionSpec {
            node_name: node.name().into(),
            node_uid: Some(node.meta.uid.to_string()),
            cause: rule.cause,
            action: Some(Action::Surge),
            source: Some(format!(
                "{:.MAX_SOURCE_LENGTH$}",
                TAINT_SOURCE.to_owned() + &taint.key
            )),
            deadline,
            hold_until: rule
                .hold_for
                .map(|limit| set_at(taint, now).plus(limit.0).whole_seconds()),
            ..InterruptionSpec::default()
        };
        let subject = [
            node.meta.uid.as_str(),
            &taint.key,
            taint.value.as_deref().unwrap_or_default(),
        ];
        announcements.push(Announcement::new("taint", &subject, spec));
    }
    announcements
}

/// The Cluster Autoscaler gives the time as the value, in Unix seconds.
fn set_at(taint: &Taint, now: Timestamp) -> Timestamp {
    let from_value = || Timestamp::from_second(taint.value.as_ref()?.parse().ok()?).ok();
    let stated = taint
        .time_added
        .as_ref()
        .map(|time| time.0)
        .or_else(from_value);
    stated
        .filter(|time| (now.minus(OLDEST_TAINT)..=now).contains(time))
        .unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000;
    const RULES: &str =
        "{autoscaler: {holdFor: 100s}, spot: {cause: Preemption}, predrain.dev/draining: {}}";

    fn announced(limits: &str, key: &str, value: &str, effect: &str) -> Vec<InterruptionSpec> {
        let taint = Taint {
            key: key.into(),
            value: Some(value.into()),
            effect: effect.into(),
            time_added: None,
        };
        let node = Node {
            taints: vec![taint],
            unschedulable: true,
            ..Node::default()
        };
        let now = Timestamp::from_second(NOW).unwrap();
        let policy = Policy {
            limits: serde_saphyr::from_str(limits).unwrap(),
            ..Policy::default()
        };
        announcements(
            &node,
            &policy,
            &serde_saphyr::from_str(RULES).unwrap(),
            None,
            now,
        )
        .into_iter()
        .map(|it| it.spec)
        .collect()
    }

    #[test]
    fn a_listed_taint_asks_for_a_surge_and_no_more() {
        let spec = &announced("{}", "spot", "event-1", "NoSchedule")[0];
        assert_eq!(
            (spec.cause, spec.action, spec.hold_until),
            (Cause::Preemption, Some(Action::Surge), None)
        );
    }

    #[test]
    fn a_cordon_a_soft_taint_and_our_own_start_nothing() {
        for (key, effect) in [
            ("node.kubernetes.io/unschedulable", "NoSchedule"),
            ("spot", "PreferNoSchedule"),
            ("predrain.dev/draining", "NoSchedule"),
        ] {
            assert_eq!(announced("{}", key, "", effect), [], "{key}");
        }
        let elsewhere = "nodeSelector: {matchLabels: {pool: other}}";
        assert_eq!(announced(elsewhere, "spot", "", "NoSchedule"), []);
    }

    #[test]
    fn the_hold_counts_from_the_time_in_the_taint_if_that_is_plausible() {
        for (value, until) in [
            ("1799999970", 70),
            ("1800000500", 100),
            ("7", 100),
            ("99999999999999999", 100),
            ("x", 100),
        ] {
            let spec = &announced("{}", "autoscaler", value, "NoSchedule")[0];
            assert_eq!(spec.hold_until.unwrap().as_second() - NOW, until, "{value}");
        }
    }
}
