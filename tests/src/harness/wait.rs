//! Waiting for conditions. A check returns `Ok` once its condition holds, and until then an error that says
//! what it saw, which becomes the message if time runs out.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::{LocalBoxFuture, join_all};

/// Generous, because it is only ever spent on a failure, and a loaded machine is not one.
const PATIENCE: Duration = Duration::from_secs(90);
const PAUSE: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub async fn until<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    until_within(PATIENCE, what, check).await
}

pub async fn until_within<T>(
    patience: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        let checked = Instant::now();
        match check().await {
            // A check that costs little, such as one of the history, is repeated sooner.
            Err(_) if start.elapsed() < patience => {
                tokio::time::sleep((checked.elapsed() * 30).clamp(SHORTEST_PAUSE, PAUSE)).await;
            }
            result => {
                return result
                    .with_context(|| format!("waited {} s for {what}", patience.as_secs()));
            }
        }
    }
}

/// For showing that something does not happen.
pub async fn stays(
    period: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let start = Instant::now();
    loop {
        check().await.with_context(|| {
            format!(
                "after {:.1?} it was no longer so that {what}",
                start.elapsed()
            )
        })?;
        if start.elapsed() >= period {
            return Ok(());
        }
        tokio::time::sleep(PAUSE).await;
    }
}

pub type Case<'a> = LocalBoxFuture<'a, Result<()>>;

pub fn case<'a>(name: &'a str, body: impl Future<Output = Result<()>> + 'a) -> Case<'a> {
    Box::pin(async move { body.await.with_context(|| name.to_owned()) })
}

/// Runs all the cases to their end, so that one failure hides no other.
pub async fn side_by_side(cases: impl IntoIterator<Item = Case<'_>>) -> Result<()> {
    let results = join_all(cases).await.into_iter();
    let failures: Vec<_> = results
        .filter_map(|result| Some(format!("{:#}", result.err()?)))
        .collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
