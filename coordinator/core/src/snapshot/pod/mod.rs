//! What the planner reads of a pod.

mod read;

use std::{net::IpAddr, sync::Arc, time::Duration};

use jiff::Timestamp;

use predrain_sidecar::protocol::Notice;

use super::{
    Meta, Owner, Row, Tag, containers::Containers, labels::Labels, lifecycle::LifecycleTraits,
    placement::Placement, resources::Resources, start_times::StartTimes, workload::Workload,
};
use crate::{
    api::marks::{self, BoostMark, Detachment, HookOutcome, Loans, UnreadyMark},
    time::Moment,
};

pub const ENABLE_DAEMON_SET_EVICTION: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";
const MIRROR: &str = "kubernetes.io/config.mirror";
pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub meta: Meta,
    pub node: Option<Arc<str>>,
    pub labels: Labels,
    /// Only those that mean something to predrain.
    pub annotations: Labels,
    pub controller: Option<Owner>,
    pub detached: Option<Box<Detachment>>,
    pub state: PodState,
    /// When it stopped being Ready, if it has been.
    pub was_ready_until: Option<Timestamp>,
    /// predrain has marked it not Ready, and nothing else keeps it from being Ready.
    pub unready_mark: Option<Box<UnreadyMark>>,
    pub start_times: StartTimes,
    /// Its containers are not restarted once they have succeeded.
    pub runs_to_completion: bool,
    /// All its containers run, and have passed any start-up probe.
    pub has_started: bool,
    pub has_succeeded: bool,
    /// A container has crashed, now or earlier.
    pub has_crashed: bool,
    /// A container has crashed more than once, and the kubelet pauses before its next try.
    pub is_crash_looping: bool,
    /// When it was removed through the Eviction API. Boxed, since few pods are.
    pub evicted_at: Option<Box<Timestamp>>,

    /// Under `settle: auto`, this and the sleep count only the minimum wait, since a deadline cuts the rest short.
    pub grace: Duration,
    pub pre_stop_sleep: Duration,
    /// It was deleted with less than its own grace period.
    pub is_hurried: bool,
    pub lifecycle: LifecycleTraits,
    /// Has one of the two `system-*-critical` priority classes.
    pub critical: bool,
    /// Looks like a network or storage plug-in, which other pods need in order to stop.
    pub is_node_plugin: bool,
    pub tolerates_draining: bool,
    /// Where its sidecar listens, if it has one.
    pub hook_port: Option<u16>,
    pub address: Option<IpAddr>,
    pub claims: Vec<Claim>,
    pub requests: Arc<Resources>,
    pub containers: Arc<Containers>,
    pub placement: Arc<Placement>,
    /// The scheduler is preempting other pods for it.
    pub is_nominated: bool,
    /// A scheduling gate holds it, so it is unschedulable however much room there is.
    pub is_gated: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum PodState {
    #[default]
    Starting,
    /// With the scheduler's message.
    Unschedulable(String),
    /// With the kubelet's reason, such as `CrashLoopBackOff`.
    Failing(String),
    Unready,
    Ready {
        since: Timestamp,
    },
    Finished,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub name: String,
    /// Made for this pod alone, so a replacement gets its own.
    pub private: bool,
}

impl Pod {
    pub fn name(&self) -> &str {
        &self.meta.key.name
    }

    pub fn namespace(&self) -> &str {
        &self.meta.key.namespace
    }

    /// The kind and the name under which people know it.
    pub fn known_as<'a>(&'a self, workload: Option<&'a Workload>) -> (&'a str, &'a str) {
        match (workload, &self.controller) {
            (Some(workload), _) => (workload.kind(), &workload.meta.key.name),
            (None, Some(owner)) => (&owner.kind, &owner.name),
            (None, None) => ("Pod", self.name()),
        }
    }

    /// When it was evicted or deleted, if that was with its own grace period.
    pub fn deleted_at(&self) -> Option<Timestamp> {
        Some(self.meta.deleting?.minus(self.whole_grace()))
    }

    /// As its spec has it, with all that `settle: auto` may wait.
    pub fn whole_grace(&self) -> Duration {
        let waiting = Duration::from_secs(self.lifecycle.seconds_beyond_floor.into());
        self.grace.saturating_add(waiting)
    }

    pub fn scheduled_at(&self) -> Option<Timestamp> {
        let waited = self.start_times.waiting_for_node();
        self.node.is_some().then(|| self.meta.created.plus(waited))
    }

    /// Neither terminating nor finished: the pods that an owner counts.
    pub fn is_active(&self) -> bool {
        self.meta.deleting.is_none() && self.state != PodState::Finished
    }

    pub fn ready_since(&self) -> Option<Timestamp> {
        match self.state {
            PodState::Ready { since } if self.meta.deleting.is_none() => Some(since),
            _ => None,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since().is_some()
    }

    pub fn has_been_ready(&self) -> bool {
        matches!(self.state, PodState::Ready { .. }) || self.was_ready_until.is_some()
    }

    pub fn is_boosted(&self) -> bool {
        self.annotations.get(marks::BOOSTED).is_some()
    }

    /// Empty if it cannot be read.
    pub fn boost_mark(&self) -> BoostMark {
        let mark = self.annotations.get(marks::BOOSTED).unwrap_or_default();
        serde_json::from_str(mark).unwrap_or_default()
    }

    pub fn is_mirror(&self) -> bool {
        self.annotations.get(MIRROR).is_some()
    }

    /// One of predrain's own, by the label that the chart gives them all.
    pub fn is_predrains(&self) -> bool {
        self.labels.get("app.kubernetes.io/name") == Some("predrain")
    }

    /// Whether its owner would want a place on another node if it went.
    pub fn is_replaced_elsewhere(&self) -> bool {
        self.is_active() && self.controller.is_some() && !self.is_controlled_by("DaemonSet")
    }

    pub fn is_controlled_by(&self, kind: &str) -> bool {
        self.controller
            .as_ref()
            .is_some_and(|owner| &*owner.kind == kind)
    }

    pub fn notice(&self) -> Option<Notice> {
        serde_json::from_str(self.annotations.get(marks::NOTICE)?).ok()
    }

    pub fn hook_outcome(&self) -> Option<HookOutcome> {
        HookOutcome::parse(self.annotations.get(marks::HOOK)?)
    }

    pub fn is_told(&self) -> bool {
        self.annotations
            .get(marks::NOTICE)
            .or(self.annotations.get(marks::HOOK))
            .is_some()
    }

    pub fn is_marked_surplus(&self) -> bool {
        self.annotations.get(marks::DELETION_COST) == Some(marks::SURPLUS_COST)
    }

    pub fn takes_background_eviction(&self) -> bool {
        self.annotations.get(marks::REQUEST_EVICT_ONLY).is_some()
    }

    pub fn has_loans(&self) -> bool {
        self.annotations.get(marks::LENT).is_some()
    }

    /// The other drainers' annotations that predrain has set, and that nobody has changed since.
    pub fn loans(&self) -> Loans {
        let record = self.annotations.get(marks::LENT);
        let mut loans: Loans = record
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default();
        loans.retain(|key, loan| {
            marks::LENDABLE.contains(&key.as_str())
                && self.annotations.get(key) == Some(&loan.value)
        });
        loans
    }

    /// What the annotation would be without a loan.
    pub fn own_annotation(&self, key: &str) -> Option<String> {
        let value = self.annotations.get(key)?;
        self.loans()
            .remove(key)
            .map_or_else(|| Some(value.into()), |loan| loan.was)
    }

    pub fn recount_mark(&self) -> Option<&str> {
        self.annotations.get(marks::RECOUNT)
    }

    /// Its `detached-from` mark, if its ReplicaSet has adopted it again because the `Surge` was deleted.
    pub fn outdated_detachment(&self) -> Option<Box<Detachment>> {
        let mark = self.annotations.get(marks::DETACHED_FROM)?;
        let from: Detachment = serde_json::from_str(mark).ok()?;
        (self.controller.as_ref()?.uid.as_str() == from.replica_set_uid).then(|| from.into())
    }
}

impl Row for Pod {
    const IS_REMEMBERED: bool = true;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        let owner = match &self.detached {
            Some(detachment) => Some(detachment.workload.uid.as_str().into()),
            None => self.controller.as_ref().map(|owner| owner.uid.clone()),
        };
        let marked = self.is_told()
            || self.is_marked_surplus()
            || self.has_loans()
            || self.is_boosted()
            || self.recount_mark().is_some()
            || self.detached.is_some()
            || self.outdated_detachment().is_some();
        let mut terms = self.placement.anti_affinity.iter();
        let tags = [
            self.node.clone().map(Tag::OnNode),
            owner.map(Tag::OwnedBy),
            marked.then_some(Tag::Marked),
            self.unready_mark.is_some().then_some(Tag::MarkedUnready),
            (self.is_active() && !self.has_been_ready()).then_some(Tag::Starting),
            (self.meta.deleting.is_some() && self.lifecycle.seconds_beyond_floor > 0)
                .then_some(Tag::Settling),
            (self.placement.priority < 0).then_some(Tag::NegativePriority),
            terms
                .any(|it| !it.means_own_namespace())
                .then_some(Tag::RepelsAcrossNamespaces),
        ];
        tags.into_iter().flatten().collect()
    }

    fn inherit(&mut self, earlier: &Self) {
        // An eviction cannot be taken back, so an update from before it must not bring the pod back to life.
        self.meta.deleting = self.meta.deleting.or(earlier.meta.deleting);
        // A pod that turns unready within a second of its start has the times of one that was never Ready.
        let was_ready = earlier.ready_since().or(earlier.was_ready_until);
        let first_second = self
            .scheduled_at()
            .map(|it| it.plus(Duration::from_secs(2)));
        if !self.has_been_ready() && was_ready <= first_second {
            self.was_ready_until = was_ready;
        }
        // A restart or a failed probe overwrites the times of the first start.
        let (times, before) = (&mut self.start_times, earlier.start_times);
        if before.seconds_until_ready.is_some() {
            times.seconds_until_ready = before.seconds_until_ready;
            times.may_have_flapped = before.may_have_flapped;
        } else if !earlier.has_been_ready() {
            times.may_have_flapped = false;
        }
    }
}
