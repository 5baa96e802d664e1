//! Runs one scenario, in a process of its own on the control-plane host, so that its stand-ins end with it.

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;

use crate::cluster::Cluster;
use crate::harness::{Lab, Scenario};

/// The exit status for a cluster that could not be reset. The scenario has not started.
pub const UNSOUND_CLUSTER: u8 = 3;
/// Starts the line that tells the runner how many seconds went before the scenario's own first step.
pub const SET_UP: &str = "set-up: ";

/// `same_values` says that the last scenario on the cluster began with this one's values, and passed.
pub async fn run(cluster: Cluster, scenario: &Scenario, same_values: bool) -> ExitCode {
    let start = Instant::now();
    let (mut lab, has_release) = match Lab::open_keeping(cluster, same_values).await {
        Ok(opened) => opened,
        Err(error) => {
            println!("{error:#}");
            return ExitCode::from(UNSOUND_CLUSTER);
        }
    };
    lab.shares_release = scenario.shares_release;
    let play = async {
        if has_release {
            lab.predrain_ready().await?;
        } else if let Some(values) = &scenario.values {
            lab.install(values.clone())
                .await
                .context("installing predrain")?;
        }
        lab.await_clean_slate().await?;
        println!("{SET_UP}{:.0}", start.elapsed().as_secs_f64());
        (scenario.body)(&lab).await?;
        lab.check_promises().await
    };
    let result: Result<()> =
        match tokio::time::timeout(scenario.limit, AssertUnwindSafe(play).catch_unwind()).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(anyhow!("it panicked")),
            Err(_) => Err(anyhow!(
                "it did not end within {} s",
                scenario.limit.as_secs()
            )),
        };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // At both ends, since a CI service may show only a part of the long diagnosis.
            let (diagnosis, name) = (lab.diagnosis().await, &scenario.name);
            println!("{error:#}\n{diagnosis}\n--- {name} failed\n{error:#}");
            ExitCode::FAILURE
        }
    }
}
