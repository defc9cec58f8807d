//! Work that runs once: a job's schedule, a run that is asked for, and a release command.

use std::sync::Arc;
use std::time::Duration;

use wakeline_model::*;

use crate::workloads::{job, run, seconds, service};
use crate::world::World;

/// The clock begins at a full hour.
fn each_minute(work_seconds: f64) -> World {
    let schedule = Some(Box::new("* * * * *".parse().unwrap()));
    let mut world = World::new(Workload { schedule, triggers: Vec::new(), ..job(1, false) });
    world.engine.queued = 1000;
    world.engine.work_time = seconds(work_seconds);
    world
}

fn starts(world: &World) -> usize {
    world.engine.started.len()
}

#[test]
fn each_tick_is_one_run_whatever_becomes_of_it_and_however_often_wakeline_restarts() {
    let mut world = each_minute(2.0);
    assert_eq!(starts(world.run(59.0)), 0);
    for _ in 0..300 {
        world.run(0.5).restart();
    }
    assert_eq!(starts(&world), 3);
    world.apply(SubmitSource::Watch, |workload| workload.run = Arc::new(run("crash")));
    assert_eq!(starts(world.run(120.0)), 5);
}

#[test]
fn the_ticks_that_pass_during_a_run_or_an_absence_make_one_late_run() {
    let mut world = each_minute(200.0);
    assert_eq!(starts(world.run(255.0)), 1);
    world.engine.work_time = seconds(1.0);
    assert_eq!(starts(world.run(35.0)), 2);

    world.now = world.now + Duration::from_mins(10);
    world.restart();
    assert_eq!(starts(world.run(5.0)), 3);
}

#[test]
fn a_clock_that_steps_back_two_hours_repeats_no_tick_and_one_that_was_a_year_ahead_stops_none() {
    let mut world = each_minute(1.0);
    assert_eq!(starts(world.run(90.0)), 1);
    world.wall_behind = Duration::from_hours(2);
    assert_eq!(starts(world.run(7200.0)), 1);
    assert_eq!(starts(world.run(60.0)), 2);
    world.wall_behind = Duration::from_hours(24 * 365);
    assert!(starts(world.run(130.0)) > 2);
}

#[test]
fn a_pause_skips_ticks_and_each_wake_is_a_run_even_if_its_start_is_lost() {
    let mut world = each_minute(1.0);
    world.command(Command::Pause(None));
    world.run(130.0).command(Command::Resume);
    assert_eq!(starts(world.run(5.0)), 0);

    world.actions_lost_until = world.now + seconds(1.0);
    world.command(Command::Wake);
    world.command(Command::Wake);
    world.restart();
    assert_eq!(starts(world.run(30.0)), 2);
    assert!(world.saved.runs.iter().all(|run| run.state == RunState::Succeeded));
}

fn releasing(name: &str) -> Arc<Run> {
    Arc::new(Run { release: Some(Program::Shell("migrate".into()).into()), ..run(name) })
}

fn revisions(world: &World) -> Vec<u32> {
    world.plan.routes.groups.iter().map(|group| group.revision.0).collect()
}

#[test]
fn the_old_revision_serves_until_the_release_command_has_succeeded_and_stays_if_it_fails() {
    let mut workload = service(1, []);
    workload.scale.min = 1;
    let mut world = World::new(workload);
    world.run(10.0).apply(SubmitSource::Apply, |workload| workload.run = releasing("second"));
    assert_eq!(revisions(world.run(1200.0)), [1]);
    assert_eq!(world.plan.release, Some(RevisionNumber(2)));
    world.inputs.release = Some((RevisionNumber(2), Err("exited with code 1".into())));
    world.command(Command::Resume);
    assert_eq!((revisions(world.run(10.0)), starts(&world)), (vec![1], 1));
    assert!(world.plan.status.summary().contains("its release command exited with code 1"));

    world.apply(SubmitSource::Apply, |workload| workload.run = releasing("third"));
    world.inputs.release = Some((RevisionNumber(3), Ok(())));
    world.command(Command::Resume);
    world.run(10.0).restart();
    assert_eq!((revisions(world.run(10.0)), world.plan.release), (vec![3], None));

    world.command(Command::RollbackTo(RevisionNumber(1)));
    world.run(10.0).command(Command::RollbackTo(RevisionNumber(3)));
    assert_eq!(revisions(world.run(10.0)), [5]);
}

#[test]
fn a_job_revision_that_has_succeeded_is_not_rolled_back_when_its_records_have_gone() {
    let mut world = World::new(job(1, false));
    world.engine.work_time = seconds(3.0);
    for name in ["first", "second"] {
        world.apply(SubmitSource::Apply, |workload| workload.run = Arc::new(run(name)));
        world.engine.queued = 1;
        world.run(30.0);
    }
    world.engine.processes.clear();
    world.restart();
    world.engine.queued = 5;
    for _ in 0..300 {
        let now = world.tick().now;
        let working = world.engine.processes.values_mut().filter(|job| job.working_until.is_some());
        working.for_each(|job| job.end(Exit::Code(1), now));
    }
    assert_eq!((world.engine.queued, &world.saved.newest().verdict), (0, &Verdict::Good));
}
