//! What the engine makes of a project's containers and events, with no daemon.

use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{DocumentId, Origin, Phase, StartBlockerKind};
use wakeline_platform::clock;

use crate::cache::{Cache, Connectivity, Presence, Projects};
use crate::fixtures::{Composed, adopting, at, cache_for, shop, store};
use crate::observe::instances::observe;
use crate::store::ProjectStore;

const SIGHUP: u8 = 1;
const SIGTERM: u8 = 15;
const AFTER_MIGRATION: &str = "migrate:service_completed_successfully:false";

fn project_id() -> DocumentId {
    DocumentId::ComposeProject("shop".into())
}

/// Returns a cache in which the labels of `service` define the watched workload.
fn watching(service: &str, containers: impl IntoIterator<Item = Composed>) -> Cache {
    let mut cache = cache_for(adopting(&format!("service/shop/{service}")));
    let subscriber = cache.workloads.get_mut(&shop()).unwrap().subscriber.as_mut().unwrap();
    subscriber.definition.origin = Origin::Platform(Arc::new(project_id()));
    containers.into_iter().for_each(|container| store(&mut cache, container.build()));
    cache
}

fn web() -> Composed {
    Composed::new("web").enabled()
}

fn blocker(cache: &Cache) -> Option<StartBlockerKind> {
    observe(cache, &shop()).unwrap().start_blocker.map(|blocker| blocker.kind)
}

fn presence(cache: &Cache, service: &str) -> Option<Presence> {
    cache.projects.service(&(project_id(), service.into())).map(|service| service.presence)
}

fn dependencies<'c>(cache: &'c Cache, service: &str) -> Vec<&'c str> {
    let service = cache.projects.service(&(project_id(), service.into())).unwrap();
    service.depends_on.keys().map(String::as_str).collect()
}

fn stop_by_hand(cache: &mut Cache, container: &str, seconds: i64) {
    cache.record_signal(&container.into(), SIGTERM, at(seconds));
    cache.projects.confirm_signal(&container.into());
}

#[test]
fn a_stop_by_hand_is_no_failure_and_lasts_until_any_of_the_services_containers_starts() {
    let second = || web().id("second").label("com.docker.compose.container-number", "2");
    let mut cache = watching("web", [web().running(1), second()]);
    stop_by_hand(&mut cache, "web", 5);
    store(&mut cache, web().exited(1, 7, 143).build());
    assert_eq!(blocker(&cache), Some(StartBlockerKind::Stopped { since: at(7) }));
    let phase = observe(&cache, &shop()).unwrap().instances.remove(0).phase;
    assert!(matches!(phase, Phase::Ended(termination) if termination.stopped));

    store(&mut cache, second().running(9).build());
    assert_eq!(blocker(&cache), None);
}

#[test]
fn a_reload_a_crash_a_sleep_and_a_shutdown_of_the_daemon_pause_nothing() {
    let causes: [fn(&mut Cache); 4] = [
        |cache| cache.record_signal(&"web".into(), SIGHUP, at(5)),
        // The signal was for an earlier run.
        |cache| stop_by_hand(cache, "web", 0),
        |cache| {
            cache.projects.release(&"web".into());
            stop_by_hand(cache, "web", 5);
        },
        |cache| {
            cache.record_signal(&"web".into(), SIGTERM, at(5));
            cache.set_connectivity(Connectivity::Down("gone".into()));
            cache.set_connectivity(Connectivity::Up);
            cache.projects.confirm_signal(&"web".into());
        },
    ];
    for (index, cause) in causes.into_iter().enumerate() {
        let mut cache = watching("web", [web().running(1)]);
        cause(&mut cache);
        store(&mut cache, web().exited(1, 7, 1).build());
        assert_eq!(blocker(&cache), None, "cause {index}");
    }
}

#[test]
fn a_stop_from_before_the_adoption_is_no_pause_when_its_event_is_read_later() {
    let mut cache = watching("web", [web().exited(1, 3, 0)]);
    stop_by_hand(&mut cache, "web", 2);
    assert_eq!(blocker(&cache), None);
}

#[test]
fn a_signal_counts_even_if_it_is_seen_before_the_start_of_its_run() {
    let mut cache = watching("web", [web().running(1)]);
    cache.projects.release(&"web".into());
    store(&mut cache, web().exited(1, 2, 0).build());
    stop_by_hand(&mut cache, "web", 4);
    store(&mut cache, web().exited(3, 5, 0).build());
    assert_eq!(blocker(&cache), Some(StartBlockerKind::Stopped { since: at(5) }));
}

#[test]
fn a_service_waits_for_a_migration_unless_someone_has_started_it_since() {
    use StartBlockerKind::{Failed, Pending};
    let migrate = || Composed::new("migrate").created(10);
    let new = || web().depends_on(AFTER_MIGRATION).created(11);
    for (index, (migration, web, expected)) in [
        (migrate(), new(), Some(Pending)),
        (migrate().running(12), new(), Some(Pending)),
        (migrate().exited(12, 13, 0), new(), None),
        (migrate().exited(12, 13, 1), new(), Some(Failed)),
        (migrate().exited(12, 13, 1), new().exited(14, 15, 0), None),
        (migrate().exited(16, 17, 1), new().exited(14, 15, 0), Some(Failed)),
        (migrate().running(16), new().exited(14, 15, 0), Some(Pending)),
        (migrate().exited(12, 13, 0), new().created(20), Some(Pending)),
    ]
    .into_iter()
    .enumerate()
    {
        let mut cache = watching("web", [migration, web]);
        assert_eq!(blocker(&cache), expected, "case {index}");
        cache.record_removal(&"migrate".into());
        assert_eq!(blocker(&cache), None, "case {index}, after a prune");
    }
}

#[test]
fn dependencies_outlast_their_label_unless_they_have_been_turned_round() {
    let both = "db:service_started:false,cache:service_started:false";
    let mut cache = watching("web", [Composed::new("db"), web().depends_on(both)]);
    cache.record_removal(&"web".into());
    cache.expire_removals(clock::wall() + Duration::from_hours(1));
    store(&mut cache, web().id("new").depends_on("cache:service_started:false").build());
    assert_eq!(dependencies(&cache, "web"), ["cache", "db"]);

    let turned =
        Composed::new("db").id("new-db").created(5).depends_on("web:service_started:false");
    store(&mut cache, turned.build());
    assert_eq!(
        (dependencies(&cache, "web"), dependencies(&cache, "db")),
        (vec!["cache"], vec!["web"])
    );
}

#[test]
fn a_removed_service_stays_only_if_that_may_have_been_a_prune() {
    let later = || clock::wall() + Duration::from_secs(11);
    type Step<'a> = &'a dyn Fn(&mut Cache);
    let cases: [(Step<'_>, _); 8] = [
        (&|cache| cache.expire_removals(clock::wall()), Presence::Present),
        (&|cache| cache.expire_removals(later()), Presence::Gone),
        (
            &|cache| {
                cache.projects.hides_prunes = true;
                cache.expire_removals(later());
            },
            Presence::Pruned,
        ),
        (
            &|cache| {
                cache.record_prune();
                cache.projects.reconsider_pruned("shop_default", clock::wall());
                cache.expire_removals(later());
            },
            Presence::Gone,
        ),
        (
            &|cache| {
                cache.record_prune();
                cache.projects.reconsider_pruned("shop_default", clock::wall());
                cache.record_prune();
                cache.expire_removals(later());
            },
            Presence::Pruned,
        ),
        (&|cache| cache.record_network_removal("other"), Presence::Present),
        (
            &|cache| {
                cache.record_prune();
                cache.record_network_removal("shop_default");
            },
            Presence::Pruned,
        ),
        (
            &|cache| {
                cache.record_network_removal("shop_default");
                cache.record_prune();
            },
            Presence::Gone,
        ),
    ];
    for (index, (then, expected)) in cases.into_iter().enumerate() {
        let mut cache = watching("web", [Composed::new("proxy").running(1), web().exited(1, 2, 0)]);
        cache.record_removal(&"web".into());
        then(&mut cache);
        assert_eq!(presence(&cache, "web"), Some(expected), "case {index}");
        let is_removed = blocker(&cache) == Some(StartBlockerKind::Removed);
        assert_eq!(is_removed, expected == Presence::Pruned, "case {index}");
    }
}

#[test]
fn a_long_prune_is_waited_for_and_taking_down_the_rest_forgets_what_it_took() {
    let mut cache = watching("web", [Composed::new("proxy").running(1), web()]);
    cache.projects.record_removal(&"web".into(), at(100));
    for seconds in (105..160).step_by(5) {
        cache.expire_removals(at(seconds));
        cache.projects.record_removal(&"stranger".into(), at(seconds));
    }
    cache.record_prune();
    assert_eq!(presence(&cache, "web"), Some(Presence::Pruned));

    cache.projects.record_removal(&"proxy".into(), at(200));
    cache.expire_removals(at(210));
    assert_eq!(presence(&cache, "web"), None);
}

#[test]
fn a_service_that_is_stopped_and_then_pruned_at_once_keeps_its_route() {
    let mut cache = watching("web", [web().running(1)]);
    stop_by_hand(&mut cache, "web", 5);
    cache.projects.record_removal(&"web".into(), at(6));
    cache.record_prune();
    assert_eq!(presence(&cache, "web"), Some(Presence::Pruned));
}

#[test]
fn a_label_says_which_of_the_remembered_dependencies_stay() {
    let all = format!("db:service_started:false,cache:service_started:false,{AFTER_MIGRATION}");
    let mut cache = watching("web", [web().depends_on(&all)]);
    store(&mut cache, web().id("new").created(5).label("wakeline.needs", "db").build());
    assert_eq!(dependencies(&cache, "web"), ["db", "migrate"]);
}

#[test]
fn a_migration_that_is_run_by_hand_is_waited_for() {
    let run = |service| Composed::new(service).id("run").label("com.docker.compose.oneoff", "True");
    let mut cache = watching("web", [web().depends_on(AFTER_MIGRATION).exited(1, 2, 0)]);
    for (container, expected) in [
        (run("migrate").running(3), Some(StartBlockerKind::Pending)),
        (run("migrate").exited(3, 4, 0), None),
        (run("web").running(5), None),
    ] {
        store(&mut cache, container.build());
        assert_eq!(blocker(&cache), expected);
    }
}

#[test]
fn running_dependants_and_one_offs_are_users_but_only_those_of_others_wake_it() {
    let one_off =
        |service| Composed::new(service).id("run").label("com.docker.compose.oneoff", "True");
    let on_db = "db:service_started:false";
    for (container, expected) in [
        (Composed::new("report").depends_on(on_db).running(1), Some(true)),
        (Composed::new("report").depends_on(on_db).exited(1, 2, 0), None),
        (Composed::new("report").depends_on(AFTER_MIGRATION).running(1), Some(true)),
        (Composed::new("proxy").depends_on("web:service_started:false").running(1), None),
        (one_off("web").running(1), Some(true)),
        (one_off("db").running(1), Some(false)),
        (Composed::new("bystander").running(1), None),
    ] {
        let others = [Composed::new("migrate").depends_on(on_db), web().depends_on(on_db)];
        let mut cache = watching("db", others.into_iter().chain([Composed::new("db").enabled()]));
        store(&mut cache, container.build());
        let users = observe(&cache, &shop()).unwrap().direct_users;
        assert_eq!(
            Vec::from_iter(users.iter().map(|user| user.wakes)),
            Vec::from_iter(expected),
            "{users:?}"
        );
    }
}

#[tokio::test]
async fn a_pause_is_stored_and_a_project_that_no_workload_concerns_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let open = || ProjectStore::open(&folder.path().join("docker.sqlite")).unwrap();
    let stranger = Composed::new("stranger").label("com.docker.compose.project", "other");
    let mut cache = watching("web", [web().running(1), stranger]);
    stop_by_hand(&mut cache, "web", 5);
    let cache = cache.into();
    open().0.save(&cache).await.unwrap();
    let (store, projects) = open();
    assert_eq!(
        (projects.iter().count(), projects.stopped_by_hand(&"web".into())),
        (1, Some(at(5)))
    );

    cache.lock().projects.record_removal(&"web".into(), at(6));
    cache.lock().expire_removals(at(16));
    store.save(&cache).await.unwrap();
    assert_eq!(open().1.iter().count(), 0);
}

#[test]
fn a_project_is_read_as_the_first_version_of_the_file_has_it() {
    let stored = serde_json::json!({"services": {"web": {
        "presence": "pruned",
        "template": {
            "has_opted_in": true, "labels": {"wakeline.enable": "true"}, "inherited_labels": ["a"],
            "ports": [80], "fixed_ports": {"8000": 80}, "replicas": 2,
            "grace_period": {"secs": 1, "nanos": 0}, "stop_signal": 2, "networks": ["shop_default"],
        },
        "depends_on": {"db": {"must_complete": false, "is_remembered": true}},
        "is_adopted": true,
        "containers": {"0a1b": {"started_at": 5, "released_run": 3, "signalled_at": 7}},
    }}});
    let project = serde_json::from_str(&stored.to_string()).unwrap();
    assert_eq!(serde_json::json!(project), stored);
    let projects = Projects::from_stored([(project_id(), project)].into());
    assert!(projects.stopped_by_hand(&"0a1b".into()).is_some());
}
