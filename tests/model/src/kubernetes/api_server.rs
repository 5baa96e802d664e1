//! The API server, which keeps each write's preconditions.

use super::fault::{self, Answer};
use crate::{
    api::{Surge, marks},
    app::with,
    checker::breach::Remover,
    planner::{Change, Request},
    snapshot::{Meta, Owner, Pod, Whole},
    world::{World, owner, surge_in},
};

fn require(holds: bool) -> Answer {
    holds.then_some(()).ok_or_else(fault::conflict)
}

fn require_version(found: Option<&Meta>, seen: &Meta) -> Answer {
    require(found.ok_or_else(fault::not_found)?.version == seen.version)
}

impl World {
    pub fn write(&mut self, change: &Change) -> Answer {
        let subject = &change.subject;
        let name = &*subject.key.name;
        match change.request.clone() {
            Request::MarkNode {
                marks,
                unschedulable,
                taints,
                ..
            } => {
                require_version(self.truth.node(name).map(|node| &node.meta), subject)?;
                self.edit_node(name, |node| {
                    (node.marks, node.unschedulable, node.taints) = (marks, unschedulable, taints)
                });
            }
            Request::SaveSurge(surge) => self.save_surge(*surge)?,
            Request::DeleteSurge { surge, .. } => {
                let stored = self.truth.surges.get(&surge.key);
                require_version(stored.map(|stored| &stored.meta), &surge)?;
                self.truth.surges.remove(&surge.key, &surge.uid);
                self.next_revision();
            }
            Request::Scale {
                generation,
                replicas,
                ..
            } => self.scale(subject, generation, replicas)?,
            Request::ReleaseFields { .. } => {
                self.edit_workload(name, |workload| workload.has_our_fields = false)
            }
            Request::MarkRetry(mark) => {
                self.edit_workload(name, |set| {
                    set.annotations = with(&set.annotations, marks::RETRY, mark.as_deref())
                });
                let sets = self.apps.iter_mut().flat_map(|app| &mut app.sets);
                let pauses = sets
                    .filter(|set| set.name == name)
                    .flat_map(|set| &mut set.back_off);
                pauses.for_each(|pause| pause.until = self.now);
            }
            Request::SaveStatus { mut before, status } => {
                let stored = self.truth.interruptions.get(&subject.key);
                require_version(stored.map(|stored| &stored.meta), subject)?;
                before.status = Some(*status);
                let meta = Meta {
                    version: self.next_revision(),
                    ..subject.clone()
                };
                self.truth.interruptions.put(Whole {
                    meta,
                    object: *before,
                });
            }
            Request::DeleteInterruption => {
                self.truth.interruptions.remove(&subject.key, &subject.uid)
            }
            Request::CreatePlaceholder(pod) => self.create_placeholder(*pod)?,
            request => self.write_pod(subject, request)?,
        }
        Ok(())
    }

    fn write_pod(&mut self, pod: &Meta, request: Request) -> Answer {
        self.find_pod(pod)?;
        let name = &*pod.key.name;
        match request {
            Request::Annotate { annotations, .. } => {
                if annotations.contains_key(marks::HOOK) {
                    self.evidence.working.remove(&pod.uid);
                }
                for (key, value) in annotations {
                    self.annotate(name, &key, value.as_deref());
                }
            }
            Request::Detach { from, surge } => self.edit_pod(name, |pod| {
                pod.controller = Some(Owner {
                    uid: surge.uid,
                    ..owner("Surge", &surge.key.name)
                });
                pod.detached = Some(from);
            }),
            Request::Reattach { to, .. } => self.edit_pod(name, |pod| {
                (pod.controller, pod.detached) = (Some(owner("ReplicaSet", &to.replica_set)), None);
            }),
            Request::MarkReady { since } => {
                require_version(Some(&self.pod(name).meta), pod)?;
                self.mark_ready(name, since);
            }
            Request::MarkUnready(mark) => {
                require_version(Some(&self.pod(name).meta), pod)?;
                self.mark_unready(name, mark);
            }
            Request::MarkBoost(mark) => {
                require_version(Some(&self.pod(name).meta), pod)?;
                let mark = mark.map(|it| serde_json::to_string(&it).unwrap());
                self.annotate(name, marks::BOOSTED, mark.as_deref());
            }
            Request::StopWaiting(call) => {
                self.annotate(name, marks::STOP_BY, Some(&call.by.to_string()))
            }
            Request::Boost(limits) | Request::Resize(limits) => {
                require_version(Some(&self.pod(name).meta), pod)?;
                self.resize(name, &limits)?;
            }
            Request::DeletePlaceholder { only_if_unchanged } => {
                if only_if_unchanged {
                    require_version(Some(&self.pod(name).meta), pod)?;
                }
                assert!(
                    self.app_of(self.pod(name)).is_none(),
                    "{name} is no placeholder"
                );
                self.truth.pods.remove(&pod.key, &pod.uid);
                self.next_revision();
            }
            Request::Evict(_) => self.evict(name, Remover::Eviction)?,
            Request::DeletePod(_) => self.terminate(name, Remover::Delete),
            other => panic!("{other:?} is no write to a pod"),
        }
        Ok(())
    }

    /// By UID, since a StatefulSet uses a name again.
    pub fn find_pod(&self, seen: &Meta) -> Answer<&Pod> {
        let found = self.truth.pods.get(&seen.key);
        let pod = found.ok_or_else(fault::not_found)?;
        require(pod.meta.uid == seen.uid).map(|()| pod)
    }

    pub fn annotate(&mut self, pod: &str, key: &str, value: Option<&str>) {
        self.edit_pod(pod, |pod| {
            pod.annotations = with(&pod.annotations, key, value)
        });
    }

    fn save_surge(&mut self, mut surge: Surge) -> Answer {
        let stored = surge_in(&self.truth, &surge.spec.workload.name);
        let version = stored.and_then(|stored| stored.metadata.resource_version.as_ref());
        require(version == surge.metadata.resource_version.as_ref())?;
        let revision = self.next_revision();
        surge.metadata.resource_version = Some(revision.to_string());
        surge.metadata.uid.get_or_insert(format!("surge{revision}"));
        self.truth.surges.put(Whole::from(surge));
        Ok(())
    }

    fn scale(&mut self, seen: &Meta, generation: i64, replicas: u32) -> Answer {
        let name = &*seen.key.name;
        require_version(Some(&self.workload(name).meta), seen)?;
        assert_eq!(self.workload(name).generation, generation);
        let app = &self.apps[self.app_named(name).unwrap()];
        if replicas > app.most_replicas.max(app.wanted) {
            self.evidence.refused_scales.insert(seen.uid.clone());
            return Err(fault::forbidden());
        }
        assert!(
            replicas >= app.wanted,
            "scaled {name} to {replicas}, below its owner's {}: {:?}",
            app.wanted,
            self.writes
        );
        self.edit_workload(name, |workload| {
            (workload.replicas, workload.generation) = (replicas, generation + 1);
            (workload.replicas_manager, workload.has_our_fields) = (None, true);
            workload.is_unobserved = true;
        });
        Ok(())
    }
}
