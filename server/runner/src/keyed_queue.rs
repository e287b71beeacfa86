//! Keeps the order of work that shares a key, and lets all other work pass it. It does no I/O.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, VecDeque};

/// An item may start when no earlier item with one of its keys waits or runs. Items are numbered from 0 as they come.
pub struct KeyedQueue<T> {
    waiting: HashMap<u64, (Vec<u64>, T)>,
    /// Those that may start.
    ready: BTreeSet<u64>,
    lanes: HashMap<u64, Lane>,
    count: u64,
}

/// The items with one key.
#[derive(Default)]
struct Lane {
    is_busy: bool,
    waiting: VecDeque<u64>,
}

impl<T> Default for KeyedQueue<T> {
    fn default() -> Self {
        Self { waiting: HashMap::new(), ready: BTreeSet::new(), lanes: HashMap::new(), count: 0 }
    }
}

impl<T> KeyedQueue<T> {
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// How many items could start side by side.
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn is_busy(&self, key: u64) -> bool {
        self.lanes.get(&key).is_some_and(|lane| lane.is_busy)
    }

    pub fn push(&mut self, mut keys: Vec<u64>, item: T) {
        let number = self.count;
        self.count += 1;
        keys.sort_unstable();
        keys.dedup();
        keys.iter().for_each(|key| self.lanes.entry(*key).or_default().waiting.push_back(number));
        self.waiting.insert(number, (keys, item));
        self.check(number);
    }

    /// The items that one worker could take now, in order. Those with one key may go together, since it keeps that.
    pub fn next(&self) -> impl Iterator<Item = (u64, &T)> {
        // Each with its place in its lane.
        let mut followers = BinaryHeap::<Reverse<(u64, usize)>>::new();
        let mut ready = self.ready.iter().copied().peekable();
        std::iter::from_fn(move || {
            let first = ready.next_if(|first| followers.peek().is_none_or(|Reverse((follower, _))| first < follower));
            let (number, place) = first.map(|first| (first, 0)).or_else(|| Some(followers.pop()?.0))?;
            let (keys, item) = &self.waiting[&number];
            if let [key] = keys[..] {
                let follower = self.lanes[&key].waiting.get(place + 1).filter(|next| self.waiting[next].0.len() == 1);
                followers.extend(follower.map(|next| Reverse((*next, place + 1))));
            }
            Some((number, item))
        })
    }

    /// Starts so many of the [next](Self::next) items. Their keys are busy until they are released.
    pub fn take(&mut self, count: usize) -> Vec<(u64, T)> {
        let numbers = Vec::from_iter(self.next().take(count).map(|(number, _)| number));
        let start = |number| {
            let (keys, item) = self.waiting.remove(&number)?;
            self.ready.remove(&number);
            for key in keys {
                let lane = self.lanes.get_mut(&key)?;
                lane.is_busy = true;
                lane.waiting.pop_front();
            }
            Some((number, item))
        };
        numbers.into_iter().filter_map(start).collect()
    }

    pub fn release(&mut self, keys: &[u64]) {
        for key in keys {
            let Some(lane) = self.lanes.get_mut(key) else { continue };
            lane.is_busy = false;
            match lane.waiting.front().copied() {
                Some(next) => self.check(next),
                None => _ = self.lanes.remove(key),
            }
        }
    }

    /// Drops the items that wait. Keys that are busy stay so.
    pub fn clear(&mut self) {
        (self.waiting, self.ready) = Default::default();
        self.lanes.retain(|_, lane| lane.is_busy);
        self.lanes.values_mut().for_each(|lane| lane.waiting.clear());
    }

    fn check(&mut self, number: u64) {
        let is_first = |lane: &Lane| !lane.is_busy && lane.waiting.front() == Some(&number);
        if self.waiting[&number].0.iter().all(|key| is_first(&self.lanes[key])) {
            self.ready.insert(number);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_item_passes_an_earlier_one_with_its_key_and_none_is_held_up_by_others() {
        for seed in 0..200 {
            let (mut random, mut queue) = (fastrand::Rng::with_seed(seed), KeyedQueue::default());
            let (mut waiting, mut running) = (Vec::<(u64, Vec<u64>)>::new(), Vec::<Vec<u64>>::new());
            for number in 0..100 {
                let keys = Vec::from_iter((0..random.usize(..3)).map(|_| random.u64(..6)));
                queue.push(keys.clone(), ());
                waiting.push((number, keys));
                if random.bool() && !running.is_empty() {
                    queue.release(&running.swap_remove(random.usize(..running.len())));
                }
                let is_free = |place: usize, waiting: &[(u64, Vec<u64>)]| {
                    let mut held = running.iter().chain(waiting[..place].iter().map(|(_, keys)| keys)).flatten();
                    !held.any(|key| waiting[place].1.contains(key))
                };
                assert_eq!(queue.ready(), (0..waiting.len()).filter(|place| is_free(*place, &waiting)).count());
                let mut taken = Vec::new();
                for (number, ()) in queue.take(random.usize(..4)) {
                    let place = waiting.iter().position(|(own, _)| *own == number).unwrap();
                    assert!(is_free(place, &waiting), "seed {seed}");
                    taken.extend(waiting.remove(place).1);
                }
                running.push(taken);
            }
        }
    }
}
