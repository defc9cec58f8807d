//! The settings that hold a count back: limits, windows, cooldowns and pauses.

use wakeline_model::*;

use crate::workloads::{job, queue, seconds, service};
use crate::world::World;

fn world(change: impl FnOnce(&mut Scale)) -> World {
    let mut workload = service(100, [queue(1.0, false)]);
    workload.scale.idle = seconds(3.0);
    workload.scale.down_window = seconds(0.0);
    change(&mut workload.scale);
    World::new(workload)
}

fn policy(select: Select, steps: &[Step]) -> Option<Box<ScalingPolicy>> {
    let limits = steps.iter().map(|&step| Limit { step, per: seconds(15.0) }).collect();
    ScalingPolicy { limits, select, ..ScalingPolicy::default() }.unless_default()
}

#[test]
fn limits_allow_the_larger_or_the_smaller_step_in_each_period() {
    let steps = [Step::Instances(4), Step::Percent(100)];
    let mut rising = world(|scale| scale.up = policy(Select::Max, &steps));
    assert_eq!(rising.set_readings(&[50.0]).counts(59.0), [5, 10, 20, 40]);
    let reason = rising.plan.status.reason.to_string();
    assert!(
        reason.ends_with("but the limit on its rate of change keeps the count from 50"),
        "{reason}"
    );
    assert_eq!(
        world(|scale| scale.up = policy(Select::Min, &steps)).set_readings(&[50.0]).counts(59.0),
        [2, 4, 8, 12]
    );

    let mut falling =
        world(|scale| scale.down = policy(Select::Max, &[Step::Instances(2), Step::Percent(50)]));
    falling.set_readings(&[20.0]).run(20.0);
    assert_eq!(
        falling.set_readings(&[0.0]).run(2.0).counts(70.0),
        [10, 5, 2, 0],
        "sleep is reached by steps too"
    );
}

#[test]
fn a_rise_waits_out_the_up_window_but_a_wake_does_not() {
    let mut world = world(|scale| scale.up_window = seconds(10.0));
    assert_eq!(world.set_readings(&[9.0]).counts(5.0), [1]);
    assert_eq!(world.set_readings(&[4.0]).counts(20.0), [1, 4]);
    assert_eq!(world.set_readings(&[9.0]).counts(9.0), [4]);
}

#[test]
fn a_cooldown_holds_both_directions_and_never_a_held_request() {
    let cooldown = |time| {
        ScalingPolicy { cooldown: seconds(time), ..ScalingPolicy::default() }.unless_default()
    };
    let mut world = world(|scale| {
        scale.up = cooldown(20.0);
        scale.down = cooldown(100.0);
    });
    assert_eq!(world.set_readings(&[3.0]).run(1.0).set_readings(&[0.0]).counts(18.0), [3]);
    assert_eq!(world.counts(5.0), [3, 0]);
    world.set_readings(&[5.0]).request(1, 0.1);
    assert_eq!((world.counts(90.0), world.answered), (vec![1], 1));
    assert_eq!(world.counts(10.0), [1, 5]);
}

#[test]
fn a_disabled_direction_still_wakes_and_sleeps_and_a_paused_one_does_not() {
    let counts = |change: fn(&mut Scale)| {
        let mut world = world(change);
        [4.0, 2.0, 0.0].map(|value| world.set_readings(&[value]).run(10.0).desired())
    };
    assert_eq!(counts(|scale| scale.up = policy(Select::Disabled, &[])), [1, 1, 0]);
    assert_eq!(counts(|scale| scale.down = policy(Select::Disabled, &[])), [4, 4, 0]);
    assert_eq!(counts(|scale| scale.up = policy(Select::Paused, &[])), [0, 0, 0]);
    assert_eq!(
        counts(|scale| {
            scale.min = 2;
            scale.up = policy(Select::Paused, &[]);
        }),
        [2, 2, 2]
    );
    assert_eq!(counts(|scale| scale.down = policy(Select::Paused, &[])), [4, 4, 4]);
}

#[test]
fn a_written_pause_holds_across_a_restart_and_ends_only_with_an_edit() {
    let mut world = world(|_| {});
    world
        .set_readings(&[4.0])
        .run(2.0)
        .apply(SubmitSource::Watch, |workload| workload.scale.pause = Some(Pause::Here));
    world.set_readings(&[9.0]).command(Command::Resume);
    world.run(5.0).restart();
    assert_eq!((world.run(0.1).counts(20.0), world.plan.status.state), (vec![4], State::Paused));
    world.apply(SubmitSource::Watch, |workload| workload.scale.pause = Some(Pause::At(2)));
    assert_eq!(world.counts(20.0), [2]);
    world.apply(SubmitSource::Watch, |workload| workload.scale.pause = None);
    assert_eq!(world.counts(5.0), [9]);

    let mut jobs = job(5, false);
    jobs.scale.pause = Some(Pause::Here);
    assert!(World::new(jobs).set_readings(&[3.0]).run(10.0).engine.started.is_empty());
}

#[test]
fn the_initial_count_and_idle_time_are_for_the_first_start_only() {
    let mut world = world(|scale| {
        scale.initial = Some(3);
        scale.initial_idle = seconds(30.0);
    });
    assert_eq!(world.counts(29.0), [3, 1]);
    assert_eq!(world.counts(5.0), [1, 0]);
    world.restart();
    assert_eq!(world.counts(5.0), [0]);
}

#[test]
fn a_cooldown_outlasts_a_restart() {
    let cooldown = ScalingPolicy { cooldown: seconds(60.0), ..ScalingPolicy::default() };
    let mut world = world(|scale| scale.up = cooldown.unless_default());
    world.set_readings(&[3.0]).run(20.0).restart();
    assert_eq!(world.set_readings(&[9.0]).run(1.0).counts(35.0), [3]);
    assert_eq!(world.run(10.0).desired(), 9);
}
