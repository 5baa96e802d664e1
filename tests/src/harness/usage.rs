//! What a process of this machine takes.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::host::os;

/// The resident set now, with the pages of the executable.
pub fn resident_mib(pid: u32) -> Result<f64> {
    status_mib(pid, "VmRSS:")
}

/// The largest resident set since the process started.
pub fn peak_mib(pid: u32) -> Result<f64> {
    status_mib(pid, "VmHWM:")
}

fn status_mib(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .with_context(|| format!("no {field}"))?;
    Ok(kib.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// By the process's own clock, which misses neither a short wake-up nor a thread that has ended.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    Ok(os::cpu_time(pid.try_into()?)?)
}

/// The percentage of one core that the process takes over the coming period.
pub async fn cpu_percent(pid: u32, period: Duration) -> Result<f64> {
    let before = cpu_time(pid)?;
    tokio::time::sleep(period).await;
    Ok(cpu_time(pid)?
        .saturating_sub(before)
        .div_duration_f64(period)
        * 100.0)
}
