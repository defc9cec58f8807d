//! Scale calls, queued calls, retries and cron schedules.

use wakeline_core::*;
use wakeline_model::*;

use crate::workloads::{seconds, service, time};
use crate::world::World;

fn world(min: u32) -> World {
    let mut workload = service(8, [Signal::Http { concurrency: Some(2.0), rate: None }]);
    workload.scale.min = min;
    workload.scale.idle = seconds(20.0);
    workload.scale.down_window = seconds(5.0);
    let mut world = World::new(workload);
    world.run(5.0);
    world
}

#[test]
fn a_scale_call_stands_through_a_restart_until_a_trigger_wants_more() {
    let mut world = world(1);
    world.command(Command::Scale(3));
    assert_eq!(world.counts(60.0), [3]);
    world.restart();
    assert_eq!(world.counts(60.0), [3]);
    world.request(10, 3.0);
    assert_eq!(world.counts(60.0).last(), Some(&1));
}

#[test]
fn a_scale_call_takes_effect_at_once_and_does_not_outlast_a_sleep() {
    let mut world = world(0);
    world.command(Command::Scale(5));
    assert_eq!(world.counts(10.0), [5]);
    world.command(Command::Scale(2));
    assert_eq!(world.counts(60.0), [2, 0]);
    world.request(1, 0.1);
    assert_eq!(world.counts(5.0), [1]);
}

#[test]
fn a_scale_call_to_zero_spares_open_requests_and_ends_with_a_request_a_wake_or_a_deployment() {
    let endings: [fn(&mut World); 3] = [
        |world| world.request(1, 0.1),
        |world| world.command(Command::Wake),
        |world| world.command(Command::Restart),
    ];
    for end in endings {
        let mut world = world(2);
        world.request(1, 2.0);
        world.run(0.5).command(Command::Scale(0));
        assert_eq!(
            (world.counts(60.0), world.answered, world.engine.alive().count()),
            (vec![0], 1, 0)
        );
        end(&mut world);
        assert_eq!((world.counts(60.0), world.unanswered), (vec![2], 0));
    }
}

#[test]
fn queued_calls_vote_as_held_requests_do() {
    let mut world = world(0);
    world.inputs.demand.queued = 9;
    world.request(1, 10.0);
    assert_eq!(world.run(3.0).desired(), 5);
}

#[test]
fn the_wait_doubles_within_its_bounds_unless_the_response_names_one() {
    let retry = Retry { codes: vec![429, 500], ..Retry::default() };
    let answered = |status, retry_after: Option<f64>| AttemptResult::Answered {
        status,
        retry_after: retry_after.map(seconds),
    };
    let again = |wait, failures| RetryDecision::Again { wait: seconds(wait), failures };
    for (attempt, failures, expected) in [
        (AttemptResult::Undelivered { age: seconds(86_399.0) }, 9, again(1.0, 9)),
        (AttemptResult::Undelivered { age: seconds(86_400.0) }, 0, RetryDecision::GiveUp),
        (answered(500, None), 0, again(10.0, 1)),
        (AttemptResult::Unanswered, 2, again(40.0, 3)),
        (answered(500, Some(1.0)), 8, again(120.0, 9)),
        (answered(429, Some(1.0)), 8, again(10.0, 9)),
        (answered(429, Some(1e9)), 0, again(3600.0, 1)),
        (answered(500, None), 9, RetryDecision::GiveUp),
        (AttemptResult::Unanswered, u32::MAX, RetryDecision::GiveUp),
        (answered(503, Some(1.0)), 9, RetryDecision::Done),
    ] {
        assert_eq!(after_attempt(&retry, attempt, failures), expected, "{attempt:?} {failures}");
    }
}

#[test]
fn a_cron_schedule_gives_its_next_time_and_round_trips_through_text() {
    for (text, next) in [
        ("*/5 * * * *", "2026-03-28T10:05:00Z"),
        ("@hourly", "2026-03-28T11:00:00Z"),
        ("@weekly", "2026-03-29T00:00:00Z"),
        ("@every 1m30s", "2026-03-28T10:01:30Z"),
        ("CRON_TZ=Europe/Paris 0 9 * * *", "2026-03-29T07:00:00Z"),
    ] {
        let schedule: CronSchedule = text.parse().unwrap();
        assert_eq!(schedule.next(time("2026-03-28T10:00:00Z")), Some(time(next)), "{text}");
        assert_eq!(schedule.to_string().parse::<CronSchedule>().unwrap(), schedule);
    }
    for text in ["", "@often", "@every 0s", "@every", "* * * *", "TZ=Paris @daily", "CRON_TZ=UTC"] {
        assert!(text.parse::<CronSchedule>().is_err(), "{text}");
    }
}
