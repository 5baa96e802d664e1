//! The campaign of worlds that are played with predrain and with a plain drain.

use std::fmt::Write;

use super::campaign::{self, Played};
use crate::comparison::{Harm, Harms, REQUESTS_PER_SECOND, Stage, World};
use crate::harness::prelude::*;

pub const SEEDS: u16 = crate::comparison::LAST_SEED;

pub async fn play(lab: &Lab, seeds: &[u64]) -> Result<Vec<Played<Harms>>> {
    lab.install(json!({"agent": {"enabled": false}})).await?;
    let stage = Stage::set(lab).await?;
    campaign::play(lab, "comparison", seeds, World::from_seed, async |it| {
        stage.play(it).await
    })
    .await
}

pub fn table(played: &[Played<Harms>]) -> String {
    let passed = played.iter().filter(|it| it.counts.is_some()).count();
    let mut table = format!(
        "{passed} of {} worlds passed. Each cell has the plain drain's figure, and then predrain's.\n\n",
        played.len()
    );
    table += "| Apps | Count | Seconds down | Stops cut short | Pods started | Most that predrain was behind, ahead |\n|---|---|---|---|---|---|\n";
    for (title, opted_in) in [("Opted in", true), ("Not opted in", false)] {
        let apps = played.iter().flat_map(|it| {
            World::from_seed(it.seed)
                .apps
                .into_iter()
                .zip(it.counts.iter().flatten())
        });
        let harms = Vec::from_iter(
            apps.filter(|(app, _)| app.opted_in == opted_in)
                .map(|(_, it)| *it),
        );
        let sums = |of: &dyn Fn(&Harm) -> f64| {
            let (plain, ours) = harms
                .iter()
                .fold((0.0, 0.0), |sum, it| (sum.0 + of(&it.0), sum.1 + of(&it.1)));
            format!("{plain:.0}, {ours:.0}")
        };
        let leads = || {
            harms
                .iter()
                .map(|(plain, ours)| seconds_down(plain) - seconds_down(ours))
        };
        let (behind, ahead) = (-leads().fold(0.0, f64::min), leads().fold(0.0, f64::max));
        let cells = [
            sums(&seconds_down),
            sums(&|it| it.cut_short as f64),
            sums(&|it| it.pods_started as f64),
        ]
        .join(" | ");
        let _ = writeln!(
            table,
            "| {title} | {} | {cells} | {behind:.1} s, {ahead:.1} s |",
            harms.len()
        );
    }
    table + "\n" + &downtime_avoided(played)
}

fn downtime_avoided(played: &[Played<Harms>]) -> String {
    let (mut apps, mut recorded, mut spared, mut unchecked) = (0, 0, 0.0, 0);
    for Played { seed, counts } in played {
        let world = World::from_seed(*seed);
        for (app, (plain, ours)) in world.apps.iter().zip(counts.iter().flatten()) {
            if !world.shows_downtime_avoided(app) {
                unchecked += ours.seconds_avoided;
            } else if ours.seconds_avoided > 0 {
                apps += 1;
                recorded += ours.seconds_avoided;
                spared += seconds_down(plain) - seconds_down(ours);
            }
        }
    }
    format!(
        "{recorded} s were recorded as avoided for {apps} apps, which were spared {spared:.0} s. \
         Another {unchecked} s were recorded where the plain drain does not show what was avoided.\n"
    )
}

fn seconds_down(harm: &Harm) -> f64 {
    harm.failed_requests as f64 / f64::from(REQUESTS_PER_SECOND)
}
