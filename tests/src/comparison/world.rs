//! What a seed stands for: two apps, their namespace, other programs, and what happens to their node.

use std::collections::BTreeSet;
use std::fmt;

use fastrand::Rng;

/// Later seeds make time, with all of `values-spot.yaml`.
const LAST_PLAIN_SEED: u64 = 200;
/// Later ones have one of its parts alone, in blocks of 25 seeds.
pub const LAST_SEED: u16 = 300;
/// From this one on, no notice comes, and the node dies or is paused.
const FIRST_LOSING_SEED: u64 = 376;
/// From this one on, the notices are back, with commands, signals, leaders and Jobs that end.
const FIRST_WORKING_SEED: u64 = 401;

#[derive(Debug)]
pub struct World {
    pub seed: u64,
    pub event: Event,
    pub surroundings: BTreeSet<Surrounding>,
    /// The first is a Deployment that has opted in.
    pub apps: [App; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// With no deadline.
    Drain,
    /// `kubectl drain` empties the node in both runs, so that the eviction webhook does the work.
    OtherDrainer,
    Spot,
    TwoNodes,
    Withdrawn,
    EarlyDeath,
    /// No notice follows the hints.
    FalseHint,
    /// It really loses power, with no notice.
    SuddenDeath,
    /// It answers nothing for a while, and then carries on.
    Pause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Surrounding {
    LimitRange,
    /// On requests and on limits, with room to spare.
    Quota,
    /// On the number of pods.
    FullQuota,
    PodSecurity,
    InjectedSleep,
    InjectedSidecar,
    StampingWebhook,
    /// It adds a variable and a request to each new pod.
    InjectingWebhook,
    SlowWebhook,
    /// The other nodes take no pods at first.
    LateRoom,
    Hint,
    HelmUpgrade,
    /// For the whole pool. Only worlds that make time have this.
    MoreHints,
}

#[derive(Debug)]
pub struct App {
    pub kind: Kind,
    pub opted_in: bool,
    /// On the node that goes, and on another.
    pub pods: (usize, usize),
    pub start_up: u64,
    pub shutdown: u64,
    pub traits: BTreeSet<Trait>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Deployment,
    StatefulSet,
    Job,
    Pod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trait {
    InitContainer,
    NativeSidecar,
    /// With a `preStop` of its own, so that it outlasts the app.
    Proxy,
    NoGrace,
    LongGrace,
    Finalizer,
    Lock,
    /// It also prefers its node, so that the scheduler treats both runs alike.
    ToleratesAll,
    PrefersItsNode,
    AntiAffinity,
    Spread,
    Device,
    MaxUnavailable,
    MinAvailable,
    Autoscaler,
    OwnerScales,
    OwnerApplies,
    ByScale,
    /// Only worlds that make time have these three.
    Boost,
    Settle,
    /// Its stated start-up is longer than any notice, so that a hint moves it.
    SlowOnPaper,
    /// Only the worlds of other work have the rest.
    Command,
    /// Its signal has no handler.
    BrokenHook,
    AwaitsStart,
    Finishes,
}

const SURROUNDINGS: [Surrounding; 12] = {
    use Surrounding::*;
    [
        LimitRange,
        Quota,
        FullQuota,
        PodSecurity,
        InjectedSleep,
        InjectedSidecar,
        StampingWebhook,
        InjectingWebhook,
        SlowWebhook,
        LateRoom,
        Hint,
        HelmUpgrade,
    ]
};

const TRAITS: [Trait; 18] = {
    use Trait::*;
    [
        InitContainer,
        NativeSidecar,
        Proxy,
        NoGrace,
        LongGrace,
        Finalizer,
        Lock,
        ToleratesAll,
        PrefersItsNode,
        AntiAffinity,
        Spread,
        Device,
        MaxUnavailable,
        MinAvailable,
        Autoscaler,
        OwnerScales,
        OwnerApplies,
        ByScale,
    ]
};

/// No app can have both, or it would never be whole in either run.
const CLASHES: [(Trait, Trait); 6] = [
    (Trait::NoGrace, Trait::LongGrace),
    (Trait::NoGrace, Trait::Proxy),
    (Trait::MaxUnavailable, Trait::MinAvailable),
    (Trait::OwnerScales, Trait::Autoscaler),
    (Trait::OwnerScales, Trait::OwnerApplies),
    (Trait::OwnerScales, Trait::Lock),
];

fn pick<T: Copy>(dice: &mut Rng, among: &[T]) -> T {
    among[dice.u32(..among.len() as u32) as usize]
}

impl World {
    /// A plain drain that a budget blocks is not played to its deadline, a withdrawn one is cut short, and in a full
    /// quota a race decides.
    pub fn shows_downtime_avoided(&self, app: &App) -> bool {
        app.serves()
            && !app.has(Trait::MinAvailable)
            && !self.has(Surrounding::FullQuota)
            && self.event != Event::Withdrawn
    }

    pub fn from_seed(seed: u64) -> Self {
        use {Event::*, Kind::*};
        let dice = &mut Rng::with_seed(seed);
        let event = pick(
            dice,
            &[
                Drain,
                OtherDrainer,
                Spot,
                Spot,
                TwoNodes,
                Withdrawn,
                EarlyDeath,
            ],
        );
        let odds = |it| if it == Surrounding::HelmUpgrade { 8 } else { 4 };
        let surroundings = SURROUNDINGS
            .into_iter()
            .filter(|it| dice.u8(..odds(*it)) == 0)
            .collect();
        let second = (
            pick(dice, &[Deployment, Deployment, StatefulSet, Job, Pod]),
            dice.bool(),
        );
        let apps = [(Deployment, true), second]
            .map(|(kind, opted_in)| App::new(dice, kind, opted_in, event));
        let mut world = Self {
            seed,
            event,
            surroundings,
            apps,
        };
        if seed >= FIRST_WORKING_SEED {
            world.add_work(dice);
            return world;
        }
        if seed > LAST_PLAIN_SEED {
            world.make_time(dice);
        }
        if seed >= FIRST_LOSING_SEED {
            world.event = pick(dice, &[SuddenDeath, Pause]);
        }
        world
    }

    fn add_work(&mut self, dice: &mut Rng) {
        let kind = pick(dice, &[Kind::Job, Kind::StatefulSet]);
        let opted_in = dice.u8(..4) > 0;
        self.apps[1] = App::new(dice, kind, opted_in, self.event);
        for app in &mut self.apps {
            app.traits.extend(pick(
                dice,
                &[None, Some(Trait::Command), Some(Trait::BrokenHook)],
            ));
            app.traits
                .extend((app.kind == Kind::Job && dice.bool()).then_some(Trait::Finishes));
            app.traits
                .extend(app.has(Trait::Lock).then_some(Trait::AwaitsStart));
        }
    }

    fn make_time(&mut self, dice: &mut Rng) {
        if dice.u8(..6) == 0 {
            self.event = Event::FalseHint;
        }
        if self.event == Event::FalseHint || dice.bool() {
            self.surroundings.insert(Surrounding::Hint);
            self.surroundings
                .extend(dice.bool().then_some(Surrounding::MoreHints));
        }
        for app in &mut self.apps {
            let more = [Trait::Boost, Trait::Settle, Trait::SlowOnPaper];
            app.traits.extend(more.into_iter().filter(|_| dice.bool()));
        }
    }

    /// Its keys of `values-spot.yaml`.
    pub fn spot_features(&self) -> &'static [&'static str] {
        const ALL: &[&str] = &["headroom", "policy", "pools"];
        match self.seed.checked_sub(u64::from(LAST_SEED) + 1) {
            _ if self.seed >= FIRST_WORKING_SEED => &[],
            Some(beyond) => &ALL[beyond as usize / 25 % ALL.len()..][..1],
            None if self.seed > LAST_PLAIN_SEED => ALL,
            None => &[],
        }
    }

    pub fn has(&self, surrounding: Surrounding) -> bool {
        self.surroundings.contains(&surrounding)
    }
}

impl Event {
    pub fn nodes(self) -> &'static [&'static str] {
        match self {
            Self::TwoNodes => &["node1", "node2"],
            _ => &["node1"],
        }
    }

    pub fn has_deadline(self) -> bool {
        !matches!(
            self,
            Self::Drain | Self::OtherDrainer | Self::FalseHint | Self::Pause
        )
    }

    pub fn spares_the_node(self) -> bool {
        matches!(self, Self::Withdrawn | Self::FalseHint | Self::Pause)
    }

    pub fn is_early_death(self) -> bool {
        matches!(self, Self::EarlyDeath | Self::SuddenDeath)
    }
}

impl App {
    fn new(dice: &mut Rng, kind: Kind, opted_in: bool, event: Event) -> Self {
        use Trait::*;
        let mut app = Self {
            kind,
            opted_in,
            pods: pick(dice, &[(1, 0), (1, 0), (1, 0), (1, 1), (2, 0)]),
            start_up: dice.u64(1..=4),
            shutdown: dice.u64(0..=2),
            traits: TRAITS.into_iter().filter(|_| dice.u8(..4) == 0).collect(),
        };
        for (one, other) in CLASHES {
            if app.has(one) && app.has(other) {
                app.traits.remove(&pick(dice, &[one, other]));
            }
        }
        if kind != Kind::Deployment {
            app.traits
                .retain(|it| ![Autoscaler, OwnerScales, OwnerApplies, ByScale, Lock].contains(it));
        }
        if !app.serves() {
            app.traits
                .retain(|it| ![Finalizer, MaxUnavailable, MinAvailable].contains(it));
        }
        if !app.serves() || app.has(Lock) || app.has(OwnerScales) {
            app.pods = (1, 0);
        }
        if app.wanted() > 3 - event.nodes().len() {
            app.traits.retain(|it| ![AntiAffinity, Spread].contains(it));
        }
        app
    }

    pub fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    /// Whether it has clients, and an owner that keeps it up.
    pub fn serves(&self) -> bool {
        matches!(self.kind, Kind::Deployment | Kind::StatefulSet)
    }

    /// The replicas in the end. Setting the very count that a scale has set writes nothing, so that is left out.
    pub fn wanted(&self) -> usize {
        let added =
            usize::from(self.has(Trait::OwnerScales)) * (1 + usize::from(self.has(Trait::ByScale)));
        self.pods.0 + self.pods.1 + added
    }
}

impl fmt::Display for World {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "seed {}: {:?} with {:?}",
            self.seed, self.event, self.surroundings
        )?;
        self.apps.iter().try_for_each(|it| {
            let choice = if it.opted_in { "opted-in " } else { "" };
            write!(
                formatter,
                "; {choice}{:?} {:?} with {:?}",
                it.kind, it.pods, it.traits
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_campaign_has_every_pair_that_can_occur() {
        let (mut pairs, mut all) = (BTreeSet::new(), BTreeSet::new());
        for world in (1..=LAST_PLAIN_SEED).map(World::from_seed) {
            for app in &world.apps {
                let mut parts = Vec::from_iter(app.traits.iter().map(|it| format!("{it:?}")));
                parts.extend(world.surroundings.iter().map(|it| format!("{it:?}")));
                pairs.extend(
                    parts
                        .iter()
                        .flat_map(|a| parts.iter().map(move |b| (a.clone(), b.clone()))),
                );
                all.extend(parts);
            }
        }
        pairs.extend(
            CLASHES
                .iter()
                .flat_map(|(a, b)| [(a, b), (b, a)])
                .map(|(a, b)| (format!("{a:?}"), format!("{b:?}"))),
        );
        assert_eq!(all.len(), TRAITS.len() + SURROUNDINGS.len());
        let wanted = all
            .iter()
            .flat_map(|a| all.iter().map(move |b| (a.clone(), b.clone())));
        assert_eq!(Vec::from_iter(wanted.filter(|it| !pairs.contains(it))), []);
    }
}
