//! The checks that every connector passes.

use heddle_conformance::Rig;
use serde_json::json;

#[tokio::test]
async fn a_reading_that_was_claimed_comes_again_as_it_was() {
    let rig = Rig::built_in(heddle_system::connection());
    assert_eq!(rig.repeats_what_it_has_claimed(json!({"source": "system", "every": "1s"})).await.len(), 1);
}
