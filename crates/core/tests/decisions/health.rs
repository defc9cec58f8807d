//! Instances that fail after they have been ready, and the streams that keep one from going.

use std::sync::Arc;

use wakeline_model::*;

use crate::workloads::{run, seconds, service};
use crate::world::World;

const SILENT: ProbeFailure = ProbeFailure::Silent(std::net::SocketAddr::V4(
    std::net::SocketAddrV4::new(std::net::Ipv4Addr::LOCALHOST, 1),
));

fn serving(count: u32, max: u32) -> (World, Vec<InstanceId>) {
    let mut workload = service(max, []);
    workload.scale.min = count;
    let mut world = World::new(workload);
    world.run(10.0);
    let ids = routed(&world);
    assert_eq!(ids.len(), count as usize);
    (world, ids)
}

fn routed(world: &World) -> Vec<InstanceId> {
    world.plan.routes.endpoints().map(|(id, _)| id).collect()
}

fn fail(world: &mut World, ids: &[InstanceId], failure: Option<ProbeFailure>) {
    for id in ids {
        world.engine.processes.get_mut(id).unwrap().check_failure = failure;
    }
    world.tick();
}

#[test]
fn an_unhealthy_instance_leaves_the_routes_and_is_replaced_unless_it_recovers() {
    for count in [1, 3] {
        let (mut world, ids) = serving(count, count);
        fail(&mut world, &ids[..1], Some(ProbeFailure::Status(503)));
        assert_eq!(routed(&world), ids[1..]);
        assert!(world.plan.status.summary().contains("answered its check with 503"));
        fail(world.run(8.0), &ids[..1], None);
        assert_eq!(routed(world.run(60.0)), ids);

        fail(&mut world, &ids[..1], Some(ProbeFailure::Status(503)));
        let now = routed(world.run(15.0));
        assert!(now.len() == ids.len() && !now.contains(&ids[0]), "{now:?}");
    }
}

#[test]
fn a_server_that_is_slow_because_it_works_is_never_stopped_and_gets_a_stand_in_if_there_is_room() {
    for (max, others) in [(1, 0), (2, 1)] {
        let (mut world, ids) = serving(1, max);
        world.request(1, 900.0);
        fail(world.tick(), &ids, Some(SILENT));
        assert_eq!(routed(world.run(899.0)).len(), others);
        fail(world.run(3.0), &ids, None);
        assert_eq!((world.answered, world.unanswered), (1, 0));
        assert!(!world.engine.processes[&ids[0]].has_ended());
    }
}

#[test]
fn a_request_that_is_stuck_keeps_others_waiting_only_for_a_bounded_time() {
    for (cpu, starts) in [(0.0, 2), (100.0, 1)] {
        let (mut world, ids) = serving(1, 1);
        world.engine.cpu = cpu;
        world.request(1, 100_000.0);
        fail(world.tick(), &ids, Some(SILENT));
        for _ in 0..7 {
            world.request(1, 0.1);
            world.run(100.0);
        }
        assert_eq!(world.engine.started.len(), starts);
    }
}

#[test]
fn a_server_that_computes_with_no_request_is_spared_until_its_start_timeout() {
    let (mut world, ids) = serving(1, 1);
    world.engine.cpu = 100.0;
    fail(&mut world, &ids, Some(SILENT));
    assert_eq!(world.run(290.0).engine.started.len(), 1);
    assert_eq!(world.run(30.0).engine.started.len(), 2);
}

#[test]
fn instances_that_fail_together_keep_their_requests_and_none_restarts() {
    let (mut world, ids) = serving(3, 5);
    for id in &ids {
        fail(world.run(2.0), &[*id], Some(ProbeFailure::Status(503)));
    }
    assert_eq!(routed(world.run(200.0)), ids);
    assert_eq!(world.plan.status.state, State::Failing);
    for id in &ids {
        fail(world.run(1.0), &[*id], None);
    }
    assert_eq!(routed(world.run(60.0)), ids);
    assert_eq!(world.engine.started.len(), 3);
}

#[test]
fn instances_that_all_hang_for_good_are_replaced_after_one_has_been_tried() {
    let (mut world, ids) = serving(3, 3);
    fail(&mut world, &ids, Some(SILENT));
    let now = routed(world.run(330.0));
    assert!(now.len() == 3 && now.iter().all(|id| !ids.contains(id)), "{now:?}");
}

#[test]
fn streams_are_closed_only_after_their_instance_has_been_in_the_way_for_five_seconds() {
    for (max, is_in_the_way) in [(1, true), (2, false)] {
        let (mut world, ids) = serving(1, max);
        world.request(1, 3600.0);
        world.tick().apply(SubmitSource::Apply, |workload| workload.run = Arc::new(run("next")));
        assert_eq!(world.run(4.5).plan.routes.close_streams, []);
        assert_eq!(world.run(1.0).plan.routes.close_streams == ids, is_in_the_way);
        assert_eq!(world.run(60.0).plan.routes.close_streams == ids, is_in_the_way);
    }
}

#[test]
fn a_restart_does_not_give_a_start_that_hangs_its_time_again() {
    let mut workload = service(1, []);
    workload.scale.min = 1;
    workload.run = Arc::new(Run { start_timeout: seconds(100.0), ..run("hang") });
    let mut world = World::new(workload);
    world.run(60.0).restart();
    assert_eq!(world.run(35.0).engine.started.len(), 1);
    assert_eq!(world.run(10.0).engine.started.len(), 2);
}
