//! Workloads that depend on others, are adopted, or are frozen.

use wakeline_core::*;
use wakeline_model::*;

use crate::workloads::{seconds, service};
use crate::world::World;

fn world(change: impl FnOnce(&mut Workload)) -> World {
    let mut workload = service(3, [Signal::DEFAULT_HTTP]);
    workload.scale.idle = seconds(3.0);
    workload.scale.down_window = seconds(0.0);
    change(&mut workload);
    World::new(workload)
}

fn other() -> WorkloadId {
    WorkloadId { namespace: Name::default_namespace(), name: "other".parse().unwrap() }
}

fn phases(world: &World) -> Vec<Phase> {
    world.engine.alive().map(|process| process.instance.phase.clone()).collect()
}

#[test]
fn nothing_starts_until_all_that_it_needs_is_ready() {
    let mut world = world(|_| {});
    world
        .set_dependencies(DependencyState {
            unmet: Some((other(), Unavailable::Waking)),
            ..DependencyState::default()
        })
        .request(1, 0.1);
    assert_eq!((world.run(20.0).desired(), phases(&world)), (1, vec![]));
    assert!(world.plan.availability.is_up, "which is what wakes the other");
    assert_eq!(world.set_dependencies(DependencyState::default()).run(2.0).answered, 1);
}

#[test]
fn being_needed_is_use_and_a_group_adds_no_idle_time_of_its_own() {
    let mut needed = world(|_| {});
    assert_eq!(
        needed
            .set_dependencies(DependencyState {
                needed_by: Some(other()),
                ..DependencyState::default()
            })
            .counts(20.0),
        [1]
    );
    assert_eq!(needed.set_dependencies(DependencyState::default()).counts(2.5), [1]);
    assert_eq!(needed.run(1.0).desired(), 0);

    let mut grouped = world(|_| {});
    assert_eq!(
        grouped
            .set_dependencies(DependencyState {
                awake_group: "wiki".parse().ok(),
                ..DependencyState::default()
            })
            .counts(20.0),
        [1]
    );
    assert!(!grouped.plan.availability.is_awake_itself);
    assert_eq!(grouped.set_dependencies(DependencyState::default()).run(0.5).desired(), 0);
}

#[test]
fn sleep_freezes_as_many_as_a_wake_needs_and_a_new_revision_thaws_none() {
    let mut world = world(|workload| workload.scale.sleep = Sleep::Freeze);
    world.request(30, 5.0);
    assert_eq!(world.run(4.0).engine.usable(), 3);
    assert_eq!(phases(world.run(20.0)), [Phase::Frozen]);
    let started = world.engine.processes.len();
    world.request(1, 0.1);
    assert_eq!(
        (phases(world.run(1.0)), world.engine.processes.len()),
        (vec![Phase::Live], started)
    );

    world.run(10.0).apply(SubmitSource::Watch, |workload| {
        workload.run = crate::workloads::run("sound 2").into()
    });
    assert_eq!(phases(world.run(10.0)), []);
}

#[test]
fn adopted_instances_are_left_running_when_wakeline_stops() {
    let mut world = world(|workload| workload.scale.min = 2);
    world.engine.is_adopted = true;
    world.run(5.0).state.terminate();
    let plan = decide(&world.workload, &mut world.state, &world.inputs, world.now);
    assert_eq!((plan.actions, plan.status.instances.len(), world.engine.usable()), (vec![], 0, 2));
}

#[test]
fn a_request_during_a_freeze_waits_to_thaw_that_instance() {
    let mut world = world(|workload| workload.scale.sleep = Sleep::Freeze);
    world.request(1, 0.1);
    world.run(2.0);
    world.actions_lost_until = world.now + seconds(4.0);
    while world.plan.status.count(InstanceState::Stopping) == 0 {
        world.tick();
    }
    world.inputs.has_pending_actions = true;
    world.request(1, 0.1);
    assert_eq!(world.run(1.0).plan.status.instances.len(), 1, "it began another");

    let id = world.plan.status.instances[0].id;
    world.engine.apply(&Action::Freeze(id), world.now);
    world.inputs.has_pending_actions = false;
    assert_eq!(world.run(10.0).answered, 2);
    assert_eq!(world.engine.processes.len(), 1);
}
