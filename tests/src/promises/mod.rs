//! The checker that every scenario ends with. It judges predrain's promises from the watches and the audit log.
//!
//! It tells predrain's writes from everyone else's, so a scenario may scale, edit and delete freely. What it
//! cannot know, the scenario declares through `Promises`.

mod audited;
mod budgets;
mod dips;
mod excuses;
mod limits;
mod obstacles;
mod record;
#[cfg(test)]
mod tests;
mod traces;

use std::sync::Mutex;

use anyhow::{Result, ensure};
use serde_json::Value;

pub use self::excuses::EXCUSES;
use self::record::Record;
use crate::harness::api::Api;
use crate::harness::audit::AuditLog;
use crate::harness::history::History;
use crate::harness::object::Object;
use crate::harness::release::RELEASE;
use crate::harness::wait::{secs, until_within};

#[derive(Clone, Default)]
struct Waivers {
    dips: Vec<String>,
    traces: Vec<String>,
}

#[derive(Default)]
pub struct Promises(Mutex<Waivers>);

impl Promises {
    /// The scenario itself takes this workload's pods away: by a rollout, say, or a drain that nothing holds.
    pub fn may_dip(&self, workload: &str, _because: &str) {
        self.0.lock().unwrap().dips.push(workload.to_owned());
    }

    /// predrain's changes to the node, workload or pod of this name may stay.
    pub fn may_keep_trace(&self, name: &str, _because: &str) {
        self.0.lock().unwrap().traces.push(name.to_owned());
    }

    /// Undoing and Events take a moment, so it waits for the promises to be kept.
    pub(crate) async fn check(&self, api: &Api, history: &History, audit: &AuditLog) -> Result<()> {
        let waivers = self.0.lock().unwrap().clone();
        until_within(secs(45), "predrain to keep its promises", async || {
            history.catch_up(api).await?;
            let (changes, cuts) = (history.changes(), history.power_cuts());
            let record = Record::new(config(api).await?, changes, cuts, audit.calls()?);
            let broken = broken(&record, &waivers);
            if !broken.is_empty() {
                tokio::time::sleep(secs(1)).await;
            }
            ensure!(broken.is_empty(), "\n  {}", broken.join("\n  "));
            Ok(())
        })
        .await
    }
}

/// Null where predrain is not installed.
async fn config(api: &Api) -> Result<Value> {
    let maps = api.within(RELEASE).list("configmaps", "").await?;
    let mut files = maps.iter().map(|map| map.text("/data/config.yaml"));
    let file = files.find(|file| !file.is_empty());
    Ok(serde_saphyr::from_str(file.unwrap_or("null"))?)
}

fn broken(record: &Record, waivers: &Waivers) -> Vec<String> {
    let under = |promise: &str, found: Vec<String>| -> Vec<_> {
        found
            .into_iter()
            .map(|finding| format!("{promise}: {finding}"))
            .collect()
    };
    [
        under("No dip", dips::unexcused(record, &waivers.dips)),
        under("Known words", obstacles::in_unknown_words(record)),
        under("Budgets hold", budgets::bypasses(record)),
        under("No trace", traces::left(record, &waivers.traces)),
        under("No finalizers", traces::finalizers(record)),
    ]
    .concat()
}
