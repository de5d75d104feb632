//! The launches and copies between two points at which the host must wait, as plain data.
//!
//! Equal batches do equal work, whatever shapes and addresses led to them. So a batch is the key of its CUDA graph.

use super::graph::Graph;
use crate::program::Program;
use std::ops::Range;
use std::rc::Rc;

/// How many batches a context remembers.
const REMEMBERED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Its words are the grid's numbers, the buffers' addresses, and the scalar parameters.
    Launch,
    /// Its words are the source, the destination and the length.
    Copy,
    /// Writes the time to the address that is its word.
    Stamp,
}

#[derive(Clone, PartialEq, Eq)]
struct Entry {
    step: usize,
    kind: Kind,
    words: Range<usize>,
    after: Range<usize>,
}

pub(super) struct Node<'a> {
    pub step: usize,
    pub kind: Kind,
    pub words: &'a [u64],
    /// The positions of the nodes that it waits for.
    pub after: &'a [usize],
}

/// Between two fences its steps ascend, and belong to one of the plan's lists.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Batch {
    words: Vec<u64>,
    entries: Vec<Entry>,
    edges: Vec<usize>,
    /// The first node after the last fence.
    section: usize,
    /// The nodes before that fence that no other waits for.
    ends: Vec<usize>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.entries.clear();
        self.edges.clear();
        self.ends.clear();
        self.section = 0;
    }

    /// Makes every later node wait for every earlier one.
    pub fn fence(&mut self) {
        let Some(first) = self.entries.get(self.section) else { return };
        let mut awaited = self.edges[first.after.start..].to_vec();
        awaited.sort_unstable();
        self.ends.clear();
        self.ends.extend((self.section..self.entries.len()).filter(|node| awaited.binary_search(node).is_err()));
        self.section = self.entries.len();
    }

    pub fn node(&self, position: usize) -> Node<'_> {
        let Entry { step, kind, words, after } = self.entries[position].clone();
        Node { step, kind, words: &self.words[words], after: &self.edges[after] }
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        (0..self.len()).map(|position| self.node(position))
    }

    pub fn push(&mut self, step: usize, kind: Kind, words: impl IntoIterator<Item = u64>, after: &[usize]) {
        let starts = (self.words.len(), self.edges.len());
        self.words.extend(words);
        self.edges.extend(after);
        self.entries.push(Entry { step, kind, words: starts.0..self.words.len(), after: starts.1..self.edges.len() });
    }

    /// Finds the nodes that a step waits for. A step that made no node stands for those that it waited for itself.
    pub fn predecessors(&self, program: &Program, step: usize, found: &mut Vec<usize>) {
        // The steps before the section are ordered by its fence, or by the stream.
        let entries = &self.entries[self.section..];
        let first = entries.first().map_or(step, |entry| entry.step);
        found.clear();
        found.extend(program.after[step].iter().filter(|&&earlier| earlier >= first));
        // Steps are replaced from the latest down, so that none is met twice. The nodes gather at the front.
        let mut nodes = 0;
        while let Some(&latest) = found[nodes..].iter().max() {
            found.extract_if(nodes.., |other| *other == latest).for_each(drop);
            let last = entries.partition_point(|entry| entry.step <= latest) - 1;
            if entries[last].step == latest {
                found.insert(0, self.section + last);
                nodes += 1;
            } else {
                found.extend(program.after[latest].iter().filter(|&&earlier| earlier >= first));
            }
        }
        if found.is_empty() {
            found.extend(&self.ends);
        }
    }
}

/// The batches of recent runs, with the graphs of those that came up again.
#[derive(Default)]
pub(super) struct History {
    /// The most recent is last.
    batches: Vec<(Batch, Option<Rc<Graph>>)>,
}

impl History {
    /// The place for the batch's graph, and whether the batch is new.
    pub fn visit(&mut self, batch: &Batch) -> (&mut Option<Rc<Graph>>, bool) {
        let known = self.batches.iter().rposition(|(other, _)| other == batch);
        if known.is_none() && self.batches.len() == REMEMBERED {
            self.batches.remove(0);
        }
        let entry = known.map_or_else(|| (batch.clone(), None), |position| self.batches.remove(position));
        self.batches.push(entry);
        let last = self.batches.len() - 1;
        (&mut self.batches[last].1, known.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_pass_through_steps_without_nodes() {
        let mut program = Program::default();
        program.after = vec![vec![], vec![0], vec![0], vec![1, 2], vec![2], vec![3], vec![0, 3, 4, 5]];
        let (mut batch, mut found) = (Batch::default(), Vec::new());
        for step in [1, 2, 4, 6] {
            batch.predecessors(&program, step, &mut found);
            batch.push(step, Kind::Launch, [], &found);
        }
        assert_eq!(batch.nodes().map(|node| node.after).collect::<Vec<_>>(), [&[][..], &[], &[1], &[0, 1, 2]]);
    }

    #[test]
    fn a_round_of_a_loop_waits_for_all_of_the_one_before() {
        let mut program = Program::default();
        program.after = vec![vec![], vec![0], vec![0], vec![]];
        let (mut batch, mut found) = (Batch::default(), Vec::new());
        for round in [&[0, 1, 2][..], &[], &[0, 1, 3], &[2]] {
            for &step in round {
                batch.predecessors(&program, step, &mut found);
                batch.push(step, Kind::Launch, [], &found);
            }
            batch.fence();
        }
        let after: Vec<_> = batch.nodes().map(|node| node.after).collect();
        assert_eq!(after, [&[][..], &[0], &[0], &[1, 2], &[3], &[1, 2], &[4, 5]]);
    }

    #[test]
    fn the_history_forgets_what_was_used_longest_ago() {
        let mut history = History::default();
        let mut is_new = |word: usize| {
            let mut batch = Batch::default();
            batch.push(0, Kind::Copy, [word as u64], &[]);
            history.visit(&batch).1
        };
        assert!((0..REMEMBERED).all(&mut is_new));
        assert_eq!([0, REMEMBERED, 0, 1].map(is_new), [false, true, false, true]);
    }
}
