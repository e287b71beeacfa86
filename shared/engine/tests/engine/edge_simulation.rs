//! Collectors that lag, drop and return, around a server that crashes, while users give orders.

use std::collections::BTreeSet;

use fastrand::Rng;
use heddle_engine::JobOrder::{self, Balance, Start, Stop, Synchronize};
use heddle_engine::Outcome;
use heddle_model::{Color, InstanceState, JobPhase, Span};
use serde_json::{Value, json};

use crate::plant::{Plant, tables};
use crate::simulation::seeds;

const COLLECTORS: usize = 4;
const JOBS: usize = 6;
const MOST_PIPELINES: u32 = 4;

fn collector(rng: &mut Rng) -> Value {
    json!({"max_cpu_load": rng.choice([60, 100]), "max_running_pipelines": MOST_PIPELINES, "labels": [rng.choice(["east", "west"])]})
}

fn job(rng: &mut Rng) -> Value {
    let (labels, instances) =
        (rng.choice([json!([]), json!(["west"])]), rng.choice([json!(1), json!(2), json!("all")]));
    json!({"pipeline": "p", "labels": labels, "instances": instances, "failover": rng.u8(..4) > 0})
}

fn order(plant: &mut Plant, job: &str, order: JobOrder) {
    _ = plant.world.engine.order_job(job, order, plant.world.now);
    plant.world.settle();
}

fn disturb(plant: &mut Plant, rng: &mut Rng) {
    let (on, of) = (format!("c{}", rng.usize(..COLLECTORS)), format!("j{}", rng.usize(..JOBS)));
    match rng.u8(..20) {
        0..8 => order(plant, &of, rng.choice([Start, Start, Start, Stop, Balance, Balance, Synchronize]).unwrap()),
        8..12 => plant.machine(&on).is_cut_off ^= true,
        12..14 => plant.machine(&on).lag = Span(rng.u64(..7_000)),
        14 => plant.machine(&on).reading.cpu_load = rng.f32() * 100.0,
        15 => plant
            .machine(&on)
            .finish_all(&rng.choice([Outcome::Succeeded, Outcome::Failed("bad luck".into())]).unwrap()),
        16 => plant.world.edit(|tables| tables["collectors"][on] = collector(rng)),
        17 => plant.world.edit(|tables| tables["jobs"][of] = job(rng)),
        18 => plant.world.edit(|tables| tables["pipelines"]["p"]["retries"] = json!(rng.u8(..3))),
        _ => plant.world.crash_for(Span(1_000 * rng.u64(..8))),
    }
}

fn check(plant: &Plant) {
    let mut working = BTreeSet::new();
    for epoch in plant
        .machines
        .values()
        .flat_map(|machine| &machine.working)
        .filter(|(_, leased)| **leased)
        .map(|(epoch, _)| epoch)
    {
        let of = plant.world.run(epoch.element.run).job.as_ref().unwrap();
        assert!(working.insert((&of.name, of.instance)), "{of:?} runs twice at once");
    }
    assert!(plant.world.collectors.values().all(|collector| collector.running_pipelines <= MOST_PIPELINES));
    for (name, job) in &plant.world.jobs {
        let places: BTreeSet<_> = job.instances.iter().map(|instance| &instance.collector).collect();
        assert_eq!(places.len(), job.instances.len(), "{name} has two instances on one collector");
    }
}

#[test]
fn no_failover_instance_ever_runs_twice_and_all_settles_once_the_network_does() {
    let mut failovers = 0;
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let collectors = (0..COLLECTORS).map(|n| (format!("c{n}"), collector(&mut rng))).collect();
        let mut plant =
            Plant::seeded(tables(collectors, (0..JOBS).map(|n| (format!("j{n}"), job(&mut rng))).collect()), seed);
        for _ in 0..80 {
            disturb(&mut plant, &mut rng);
            for _ in 0..rng.u8(1..8) {
                plant.tick();
                check(&plant);
            }
        }
        failovers += plant
            .world
            .seen
            .values()
            .flat_map(|record| &record.elements[&0].attempts)
            .filter(|one| one.interrupted)
            .count();

        plant.machines.values_mut().for_each(|machine| (machine.is_cut_off, machine.lag) = (false, Span(0)));
        plant.pass(25);
        for (name, job) in plant.world.jobs.iter().filter(|(_, job)| job.status != JobPhase::Inactive) {
            assert_eq!(job.status, JobPhase::Active, "{name}: {job:?}");
            let is_settled =
                |state| matches!(state, InstanceState::Running | InstanceState::Finished | InstanceState::Failed);
            assert!(job.instances.iter().all(|instance| is_settled(instance.state)), "{name}: {job:?}");
            assert!(job.queued_since.is_none() || job.color == Color::Red);
        }
        (0..JOBS).for_each(|n| order(&mut plant, &format!("j{n}"), Stop));
        plant.pass(4);
        assert!(plant.world.engine.is_idle() && plant.machines.values().all(|machine| machine.working.is_empty()));
    }
    assert!(failovers > 0, "the seeds reach no failover");
}
