//! Reaching into pods and Services from the control-plane host.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Lab;
use super::object::Object;
use super::release::RELEASE;
use super::wait::{secs, until};
use crate::app::{self, Health, HookAnswer};
use crate::load::{Load, request};

/// A scrape in Prometheus' text format.
#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of a metric's series that have these labels, or `None` if it has no such series.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (metric, has) = series.split_once('{').unwrap_or((series, ""));
            let has = format!(",{has}");
            let wanted = labels
                .iter()
                .all(|(key, value)| has.contains(&format!(",{key}={value:?}")));
            value
                .parse::<f64>()
                .ok()
                .filter(|_| metric == name && wanted)
        };
        self.0
            .lines()
            .filter_map(value)
            .reduce(|sum, value| sum + value)
    }
}

/// The number of a named port of the pod's first container.
pub fn port(pod: &Value, name: &str) -> Result<u16> {
    let mut ports = pod.items("/spec/containers/0/ports").iter();
    let number = ports
        .find(|it| it["name"] == name)
        .and_then(|it| it["containerPort"].as_u64());
    Ok(number
        .with_context(|| format!("{} has no port {name}", pod.name()))?
        .try_into()?)
}

pub(super) fn find_process(pod: &Value, program: &str) -> Option<u32> {
    let runs_it = |pid: &u32| {
        fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|path| path.ends_with(program))
            && fs::read_to_string(format!("/proc/{pid}/cgroup"))
                .is_ok_and(|groups| groups.contains(pod.uid()))
    };
    let mut pids = fs::read_dir("/proc")
        .ok()?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.find(runs_it)
}

impl Lab {
    /// Sends 50 requests a second through a Service's first port, from when it first answers.
    pub async fn load(&self, service: &str) -> Result<Load> {
        self.load_at(service, 50).await
    }

    pub async fn load_at(&self, service: &str, per_second: u32) -> Result<Load> {
        Ok(Load::start(self.answering(service).await?, per_second))
    }

    /// Waits until a Service's first port answers, and returns its address.
    pub async fn answering(&self, service: &str) -> Result<SocketAddr> {
        let object = self.get("service", service).await?;
        let target = format!(
            "{}:{}",
            object.text("/spec/clusterIP"),
            object["spec"]["ports"][0]["port"]
        )
        .parse()?;
        until(&format!("the Service {service} to answer"), async || {
            let (status, _) = request(target, "GET", "/", "", secs(1)).await?;
            ensure!(status == 200, "it answers {status}");
            Ok(())
        })
        .await?;
        Ok(target)
    }

    /// One HTTP request to a pod's port. Returns the status and the body.
    pub async fn http(
        &self,
        pod: &Value,
        port: u16,
        method: &str,
        path: &str,
        body: &str,
    ) -> Result<(u16, String)> {
        let address = pod
            .text("/status/podIP")
            .parse()
            .with_context(|| format!("{} has no address", pod.name()))?;
        request(SocketAddr::new(address, port), method, path, body, secs(60)).await
    }

    pub async fn api_server_metrics(&self) -> Result<Metrics> {
        let answer = self.request("GET", "/metrics", &Value::Null).await?;
        Ok(Metrics(answer.body.text("").to_owned()))
    }

    /// Scrapes a controller's or an agent's pod.
    pub async fn metrics(&self, pod: &Value) -> Result<Metrics> {
        self.ensure_has_no_past(pod)?;
        let (status, text) = self
            .http(pod, port(pod, "metrics")?, "GET", "/metrics", "")
            .await?;
        ensure!(
            status == 200,
            "{} answered {status} for /metrics",
            pod.name()
        );
        Ok(Metrics(text))
    }

    /// `container` may be empty for a pod that has only one.
    pub async fn logs(&self, pod: &Value, container: &str) -> Result<String> {
        self.ensure_has_no_past(pod)?;
        self.logs_with(pod, &format!("container={container}")).await
    }

    /// It fails even where the release happens to be new, so that the order of the scenarios makes no difference.
    fn ensure_has_no_past(&self, pod: &Value) -> Result<()> {
        ensure!(
            !self.shares_release || pod.namespace() != RELEASE,
            "{} may have served another scenario; declare this one with `.new_release()`",
            pod.name()
        );
        Ok(())
    }

    /// Changes how one sample app answers its hook from now on.
    pub async fn set_hook_answer(&self, pod: &Value, answer: HookAnswer) -> Result<()> {
        self.set(pod, "/set/hook", json!(answer)).await
    }

    /// Turns one sample app Ready or unready.
    pub async fn set_ready(&self, pod: &Value, ready: bool) -> Result<()> {
        self.set(
            pod,
            "/set/health",
            json!(if ready {
                Health::Healthy
            } else {
                Health::NeverReady
            }),
        )
        .await
    }

    async fn set(&self, pod: &Value, path: &str, value: Value) -> Result<()> {
        let (status, text) = self
            .http(pod, app::PORT, "PUT", path, &value.to_string())
            .await?;
        ensure!(status == 200, "{} answered {status}: {text}", pod.name());
        Ok(())
    }

    /// The id, on this machine, of the pod's process that runs this program.
    pub fn process(&self, pod: &Value, program: &str) -> Result<u32> {
        find_process(pod, program).with_context(|| format!("{} runs no {program}", pod.name()))
    }

    /// The resident set of that process, in MiB, with the pages of its executable.
    pub fn resident_mib(&self, pod: &Value, program: &str) -> Result<f64> {
        self.ensure_has_no_past(pod)?;
        super::usage::resident_mib(self.process(pod, program)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_the_series_with_the_labels() {
        let metrics =
            Metrics("# HELP a 1\na{x=\"1\",y=\"p q\"} 2\na{xx=\"1\"} 3\na_total 7\n".into());
        assert_eq!(metrics.sum("a", &[]), Some(5.0));
        assert_eq!(metrics.sum("a", &[("x", "1"), ("y", "p q")]), Some(2.0));
        assert_eq!(metrics.sum("a_total", &[]), Some(7.0));
        assert_eq!(metrics.sum("a", &[("x", "2")]), None);
    }
}
