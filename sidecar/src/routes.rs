//! The sidecar's HTTP API. No request starts or cancels a notice.

use std::{
    cell::Cell,
    hash::{DefaultHasher, Hash, Hasher},
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    Method, Request, StatusCode,
    body::{Body, Incoming},
    header::{self, HeaderName, HeaderValue},
};
use predrain_sidecar::protocol::{NOTICE_ROUTE, Notice, STOP_ROUTE};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};

use crate::{
    hook::{Answer, Progress},
    notice_file::{MAX_NOTICE_BYTES, NoticeFile},
    stop_limit::StopLimit,
};

/// For a request's head, and again for its body.
pub const READ_TIMEOUT: Duration = Duration::from_secs(2);
const HEALTH_ROUTE: &str = "/healthz";
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// Separate limits for callers inside and outside the pod, so that other pods can't starve the app.
const MAX_WAITERS_IN_POD: usize = 64;
const MAX_WAITERS_OUTSIDE: usize = 16;
/// If the app answers this fast, the controller's first call already reports it ready.
const FIRST_ANSWER_WAIT: Duration = Duration::from_millis(250);

type Response = hyper::Response<Full<Bytes>>;

#[derive(Clone, Copy)]
pub enum Caller {
    InPod,
    Outside,
}

pub struct Routes {
    file: Rc<NoticeFile>,
    /// Absent when there is no hook to call.
    progress: Option<watch::Receiver<Option<Progress>>>,
    limit: Rc<StopLimit>,
    /// Whether the app has a hook, or has asked. If not, the eviction need not wait for the kubelet to write the notice:
    /// a controller that reaches this port also ends the wait for the traffic in time.
    needs_notice: Cell<bool>,
    waiters_in_pod: Semaphore,
    waiters_outside: Semaphore,
}

struct Refusal(StatusCode, String);

impl Routes {
    pub fn new(
        file: Rc<NoticeFile>,
        progress: Option<watch::Receiver<Option<Progress>>>,
        limit: Rc<StopLimit>,
    ) -> Self {
        Self {
            needs_notice: Cell::new(progress.is_some()),
            file,
            progress,
            limit,
            waiters_in_pod: Semaphore::new(MAX_WAITERS_IN_POD),
            waiters_outside: Semaphore::new(MAX_WAITERS_OUTSIDE),
        }
    }

    pub async fn answer(&self, request: Request<Incoming>, caller: Caller) -> Response {
        let answered = match (request.uri().path().trim_end_matches('/'), request.method()) {
            (HEALTH_ROUTE, &Method::GET | &Method::HEAD) => Ok(text(StatusCode::OK, "ok")),
            (HEALTH_ROUTE, _) => Ok(wrong_method("GET, HEAD")),
            (NOTICE_ROUTE, &Method::GET | &Method::HEAD) => {
                self.show_notice(&request, caller).await
            }
            (NOTICE_ROUTE, &Method::POST) => self.report_progress(request.into_body()).await,
            (NOTICE_ROUTE, _) => Ok(wrong_method("GET, HEAD, POST")),
            (STOP_ROUTE, &Method::POST) => self.limit_wait(request.into_body()).await,
            _ => Ok(text(
                StatusCode::NOT_FOUND,
                "the routes are /v1/notice and /healthz",
            )),
        };
        answered.unwrap_or_else(|Refusal(status, why)| text(status, &why))
    }

    async fn show_notice(
        &self,
        request: &Request<Incoming>,
        caller: Caller,
    ) -> Result<Response, Refusal> {
        if matches!(caller, Caller::InPod) {
            self.needs_notice.set(true);
        }
        let wait = requested_wait(request.uri().query().unwrap_or_default())?;
        let known = request
            .headers()
            .get(header::IF_NONE_MATCH)
            .map(HeaderValue::as_bytes);
        let has_changed = |notice: &Option<Notice>| {
            notice
                .as_ref()
                .map(entity_tag)
                .as_ref()
                .map(String::as_bytes)
                != known
        };

        let mut notice = self.file.refresh();
        if !has_changed(&notice) && !wait.is_zero() {
            let waiters = match caller {
                Caller::InPod => &self.waiters_in_pod,
                Caller::Outside => &self.waiters_outside,
            };
            let _permit = waiters.try_acquire().map_err(|_| {
                Refusal(
                    StatusCode::TOO_MANY_REQUESTS,
                    "too many requests are waiting".into(),
                )
            })?;
            let mut notices = self.file.subscribe();
            let _ = timeout(wait, notices.wait_for(has_changed)).await;
            notice = notices.borrow().clone();
        }

        let Some(current) = &notice else {
            return Ok(empty(StatusCode::NO_CONTENT));
        };
        let response = if has_changed(&notice) {
            json(current)
        } else {
            empty(StatusCode::NOT_MODIFIED)
        };
        Ok(with_header(response, header::ETAG, &entity_tag(current)))
    }

    async fn limit_wait(&self, body: Incoming) -> Result<Response, Refusal> {
        match self.limit.set(&read_json(body).await?) {
            true => Ok(empty(StatusCode::NO_CONTENT)),
            false => Err(Refusal(
                StatusCode::FORBIDDEN,
                "that is not this pod's UID".into(),
            )),
        }
    }

    async fn report_progress(&self, body: Incoming) -> Result<Response, Refusal> {
        let mut posted: Notice = read_json(body).await?;
        let current = self.file.refresh();
        posted.leaving = current.as_ref().is_some_and(|notice| notice.leaving);
        if self.needs_notice.get() && current.as_ref() != Some(&posted) {
            return Err(Refusal(
                StatusCode::CONFLICT,
                "the pod's notice annotation doesn't match (yet)".into(),
            ));
        }
        let Some(mut progress) = self.progress.clone() else {
            return Ok(text(StatusCode::OK, "there is no hook to wait for"));
        };
        let answered =
            progress.wait_for(|progress| progress.as_ref().is_some_and(|it| it.notice == posted));
        let progress = timeout(FIRST_ANSWER_WAIT, answered)
            .await
            .ok()
            .and_then(|progress| progress.ok()?.clone());
        Ok(match progress.map(|progress| progress.answer) {
            Some(Answer::Ready) => text(StatusCode::OK, "the app is ready to go"),
            Some(Answer::Working) => text(StatusCode::ACCEPTED, "the app is still working"),
            Some(Answer::Failed(why)) => text(StatusCode::ACCEPTED, &why),
            None => text(StatusCode::ACCEPTED, "the app has not answered yet"),
        })
    }
}

async fn read_json<T: DeserializeOwned>(body: Incoming) -> Result<T, Refusal> {
    let too_large = || {
        Refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a notice has at most {MAX_NOTICE_BYTES} bytes"),
        )
    };
    if body.size_hint().lower() > MAX_NOTICE_BYTES as u64 {
        return Err(too_large());
    }
    let json = match timeout(READ_TIMEOUT, Limited::new(body, MAX_NOTICE_BYTES).collect()).await {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        Ok(Err(error)) => return Err(Refusal(StatusCode::BAD_REQUEST, error.to_string())),
        Err(_) => {
            return Err(Refusal(
                StatusCode::REQUEST_TIMEOUT,
                "the body came too slowly".into(),
            ));
        }
    };
    serde_json::from_slice(&json)
        .map_err(|error| Refusal(StatusCode::BAD_REQUEST, format!("not a notice: {error}")))
}

fn requested_wait(query: &str) -> Result<Duration, Refusal> {
    let Some(value) = query.split('&').find_map(|pair| pair.strip_prefix("wait=")) else {
        return Ok(Duration::ZERO);
    };
    parse_duration(value)
        .filter(|wait| *wait <= LONGEST_WAIT)
        .ok_or_else(|| {
            Refusal(
                StatusCode::BAD_REQUEST,
                "wait must be a duration of up to 1h, like 500ms, 30s or 1m30s".into(),
            )
        })
}

/// Reads Go's notation, in which a lone number means seconds.
fn parse_duration(text: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    if text.chars().all(is_numeric) {
        return Duration::try_from_secs_f64(text.parse().ok()?).ok();
    }
    let (mut rest, mut seconds) = (text, 0.0);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ms" => 0.001,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        seconds += number.parse::<f64>().ok()? * scale;
        rest = tail;
    }
    Duration::try_from_secs_f64(seconds).ok()
}

fn entity_tag(notice: &Notice) -> String {
    let mut hasher = DefaultHasher::new();
    notice.hash(&mut hasher);
    format!("\"{:016x}\"", hasher.finish())
}

fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    with_header(response, header::CACHE_CONTROL, "no-store")
}

fn text(status: StatusCode, message: &str) -> Response {
    let response = empty(status).map(|_| format!("{message}\n").into());
    with_header(response, header::CONTENT_TYPE, "text/plain; charset=utf-8")
}

fn json(notice: &Notice) -> Response {
    match serde_json::to_vec(notice) {
        Ok(json) => with_header(
            empty(StatusCode::OK).map(|_| json.into()),
            header::CONTENT_TYPE,
            "application/json",
        ),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

fn wrong_method(allowed: &str) -> Response {
    with_header(
        text(StatusCode::METHOD_NOT_ALLOWED, &format!("use {allowed}")),
        header::ALLOW,
        allowed,
    )
}

fn with_header(mut response: Response, name: HeaderName, value: &str) -> Response {
    response
        .headers_mut()
        .extend(HeaderValue::from_str(value).ok().map(|value| (name, value)));
    response
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, millis) in [
            ("30s", 30_000),
            ("30", 30_000),
            ("500ms", 500),
            ("1m30s", 90_000),
            ("1.5s", 1500),
        ] {
            assert_eq!(
                parse_duration(text),
                Some(Duration::from_millis(millis)),
                "{text}"
            );
        }
        for text in ["", "s", "-1s", "1m30", "soon", "1e9", "NaN", "1..s"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_query_gets_more_than_the_longest_wait(query in "(wait=|&|[0-9]{1,30}|[.msh]|\\PC){0,8}") {
            prop_assert!(requested_wait(&query).ok().is_none_or(|wait| wait <= LONGEST_WAIT));
        }
    }
}
