//! What keeps rows from flowing at present, such as a destination that is down. A status shows it while it lasts.

use std::sync::{Arc, Mutex};

use crate::thread::lock;

/// The troubles of one gateway or one instance of a job, the oldest first.
#[derive(Clone, Default)]
pub struct Troubles(Arc<Mutex<Vec<Arc<str>>>>);

/// It is over when this is dropped.
pub struct Trouble(Troubles, Arc<str>);

impl Troubles {
    #[must_use]
    pub fn raise(&self, why: &str) -> Trouble {
        let why: Arc<str> = why.into();
        lock(&self.0).push(why.clone());
        Trouble(self.clone(), why)
    }

    pub fn oldest(&self) -> Option<String> {
        lock(&self.0).first().map(ToString::to_string)
    }
}

impl Drop for Trouble {
    fn drop(&mut self) {
        lock(&self.0.0).retain(|why| !Arc::ptr_eq(why, &self.1));
    }
}
