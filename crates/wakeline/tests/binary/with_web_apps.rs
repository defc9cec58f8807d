//! Django under gunicorn, and Vite's dev server, as their users run them.

use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use wakeline_testkit::{Connection, Traffic, Wakeline, wait_for};

const DJANGO: &str = r#"
from django.urls import path
from django.db import connection
from django.http import HttpResponse
from django.views.decorators.csrf import csrf_exempt
import os, time

@csrf_exempt
def index(request):
    request.body
    time.sleep(float(request.GET.get("delay", 0)))
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM django_session")
    return HttpResponse(f"Hello (pid {os.getpid()})")

urlpatterns = [path("", index)]
"#;

const SHOP: &str = "shop: {
    run: {
        command: 'wakeline-python -m gunicorn shop.wsgi --bind 127.0.0.1:$PORT',
        release: 'wakeline-python manage.py migrate && echo >>releases', ready: /,
    },
    route: {hosts: shop.example}, scale: {idle: 1h}, rollout: {settle: 100ms},
}";

/// Makes a project as Django's own command does, which answers only at its public host.
fn django() -> Wakeline {
    let w = crate::wakeline();
    w.shell("wakeline-python -m django startproject shop .").assert(0, "");
    fs::write(w.path("shop/urls.py"), DJANGO).unwrap();
    let mut settings = fs::File::options().append(true).open(w.path("shop/settings.py")).unwrap();
    writeln!(settings, "DEBUG = False\nALLOWED_HOSTS = ['shop.example']").unwrap();
    w
}

fn lines(w: &Wakeline, name: &str) -> usize {
    fs::read_to_string(w.path(name)).unwrap_or_default().lines().count()
}

/// Keeps a WebSocket open as Vite's page does, and returns how often it was told to reconnect.
fn follow_hot_updates(gateway: std::net::SocketAddr, is_done: &AtomicBool) -> usize {
    let headers = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: vite-hmr\r\n";
    let mut closes = 0;
    while !is_done.load(Ordering::Relaxed) {
        let mut socket = Connection::open(gateway);
        assert_eq!(socket.send("front.localhost", "GET /", headers, b"").head().status, 101);
        let frames = socket.rest();
        assert!(String::from_utf8_lossy(&frames).contains("connected"));
        closes += usize::from(frames.ends_with(&[0x88, 2, 0x03, 0xf4]));
    }
    closes
}

#[test]
#[ignore = "needs Django, gunicorn and Vite"]
fn ten_deploys_and_three_replacements_under_load_fail_no_request() {
    let mut w = django();
    fs::create_dir(w.path("front")).unwrap();
    fs::write(w.path("front/index.html"), "<h1>Front</h1>").unwrap();
    w.write(
        "wakeline.yaml",
        &format!(
            "{SHOP},
            front: {{run: {{command: [vite, --port, $PORT, --strictPort], dir: front}}, scale: {{idle: 1h}}, rollout: {{settle: 100ms}}}},
            sessions: {{kind: job, schedule: '@every 10s', run: {{command: 'wakeline-python manage.py clearsessions && echo >>cleared'}}}}"
        ),
    );
    w.start("up");
    let orders = Traffic::start(w.gateway, "shop.example", "/?delay=0.02", 2);
    let gateway = w.gateway;
    let is_done = AtomicBool::new(false);
    let closes = std::thread::scope(|scope| {
        let _done = Done(&is_done);
        let socket = scope.spawn(|| follow_hot_updates(gateway, &is_done));
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let page =
                    Connection::open(gateway).send("front.localhost", "GET /", "", b"").answer();
                assert!(page.text().contains("Front"), "{page:?}");
                // This paces the load, and waits for nothing.
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
        });
        for name in ["shop", "front"] {
            w.cli(&format!("wake {name} --wait")).assert(0, "");
        }
        for deploy in 1..=10 {
            if deploy % 3 == 0 {
                w.start("up --replace");
            }
            if deploy == 10 {
                is_done.store(true, Ordering::Relaxed);
            }
            w.cli("restart front").assert(0, "");
            w.cli("restart shop --wait").assert(0, "is rolled out");
            wait_for(
                || w.json("history front")["revisions"][deploy]["verdict"].take(),
                |verdict| verdict == "good",
            );
        }
        socket.join().unwrap()
    });
    orders.finish();
    assert_eq!((closes, lines(&w, "releases")), (10, 11));
    assert!(lines(&w, "cleared") > 0);
    w.cli("exec shop -- wakeline-python manage.py showmigrations sessions")
        .assert(0, "[X] 0001_initial");
    w.wait_for_predecessors();
}

/// Ends the clients' loops even if the test fails.
struct Done<'a>(&'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "needs Django and gunicorn"]
fn a_single_worker_that_misses_its_checks_during_a_long_request_is_not_stopped() {
    let mut w = django();
    w.write("wakeline.yaml", &SHOP.replace("--bind", "--timeout 0 --bind"));
    w.start("up");
    let get = |path: &str| {
        let mut connection = Connection::open(w.gateway);
        connection.send("shop.example", &format!("GET {path}"), "", b"");
        connection
    };
    let worker = get("/").answer().pid();
    let mut long = get("/?delay=33");
    w.wait_for_reason("shop", "stopped answering its check");
    assert_eq!(get("/").answer().pid(), worker);
    assert_eq!(long.answer().pid(), worker);
}
