//! Placement, the queue, and the orders that a job takes.

use std::collections::BTreeMap;

use heddle_engine::JobOrder::{Balance, GiveUp, Stop, Synchronize};
use heddle_engine::Outcome;
use heddle_model::{Reading, Reason, RunStatus, Span};
use serde_json::{Value, json};

use crate::plant::{Plant, tables};

fn numbered(count: usize, job: &Value) -> Value {
    (0..count).map(|n| (format!("j{n}"), job.clone())).collect()
}

#[test]
fn the_fewest_pipelines_win_and_then_the_lower_cpu_load() {
    let mut jobs = numbered(4, &json!({}));
    jobs["pinned"] = json!({"labels": ["a"]});
    (0..3).for_each(|n| jobs[format!("on_b{n}")] = json!({"labels": ["b"]}));
    let mut plant = Plant::new(tables(json!({"a": {"labels": ["a"]}, "b": {"labels": ["b"]}}), jobs));
    (plant.machine("a").reading.cpu_load, plant.machine("b").reading.cpu_load) = (70.0, 50.0);
    plant.pass(1);
    plant.start("pinned on_b0 on_b1 on_b2 j0 j1 j2 j3");
    assert_eq!(
        ["j0", "j1", "j2", "j3"].map(|job| plant.job(job).instances[0].collector.as_str()),
        ["a", "a", "b", "a"]
    );
}

#[test]
fn each_threshold_queues_a_job_alone_or_mixed() {
    let (cpu, memory, count) =
        (json!({"max_cpu_load": 80}), json!({"max_memory": 80}), json!({"max_running_pipelines": 0}));
    for (a, b, limits) in [
        (&cpu, &cpu, "CPU usage"),
        (&memory, &memory, "memory usage"),
        (&count, &count, "running pipeline count"),
        (&count, &cpu, "CPU usage and running pipeline count"),
    ] {
        let mut plant = Plant::new(tables(json!({"a": a, "b": b}), json!({"j": {}})));
        plant
            .machines
            .values_mut()
            .for_each(|machine| machine.reading = Reading { cpu_load: 80.5, memory: Some(81.0) });
        plant.pass(1);
        plant.start("j");
        let warning = format!(
            "JOBRUNNER_72 - Insufficient Data Collector Edge resources to run job. All matching Edge Data Collectors \
             [http://heddle/collectors/a, http://heddle/collectors/b] have reached their maximum {limits} limits."
        );
        assert_eq!((plant.describe("j").as_str(), plant.job("j").warning.as_ref()), ("active red", Some(&warning)));
        assert_eq!(plant.job("j").reasons.len(), 2);
    }
}

#[test]
fn a_queued_job_starts_within_two_readings_of_the_load_dropping_to_the_threshold() {
    let mut plant =
        Plant::new(tables(json!({"a": {"max_cpu_load": 80}}), json!({"j": {}, "elsewhere": {"labels": ["x"]}})));
    plant.machine("a").reading.cpu_load = 91.0;
    plant.pass(1);
    plant.start("j elsewhere");
    assert_eq!(plant.job("j").reasons[0].message, "CPU load 91.0% is above its maximum of 80%");
    assert!(plant.job("elsewhere").warning.as_ref().unwrap().starts_with("No collector matches"));
    plant.machine("a").reading.cpu_load = 80.0;
    plant.pass(2);
    plant.machine("a").reading.cpu_load = 100.0;
    plant.pass(2);
    assert_eq!(plant.describe("j"), "active green on a");
}

#[test]
fn a_collector_without_a_memory_figure_skips_that_check() {
    let mut plant = Plant::new(tables(json!({"a": {"max_memory": 0}}), numbered(2, &json!({}))));
    plant.start("j0 j1");
    assert_eq!([plant.describe("j0"), plant.describe("j1")], ["activating green on a"; 2]);
}

#[test]
fn a_watched_collector_takes_one_pipeline_for_each_fresh_reading() {
    let mut plant = Plant::new(tables(json!({"a": {"max_cpu_load": 80}}), numbered(3, &json!({}))));
    plant.start("j0 j1 j2");
    assert_eq!([plant.describe("j0"), plant.describe("j1")], ["activating green on a", "activating green"]);
    for placed in [1, 2, 3] {
        plant.pass(1);
        assert_eq!(plant.world.collectors["a"].running_pipelines, placed);
    }
}

fn first_out_of_the_queue(seed: u64, waited: u64) -> String {
    let mut tables = tables(json!({"a": {"max_running_pipelines": 0}}), numbered(4, &json!({})));
    tables["settings"]["queue_age_limit"] = json!("3s");
    let mut plant = Plant::seeded(tables, seed);
    plant.start("j2");
    plant.pass(waited);
    plant.start("j0 j1 j3");
    plant.world.edit(|tables| tables["collectors"]["a"]["max_running_pipelines"] = json!(1));
    plant.world.jobs.iter().find(|(_, job)| !job.instances.is_empty()).unwrap().0.clone()
}

#[test]
fn the_draw_from_the_queue_is_uniform_until_a_job_has_waited_too_long() {
    let mut draws = BTreeMap::new();
    (0..800).for_each(|seed| *draws.entry(first_out_of_the_queue(seed, 1)).or_insert(0) += 1);
    // Three standard deviations either side of 200.
    assert!(draws.len() == 4 && draws.values().all(|count| (163..=237).contains(count)), "{draws:?}");
    assert!((0..20).all(|seed| first_out_of_the_queue(seed, 4) == "j2"));
}

#[test]
fn instances_go_to_different_collectors() {
    let jobs = json!({"three": {"instances": 3}, "everywhere": {"instances": "all"}});
    let mut plant = Plant::new(tables(json!({"a": {}, "b": {}, "c": {}}), jobs));
    plant.machine("c").is_cut_off = true;
    plant.pass(6);
    plant.start("three everywhere");
    plant.pass(2);
    assert_eq!([plant.describe("three"), plant.describe("everywhere")], ["active red on a b", "active green on a b"]);
    plant.machine("c").is_cut_off = false;
    plant.pass(2);
    assert_eq!(
        [plant.describe("three"), plant.describe("everywhere")],
        ["active green on a b c", "active green on a b c"]
    );
    plant.order("three", Stop);
    assert_eq!(plant.describe("three"), "deactivating green on a b c");
    plant.pass(3);
    assert_eq!([plant.describe("three"), plant.describe("everywhere")], ["inactive green", "active green on a b c"]);
}

#[test]
fn a_second_balance_moves_nothing() {
    let mut plant = Plant::new(tables(
        json!({"a": {}, "b": {"max_running_pipelines": 0}}),
        numbered(4, &json!({"failover": true})),
    ));
    plant.start("j0 j1 j2 j3");
    plant.world.edit(|tables| tables["collectors"]["b"] = json!({}));
    for _ in 0..2 {
        ["j0", "j1", "j2", "j3", "j0"].into_iter().for_each(|job| plant.order(job, Balance));
        plant.pass(4);
        assert_eq!(
            (plant.machines["a"].working.len(), plant.machines["b"].working.len(), plant.world.seen.len()),
            (2, 2, 6)
        );
    }
}

#[test]
fn synchronize_touches_only_what_is_out_of_line() {
    let west = json!({"labels": ["west"]});
    let mut plant =
        Plant::new(tables(json!({"a": west, "b": west, "c": {}}), json!({"j": {"labels": ["west"], "instances": 2}})));
    plant.start("j");
    plant.world.edit(|tables| (tables["collectors"]["b"], tables["collectors"]["c"]) = (json!({}), west.clone()));
    let runs = |plant: &mut Plant| {
        plant.order("j", Synchronize);
        plant.pass(4);
        assert_eq!(plant.describe("j"), "active green on a c");
        plant.job("j").instances.iter().map(|instance| instance.run).collect::<Vec<_>>()
    };
    assert_eq!([runs(&mut plant), runs(&mut plant)], [[1, 3]; 2]);
    plant.world.edit(|tables| tables["pipelines"]["p"]["from"]["file"] = json!("b.csv"));
    assert!(plant.job("j").instances[0].outdated);
    assert_eq!(runs(&mut plant), [4, 5]);
}

#[test]
fn a_failover_job_moves_and_another_waits_for_its_collector() {
    let mut plant = Plant::new(tables(
        json!({"a": {}, "b": {"max_running_pipelines": 0}}),
        json!({"moves": {"failover": true}, "waits": {}}),
    ));
    plant.start("moves waits");
    plant.pass(2);
    plant.world.edit(|tables| tables["collectors"]["b"] = json!({}));
    plant.machine("a").is_cut_off = true;
    plant.pass(8);
    assert_eq!([plant.describe("moves"), plant.describe("waits")], ["active green on b", "active red on a"]);
    assert_eq!((plant.job("moves").instances[0].number, plant.machines["a"].working.len()), (0, 1));
    plant.machine("a").is_cut_off = false;
    plant.pass(2);
    assert_eq!((plant.describe("waits").as_str(), plant.job("waits").instances[0].run), ("active green on a", 2));
}

fn on_a_with_a_timeout_of_a_minute() -> Plant {
    let mut tables = tables(json!({"a": {}, "b": {}}), json!({"j": {"failover": true}}));
    tables["settings"]["collector_timeout"] = json!("1m");
    let mut plant = Plant::new(tables);
    plant.start("j");
    plant.pass(2);
    assert_eq!(plant.describe("j"), "active green on a");
    plant
}

#[test]
fn a_lower_timeout_holds_as_soon_as_the_collector_has_heard_of_it() {
    let mut plant = on_a_with_a_timeout_of_a_minute();
    plant.world.edit(|tables| tables["settings"]["collector_timeout"] = json!("5s"));
    plant.pass(3);
    plant.machine("a").is_cut_off = true;
    plant.pass(8);
    assert_eq!((plant.describe("j").as_str(), plant.machines["a"].working.len()), ("active green on b", 0));
}

#[test]
fn a_collector_that_missed_a_lower_timeout_is_offline_at_once_but_keeps_its_lease() {
    let mut plant = on_a_with_a_timeout_of_a_minute();
    plant.machine("a").is_cut_off = true;
    plant.world.edit(|tables| tables["settings"]["collector_timeout"] = json!("5s"));
    plant.pass(8);
    assert_eq!((plant.describe("j").as_str(), plant.machines["a"].working.len()), ("active red on a", 1));
    plant.pass(56);
    assert_eq!((plant.describe("j").as_str(), plant.machines["a"].working.len()), ("active green on b", 0));
}

#[test]
fn a_job_with_more_instances_than_collectors_says_so() {
    let mut plant = Plant::new(tables(json!({"a": {}, "b": {}}), json!({"j": {"instances": 3}})));
    plant.start("j");
    plant.pass(2);
    let warning = plant.job("j").warning.clone().unwrap();
    assert!(warning.contains("each of the 3 instances") && warning.contains("only 2 that match"), "{warning}");
}

#[test]
fn a_stopped_job_on_a_dead_collector_can_be_given_up() {
    let mut plant = Plant::new(tables(json!({"a": {}}), json!({"j": {}})));
    plant.start("j");
    plant.pass(2);
    assert!(plant.world.engine.order_job("j", GiveUp, plant.world.now).is_err());
    plant.machine("a").is_cut_off = true;
    plant.order("j", Stop);
    plant.pass(8);
    assert!(plant.job("j").warning.as_ref().unwrap().contains("Give up"));
    plant.order("j", GiveUp);
    assert_eq!(plant.describe("j"), "inactive green");
    plant.machine("a").is_cut_off = false;
    plant.pass(2);
    assert!(plant.machines["a"].working.is_empty());
}

#[test]
fn a_server_that_has_just_started_waits_one_timeout_and_starts_no_second_instance() {
    let mut plant = Plant::new(tables(json!({"a": {}, "b": {}}), json!({"j": {"failover": true}})));
    plant.start("j");
    plant.pass(2);
    plant.machine("a").is_cut_off = true;
    plant.world.crash_for(Span(60_000));
    plant.pass(3);
    plant.machine("a").is_cut_off = false;
    plant.pass(9);
    assert_eq!((plant.describe("j").as_str(), plant.world.seen.len()), ("active green on a", 1));
}

#[test]
fn a_job_that_has_finished_stays_finished_when_its_collector_goes() {
    for (outcome, expected) in
        [(Outcome::Succeeded, "inactive green on a"), (Outcome::Failed("no file".into()), "inactive red on a")]
    {
        let mut plant = Plant::new(tables(json!({"a": {}, "b": {}}), json!({"j": {"failover": true}})));
        plant.start("j");
        plant.pass(2);
        plant.machine("a").finish_all(&outcome);
        plant.pass(1);
        plant.machine("a").is_cut_off = true;
        plant.pass(10);
        assert_eq!((plant.describe("j").as_str(), plant.world.seen.len()), (expected, 1));
    }
}

#[test]
fn elements_with_labels_run_on_collectors_within_their_triggers_limits() {
    let one = json!({"labels": ["plant"], "max_running_pipelines": 1});
    let mut tables = tables(json!({"a": one, "b": one}), json!({}));
    tables["triggers"]["t"] = json!({});
    tables["sources"]["files"]["threads_per_trigger"] = json!(9);
    for name in ["x", "y", "z"] {
        tables["pipelines"][name] =
            json!({"trigger": "t", "labels": ["plant"], "from": {"source": "files", "file": "a.csv"}});
    }
    let mut plant = Plant::new(tables);
    let run = plant.world.run_trigger("t");
    assert_eq!(plant.world.reason(run, "z").reason, Reason::Collector);
    plant.machine("a").is_cut_off = true;
    for _ in 0..8 {
        plant.pass(2);
        plant.machine("b").finish_all(&Outcome::Succeeded);
    }
    let places: Vec<_> =
        plant.world.element(run, "x").attempts.iter().map(|attempt| attempt.collector.as_deref().unwrap()).collect();
    assert_eq!((plant.world.run(run).status, places), (RunStatus::Succeeded, vec!["a", "b"]));
}

#[test]
fn a_collector_that_says_goodbye_is_not_waited_for() {
    let mut plant = Plant::new(tables(json!({"a": {}, "b": {}}), json!({"j": {"failover": true}})));
    plant.start("j");
    plant.pass(2);
    plant.machine("a").is_cut_off = true;
    plant.world.engine.departed("a", plant.world.now);
    plant.world.settle();
    assert_eq!(plant.describe("j"), "activating green on b");
    let successor = plant.world.run(plant.job("j").instances[0].run);
    assert_eq!(successor.repeats, None, "one machine's file says nothing about another's");
}

#[test]
fn a_collector_that_is_cut_off_keeps_its_share_of_a_rate() {
    let mut tables = tables(json!({"a": {}}), json!({"j": {}}));
    tables["sources"]["api"] = json!({"kind": "http", "url": "http://api", "rate_limit": "10/s"});
    tables["pipelines"]["p"] = json!({"from": {"source": "files", "tail": "a.log"}, "to": {"source": "api"}});
    let mut plant = Plant::new(tables);
    let burst = |plant: &mut Plant| {
        plant.pass(3);
        plant.world.proceeded.clear();
        let tickets: Vec<_> = (0..20).map(|_| plant.world.engine.request("api", None)).collect();
        plant.world.settle();
        tickets.into_iter().for_each(|ticket| plant.world.engine.release(ticket));
        plant.world.proceeded.len()
    };
    plant.start("j");
    plant.machine("a").sends_to = Some("api".to_owned());
    assert_eq!(burst(&mut plant), 10);
    let epoch = *plant.machines["a"].working.keys().next().unwrap();
    assert_eq!(plant.world.engine.paces(epoch)["api"], Span(200));

    plant.machine("a").is_cut_off = true;
    assert_eq!([burst(&mut plant), burst(&mut plant), burst(&mut plant)], [5; 3]);
    (plant.machine("a").is_cut_off, plant.machine("a").sends_to) = (false, None);
    assert_eq!((burst(&mut plant), plant.world.engine.paces(epoch).len()), (10, 0));
}
