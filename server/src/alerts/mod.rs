//! Delivers notices: a queue for each notifier, by mail or to a webhook.

mod delivery;
mod post;

pub use self::post::Post;
