//! `check`, `prepare` and the remedies agree on whether a replacement is in time, and one that they pass is.

use std::time::Duration;

use predrain_core::forecast::{self, Assumptions};
use proptest::{option, prelude::*, sample::select};
use serde_json::json;

use crate::{api::Harm, world::World};

const OPT_IN: &str = "predrain.dev/surge: \"true\"";

/// Times are in seconds.
#[derive(Debug)]
struct Case {
    provider: &'static str,
    notice: u64,
    start_up: u64,
    /// Otherwise it is measured.
    is_stated: bool,
    min_ready: u64,
    grace: u64,
    sleep: u64,
    shutdown_time: Option<u64>,
    timeout: Option<u64>,
}

prop_compose! {
    /// Half of the start-ups are within a few seconds of the cut-off, where margins would disagree.
    fn cases()(
        (provider, notice) in select(&[("aws:", 120), ("azure:", 30), ("gce:", 60)][..]),
        (any_start_up, near_cut_off) in (1..130u64, option::of(0..8u64)),
        is_stated in any::<bool>(),
        min_ready in select(&[0, 0, 4][..]),
        grace in select(&[5, 10, 30, 30, 45][..]),
        sleep in select(&[0, 3, 9][..]),
        shutdown_time in option::weighted(0.2, 1..20u64),
        timeout in option::weighted(0.2, 5..100u64),
    ) -> Case {
        let reserve = shutdown_time.unwrap_or(if grace == 30 { notice / 3 } else { grace }.min(grace));
        let limit = u64::saturating_sub(notice, reserve + 3).min(timeout.unwrap_or(u64::MAX));
        let start_up = near_cut_off.map_or(any_start_up, |it| (limit + 2).saturating_sub(it + min_ready).max(1));
        Case { provider, notice, start_up, is_stated, min_ready, grace, sleep, shutdown_time, timeout }
    }
}

impl Case {
    fn world(&self, surge: &str) -> World {
        let seconds = Duration::from_secs;
        let stated = [
            ("start-up", self.is_stated.then_some(self.start_up)),
            ("shutdown-time", self.shutdown_time),
            ("timeout", self.timeout),
        ];
        let stated = stated.map(|(key, value)| Some((key, value?.to_string())));
        let stated = stated.iter().flatten().map(|(key, value)| (*key, &**value));
        let mut world = World::new(&["n1"], &Vec::from_iter(stated.chain([("surge", surge)])));
        world.size_nodes([8; 4]);
        world.edit_node("n1", |node| node.provider_id = self.provider.into());
        world.policy.gcp_notice = seconds(self.notice);
        world.edit_workload("web", |it| it.min_ready = seconds(self.min_ready));
        world.start_up = Some(seconds(self.start_up));
        world.edit_pods_of(0, |pod| {
            (pod.grace, pod.pre_stop_sleep) = (seconds(self.grace), seconds(self.sleep))
        });
        world.measure_pods_of(0, (!self.is_stated).then_some(self.start_up as u16));
        world
    }

    fn after_the_notice(&self, surge: &str) -> World {
        let (mut world, deadline) = (self.world(surge), World::at(self.notice as i64));
        world.interrupt(
            "notice",
            json!({"nodeName": "n1", "cause": "Preemption", "deadline": deadline}),
        );
        world.run_until(200);
        world
    }

    fn is_in_time_for_check(&self) -> bool {
        let (world, assumed) = (self.world("true"), Assumptions::default());
        let forecast = forecast::opted_in(&world.truth, &world.policy, &assumed).next();
        forecast
            .unwrap()
            .findings
            .iter()
            .all(|it| it.code != "too-little-time")
    }

    fn is_in_time_for_prepare(&self) -> bool {
        let mut world = self.world("true");
        world.interrupt(
            "hint",
            json!({"nodeName": "n1", "cause": "Rebalance", "action": "prepare"}),
        );
        world.settle();
        !world.status_of("hint").prepared[0].moves
    }

    /// To a workload that has not opted in, they say that doing so would have been enough.
    fn is_in_time_for_the_remedies(&self) -> bool {
        let world = self.after_the_notice("false");
        let outage = world.status_of("notice").outcomes[0].outage.as_ref();
        outage.unwrap().remedies == [OPT_IN]
    }
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn check_prepare_and_the_remedies_agree(case in cases()) {
        let is_in_time = case.is_in_time_for_check();
        prop_assert_eq!(case.is_in_time_for_prepare(), is_in_time, "prepare");
        prop_assert_eq!(case.is_in_time_for_the_remedies(), is_in_time, "the remedies");
        if is_in_time {
            prop_assert_eq!(case.after_the_notice("true").status_of("notice").harm(), Harm::None);
        }
    }
}
