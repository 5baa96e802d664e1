//! Tells what happens to an app and its node, as it happens.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::Count;
use crate::harness::history::{Change, History};
use crate::harness::object::Object;

pub struct Timeline<'a> {
    history: &'a History,
    app: &'a str,
    node: &'a str,
    start: Instant,
    /// By UID: the last revision seen of an object, and what was said of it.
    known: RefCell<HashMap<String, (u64, String)>>,
}

impl<'a> Timeline<'a> {
    pub fn start(history: &'a History, app: &'a str, node: &'a str) -> Self {
        let timeline = Self {
            history,
            app,
            node,
            start: Instant::now(),
            known: RefCell::default(),
        };
        timeline.news();
        timeline
    }

    pub fn say(&self, what: &str) {
        println!("   {:>5.1} s  {what}", self.start.elapsed().as_secs_f64());
    }

    pub async fn follow(&self, count: impl AsyncFn() -> Option<Count>) -> Infallible {
        let changes = async {
            loop {
                self.news().iter().for_each(|news| self.say(news));
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let failures = async {
            let mut failed = 0;
            loop {
                if let Some(count) = count().await.filter(|count| count.failed > failed) {
                    failed = count.failed;
                    self.say(&format!("  {failed} requests have failed"));
                }
                tokio::time::sleep(Duration::from_millis(1500)).await;
            }
        };
        tokio::select! {
            never = changes => never,
            never = failures => never,
        }
    }

    fn news(&self) -> Vec<String> {
        let (mut known, mut news) = (self.known.borrow_mut(), Vec::new());
        for change in self.history.changes() {
            let Some(state) = self.state(&change) else {
                continue;
            };
            let (revision, said) = known.entry(change.object.uid().to_owned()).or_default();
            if change.revision > *revision {
                news.extend((*said != state).then(|| state.clone()));
                (*revision, *said) = (change.revision, state);
            }
        }
        news
    }

    fn state(&self, change: &Change) -> Option<String> {
        let (object, name) = (&*change.object, change.object.name());
        Some(match change.resource {
            "nodes" if name == self.node && object["spec"]["unschedulable"] == true => {
                format!("{name} is cordoned")
            }
            "nodes" if name == self.node => format!("{name} takes pods"),
            "deployments" if name == self.app => {
                format!("replicas: {}", object["spec"]["replicas"])
            }
            "interruptions" if object.node() == self.node && !object.phase().is_empty() => {
                format!("the Interruption is {}", object.phase())
            }
            "pods" if object.label("app") == self.app && !object.node().is_empty() => {
                let state = if change.deleted {
                    "is gone"
                } else if object.is_terminating() {
                    "is told to stop"
                } else if object.is_ready() {
                    "is Ready"
                } else {
                    "is starting"
                };
                format!(
                    "pod {} on {} {state}",
                    name.rsplit('-').next()?,
                    object.node()
                )
            }
            _ => return None,
        })
    }
}
