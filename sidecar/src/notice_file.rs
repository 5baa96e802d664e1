//! Follows the pod's notice annotation, which alone can start or cancel a notice while the pod runs.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    fs::File,
    io::{self, ErrorKind, Read},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use predrain_sidecar::protocol::Notice;
use tokio::sync::watch;

use crate::log;

/// The largest notice, in bytes of JSON, that the sidecar reads.
pub const MAX_NOTICE_BYTES: usize = 4096;
/// About as long as the kubelet takes to write the file.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct NoticeFile {
    path: PathBuf,
    notice: watch::Sender<Option<Notice>>,
    /// When the notice was first seen.
    noticed: Cell<SystemTime>,
    last_problem: RefCell<Option<String>>,
}

impl NoticeFile {
    pub fn open(path: PathBuf) -> Self {
        if !path.exists() {
            log::warn(format_args!(
                "{} does not exist: mount the annotation predrain.dev/notice there with a downward API volume",
                path.display()
            ));
        }
        let file = Self {
            path,
            notice: watch::Sender::new(None),
            noticed: Cell::new(SystemTime::now()),
            last_problem: RefCell::default(),
        };
        file.refresh();
        file
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Notice>> {
        self.notice.subscribe()
    }

    pub async fn follow(&self) -> Infallible {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.refresh();
        }
    }

    /// Reads the file now. An invalid file neither starts nor cancels a notice.
    pub fn refresh(&self) -> Option<Notice> {
        match self.read() {
            Ok(notice) => {
                self.last_problem.take();
                self.publish(notice);
            }
            Err(error) => {
                let problem = format!("ignoring {}: {error}", self.path.display());
                if self.last_problem.replace(Some(problem.clone())).as_ref() != Some(&problem) {
                    log::warn(problem);
                }
            }
        }
        self.notice.borrow().clone()
    }

    /// Sets `leaving` on the notice permanently. If there is no notice, creates one only for an app that opted in.
    pub fn leave(&self, is_opted_in: bool) {
        let deletion = || is_opted_in.then(|| Notice::new("deletion", "Deletion"));
        if let Some(mut notice) = self.refresh().or_else(deletion) {
            notice.leaving = true;
            self.notice.send_replace(Some(notice));
        }
    }

    /// When the notice was first seen, and its deadline.
    pub fn notice_period(&self) -> Option<(SystemTime, SystemTime)> {
        let notice = self.notice.borrow();
        let deadline = humantime::parse_rfc3339(notice.as_ref()?.deadline.as_ref()?).ok()?;
        Some((self.noticed.get(), deadline))
    }

    fn publish(&self, mut notice: Option<Notice>) {
        let known = self.notice.borrow().clone();
        if known.as_ref().is_some_and(|known| known.leaving) {
            // A pod that is leaving goes whether or not its notice is cancelled.
            let Some(notice) = &mut notice else { return };
            notice.leaving = true;
        }
        if known == notice {
            return;
        }
        if known.map(|it| it.id).as_ref() != notice.as_ref().map(|it| &it.id) {
            self.noticed.set(SystemTime::now());
        }
        match &notice {
            Some(Notice {
                id,
                cause,
                deadline,
                ..
            }) => {
                let deadline = deadline.as_deref().unwrap_or("none");
                log::info(format_args!("notice {id}: {cause}, deadline {deadline}"));
            }
            None => log::info("the notice was cancelled"),
        }
        self.notice.send_replace(notice);
    }

    fn read(&self) -> io::Result<Option<Notice>> {
        // The kubelet swaps a symlink and deletes the old target, so one failed open may just be that race.
        let file = match File::open(&self.path).or_else(|_| File::open(&self.path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut json = Vec::new();
        file.take(MAX_NOTICE_BYTES as u64 + 1)
            .read_to_end(&mut json)?;
        if json.len() > MAX_NOTICE_BYTES {
            return Err(io::Error::other(format!(
                "it is larger than {MAX_NOTICE_BYTES} bytes"
            )));
        }
        if json.trim_ascii().is_empty() {
            return Ok(None);
        }
        Ok(Some(serde_json::from_slice(&json)?))
    }
}
