//! Cron windows, at weekends and across changes of daylight saving time.

use crate::workloads::{schedule, time};

#[test]
fn a_weekday_start_with_a_daily_end_is_closed_at_the_weekend() {
    let schedule = schedule("Europe/Prague", "30 6 * * 1-5", "10 22 * * *");
    let open = ["09T22:09", "09T22:11", "10T12:00", "11T12:00", "12T06:29", "12T06:30"]
        .map(|moment| schedule.window(time(&format!("2026-01-{moment}+01:00"))).open);
    assert_eq!(open, [true, false, false, false, false, true]);
}

/// Follows the edges from `from`, and checks that each one flips the window.
fn assert_edges<const N: usize>(start: &str, end: &str, from: &str, expected: [&str; N]) {
    let schedule = schedule("America/New_York", start, end);
    let mut now = time(from);
    for expected in expected {
        let before = schedule.window(now);
        now = before.edge.unwrap().at;
        assert_eq!(now, time(expected), "{expected}");
        assert_eq!(schedule.window(now - std::time::Duration::from_micros(1)).open, before.open);
        assert_ne!(schedule.window(now).open, before.open);
    }
}

#[test]
fn a_start_that_the_spring_change_skips_fires_once_right_after_it() {
    let expected = ["2026-03-08T03:00-04:00", "2026-03-08T04:00-04:00", "2026-03-09T02:30-04:00"];
    assert_edges("30 2 * * *", "0 4 * * *", "2026-03-08T00:00-05:00", expected);
}

#[test]
fn a_start_that_the_autumn_change_repeats_fires_once() {
    let expected = ["2026-11-01T01:30-04:00", "2026-11-01T01:45-04:00", "2026-11-02T01:30-05:00"];
    assert_edges("30 1 * * *", "45 1 * * *", "2026-11-01T00:00-04:00", expected);
    let schedule = schedule("America/New_York", "30 1 * * *", "45 1 * * *");
    assert!(!schedule.window(time("2026-11-01T01:35-05:00")).open);
}
