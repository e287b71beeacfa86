//! What the engine remembers of an object goes with it to its new name.

use heddle_model::{Kind, Rename, Span};
use serde_json::json;

use crate::world::{World, config};

#[test]
fn a_renamed_trigger_keeps_its_interval_and_still_counts_for_those_after_it() {
    let triggers = json!({"a": {"every": "10s"}, "b": {}, "last": {"after": ["a", "b"]}});
    let mut world = World::new(json!({"triggers": triggers}));
    world.pass(Span(15_000));

    world.tables["triggers"] = json!({"z": {"every": "10s"}, "b": {}, "last": {"after": ["z", "b"]}});
    let rename = Rename { kind: Kind::Triggers, from: "a".into(), to: "z".into() };
    world.engine.configure_renamed(&[rename], config(&world.tables), world.now);
    world.settle();
    world.crash_for(Span(0));
    assert_eq!(Vec::from_iter(world.triggers.keys()), ["b", "last", "z"]);
    assert_eq!(world.triggers["z"].next_firing.unwrap().0, 20_000);
    world.run_trigger("b");
    assert!(world.triggers["last"].last_run.is_some());
}
