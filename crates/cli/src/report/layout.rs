//! Places the graph's nodes with `dagre`. Its time grows faster than a graph does, so it gets a piece at a time.

use super::flow::{Kind, Node};
use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel};
use serde::Serialize;
use std::collections::BTreeSet;
use std::ops::Range;

const KERNEL_SIZE: [f64; 2] = [176.0, 44.0];
const PORT_SIZE: [f64; 2] = [130.0, 24.0];
const ROW_GAP: f64 = 30.0;
const MARGIN: f64 = 24.0;
/// The nodes in a piece. It ends where the fewest edges cross.
const PIECE: Range<usize> = 24..72;
/// An edge past more rows is drawn only while one of its ends is selected, as are those past so many of a node's.
const LONGEST_EDGE: usize = 12;
const MOST_EDGES: usize = 12;

type Point = [f64; 2];

#[derive(Default, Serialize)]
pub struct Drawing {
    size: Point,
    /// One for each node.
    boxes: Vec<Frame>,
    /// The stages that have several groups.
    stages: Vec<(usize, Frame)>,
    edges: Vec<Edge>,
}

#[derive(Clone, Copy, Serialize)]
struct Frame {
    center: Point,
    size: Point,
}

#[derive(Serialize)]
struct Edge {
    from: usize,
    to: usize,
    /// Between its ends.
    bends: Vec<Point>,
}

pub fn draw(nodes: &[Node]) -> Drawing {
    let (reads, mut drawing) = (drawn_reads(nodes), Drawing::default());
    let mut last_reader: Vec<_> = (0..nodes.len()).collect();
    (0..nodes.len()).for_each(|node| reads[node].iter().for_each(|&read| last_reader[read] = node));
    // How many nodes are still to be read after each place.
    let mut changes = vec![0_isize; nodes.len() + 1];
    for (node, &last) in last_reader.iter().enumerate() {
        changes[node] += 1;
        changes[last] -= 1;
    }
    let crossing: Vec<_> =
        changes.iter().scan(0, |open, change| Some(std::mem::replace(open, *open + change))).collect();
    let mut start = 0;
    while start < nodes.len() {
        let splits_stage =
            |end: usize| nodes[end].concurrent_stage.is_some_and(|own| nodes[end - 1].concurrent_stage == Some(own));
        let ends = (start + PIECE.start..start + PIECE.end).filter(|_| start + PIECE.end < nodes.len());
        let end = ends.min_by_key(|&end| (splits_stage(end), crossing[end])).unwrap_or(nodes.len());
        drawing.add(nodes, &reads, start..end);
        start = end;
    }
    drawing.fit();
    drawing
}

/// A mask that every layer reads would otherwise put a line beside the whole graph for each.
fn drawn_reads(nodes: &[Node]) -> Vec<Vec<usize>> {
    let (mut rows, mut readers) = (Vec::<usize>::new(), vec![0; nodes.len()]);
    for (position, node) in nodes.iter().enumerate() {
        rows.push(node.reads.iter().map(|&read| rows[read] + 1).max().unwrap_or(0));
        // What has only this reader will be placed beside it, however early it could run.
        node.reads.iter().filter(|&&read| nodes[read].reads.is_empty() && readers[read] == 0).for_each(|&read| {
            rows[read] = rows[position] - 1;
        });
        node.reads.iter().for_each(|&read| readers[read] += 1);
    }
    let mut drawn = vec![0; nodes.len()];
    let reads = |(position, node): (usize, &Node)| {
        let is_drawn = |&read: &usize| {
            drawn[read] += 1;
            drawn[read] == 1 || drawn[read] <= MOST_EDGES && rows[position].saturating_sub(rows[read]) <= LONGEST_EDGE
        };
        node.reads.iter().rev().take(MOST_EDGES).copied().filter(is_drawn).collect()
    };
    nodes.iter().enumerate().map(reads).collect()
}

impl Drawing {
    /// Lays out a piece below the earlier ones. An earlier node that it reads is a point in it.
    fn add(&mut self, nodes: &[Node], reads: &[Vec<usize>], piece: Range<usize>) {
        let stages: BTreeSet<_> = nodes[piece.clone()].iter().filter_map(|node| node.concurrent_stage).collect();
        let mut graph = Graph::with_options(GraphOptions { directed: true, multigraph: true, compound: true });
        let label = |[width, height]: Point| Some(NodeLabel { width, height, ..NodeLabel::default() });
        let stage_name = |stage: usize| format!("stage {stage}");
        stages.iter().for_each(|&stage| _ = graph.set_node(stage_name(stage), label([0.0; 2])));
        let edges: Vec<_> = piece.clone().flat_map(|to| reads[to].iter().map(move |&from| (from, to))).collect();
        let earlier: BTreeSet<_> = edges.iter().map(|&(from, _)| from).filter(|from| !piece.contains(from)).collect();
        earlier.iter().for_each(|node| _ = graph.set_node(node.to_string(), label([1.0; 2])));
        for node in piece.clone() {
            let size = if matches!(nodes[node].kind, Kind::Launch { .. }) { KERNEL_SIZE } else { PORT_SIZE };
            graph.set_node(node.to_string(), label(size));
            nodes[node]
                .concurrent_stage
                .inspect(|&stage| _ = graph.set_parent(&node.to_string(), Some(&stage_name(stage))));
        }
        for (from, to) in &edges {
            graph.set_edge(from.to_string(), to.to_string(), Some(EdgeLabel::default()), None);
        }
        let options = LayoutOptions { nodesep: 12.0, edgesep: 8.0, ranksep: ROW_GAP, ..LayoutOptions::default() };
        dagre::layout(&mut graph, Some(options));

        let frame = |name: String| {
            let NodeLabel { x, y, width, height, .. } = graph.node(&name).expect("layout keeps the nodes");
            Frame { center: [x, y].map(|at| at.unwrap_or(0.0)), size: [*width, *height] }
        };
        let middles = piece.clone().map(|node| frame(node.to_string()).center[0]);
        let ends = [f64::min, f64::max].map(|pick| middles.clone().reduce(pick).unwrap_or(0.0));
        let shift = [-(ends[0] + ends[1]) / 2.0, self.size[1]];
        let moved = |[x, y]: Point| [(x + shift[0]).round(), (y + shift[1]).round()];
        let placed = |name: String| Frame { center: moved(frame(name.clone()).center), ..frame(name) };
        self.boxes.extend(piece.clone().map(|node| placed(node.to_string())));
        self.stages.extend(stages.into_iter().map(|stage| (stage, placed(stage_name(stage)))));
        for (from, to) in edges {
            let route = graph.edge(&from.to_string(), &to.to_string(), None).map_or(&[][..], |edge| &edge.points);
            let between = route.iter().take(route.len().saturating_sub(1)).skip(usize::from(!earlier.contains(&from)));
            let descent = earlier.contains(&from).then(|| [self.boxes[from].center[0], shift[1] - ROW_GAP / 2.0]);
            let bends = descent.into_iter().chain(between.map(|point| moved([point.x, point.y]))).collect();
            self.edges.push(Edge { from, to, bends });
        }
        let bottoms = self.boxes[piece].iter().map(|frame| frame.center[1] + frame.size[1] / 2.0);
        self.size[1] = bottoms.fold(self.size[1], f64::max) + ROW_GAP;
    }

    /// Moves everything within the margins.
    fn fit(&mut self) {
        let frames = self.boxes.iter().chain(self.stages.iter().map(|(_, frame)| frame));
        let sides = frames.flat_map(|frame| [-0.5, 0.5].map(|side| frame.center[0] + side * frame.size[0]));
        let xs: Vec<_> = sides.chain(self.edges.iter().flat_map(|edge| &edge.bends).map(|bend| bend[0])).collect();
        let [left, right] = [f64::min, f64::max].map(|pick| xs.iter().copied().reduce(pick).unwrap_or(0.0));
        let frames = self.boxes.iter_mut().chain(self.stages.iter_mut().map(|(_, frame)| frame));
        for point in frames.map(|frame| &mut frame.center).chain(self.edges.iter_mut().flat_map(|edge| &mut edge.bends))
        {
            *point = [point[0] - left + MARGIN, point[1] + MARGIN];
        }
        self.size = [right - left + 2.0 * MARGIN, self.size[1] + 2.0 * MARGIN];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boxes_keep_apart_and_edges_point_down() {
        let mut random = 7_usize;
        let mut below = |end: usize| {
            random = random * 75 % 65_537;
            random % end
        };
        let node = |number: usize| {
            let mut reads: Vec<_> = (0..number.min(2)).map(|_| number - 1 - below(number.min(5))).collect();
            reads.extend((number % 10 == 9).then_some(0));
            reads.sort_unstable();
            reads.dedup();
            Node {
                kind: Kind::Launch { number, within: None },
                reads,
                concurrent_stage: (50..53).contains(&number).then_some(4),
            }
        };
        let drawing = draw(&(0..100).map(node).collect::<Vec<_>>());
        for (position, a) in drawing.boxes.iter().enumerate() {
            let is_apart = |b: &Frame| (0..2).any(|axis| (a.center[axis] - b.center[axis]).abs() >= a.size[axis]);
            assert!(drawing.boxes[..position].iter().all(is_apart));
            assert!((0..2).all(|axis| (a.size[axis] / 2.0..drawing.size[axis] - a.size[axis] / 2.0).contains(&a.center[axis])));
        }
        assert!(drawing.edges.iter().all(|edge| drawing.boxes[edge.from].center[1] < drawing.boxes[edge.to].center[1]));
        assert!(drawing.edges.iter().all(|edge| edge.from > 0 || edge.to < 70) && drawing.stages.len() == 1);
    }
}
