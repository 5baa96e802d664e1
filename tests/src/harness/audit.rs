//! The API server's audit log: who asked for what, and the answer.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use super::object::Object;
use crate::cluster::{Cluster, User};

/// One request. Writes come with both bodies, except for Secrets, ConfigMaps, CRDs and Leases.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub user: String,
    pub verb: String,
    pub api_version: String,
    /// With its subresource, as in `pods/eviction`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
    pub received: jiff::Timestamp,
    pub answered: jiff::Timestamp,
    pub request: Value,
    pub response: Value,
}

impl Call {
    /// Whether one of the release's service accounts made it.
    pub fn by_predrain(&self) -> bool {
        self.user.starts_with("system:serviceaccount:predrain:")
    }

    pub fn by_scenario(&self) -> bool {
        self.user == User::Scenario.name()
    }

    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str())
    }

    /// A write that was accepted, and was no dry run.
    pub fn took_effect(&self) -> bool {
        let options = self.request.get("deleteOptions").unwrap_or(&self.request);
        let dry_run = self.uri.contains("dryRun=") || !options.items("/dryRun").is_empty();
        self.is_write() && (200..300).contains(&self.code) && !dry_run
    }

    /// The controllers send these all the time, and they start nothing.
    pub fn is_probe(&self) -> bool {
        self.by_predrain() && self.resource == "pods/eviction" && self.uri.contains("dryRun=All")
    }

    fn parse(line: &str) -> Option<Self> {
        // Unlike `serde_json::from_str`, this is not generic, so it is optimised although the lab is not.
        let mut event: Value = line.parse().ok()?;
        // A watch is logged when it starts and again when it ends.
        if event["stage"]
            != if event["verb"] == "watch" {
                "ResponseStarted"
            } else {
                "ResponseComplete"
            }
        {
            return None;
        }
        let (request, response) = (
            event["requestObject"].take(),
            event["responseObject"].take(),
        );
        let joined = |parts: [&str; 2]| {
            parts
                .map(|part| event.text(part))
                .join("/")
                .trim_matches('/')
                .to_owned()
        };
        // An object with a generated name has it only in the answer.
        let name = event["objectRef"]["name"]
            .as_str()
            .unwrap_or(response.name())
            .to_owned();
        Some(Self {
            user: event.text("/user/username").to_owned(),
            verb: event.text("/verb").to_owned(),
            api_version: joined(["/objectRef/apiGroup", "/objectRef/apiVersion"]),
            resource: joined(["/objectRef/resource", "/objectRef/subresource"]),
            namespace: event.text("/objectRef/namespace").to_owned(),
            name,
            uri: event.text("/requestURI").to_owned(),
            code: event["responseStatus"]["code"].as_u64()?.try_into().ok()?,
            received: event.text("/requestReceivedTimestamp").parse().ok()?,
            answered: event.text("/stageTimestamp").parse().ok()?,
            request,
            response,
        })
    }
}

/// The part of a cluster's log that follows its last reset.
pub struct AuditLog {
    log: PathBuf,
    mark: PathBuf,
}

impl AuditLog {
    pub(crate) fn of(cluster: &Cluster) -> Self {
        Self {
            log: cluster.folder().join("audit.log"),
            mark: cluster.folder().join("audit.mark"),
        }
    }

    pub fn calls(&self) -> Result<Vec<Call>> {
        let start = fs::read_to_string(&self.mark)
            .ok()
            .and_then(|mark| mark.parse().ok())
            .unwrap_or(0);
        let (mut log, mut bytes) = (File::open(&self.log)?, Vec::new());
        log.seek(SeekFrom::Start(start))?;
        log.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes)
            .lines()
            .filter_map(Call::parse)
            .collect())
    }

    pub(crate) fn restart(&self) -> Result<()> {
        Ok(fs::write(
            &self.mark,
            fs::metadata(&self.log)?.len().to_string(),
        )?)
    }
}
