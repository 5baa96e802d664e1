//! Every state that a surge can be in, and what leads out of it. A `Surge` object stores one `State`.
//!
//! ```text
//!                ┌───── CannotDetach ─────┐
//!                ▼                        │
//!  begin ─► Scaling ── CannotScale ──► Detaching ◄─ begin
//!             │ ▲                        │ ▲
//!    Hopeless ▼ │ NewPod        Hopeless ▼ │ NewPod
//!           Abandoned                  Abandoned
//! ```
//!
//! Where the pods cannot be detached, `CannotScale` abandons a surge that is scaling. Where they can, it also makes the
//! next try of an abandoned surge detach.
//!
//! The owner's replicas have states of their own, since a scale has to be undone in every phase:
//!
//! ```text
//!  Untouched ── announce ─► Changing ── written, with extra pods ─► Raised
//!      ▲                      │  ▲                                    │
//!      └── written, with none ┘  └───────────── announce ─────────────┘
//! ```
//!
//! Another writer sends them back to `Untouched` from anywhere. The surge ends, from any phase, once they are
//! `Untouched` and none of its pods is left.

use jiff::Timestamp;

use crate::{
    api::{GaveUp, ReplacedPod, ScaleRecord, Strategy, SurgeSpec, WorkloadRef},
    planner::memory::Failure,
    snapshot::{Pod, Workload},
    time::Moment,
};

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub phase: Phase,
    /// Completes "by this strategy, as …".
    pub reason: String,
    pub replicas: Replicas,
    pub started_at: Timestamp,
    /// The pods that are being replaced.
    pub pods: Vec<ReplacedPod>,
    /// How many pods were available when the surge began.
    pub available_before: u32,
    /// The UIDs of the pods that were not Ready then. Nothing waits for them.
    pub unready_before: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// Extra pods come from raising the owner's replicas.
    Scaling,
    /// Extra pods come from taking the old ones out of their ReplicaSet.
    Detaching,
    /// Every change is undone, and the pods then go without replacements. The strategy is kept for a new try.
    Abandoned(GaveUp, Strategy),
}

/// What can end a phase. Each text completes "…, as …".
#[derive(Debug)]
pub enum Trigger {
    /// One more pod has to leave. What stopped the last try may have passed, so it gets a try of its own.
    NewPod,
    CannotScale {
        why: String,
        can_detach: bool,
    },
    /// Only where scale can take over.
    CannotDetach(String),
    Hopeless(String),
}

impl State {
    /// The transition function. A trigger that means nothing in the phase changes nothing.
    pub fn after(mut self, trigger: Trigger, now: Timestamp) -> Self {
        use Trigger::{CannotDetach, CannotScale, Hopeless, NewPod};
        let strategy = self.strategy();
        match (&mut self.phase, trigger) {
            (
                Phase::Scaling,
                CannotScale {
                    why,
                    can_detach: true,
                },
            ) => {
                (self.phase, self.reason) = (Phase::Detaching, why);
            }
            (Phase::Detaching, CannotDetach(why)) => {
                (self.phase, self.reason) = (Phase::Scaling, why)
            }
            (Phase::Scaling, CannotScale { why: reason, .. })
            | (Phase::Scaling | Phase::Detaching, Hopeless(reason)) => {
                self.phase = Phase::Abandoned(GaveUp { at: now, reason }, strategy);
            }
            (
                Phase::Abandoned(_, next @ Strategy::Scale),
                CannotScale {
                    why,
                    can_detach: true,
                },
            ) => {
                (*next, self.reason) = (Strategy::Detach, why);
            }
            (Phase::Abandoned(..), NewPod) => {
                (self.phase, self.started_at) = (strategy.into(), now);
                self.pods.iter_mut().for_each(|listed| listed.since = now);
            }
            _ => {}
        }
        self
    }

    pub fn strategy(&self) -> Strategy {
        match self.phase {
            Phase::Scaling => Strategy::Scale,
            Phase::Detaching => Strategy::Detach,
            Phase::Abandoned(_, strategy) => strategy,
        }
    }

    pub fn gave_up(&self) -> Option<&GaveUp> {
        match &self.phase {
            Phase::Abandoned(gave_up, _) => Some(gave_up),
            Phase::Scaling | Phase::Detaching => None,
        }
    }

    pub fn is_abandoned(&self) -> bool {
        self.gave_up().is_some()
    }

    pub fn lists(&self, pod: &Pod) -> bool {
        self.pods
            .iter()
            .any(|listed| pod.meta.uid.as_str() == listed.uid)
    }

    pub fn was_unready(&self, pod: &Pod) -> bool {
        self.unready_before
            .iter()
            .any(|uid| pod.meta.uid.as_str() == uid)
    }

    /// Whether the pod was created during the surge.
    pub fn is_new(&self, pod: &Pod) -> bool {
        pod.meta.created >= self.started_at.whole_seconds()
    }
}

/// What predrain has done to the owner's replicas.
///
/// A write takes three steps: store the intent with the owner's generation, write on condition of that generation,
/// store the outcome. Whoever reads the `Surge` after a crash can tell which of them were made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replicas {
    Untouched,
    /// About to be written, with this many extra.
    Changing(Scale, u32),
    Raised(Scale),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    /// What the owner wants.
    pub original: u32,
    pub extra: u32,
    /// The owner's generation when this was stored.
    pub generation: i64,
    pub recorded_at: Timestamp,
}

/// Why the replicas are not as predrain meant them to be.
pub enum Interference<'a> {
    /// A step up was refused.
    Refused(&'a str),
    /// Someone else has set them, and their value stands.
    Overwritten,
}

impl Replicas {
    /// The state that the owner shows to be the true one. `failure` is that of the last scale.
    pub fn observe<'a>(
        self,
        owner: &Workload,
        failure: Option<&'a Failure>,
        now: Timestamp,
    ) -> (Self, Option<Interference<'a>>) {
        let Some(scale) = self
            .scale()
            .filter(|scale| owner.generation >= scale.generation)
        else {
            return (self, None);
        };
        let overwritten = (Self::Untouched, Some(Interference::Overwritten));
        // Our write takes the field from all other managers, so one that has it now has written since.
        // https://kubernetes.io/docs/reference/using-api/server-side-apply/#field-management
        let has_other_manager = owner.replicas_manager.is_some();

        if owner.generation > scale.generation {
            let shows = |extra: &u32| owner.replicas == scale.original.saturating_add(*extra);
            return match self
                .next_extra()
                .into_iter()
                .chain([scale.extra])
                .find(shows)
            {
                Some(extra) if !has_other_manager => {
                    let written = Scale {
                        extra,
                        generation: owner.generation,
                        recorded_at: now,
                        ..scale
                    };
                    (written.at_rest(), None)
                }
                _ => overwritten,
            };
        }
        let step_up = self.next_extra().filter(|next| *next > scale.extra);
        let asked_for = step_up.map(|next| scale.original.saturating_add(next));
        match failure.filter(|failure| failure.refused && failure.replicas == asked_for) {
            Some(refusal) => (
                scale.at_rest(),
                Some(Interference::Refused(&refusal.message)),
            ),
            // Applying the raised count changes no generation, but makes it the owner's own.
            None if scale.extra > 0 && has_other_manager => overwritten,
            // An intent stands while it can still be written, for a former leader's request may be on its way.
            None => (self, None),
        }
    }

    /// The intent to go to `next_extra` extra replicas.
    pub fn announce(self, next_extra: u32, owner: &Workload, now: Timestamp) -> Self {
        let scale = Scale {
            original: self.original(owner),
            extra: self.least_extra(),
            generation: owner.generation,
            recorded_at: now,
        };
        Self::Changing(scale, next_extra)
    }

    pub fn scale(self) -> Option<Scale> {
        match self {
            Self::Untouched => None,
            Self::Changing(scale, _) | Self::Raised(scale) => Some(scale),
        }
    }

    pub fn next_extra(self) -> Option<u32> {
        match self {
            Self::Changing(_, next) => Some(next),
            Self::Untouched | Self::Raised(_) => None,
        }
    }

    /// The replicas that the owner wants, without ours.
    pub fn original(self, owner: &Workload) -> u32 {
        self.scale().map_or(owner.replicas, |scale| scale.original)
    }

    /// The extra replicas that were last seen written.
    pub fn extra(self) -> u32 {
        self.scale().map_or(0, |scale| scale.extra)
    }

    /// While they are changing, the write may have been made or not.
    pub fn least_extra(self) -> u32 {
        self.extra().min(self.next_extra().unwrap_or(u32::MAX))
    }

    pub fn most_extra(self) -> u32 {
        self.extra().max(self.next_extra().unwrap_or(0))
    }
}

impl Scale {
    fn at_rest(self) -> Replicas {
        match self.extra {
            0 => Replicas::Untouched,
            _ => Replicas::Raised(self),
        }
    }
}

impl From<Strategy> for Phase {
    fn from(strategy: Strategy) -> Self {
        match strategy {
            Strategy::Scale => Self::Scaling,
            Strategy::Detach => Self::Detaching,
        }
    }
}

impl From<&SurgeSpec> for Replicas {
    fn from(spec: &SurgeSpec) -> Self {
        let Some(stored) = &spec.scale else {
            return Self::Untouched;
        };
        let scale = Scale {
            original: stored.original.unsigned_abs(),
            extra: stored.extra.unsigned_abs(),
            generation: stored.generation,
            recorded_at: stored.recorded_at,
        };
        match stored.next_extra {
            Some(next) => Self::Changing(scale, next.unsigned_abs()),
            None => Self::Raised(scale),
        }
    }
}

impl From<&SurgeSpec> for State {
    fn from(spec: &SurgeSpec) -> Self {
        Self {
            phase: match spec.gave_up.clone() {
                Some(gave_up) => Phase::Abandoned(gave_up, spec.strategy),
                None => spec.strategy.into(),
            },
            reason: spec.reason.clone(),
            replicas: spec.into(),
            started_at: spec.started_at,
            pods: spec.pods.clone(),
            available_before: spec.ready_before.unsigned_abs(),
            unready_before: spec.unready_before.clone(),
        }
    }
}

impl State {
    pub fn to_spec(&self, workload: WorkloadRef) -> SurgeSpec {
        let signed = |count: u32| i32::try_from(count).unwrap_or(i32::MAX);
        SurgeSpec {
            replicas: 0,
            workload,
            strategy: self.strategy(),
            reason: self.reason.clone(),
            started_at: self.started_at,
            pods: self.pods.clone(),
            ready_before: signed(self.available_before),
            unready_before: self.unready_before.clone(),
            scale: self.replicas.scale().map(|scale| ScaleRecord {
                original: signed(scale.original),
                extra: signed(scale.extra),
                next_extra: self.replicas.next_extra().map(signed),
                generation: scale.generation,
                recorded_at: scale.recorded_at,
            }),
            gave_up: self.gave_up().cloned(),
        }
    }
}
