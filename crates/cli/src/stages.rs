//! What `inspect` shows of a plan's schedule.

use crate::text;
use dot::{Edges, GraphWalk, Id, LabelText, Labeller, Nodes, Subgraphs};
use plan::{Action, Effort, Plan, Step};
use std::collections::BTreeSet;

pub fn summary(plan: &Plan) -> Vec<String> {
    let (stages, Effort { states, transitions, measurements }) = (&plan.stages.list, plan.stages.effort);
    let Some(widest) = stages.iter().map(|stage| stage.groups.len()).max() else { return Vec::new() };
    let concurrent = stages.iter().filter(|stage| stage.groups.len() > 1).count();
    vec![
        format!(
            "stages   {}, of which {concurrent} concurrent; at most {}",
            stages.len(),
            text::counted(widest, "group")
        ),
        format!("search   {states} states, {transitions} transitions, {measurements} measurements"),
    ]
}

/// For each launch, its stage, and its group where that has several.
pub fn places(plan: &Plan) -> Vec<String> {
    let mut places = vec![String::new(); plan.launches().count()];
    for (number, stage) in plan.stages.list.iter().enumerate() {
        for (position, group) in stage.groups.iter().enumerate() {
            let place = if stage.groups.len() > 1 { format!("{number}.{position}") } else { number.to_string() };
            places[group.start as usize..group.end as usize].fill(place);
        }
    }
    places
}

/// The steps that a device carries out, with their edges, and a frame around each stage.
pub fn drawing(plan: &Plan) -> String {
    let mut drawing = Drawing { plan, labels: Vec::new(), edges: Vec::new(), nodes_of_launches: Vec::new() };
    drawing.add_steps(&plan.steps, &BTreeSet::new());
    let mut bytes = Vec::new();
    dot::render(&drawing, &mut bytes).expect("writing to memory succeeds");
    String::from_utf8_lossy(&bytes).into_owned()
}

struct Drawing<'a> {
    plan: &'a Plan,
    labels: Vec<String>,
    edges: Vec<Edge>,
    nodes_of_launches: Vec<usize>,
}

type Edge = (usize, usize);

impl Drawing<'_> {
    /// Draws steps that follow the nodes of `entry`, and gives the nodes that end them.
    fn add_steps(&mut self, steps: &[Step], entry: &BTreeSet<usize>) -> BTreeSet<usize> {
        // The nodes that each step stands for. One on the host stands for those that it waits for.
        let (mut standing, mut ends) = (Vec::<BTreeSet<usize>>::new(), entry.clone());
        for Step { action, after } in steps {
            let earlier = after.iter().flat_map(|&step| &standing[step as usize]).copied().collect();
            let earlier = if after.is_empty() { entry.clone() } else { earlier };
            let own = self.add_action(action, &earlier);
            if own != earlier {
                ends.retain(|node| !earlier.contains(node));
                ends.extend(&own);
            }
            standing.push(own);
        }
        ends
    }

    fn add_action(&mut self, action: &Action, earlier: &BTreeSet<usize>) -> BTreeSet<usize> {
        let (node, launch) = (self.labels.len(), self.nodes_of_launches.len());
        let (label, lists) = match action {
            Action::Require { .. } | Action::Define { .. } => return earlier.clone(),
            Action::Launch(plan::Launch { about, .. }) => {
                self.nodes_of_launches.push(node);
                (format!("{launch}: {}\n{}", text::name(&about.title), text::some_names(&about.sources)), vec![])
            }
            Action::Copy { .. } => ("copy".into(), vec![]),
            Action::ReadBack { .. } => ("read back".into(), vec![]),
            Action::If { then, otherwise, .. } => ("branch".into(), vec![then, otherwise]),
            Action::While { body, .. } => ("loop".into(), vec![body]),
        };
        self.labels.push(label);
        self.edges.extend(earlier.iter().map(|&from| (from, node)));
        let own = BTreeSet::from([node]);
        if lists.is_empty() { own } else { lists.into_iter().flat_map(|steps| self.add_steps(steps, &own)).collect() }
    }
}

fn id<'a>(name: String) -> Id<'a> {
    Id::new(name).expect("a word and a number make an identifier")
}

impl<'a> Labeller<'a, usize, Edge, usize> for Drawing<'_> {
    fn graph_id(&'a self) -> Id<'a> {
        id("schedule".into())
    }

    fn node_id(&'a self, node: &usize) -> Id<'a> {
        id(format!("step_{node}"))
    }

    fn node_shape(&'a self, _: &usize) -> Option<LabelText<'a>> {
        Some(LabelText::label("box"))
    }

    fn node_label(&'a self, node: &usize) -> LabelText<'a> {
        // Graphviz reads entities even in plain labels.
        LabelText::label(self.labels[*node].replace('&', "&amp;"))
    }

    fn subgraph_id(&'a self, stage: &usize) -> Option<Id<'a>> {
        Some(id(format!("cluster_{stage}")))
    }

    fn subgraph_label(&'a self, stage: &usize) -> LabelText<'a> {
        LabelText::label(format!("stage {stage}"))
    }
}

impl<'a> GraphWalk<'a, usize, Edge, usize> for Drawing<'_> {
    fn nodes(&'a self) -> Nodes<'a, usize> {
        (0..self.labels.len()).collect()
    }

    fn edges(&'a self) -> Edges<'a, Edge> {
        self.edges[..].into()
    }

    fn source(&'a self, edge: &Edge) -> usize {
        edge.0
    }

    fn target(&'a self, edge: &Edge) -> usize {
        edge.1
    }

    fn subgraphs(&'a self) -> Subgraphs<'a, usize> {
        (0..self.plan.stages.list.len()).collect()
    }

    fn subgraph_nodes(&'a self, stage: &usize) -> Nodes<'a, usize> {
        self.plan.stages.list[*stage].launches().map(|launch| self.nodes_of_launches[launch as usize]).collect()
    }
}
