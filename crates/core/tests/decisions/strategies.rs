//! The rules that turn a value into a vote, other than a plain target.

use wakeline_model::*;

use crate::workloads::{cron, queue, seconds, service, time, with_rule};
use crate::world::World;

/// Returns a world that starts at 5 instances, with a cooldown of a minute.
fn at_five(signals: impl IntoIterator<Item = Signal>) -> World {
    let mut workload = service(20, signals);
    let cooldown =
        ScalingPolicy { cooldown: seconds(60.0), ..ScalingPolicy::default() }.unless_default();
    let scale = Scale {
        min: 1,
        initial: Some(5),
        always_awake: true,
        down_window: seconds(0.0),
        ..workload.scale
    };
    workload.scale = Scale { up: cooldown.clone(), down: cooldown, ..scale };
    World::new(workload)
}

fn threshold(
    at_least: Option<f64>,
    below: Option<f64>,
    add: i32,
    group: Option<&'static str>,
) -> Signal {
    let rule = Rule::Threshold(Threshold {
        at_least,
        below,
        readings: 2,
        adjustment: Adjustment::Add(add),
    });
    with_rule(rule, StepLimits { group: group.map(Ident::built_in), ..StepLimits::default() })
}

#[test]
fn a_quiet_threshold_vetoes_a_fall_only_from_outside_the_group() {
    let pair =
        || [threshold(None, Some(30.0), -1, Some("g")), threshold(Some(70.0), None, 1, Some("g"))];
    for (value, expected) in [(20.0, &[5, 4][..]), (50.0, &[5]), (80.0, &[5, 6])] {
        assert_eq!(at_five(pair()).set_readings(&[value; 2]).counts(50.0), expected);
    }
    assert_eq!(
        at_five(pair()).set_readings(&[20.0; 2]).counts(150.0),
        [5, 4, 3, 2],
        "one step for each cooldown"
    );

    let mut world = at_five(pair().into_iter().chain([threshold(Some(999.0), None, 1, None)]));
    assert_eq!(world.set_readings(&[20.0; 3]).counts(150.0), [5]);
    assert_eq!(world.plan.status.reason.to_string(), "t2 wants 5 (reads 20, outside its bounds)");
}

#[test]
fn a_ratio_scales_the_ready_instances_outside_its_tolerance() {
    let ratio = |max_rise| {
        let step_limits = StepLimits {
            tolerance_up: 0.1,
            tolerance_down: 0.1,
            max_rise,
            ..StepLimits::default()
        };
        at_five([with_rule(Rule::Ratio { target: 50.0, activation: 0.0 }, step_limits)])
    };
    for (value, max_rise, expected) in [
        (54.0, None, 5),
        (46.0, None, 5),
        (56.0, None, 6),
        (100.0, None, 10),
        (100.0, Some(2), 7),
        (10.0, None, 1),
    ] {
        assert_eq!(
            ratio(max_rise)
                .set_readings(&[50.0])
                .run(3.0)
                .set_readings(&[value])
                .run(20.0)
                .desired(),
            expected,
            "{value}"
        );
    }
    assert_eq!(
        at_five([with_rule(Rule::Exact, StepLimits::default())])
            .set_readings(&[7.9])
            .run(5.0)
            .desired(),
        7
    );
}

#[test]
fn steps_climb_while_the_rate_lasts_and_end_with_it() {
    let mut workload = service(9, [Signal::Steps { above: 5.0, add: 3, every: seconds(5.0) }]);
    workload.scale.min = 2;
    workload.scale.down_window = seconds(0.0);
    let mut world = World::new(workload);
    let mut at_rate = |per_second, seconds| {
        let each_second =
            (0..seconds).map(|_| (world.request(per_second, 0.1), world.run(1.0).desired()).1);
        each_second.collect::<Vec<_>>()
    };
    assert_eq!(at_rate(4, 20), [2; 20]);
    assert_eq!(at_rate(50, 18), [2, 2, 2, 2, 2, 5, 5, 5, 5, 5, 8, 8, 8, 8, 8, 9, 9, 9]);
    assert_eq!(at_rate(1, 8)[5..], [2; 3]);
}

#[test]
fn a_rate_is_averaged_over_its_own_window() {
    let rate = |window| Signal::Http {
        concurrency: None,
        rate: Some(Rate { target: 1.0, window: seconds(window) }),
    };
    let counts = [5.0, 60.0].map(|window| {
        let mut world = World::new(service(50, [rate(window)]));
        world.request(120, 0.1);
        world.run(4.0).desired()
    });
    assert_eq!(counts, [24, 2]);
}

#[test]
fn each_fallback_behavior_starts_from_the_count_at_the_outage() {
    use Behavior::{Current, CurrentIfHigher, CurrentIfLower, Static};
    for (behavior, replicas, expected) in [
        (Static, 4, 4),
        (Current, 4, 6),
        (CurrentIfHigher, 4, 6),
        (CurrentIfHigher, 9, 9),
        (CurrentIfLower, 4, 4),
        (CurrentIfLower, 1, 2),
    ] {
        let mut workload = service(20, [queue(1.0, false), queue(1.0, false)]);
        workload.scale.fallback = Some(Fallback { after: 2, replicas, behavior });
        let mut world = World::new(workload);
        world
            .set_readings(&[2.0, 6.0])
            .run(3.0)
            .results
            .insert(0, MetricValue::Failed("down".into()));
        world.run(3.0).results.insert(1, MetricValue::Value(0.0));
        assert_eq!(world.run(30.0).desired(), expected, "{behavior:?} {replicas}");
    }
}

#[test]
fn the_largest_open_window_wins_and_no_edge_passes_through_zero() {
    let windows = [
        cron("0 9 * * *", "0 17 * * *", 2),
        cron("0 17 * * *", "0 9 * * *", 1),
        cron("0 12 * * *", "0 13 * * *", 5),
    ];
    let mut workload = service(9, windows);
    workload.scale.idle = seconds(0.0);
    workload.scale.down_window = seconds(0.0);
    let mut world = World::at(time("2026-01-05T08:59:50Z"), workload);
    let mut counts = Vec::new();
    for hour in ["08", "11", "12", "16"] {
        world.now = time(&format!("2026-01-05T{hour}:59:50Z"));
        counts.extend(world.counts(20.0));
    }
    counts.dedup();
    assert_eq!(counts, [1, 2, 5, 2, 1]);
}

#[test]
fn an_empty_result_that_counts_as_zero_is_reported_with_its_time() {
    let mut world = World::new(service(20, [queue(100.0, false)]));
    world.set_readings(&[1000.0]).run(9.5).results.insert(0, MetricValue::EmptyAsZero);
    assert_eq!(world.counts(30.0), [10, 1, 0]);
    let message = world.plan.status.conditions[0].to_string();
    assert!(
        message.starts_with("trigger t0 has had an empty result since 2026-01-05T08:00:10Z"),
        "{message}"
    );
    assert_eq!(world.set_readings(&[0.0]).run(2.0).plan.status.conditions, []);
}
