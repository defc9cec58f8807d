//! Async calls. Every callback here goes to a loopback server of the test's own.

use std::collections::BTreeSet;

use wakeline_testkit::{Answer, Connection, Receiver, Signal, Wakeline, stays, wait_for};

use super::{Faas, up};

const LOOPBACK: &str = "--callback-hosts 127.0.0.1";

fn accepting() -> Receiver {
    Receiver::start(|_| "200 OK".into())
}

fn queue(w: &Wakeline, path: &str, callback: &str, body: &[u8]) -> Answer {
    w.call_with(
        &format!("POST /async-function/{path}"),
        &format!("X-Callback-Url: {callback}\r\n"),
        body,
    )
}

fn headers<const N: usize>(request: &Answer, names: [&str; N]) -> [String; N] {
    names.map(|name| request.header(name).unwrap_or("none").to_owned())
}

#[test]
fn a_call_is_accepted_at_once_and_its_answer_goes_to_the_callback() {
    let (w, receiver) = (up(LOOPBACK, "echo: {FN, run: {command: [APP]}}"), accepting());
    let (url, body) = (
        format!("http://a%40b:c@{}/done?key=1", receiver.address),
        Vec::from_iter((0..=255).cycle().take(1 << 20)),
    );
    let accepted = queue(&w, "echo.openfaas-fn/echo", &url, &body);
    assert!(
        accepted.status == 202
            && accepted.body.is_empty()
            && accepted.header("x-start-time").is_some()
    );
    let callback = &receiver.wait(1)[0];
    assert!(callback.head.starts_with("post /done?key=1 ") && callback.body == body);
    assert_eq!(
        headers(
            callback,
            [
                "x-call-id",
                "x-function-status",
                "x-function-name",
                "x-retry",
                "host",
                "authorization"
            ]
        ),
        [
            accepted.header("x-call-id").unwrap(),
            "200",
            "echo.openfaas-fn",
            "0",
            &receiver.address.to_string(),
            "basic yubiomm="
        ]
    );
    assert!(callback.header("x-duration-seconds").unwrap().parse::<f64>().unwrap() > 0.0);

    let header = format!("X-Callback-Url: {url}\r\nX-Mine: kept\r\nTransfer-Encoding: chunked\r\n");
    let mut chunked = Connection::open(w.gateway);
    assert_eq!(
        chunked
            .send("gateway", "POST /async-function/echo/headers", &header, b"")
            .write("2\r\nab\r\n0\r\n\r\n")
            .answer()
            .status,
        202
    );
    let seen = receiver.wait(2)[1].text();
    assert!(
        ["x-mine: kept\n", "content-length: 2\n", "x-forwarded-for: 127.0.0.1\n"]
            .iter()
            .all(|line| seen.contains(line)),
        "{seen}"
    );
}

#[test]
fn a_thousand_calls_are_each_delivered_and_called_back_though_wakeline_is_killed_half_way() {
    let function = "work: {FN, run: {command: [APP, --delay, 20ms]}, route: {maxInFlight: 4}}";
    let (mut w, receiver) = (up(LOOPBACK, function), accepting());
    w.cli("pause work --replicas 0").assert(0, "");
    let (mut connection, header) =
        (Connection::open(w.gateway), format!("X-Callback-Url: http://{}/\r\n", receiver.address));
    let accept = |_| {
        let answer =
            connection.send("gateway", "POST /async-function/work", &header, b"order").answer();
        assert_eq!(answer.status, 202);
        answer.header("x-call-id").unwrap().to_owned()
    };
    let ids: BTreeSet<_> = (0..1000).map(accept).collect();
    assert_eq!(ids.len(), 1000);
    // A 202 is a promise even if nothing else happens before the kill.
    w.stop(Signal::KILL);
    w.start(&format!("up {LOOPBACK}"));
    w.cli("resume work").assert(0, "");
    receiver.wait(500);
    w.stop(Signal::KILL);
    assert!(receiver.received().len() < 1000);

    w.start(&format!("up {LOOPBACK}"));
    let is_success = |callback: &Answer| callback.header("x-function-status") == Some("200");
    let called_back = || {
        receiver
            .received()
            .into_iter()
            .filter(is_success)
            .map(|callback| callback.header("x-call-id").unwrap().to_owned())
    };
    wait_for(|| ids.difference(&called_back().collect()).count(), |missing| *missing == 0);
    assert_eq!(w.journal("call").into_iter().map(|call| call.detail).collect::<BTreeSet<_>>(), ids);
}

#[test]
fn a_clean_stop_finishes_the_calls_that_are_out_and_repeats_none() {
    let (mut w, receiver) = (
        up(LOOPBACK, "work: {FN, run: {command: [APP, --delay, 500ms]}, route: {maxInFlight: 1}}"),
        accepting(),
    );
    for _ in 0..3 {
        queue(&w, "work", &format!("http://{}/", receiver.address), b"");
    }
    w.wait("openfaas-fn/work", r#"{"inFlight": 1}"#);
    assert!(w.stop(Signal::TERM).success());
    w.start(&format!("up {LOOPBACK}"));
    assert_eq!((receiver.wait(3).len(), w.journal("call").len()), (3, 3));
}

#[test]
fn waiting_calls_raise_the_count_and_leave_the_hold_queue_to_callers_who_wait() {
    let w = up(
        "",
        "work: {FN, run: {command: [APP]}, route: {maxInFlight: 1, hold: {max: 2}}, scale: {max: 3}}",
    );
    for _ in 0..20 {
        assert_eq!(w.call("POST /async-function/work?delay=1h", "").status, 202);
    }
    w.wait("openfaas-fn/work", r#"{"ready": 3, "inFlight": 3, "held": 0, "queued": 17}"#);
}

#[test]
fn a_call_is_tried_again_as_its_function_says_and_then_called_back() {
    let retry = "function: {retry: {attempts: 3, codes: [500], minWait: 10ms}}";
    let functions = format!(
        "flaky: {{FN, {retry}, run: {{command: [APP], env: {{fprocess: sh flaky.sh}}}}}}, plain: {{FN, {retry}, run: {{command: [APP]}}}}"
    );
    let (w, receiver) = (up(LOOPBACK, &functions), accepting());
    std::fs::write(w.path("flaky.sh"), "[ -e tried ] || { touch tried; exit 1; }").unwrap();
    for (index, (path, expected, tries)) in [
        ("flaky", ["200", "1", "3"], 2),
        ("plain?status=500", ["500", "3", "3"], 3),
        ("plain?status=502", ["502", "0", "3"], 1),
        ("plain/crash", ["503", "3", "3"], 3),
    ]
    .into_iter()
    .enumerate()
    {
        let accepted = queue(&w, path, &format!("http://{}/", receiver.address), b"");
        assert_eq!(
            headers(
                &receiver.wait(index + 1)[index],
                ["x-function-status", "x-retry", "x-retry-max"]
            ),
            expected,
            "{path}"
        );
        assert_eq!(
            w.journal("call")
                .iter()
                .filter(|call| Some(&*call.detail) == accepted.header("x-call-id"))
                .count(),
            tries,
            "{path}"
        );
    }
}

#[test]
fn a_callback_that_fails_is_sent_again_and_the_function_is_not_run_again() {
    let receiver = Receiver::start(|before| if before == 0 { "503 Busy" } else { "200 OK" }.into());
    let w = up(LOOPBACK, "work: {FN, run: {command: [APP]}}");
    queue(&w, "work", &format!("http://{}/", receiver.address), b"");
    let received = receiver.wait(2);
    assert_eq!((&received[0].body, w.journal("call").len()), (&received[1].body, 1));
}

#[test]
fn a_call_beyond_the_bounds_is_refused_and_a_cancelled_one_makes_room() {
    let w = up(
        "--async-backlog 2",
        "work: {FN, run: {command: [APP]}}, other: {FN, run: {command: [APP]}}",
    );
    let mut announced = Connection::open(w.gateway);
    announced.send("gateway", "POST /async-function/work", "Content-Length: 1048577\r\n", b"");
    assert_eq!(announced.answer().verdict(), (413, Some("too-large")));
    let mut chunked = Connection::open(w.gateway);
    chunked
        .send("gateway", "POST /async-function/work", "Transfer-Encoding: chunked\r\n", b"")
        .write("100001\r\n")
        .write(vec![0; (1 << 20) + 1]);
    assert_eq!(chunked.answer().status, 413);
    assert_eq!(
        [
            w.call("POST /async-function/none", "").status,
            w.call("GET /async-function/work", "").status
        ],
        [404, 405]
    );

    let call = |id: &str| {
        w.call_with("POST /async-function/work?delay=1h", &format!("X-Call-Id: {id}\r\n"), b"")
    };
    let accepted = [call("a"), call("b")];
    assert_eq!(accepted.each_ref().map(|answer| answer.status), [202, 202]);
    let refused = call("c");
    assert_eq!(
        (refused.verdict(), refused.header("retry-after")),
        ((429, Some("queue-full")), Some("2"))
    );
    assert_eq!(w.call("POST /async-function/other", "").status, 202);
    w.wait("openfaas-fn/work", r#"{"inFlight": 2}"#);
    let cancel =
        format!("DELETE /async-function/{}", accepted[0].header("x-cancel-token").unwrap());
    assert_eq!([w.call(&cancel, "").status, w.call(&cancel, "").status], [202, 404]);
    w.wait("openfaas-fn/work", r#"{"inFlight": 1}"#);
    wait_for(|| call("c").status, |status| *status == 202);
}

#[test]
fn a_callback_reaches_no_private_address_that_is_not_listed_by_name_or_by_redirect() {
    let private = accepting();
    let (address, port) = (private.address, private.address.port());
    let listed = Receiver::start(move |_| format!("307 Moved\r\nLocation: http://{address}/"));
    let w =
        up(&format!("--callback-hosts {}", listed.address), "work: {FN, run: {command: [APP]}}");
    for url in [
        format!("http://{address}/"),
        format!("http://[::ffff:127.0.0.1]:{port}/"),
        format!("http://{}/system/info", w.gateway),
        "file:///a".into(),
        "::".into(),
    ] {
        assert_eq!(queue(&w, "work", &url, b"").verdict(), (400, Some("bad-callback")), "{url}");
    }
    for host in ["localhost", "2130706433"] {
        assert_eq!(queue(&w, "work", &format!("http://{host}:{port}/hush"), b"").status, 202);
        w.wait_for_log(&format!("does not call {host} back"));
    }
    queue(&w, "work", &format!("http://{}/hush", listed.address), b"");
    w.wait_for_log("redirects the callback");
    assert!(
        private.received().is_empty() && listed.received().len() == 1 && !w.log().contains("hush")
    );
}

#[test]
fn a_callback_may_be_another_function_of_this_gateway_under_any_of_its_names() {
    let w = up(
        "",
        "first: {FN, run: {command: [APP]}}, second: {FN, run: {command: [APP], env: {fprocess: sh note.sh}}}",
    );
    std::fs::write(w.path("note.sh"), "echo $Http_x_function_name $Http_Path $(cat) >> notes")
        .unwrap();
    let urls = [
        format!("http://{}/function/second/a", w.gateway),
        format!("http://localhost:{}/function/second/b", w.gateway.port()),
        "http://gateway.openfaas:8080/async-function/second/c".to_owned(),
    ];
    urls.iter().for_each(|url| assert_eq!(queue(&w, "first/echo", url, b"parcel").status, 202));
    let notes = || {
        std::fs::read_to_string(w.path("notes"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect::<BTreeSet<_>>()
    };
    wait_for(notes, |notes| {
        *notes == ["a", "b", "c"].map(|path| format!("first /{path} parcel")).into()
    });
}

#[test]
fn calls_wait_for_a_function_whose_file_was_not_given() {
    let (mut w, receiver) = (
        up(LOOPBACK, "work: {FN, function: {retry: {attempts: 1}}, run: {command: [APP]}}"),
        accepting(),
    );
    w.cli("pause work --replicas 0").assert(0, "");
    queue(&w, "work", &format!("http://{}/", receiver.address), b"");
    w.stop(Signal::TERM);
    w.write("other.yaml", "");
    w.start(&format!("up other.yaml {LOOPBACK}"));
    stays(1.0, || receiver.received(), Vec::is_empty);
    w.stop(Signal::TERM);
    w.start(&format!("up {LOOPBACK}"));
    w.cli("resume work").assert(0, "");
    assert_eq!(receiver.wait(1)[0].header("x-function-status"), Some("200"));
}

#[test]
fn a_call_uses_up_no_try_while_its_function_cannot_start() {
    let function = "work: {FN, function: {retry: {attempts: 1}}, run: {command: 'test -e mended && exec wakeline sample'}}";
    let (w, receiver) = (up(LOOPBACK, function), accepting());
    queue(&w, "work", &format!("http://{}/", receiver.address), b"");
    let metrics = || w.metrics();
    wait_for(metrics, |text| text.contains("cannot-start"));
    std::fs::write(w.path("mended"), "").unwrap();
    assert_eq!(headers(&receiver.wait(1)[0], ["x-function-status", "x-retry"]), ["200", "0"]);
}

#[test]
fn a_call_that_a_shutdown_cuts_short_is_made_again_by_the_next_run() {
    let function = "work: {FN, function: {retry: {attempts: 1}}, run: {command: [APP]}, route: {drainTimeout: 1s}}";
    let mut w = up("", function);
    w.call("POST /async-function/work?delay=1h", "");
    wait_for(|| w.journal("call").len(), |calls| *calls == 1);
    w.stop(Signal::TERM);
    w.start("up");
    wait_for(|| w.journal("call").len(), |calls| *calls == 2);
}

#[test]
fn a_full_backlog_takes_its_own_callbacks() {
    let w = up("--async-backlog 1", "work: {FN, run: {command: [APP]}}");
    assert_eq!(queue(&w, "work", "http://gateway:8080/async-function/work", b"").status, 202);
    wait_for(|| w.journal("call").len(), |calls| *calls == 2);
}

#[test]
fn other_functions_long_calls_do_not_stop_a_function() {
    let wide = "{FN, run: {command: [APP]}, route: {maxInFlight: 300}}";
    let w = up("", &format!("a: {wide}, b: {wide}, c: {wide}, last: {wide}"));
    let mut connection = Connection::open(w.gateway);
    for name in ["a", "b", "c"].repeat(172) {
        connection
            .send("gateway", &format!("POST /async-function/{name}?delay=1h"), "", b"")
            .answer();
    }
    wait_for(|| w.journal("call").len(), |calls| *calls >= 512);
    w.call("POST /async-function/last?delay=1h", "");
    w.wait("openfaas-fn/last", r#"{"inFlight": 1}"#);
}

#[test]
fn a_long_call_at_a_leaving_instance_leaves_its_replacement_free() {
    let w = up(
        "",
        "work: {FN, run: {command: [APP]}, route: {maxInFlight: 1}, rollout: {surge: 1, settle: 0}}",
    );
    w.call("POST /async-function/work?delay=1h", "");
    w.wait("openfaas-fn/work", r#"{"inFlight": 1}"#);
    w.cli("restart work").assert(0, "");
    w.wait("openfaas-fn/work", r#"{"ready": 1, "draining": 1}"#);
    w.call("POST /async-function/work", "");
    wait_for(|| w.journal("call").len(), |calls| *calls == 2);
}

#[test]
fn a_call_that_has_run_and_failed_is_not_run_again_unasked() {
    let (w, receiver) = (up(LOOPBACK, "charge: {FN, run: {command: [APP]}}"), accepting());
    for (index, status) in ["500", "502", "503"].into_iter().enumerate() {
        queue(
            &w,
            &format!("charge?status={status}"),
            &format!("http://{}/", receiver.address),
            b"",
        );
        let callback = &receiver.wait(index + 1)[index];
        assert_eq!(callback.header("x-function-status"), Some(status));
        assert_eq!(w.journal("call").len(), index + 1);
    }
}

#[test]
fn a_stranger_who_guesses_a_calls_id_cannot_cancel_it() {
    let w = up("", "work: {FN, run: {command: [APP]}}");
    w.call_with("POST /async-function/work?delay=1h", "X-Call-Id: order-1001\r\n", b"");
    w.wait("openfaas-fn/work", r#"{"inFlight": 1}"#);
    assert_eq!(w.call("DELETE /async-function/order-1001", "").status, 404);
    assert_eq!(
        w.call_with("DELETE /async-function/order-1001", &super::login(&w), b"").status,
        202
    );
    w.wait("openfaas-fn/work", r#"{"inFlight": 0}"#);
}
