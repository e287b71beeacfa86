//! A run's elements, which it shares with whoever has been told of them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use heddle_model::Element;

/// One is copied when it is changed, so a large run is not in memory twice.
#[derive(Default)]
pub(crate) struct Elements(Vec<Arc<Element>>);

impl Elements {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, index: usize) -> Option<&Element> {
        self.0.get(index).map(Arc::as_ref)
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut Element> {
        self.0.get_mut(index).map(Arc::make_mut)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Element> + Clone {
        self.0.iter().map(Arc::as_ref)
    }

    pub fn shared(&self) -> &[Arc<Element>] {
        &self.0
    }

    pub fn extend(&mut self, more: Vec<Element>) {
        self.0.extend(more.into_iter().map(Arc::new));
    }
}

impl From<Vec<Element>> for Elements {
    fn from(elements: Vec<Element>) -> Self {
        let mut shared = Self::default();
        shared.extend(elements);
        shared
    }
}

impl Index<usize> for Elements {
    type Output = Element;

    fn index(&self, index: usize) -> &Element {
        &self.0[index]
    }
}

impl IndexMut<usize> for Elements {
    fn index_mut(&mut self, index: usize) -> &mut Element {
        Arc::make_mut(&mut self.0[index])
    }
}
