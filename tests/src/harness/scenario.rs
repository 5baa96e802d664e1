//! A scenario, and what it declares about itself.

use std::time::Duration;

use anyhow::Result;
use futures::future::LocalBoxFuture;
use serde_json::Value;

use super::Lab;
use super::object::merge;
use super::wait::secs;

/// Makes a `Scenario` of an `async fn(&Lab) -> Result<()>`, named after its file and itself.
#[macro_export]
macro_rules! scenario {
    ($function:path) => {
        $crate::harness::Scenario::new(module_path!(), stringify!($function), |lab| {
            Box::pin($function(lab))
        })
    };
}

pub type Body = for<'a> fn(&'a Lab) -> LocalBoxFuture<'a, Result<()>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Cpu {
    Light,
    Busy,
    Sensitive,
}

pub struct Scenario {
    pub name: String,
    pub(crate) body: Body,
    /// `None` if the scenario starts without predrain.
    pub(crate) values: Option<Value>,
    pub(crate) limit: Duration,
    pub(crate) takes: Duration,
    pub(crate) cpu: Cpu,
    pub(crate) is_main: bool,
    pub(crate) needs_new_release: bool,
    /// Whether another scenario's release may serve it. `scenarios::all` works this out.
    pub(crate) shares_release: bool,
}

impl Scenario {
    pub fn new(module: &str, function: &str, body: Body) -> Self {
        let topic = module
            .split_once("::scenarios::")
            .map_or(module, |(_, topic)| topic);
        let values = Some(serde_json::json!({}));
        Self {
            name: format!("{topic}::{function}"),
            body,
            values,
            limit: secs(400),
            takes: secs(20),
            cpu: Cpu::Busy,
            is_main: false,
            needs_new_release: false,
            shares_release: false,
        }
    }

    /// Chart values, on top of the lab's own.
    pub fn values(mut self, values: Value) -> Self {
        merge(self.values.get_or_insert_default(), values);
        self
    }

    /// Starts with no release. The scenario may call `Lab::install`.
    pub fn without_predrain(mut self) -> Self {
        self.values = None;
        self
    }

    /// For one that reads predrain's metrics, logs or memory, which outlast a scenario.
    pub fn new_release(mut self) -> Self {
        self.needs_new_release = true;
        self
    }

    /// Plain `cargo lab test` runs it.
    pub fn main(mut self) -> Self {
        self.is_main = true;
        self
    }

    /// For one that takes 40 s or more, so that it starts early. A rough figure will do.
    pub fn takes(mut self, seconds: u64) -> Self {
        self.takes = secs(seconds);
        self
    }

    /// For one that compares a record with a clock. Busy clusters would starve its kube-proxy for seconds at a time,
    /// so only light scenarios run beside it.
    pub fn alone(mut self) -> Self {
        self.cpu = Cpu::Sensitive;
        self
    }

    /// For one that has few pods and mostly waits.
    pub fn light(mut self) -> Self {
        self.cpu = Cpu::Light;
        self
    }

    /// For a scenario that may take longer than 400 s.
    pub fn limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    pub(crate) fn can_reuse(&self, installed: Option<&Value>) -> bool {
        self.shares_release && self.values.as_ref() == installed
    }
}
