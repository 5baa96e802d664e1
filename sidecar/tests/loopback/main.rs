//! Runs the sidecar's binary on the loopback interface, with a file in place of the downward API.

#[cfg(target_os = "linux")]
mod runner;
#[cfg(target_os = "linux")]
mod stopping;
mod support;

use support::{App, Pending, Sidecar, eventually};

const SPOT: &str = r#"{"id":"spot-1","cause":"Preemption","deadline":"2027-03-02T10:17:00Z"}"#;
const MOVED: &str = r#"{"id":"spot-1","cause":"Preemption","deadline":"2027-03-02T10:16:00Z"}"#;

#[test]
fn only_the_annotation_starts_a_notice() {
    let app = App::start();
    let sidecar = Sidecar::start(&["--hook-url", &app.url]);
    assert_eq!(sidecar.post(SPOT).status, 409);
    assert_eq!(sidecar.get("/v1/notice").reply().status, 204);
    assert!(app.is_left_alone());

    sidecar.annotate(SPOT);
    let call = app.next_call();
    assert_eq!(
        (call.request_line.as_str(), call.body.as_str()),
        ("POST /drain HTTP/1.1", SPOT)
    );
    assert_eq!(sidecar.post(MOVED).status, 409);
}

#[test]
fn without_a_hook_the_app_is_ready_at_once() {
    let sidecar = Sidecar::start(&[]);
    sidecar.annotate(r#"{"id": "a", "cause": "Drain", "addedLater": 1}"#);
    assert_eq!(
        sidecar
            .post(r#"{"cause":"Drain","id":"a","deadline":null}"#)
            .status,
        200
    );
}

#[test]
fn the_annotation_is_waited_for_only_once_the_app_has_asked() {
    let sidecar = Sidecar::start(&["--settle-max", "60"]);
    assert_eq!(sidecar.post(SPOT).status, 200);
    assert_eq!(sidecar.get("/v1/notice").reply().status, 204);
    assert_eq!(sidecar.post(SPOT).status, 409);
    sidecar.annotate(SPOT);
    assert_eq!(sidecar.post(SPOT).status, 200);
}

#[test]
fn the_hook_is_repeated_until_the_app_is_ready() {
    let app = App::start();
    let sidecar = Sidecar::start(&["--hook-url", &app.url]);
    sidecar.annotate(SPOT);

    let hanging = app.next_call();
    assert_eq!(sidecar.post(SPOT).status, 202);
    drop(hanging);
    for (status, report) in [
        (500, "the app answered 500 Internal Server Error"),
        (202, "the app is still working"),
    ] {
        app.next_call().answer(status);
        eventually(|| sidecar.post(SPOT).body == report);
        assert_eq!(sidecar.post(SPOT).status, 202);
    }
    app.next_call().answer(204);
    eventually(|| sidecar.post(SPOT).status == 200);
    assert!(app.is_left_alone());
}

#[test]
fn a_moved_deadline_is_delivered_even_while_the_app_hangs() {
    let app = App::start();
    let sidecar = Sidecar::start(&["--hook-url", &app.url]);
    sidecar.annotate(SPOT);
    let _hanging = app.next_call();
    sidecar.annotate(MOVED);
    assert_eq!(app.next_call().body, MOVED);
}

#[test]
fn a_cancellation_is_delivered_and_the_next_notice_starts_afresh() {
    let app = App::start();
    let sidecar = Sidecar::start(&["--hook-url", &app.url]);
    sidecar.annotate(SPOT);
    app.next_call().answer(200);
    eventually(|| sidecar.post(SPOT).status == 200);

    sidecar.annotate("");
    app.next_call().answer(503);
    let call = app.next_call();
    assert_eq!(call.request_line, "DELETE /drain HTTP/1.1");
    assert_eq!(call.body, SPOT.replace('}', r#","cancelled":true}"#));
    call.answer(405);
    assert!(app.is_left_alone());

    sidecar.annotate(SPOT);
    assert_eq!(sidecar.post(SPOT).status, 202);
}

#[test]
fn an_app_can_wait_for_a_notice_and_then_for_its_end() {
    let sidecar = Sidecar::start(&[]);
    assert_eq!(sidecar.get("/v1/notice?wait=50ms").reply().status, 204);

    let waiting = sidecar.get("/v1/notice?wait=10m");
    assert_eq!(sidecar.get("/healthz").reply().status, 200);
    assert!(!waiting.is_answered());
    sidecar.annotate(SPOT);
    let reply = waiting.reply();
    assert_eq!((reply.status, reply.body.as_str()), (200, SPOT));

    let tag = reply.entity_tag.unwrap();
    let wait_for_change = |wait| {
        sidecar.send(&format!(
            "GET /v1/notice?wait={wait} HTTP/1.1\r\nIf-None-Match: {tag}\r\n\r\n"
        ))
    };
    assert_eq!(wait_for_change("50ms").reply().status, 304);
    let waiting = wait_for_change("10m");
    sidecar.annotate("");
    assert_eq!(waiting.reply().status, 204);
}

#[test]
fn an_unreadable_annotation_changes_nothing() {
    let sidecar = Sidecar::start(&[]);
    sidecar.annotate(SPOT);
    assert_eq!(sidecar.get("/v1/notice").reply().body, SPOT);
    for garbage in ["{", "[]", &format!("{MOVED}{}", " ".repeat(5000))] {
        sidecar.annotate(garbage);
        assert_eq!(sidecar.get("/v1/notice").reply().body, SPOT);
    }
}

#[test]
fn bad_requests_are_refused_and_change_nothing() {
    let sidecar = Sidecar::start(&[]);
    let post = "POST /v1/notice HTTP/1.1\r\n";
    let large = "x".repeat(0x4000);
    let requests = [
        ("\u{1}\u{2} hello\r\n\r\n".to_owned(), 400),
        (format!("{post}Content-Length: 2\r\n\r\n{{}}"), 400),
        ("GET /v1/notice?wait=2h HTTP/1.1\r\n\r\n".into(), 400),
        ("GET /v2/notice HTTP/1.1\r\n\r\n".into(), 404),
        ("DELETE /v1/notice HTTP/1.1\r\n\r\n".into(), 405),
        (format!("{post}Content-Le"), 408),
        (format!("{post}Content-Length: 100\r\n\r\n{{"), 408),
        (format!("{post}Content-Length: 1000000000\r\n\r\n"), 413),
        (
            format!("{post}Transfer-Encoding: chunked\r\n\r\n4000\r\n{large}\r\n0\r\n\r\n"),
            413,
        ),
        (format!("{post}Cookie: {large}\r\n\r\n"), 431),
    ];
    for (pending, (request, status)) in requests
        .each_ref()
        .map(|case| (sidecar.send(&case.0), case))
    {
        assert_eq!(pending.reply().status, *status, "{request:.80}");
    }
    assert_eq!(sidecar.get("/v1/notice").reply().status, 204);
}

#[test]
fn waiters_are_limited_and_never_block_probes() {
    let sidecar = Sidecar::start(&[]);
    let waiters: Vec<_> = (0..65)
        .map(|_| sidecar.get("/v1/notice?wait=10m"))
        .collect();
    eventually(|| waiters.iter().any(Pending::is_answered));
    assert_eq!(sidecar.get("/healthz").reply().status, 200);
    sidecar.annotate(SPOT);
    let statuses: Vec<_> = waiters
        .into_iter()
        .map(|waiter| waiter.reply().status)
        .collect();
    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert_eq!((count(200), count(429)), (64, 1));
}

#[cfg(unix)]
#[test]
fn sigterm_ends_it_with_success_despite_open_requests() {
    let app = App::start();
    let mut sidecar = Sidecar::start(&["--hook-url", &app.url]);
    sidecar.annotate(SPOT);
    let _hanging = app.next_call();
    let kill = format!("kill -TERM {}", sidecar.process.id());
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
    eventually(|| sidecar.process.try_wait().unwrap().is_some());
    assert!(sidecar.process.wait().unwrap().success());
}
