//! The controllers of the pods' owners, and what keeps them from creating a pod.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;

use crate::{
    app::{BackOff, Kind},
    checker::breach::Remover,
    headroom::Role,
    snapshot::{CreateFailure, Key, Meta, Pod, Quota, Workload},
    time::Moment,
    world::World,
};

pub const QUOTA_IS_FULL: &str = "pods is forbidden: exceeded quota: pods";
pub const WEBHOOK_IS_DOWN: &str =
    "Internal error occurred: failed calling webhook \"pods.example.com\": connection refused";

impl World {
    pub fn run_kubernetes(&mut self) {
        self.run_deployment();
        self.inform_replica_set();
        self.run_replica_set();
        self.run_nodes();
        self.run_budget();
    }

    /// Runs each owner that works through ReplicaSets.
    pub fn run_deployment(&mut self) {
        for app in 0..self.apps.len() {
            if self.apps[app].kind.manages_replica_sets() {
                self.size_sets(app);
            }
        }
    }

    /// Runs each owner that makes pods.
    pub fn run_replica_set(&mut self) {
        self.show_quota();
        for app in 0..self.apps.len() {
            self.run_sets(app, Remover::Owner);
        }
    }

    /// The model's quotas are never far from full.
    fn show_quota(&mut self) {
        if self.quota.is_some() && self.truth.quotas.count() == 0 {
            let meta = Meta {
                key: Key::new("ns", "pods"),
                ..Meta::default()
            };
            let may_refuse_pods = true;
            self.truth.quotas.put(Quota {
                meta,
                may_refuse_pods,
            });
        }
    }

    pub fn inform_replica_set(&mut self) {
        let pods = self.truth.pods.iter().filter(|pod| pod.is_active());
        self.seen_by_replica_set = pods.cloned().collect();
    }

    fn observe(&mut self, app: usize) {
        let name = self.apps[app].name;
        self.apps[app].observed_replicas = self.workload(name).replicas;
        if self.workload(name).is_unobserved {
            self.edit_workload(name, |workload| workload.is_unobserved = false);
        }
    }

    pub fn size_sets(&mut self, app: usize) {
        self.observe(app);
        for (set, replicas) in self.apps[app].shares().into_iter().enumerate() {
            let name = self.apps[app].sets[set].name.clone();
            if self.workload(&name).replicas != replicas {
                self.edit_workload(&name, |set| set.replicas = replicas);
            }
        }
    }

    pub fn run_sets(&mut self, app: usize, by: Remover) {
        let kind = self.apps[app].kind;
        if !kind.manages_replica_sets() {
            self.observe(app);
        }
        for set in 0..self.apps[app].sets.len() {
            let owner = self.workload(&self.apps[app].sets[set].name).clone();
            match kind {
                Kind::StatefulSet => self.run_stateful_set(app, &owner, by),
                _ => self.run_set(app, set, &owner, by),
            }
        }
    }

    /// Acts on the pods that it has heard of, and then, like a real ReplicaSet, waits to hear of its own writes.
    fn run_set(&mut self, app: usize, set: usize, owner: &Workload, by: Remover) {
        let is_own = |pod: &&Pod| {
            let controller = pod.controller.as_ref();
            pod.is_active() && controller.is_some_and(|found| found.uid == owner.meta.uid)
        };
        let seen = self.seen_by_replica_set.iter();
        let mut pods: Vec<_> = seen.filter(is_own).cloned().collect();
        let (had, replicas) = (pods.len(), owner.replicas as usize);
        self.create_pods(app, set, owner, vec![None; replicas.saturating_sub(had)]);

        if self.apps[app].kind == Kind::Custom {
            pods.sort_by_key(|pod| Reverse(pod.meta.created));
        } else {
            pods.sort_by_key(deletion_rank);
        }
        for pod in &pods[..had.saturating_sub(replicas)] {
            if self.find_pod(&pod.meta).is_ok() {
                self.terminate(pod.name(), by);
            }
        }
        if had != replicas {
            self.seen_by_replica_set.retain(|pod| !is_own(&pod));
            let own = self.truth.pods.iter().filter(is_own);
            self.seen_by_replica_set.extend(own.cloned());
        }
    }

    /// With `podManagementPolicy: Parallel`. A member comes back under its name, once the last of that name is gone.
    fn run_stateful_set(&mut self, app: usize, owner: &Workload, by: Remover) {
        let member = |ordinal| format!("{}-{ordinal}", owner.meta.key.name);
        let members: Vec<_> = (0..owner.replicas).map(member).collect();
        let is_missing = |name: &&String| self.truth.pods.named("ns", name).is_none();
        let missing = members.iter().filter(is_missing).cloned().map(Some);
        self.create_pods(app, 0, owner, missing.collect());
        let names = self.pods_of(app).map(|pod| pod.name().to_owned());
        let surplus: Vec<_> = names.filter(|name| !members.contains(name)).collect();
        for name in surplus {
            self.terminate(&name, by);
        }
    }

    /// A pod without a name is given one.
    fn create_pods(
        &mut self,
        app: usize,
        set: usize,
        owner: &Workload,
        names: Vec<Option<String>>,
    ) {
        let back_off = self.apps[app].sets[set].back_off;
        // A change of size is acted on at once, whatever the back-off.
        let is_waiting = |last: BackOff| self.now < last.until && last.replicas == owner.replicas;
        if back_off.is_some_and(is_waiting) && !names.is_empty() {
            return;
        }
        let mut creations = names.into_iter();
        let failure = creations.find_map(|name| self.create_pod(app, owner, name).err());
        // The back-off after a full quota is left out, so that the tables show what predrain itself waits for.
        self.apps[app].sets[set].back_off = (failure == Some(WEBHOOK_IS_DOWN)).then(|| {
            let failures = back_off.map_or(0, |last| last.failures);
            BackOff {
                failures: failures + 1,
                until: self.now.plus(back_off_after(failures)),
                replicas: owner.replicas,
            }
        });
        // Like the real condition, it keeps its first message for as long as the failures go on.
        if owner.is_built_in("ReplicaSet") && owner.create_failure.is_some() != failure.is_some() {
            let since = self.now.whole_seconds();
            let failure = failure.map(|it| {
                Box::new(CreateFailure {
                    message: it.into(),
                    since,
                })
            });
            self.edit_workload(&owner.meta.key.name, |set| set.create_failure = failure);
        }
    }

    fn create_pod(
        &mut self,
        app: usize,
        owner: &Workload,
        name: Option<String>,
    ) -> Result<(), &'static str> {
        if self.now < self.webhook_is_down_until {
            return Err(WEBHOOK_IS_DOWN);
        }
        if self.quota_is_full() {
            return Err(QUOTA_IS_FULL);
        }
        let uid = format!("new{:04}", self.revision);
        let meta = Meta {
            uid: uid.as_str().into(),
            ..self.meta("ns", name.as_ref().unwrap_or(&uid))
        };
        let pod = self.apps[app].pod_from(owner);
        self.truth.pods.put(Pod { meta, ..pod });
        Ok(())
    }

    pub fn quota_is_full(&self) -> bool {
        let pods = self
            .truth
            .pods
            .iter()
            .filter(|pod| Role::of(pod).is_none())
            .count();
        self.quota.is_some_and(|most| pods >= most)
    }

    pub fn next_retries(&self) -> impl Iterator<Item = Timestamp> {
        let sets = self.apps.iter().flat_map(|app| &app.sets);
        sets.filter_map(|set| Some(set.back_off?.until))
    }
}

/// 5 ms, doubled each time, up to 1000 s. See `DefaultTypedControllerRateLimiter` in
/// https://github.com/kubernetes/client-go/blob/master/util/workqueue/default_rate_limiters.go.
fn back_off_after(failures: u32) -> Duration {
    Duration::from_millis(5 << failures.min(20)).min(Duration::from_secs(1000))
}

/// Among equals a real ReplicaSet may pick any. This one picks what hurts: the oldest unready, the newest Ready.
fn deletion_rank(pod: &Pod) -> (bool, bool, Reverse<bool>, i64) {
    let created = pod.meta.created.as_second();
    (
        pod.node.is_some(),
        pod.is_ready(),
        Reverse(pod.is_marked_surplus()),
        if pod.is_ready() { -created } else { created },
    )
}
