//! What predrain does on a guess must not keep a pod that is really needed from its place.

use std::{cell::LazyCell, collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::view::View;
use crate::{
    api::{Action, Phase, marks},
    scheduling::{Cluster, DrainingNodes, Move, may_run_on},
    snapshot::{Node, Pod, PodState, Resources, Snapshot, Tag, Workload},
    time::Moment,
};

/// The node's own taint for a cordon.
const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";
/// A StatefulSet that lacks a pod for longer than this is being refused. The times that count are rounded down.
const TIME_TO_CREATE: Duration = Duration::from_secs(3);

/// An unschedulable pod that would fit on the node which a hint has closed, or in the place of its `replacements`.
pub fn unschedulable<'a>(
    view: &View<'a>,
    closed: &Node,
    replacements: &[&Pod],
    is_spare: impl Fn(&Workload) -> bool,
) -> Option<&'a Pod> {
    let snapshot = view.snapshot;
    let rooms = LazyCell::new(|| {
        let mut reopened = closed.clone();
        let is_the_cordon = |key| [marks::DRAINING_TAINT, UNSCHEDULABLE_TAINT].contains(&key);
        reopened.taints = Vec::from_iter(
            closed
                .taints
                .iter()
                .filter(|it| !is_the_cordon(&*it.key))
                .cloned(),
        );
        let hosts = replacements
            .iter()
            .filter_map(|it| snapshot.node_of(it).cloned());
        let with_room = |node: Node| (room_on(snapshot, &node, replacements), node);
        Vec::from_iter(hosts.chain([reopened]).map(with_room))
    });
    let cluster = LazyCell::new(|| Cluster::new(snapshot));
    let would_fit = |pod: &Pod| {
        rooms.iter().any(|(room, node)| {
            let alone = || Move {
                cluster: &cluster,
                closing: const { &DrainingNodes::new() },
                old_pods: &[],
            };
            // On its own node, a replacement may be the very thing that a rule or a host port objects to.
            may_run_on(node, &pod.placement)
                && pod.requests.fits(room)
                && (node.name() != closed.name() || alone().rule_against(pod, node).is_none())
        })
    };
    let mut needed =
        waiting(snapshot).filter(|pod| !snapshot.workload_of(pod).is_some_and(&is_spare));
    needed.find(|pod| would_fit(pod))
}

/// Whether an owner is already waiting for a place in a ResourceQuota, which a replacement could take first.
pub fn is_quota_contested(view: &View, namespace: &str) -> bool {
    let tables = view.snapshot.workload_tables();
    let mut owners = tables.flat_map(|it| it.in_namespace(namespace));
    owners.any(|owner| {
        owner.create_failure.iter().any(|it| it.is_full_quota()) || is_silently_refused(view, owner)
    })
}

/// An owner whose pod a ResourceQuota has refused `since` a hint began, while its `replacements` have places in it.
pub fn short_of_quota<'a>(
    view: &View<'a>,
    since: Timestamp,
    replacements: &[&Pod],
    is_spare: impl Fn(&Workload) -> bool,
) -> Option<&'a Workload> {
    let snapshot = view.snapshot;
    let namespaces = BTreeSet::from_iter(replacements.iter().map(|it| it.namespace()));
    let neighbours = namespaces.iter().flat_map(|name| {
        snapshot
            .workload_tables()
            .flat_map(|it| it.in_namespace(name))
    });
    let refused = neighbours.filter(|set| {
        let mut failure = set.create_failure.iter();
        failure.any(|it| it.is_full_quota() && it.since >= since) || is_silently_refused(view, set)
    });
    refused
        .filter_map(|set| snapshot.owners_from(set).last())
        .find(|it| !is_spare(it))
}

/// A StatefulSet and a Job report no failure to create a pod. They only go without.
/// A Job's back-off looks like a refusal, which is the safe mistake.
fn is_silently_refused(view: &View, owner: &Workload) -> bool {
    let namespace = &owner.meta.key.namespace;
    let is_under_a_quota = || {
        view.snapshot
            .quotas
            .in_namespace(namespace)
            .any(|it| it.may_refuse_pods)
    };
    owner.meta.deleting.is_none()
        && (owner.job_lacks_pods || owner.is_built_in("StatefulSet") && lacks_a_member(view, owner))
        && is_under_a_quota()
}

/// Not while it may be waiting for its other members.
fn lacks_a_member(view: &View, set: &Workload) -> bool {
    let snapshot = view.snapshot;
    let pods = snapshot.pods_of(set);
    if set.is_unobserved
        || pods.len() >= set.replicas as usize
        || !pods.iter().all(|it| it.is_ready())
    {
        return false;
    }
    let is_its = |pod: &&Pod| pod.controller.iter().any(|it| it.uid == set.meta.uid);
    let all = snapshot.pods.removed().filter(is_its).chain(pods);
    let changes = all.flat_map(|it| [it.ready_since(), it.was_ready_until, it.meta.deleting]);
    let last_change = changes.flatten().fold(set.meta.created, Ord::max);
    view.reached(last_change.plus(set.min_ready).plus(TIME_TO_CREATE))
}

/// The unschedulable pods that room would help. Those of negative priority wait for leftovers, as placeholders do.
pub fn waiting(snapshot: &Snapshot) -> impl Iterator<Item = &Pod> {
    snapshot.pods.tagged(Tag::Starting).filter(|pod| {
        // The scheduler names a claim that is missing or unbound, before it looks at any node.
        matches!(&pod.state, PodState::Unschedulable(why) if !why.to_lowercase().contains("persistentvolumeclaim"))
            && !pod.is_gated
            && !pod.is_nominated
            && pod.placement.priority >= 0
    })
}

/// What would be free without the placeholders, and without these pods.
pub fn room_on(snapshot: &Snapshot, node: &Node, without: &[&Pod]) -> Resources {
    let stays = |pod: &&Pod| {
        pod.is_active()
            && pod.placement.priority >= 0
            && without.iter().all(|it| it.meta.uid != pod.meta.uid)
    };
    let used = Resources::sum(snapshot.pods_on(node).filter(stays).map(|it| &*it.requests));
    node.allocatable.less(&used)
}

/// Whether all of its replicas have a node, and no real notice is about to take one.
pub fn is_whole(view: &View, workload: &Workload) -> bool {
    let snapshot = view.snapshot;
    let is_going = |node: &str| {
        snapshot.interruptions.iter().any(|it| {
            let action = it.status.as_ref().and_then(|it| it.action);
            it.spec.node_name == node && it.phase() != Phase::Ended && action >= Some(Action::Surge)
        })
    };
    let pods = snapshot
        .pods_of(workload)
        .into_iter()
        .filter(|it| it.is_active());
    let staying = pods.filter(|it| it.node.as_deref().is_some_and(|node| !is_going(node)));
    staying.count() >= snapshot.replicas_before_surge(workload)
}
