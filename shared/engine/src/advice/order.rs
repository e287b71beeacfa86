//! The order of a run that has history: what would otherwise finish last goes first.

use heddle_model::{ElementType, History, Slowdown, Span};

pub(crate) struct Piece {
    pub stage: ElementType,
    pub source: usize,
    /// In milliseconds, with the source to itself.
    pub work: f64,
    /// The pieces that it comes after.
    pub after: Vec<usize>,
}

/// The usual work of each element, in whole milliseconds. One that is new counts as the mean of the others.
pub(crate) fn usual(history: &History) -> impl Fn(&str) -> f64 {
    let mean = history.seconds.values().sum::<f64>() / history.seconds.len().max(1) as f64;
    move |name| Span::from_seconds(history.seconds.get(name).copied().unwrap_or(mean)).0 as f64
}

/// How fast a source gets through its elements.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub threads: u32,
    factor: f64,
}

impl Pace {
    /// `limits` are all that bound the source's threads.
    pub fn new(limits: [Option<u32>; 4], slowdown: Option<&Slowdown>) -> Self {
        let threads = limits.into_iter().flatten().min().unwrap_or(1).max(1);
        Self { threads, factor: slowdown.map_or(1.0, |slowdown| slowdown.factor(threads)) }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Order {
    /// The pieces by group, and then by their chains. Those of one source start in this order, whatever the limits.
    pub sequence: Vec<usize>,
    /// By piece: its work, and that of the longest chain of its group that waits for it.
    chain: Vec<f64>,
    /// By piece: its work, and that of its source's later pieces in its group.
    backlog: Vec<f64>,
}

impl Order {
    pub fn new(pieces: &[Piece], sources: usize) -> Self {
        let mut dependents = vec![0_u32; pieces.len()];
        pieces.iter().flat_map(|piece| &piece.after).for_each(|before| dependents[*before] += 1);
        let mut chain: Vec<f64> = pieces.iter().map(|piece| piece.work).collect();
        let mut known: Vec<usize> = (0..pieces.len()).filter(|index| dependents[*index] == 0).collect();
        while let Some(index) = known.pop() {
            for &before in &pieces[index].after {
                if pieces[before].stage == pieces[index].stage {
                    chain[before] = chain[before].max(pieces[before].work + chain[index]);
                }
                dependents[before] -= 1;
                known.extend((dependents[before] == 0).then_some(before));
            }
        }
        let mut sequence: Vec<usize> = (0..pieces.len()).collect();
        sequence.sort_by(|a, b| pieces[*a].stage.cmp(&pieces[*b].stage).then(chain[*b].total_cmp(&chain[*a])));
        let (mut backlog, mut later) = (vec![0.0; pieces.len()], vec![[0.0; 4]; sources]);
        for &index in sequence.iter().rev() {
            let Piece { stage, source, work, .. } = pieces[index];
            later[source][stage as usize] += work;
            backlog[index] = later[source][stage as usize];
        }
        Self { sequence, chain, backlog }
    }

    /// How long its group must still last once this piece starts. Among the sources, the highest goes first.
    pub fn urgency(&self, index: usize, pace: Pace) -> f64 {
        pace.factor * self.chain[index].max(self.backlog[index] / f64::from(pace.threads))
    }
}
