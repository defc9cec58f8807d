//! With a real PostgreSQL behind a TCP route.

use wakeline_testkit::{Port, Wakeline};

/// The folder of the newest version's programs.
pub(crate) fn programs(w: &Wakeline) -> String {
    w.shell("ls -d /usr/lib/postgresql/*/bin | tail -n 1").text.trim().to_owned()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn psql_wakes_it_every_time_and_finds_what_it_wrote() {
    let (mut w, port) = (crate::wakeline(), Port::free().unwrap());
    let programs = programs(&w);
    // It refuses to run as root.
    let is_root = w.shell("id -u").text == "0\n";
    let user = if is_root { "setpriv --reuid nobody --regid nogroup --clear-groups" } else { "" };
    let create = format!(
        "chmod 755 . && mkdir -m 777 pg && {user} {programs}/initdb -D pg/data -U me -A trust --no-sync"
    );
    w.shell(&create).assert(0, "");
    let command = format!("exec {user} {programs}/postgres -D pg/data -p $PORT -k \"\" -F");
    w.write(
        "wakeline.yaml",
        &format!("db: {{run: {{command: '{command}'}}, route: {{tcp: 'localhost:{}', protocol: postgres}}, scale: {{idle: 100ms}}}}", port.number),
    );
    w.start("up");

    let psql = |query: &str| {
        w.shell(&format!(
            "{programs}/psql -h 127.0.0.1 -p {} -U me -At -c '{query}' postgres",
            port.number
        ))
    };
    psql("create table wakes (at timestamp)").assert(0, "CREATE");
    for wakes in 1..=5 {
        w.wait("db", r#"{"state": "asleep", "instances": []}"#);
        psql("insert into wakes values (now()); select count(*) from wakes")
            .assert(0, &format!("\n{wakes}\n"));
    }
    psql("select 7 from pg_sleep(1)").assert(0, "7");
    assert!(w.stop(wakeline_testkit::Signal::TERM).success());
}
