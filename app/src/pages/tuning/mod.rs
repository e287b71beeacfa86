//! Advice and `auto`, as parts of the pages of runs, triggers, sources, pipelines and settings.

mod advice;
mod bars;
mod decisions;
mod effect;
mod speeds;
mod why;

pub use advice::AdviceNote;
pub use bars::{basis, counts, lengths, notes, untried};
pub use decisions::Decisions;
pub use effect::EffectOnTriggers;
pub use speeds::Speeds;
pub use why::Why;

pub fn is_auto(draft: crate::form::Draft, key: &str) -> bool {
    draft.text(key).eq_ignore_ascii_case("auto")
}
