//! What keeps rows from flowing at present, such as a destination that is down. A status shows it while it lasts.

use std::sync::{Arc, Mutex};

use heddle_rows::lock;

/// The stalls of one gateway or one instance of a job, the oldest first.
#[derive(Clone, Default)]
pub struct Stalls(Arc<Mutex<Vec<Arc<str>>>>);

/// It is over when this is dropped.
pub struct Stall(Stalls, Arc<str>);

impl Stalls {
    #[must_use]
    pub fn raise(&self, why: &str) -> Stall {
        let why: Arc<str> = why.into();
        lock(&self.0).push(why.clone());
        Stall(self.clone(), why)
    }

    pub fn oldest(&self) -> Option<String> {
        lock(&self.0).first().map(ToString::to_string)
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        lock(&self.0.0).retain(|why| !Arc::ptr_eq(why, &self.1));
    }
}
