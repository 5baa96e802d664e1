//! Hears from the sample apps.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use axum::{Json, Router};

use super::is_of_another_scenario;
use crate::app::Report;
use crate::cluster::CONTROL;

pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(CONTROL), 7001);

#[derive(Clone, Default)]
pub struct Reports {
    pub heard: Arc<Mutex<Vec<Report>>>,
    /// The apps whose first pods are starting.
    pub deploying: Arc<Mutex<HashSet<String>>>,
}

impl Reports {
    pub fn router(&self, own_namespace: &str) -> Router {
        let (reports, own_namespace) = (self.clone(), own_namespace.to_owned());
        Router::new().fallback(async move |Json(report): Json<Report>| {
            if is_of_another_scenario(&report.namespace, &own_namespace) {
                return "";
            }
            let first = reports.deploying.lock().unwrap().contains(&report.app);
            reports.heard.lock().unwrap().push(report);
            if first { "first" } else { "" }
        })
    }
}
