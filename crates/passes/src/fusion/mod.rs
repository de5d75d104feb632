//! Decides which values get memory. Every other value is computed inside the kernels that use it.
//!
//! A kernel makes one stored value. It holds at most one anchor, an operator that needs a template, followed by that
//! anchor's epilogue. Views cost nothing and are always inlined; other operators are inlined unless that would compute
//! their elements more than once.

mod boundary;
mod epilogue;
mod operands;
mod questions;

use crate::pattern::samples_pixels;
pub use boundary::{Boundary, Cause};
pub use epilogue::Anchored;
use graph::{Graph, Op, Value};
use questions::{
    clamps_shared_value, expands, interpolates_raggedly, lies_in_rows, read_behind_views, reads_much, reads_other_row,
    widens_halves,
};
use std::collections::HashMap;
use tensor::Expr;

/// Bounds the size of one kernel, and the recursion that generates it.
const MAX_DEPTH: u32 = 40;
/// A wider concatenation is never inlined, which bounds the size of a kernel too.
pub const MOST_PARTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Inlined,
    /// Evaluated at build time.
    Constant,
    /// Provided by the caller, by control flow or by a primitive.
    External,
    /// Made by a kernel.
    Computed,
    /// A concatenation whose parts are written into its memory.
    Assembled,
}

/// Where a value lies within the concatenation that houses it.
#[derive(Clone, Debug)]
pub struct Housing {
    pub concat: Value,
    pub axis: usize,
    pub start: Expr,
}

pub struct Fusion {
    roles: Vec<Role>,
    constant: Vec<bool>,
    anchored: HashMap<Value, Anchored>,
    housing: HashMap<Value, Housing>,
    overwriters: HashMap<Value, Value>,
    boundaries: HashMap<Value, Boundary>,
}

/// What an anchor's template can do to an operand as it reads it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// It reads each element about once, and can compute it.
    Computed,
    /// It reads an element several times, but can afford to clamp it each time.
    Clamped,
    /// It follows views, and computes nothing.
    Viewed,
    /// It multiplies narrow codes themselves, and computes only what lies between them and it.
    Bytes,
    /// It follows only views that leave the elements of a row beside each other.
    InRows,
    /// It follows no view: the operand lies in memory just as it is shaped.
    Stored,
}

/// How an anchor reads the operand at this position.
pub type Reads<'a> = &'a dyn Fn(&Graph, Value, usize) -> Reading;

/// How the kernels decided so far would evaluate a value.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Unused,
    /// Each element once. Uses with the same `path` read it at the same index.
    Once {
        path: usize,
        depth: u32,
    },
    /// Each element once along each of several paths.
    Shared,
    /// Repeatedly, but only where a clamp would cost little.
    Clamping,
    /// Repeatedly, but only as the bytes that it is cast from.
    AsBytes,
    Repeated,
}

impl Reach {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unused, reach) | (reach, Self::Unused) => reach,
            (Self::Once { path, depth }, Self::Once { path: same, depth: other }) if path == same => {
                Self::Once { path, depth: depth.max(other) }
            }
            (Self::Once { .. } | Self::Shared, Self::Once { .. } | Self::Shared) => Self::Shared,
            (Self::Clamping, Self::Clamping | Self::Once { .. }) | (Self::Once { .. }, Self::Clamping) => {
                Self::Clamping
            }
            (Self::AsBytes, Self::AsBytes | Self::Once { .. }) | (Self::Once { .. }, Self::AsBytes) => Self::AsBytes,
            _ => Self::Repeated,
        }
    }
}

pub fn is_anchor(op: &Op) -> bool {
    epilogue::takes_epilogue(op)
        || matches!(op, Op::Scan(_) | Op::ArgSort { .. } | Op::Primitive(_) | Op::Scatter { .. })
}

fn binds_symbols(op: &Op) -> bool {
    matches!(op, Op::Bind(_) | Op::If { .. } | Op::While { .. } | Op::Result(_))
}

impl Fusion {
    pub fn new(graph: &Graph, reads: Reads) -> Self {
        Self::within(graph, reads, None)
    }

    /// No kernel reads more than `most_operands` stored values, unless one operator alone does.
    pub fn within(graph: &Graph, reads: Reads, most_operands: Option<usize>) -> Self {
        // Values that must lie densely in memory of their own.
        let mut exported = vec![false; graph.values().len()];
        let controlled = graph.values().filter(|&value| binds_symbols(graph.op(value)));
        let outputs = graph.outputs().iter().map(|port| port.value);
        let controls =
            controlled.flat_map(|value| graph.operands(value).to_vec()).map(|value| (value, Cause::Controls));
        let mut causes: Vec<_> = controls.chain(outputs.map(|value| (value, Cause::Output))).collect();
        let exchanges = graph.values().filter(|&value| graph.op(value).is_exchange());
        causes.extend(exchanges.flat_map(|value| [value, graph.operands(value)[0]]).map(|x| (x, Cause::Exchanged)));
        causes.iter().for_each(|(value, _)| exported[value.index()] = true);
        loop {
            let mut fusion = Self::exporting(graph, reads, &exported);
            let mut cuts = most_operands.map_or(Vec::new(), |most| operands::cuts(graph, &fusion, most));
            cuts.retain(|cut| !std::mem::replace(&mut exported[cut.index()], true));
            if cuts.is_empty() {
                // A primitive's results are its operands' users, and it ends there in any case.
                causes.retain(|(value, _)| !graph.op(*value).has_results());
                fusion
                    .boundaries
                    .extend(causes.into_iter().map(|(value, cause)| (value, Boundary { cause, declined: None })));
                return fusion;
            }
            causes.extend(cuts.into_iter().map(|cut| (cut, Cause::BufferLimit)));
        }
    }

    fn exporting(graph: &Graph, reads: Reads, exported: &[bool]) -> Self {
        let constant = graph::constant_values(graph);
        let anchored = epilogue::grow_all(graph, &constant, exported);
        let (roles, housing, overwriters) = (vec![Role::Inlined; constant.len()], HashMap::new(), HashMap::new());
        let mut fusion = Self { roles, constant, anchored, housing, overwriters, boundaries: HashMap::new() };
        fusion.mark_constants(graph, exported);
        fusion.assign_roles(graph, exported, reads);
        fusion.find_overwriters(graph, exported);
        fusion
    }

    fn find_overwriters(&mut self, graph: &Graph, exported: &[bool]) {
        let users = graph.users();
        for scatter in graph.values().filter(|&value| matches!(graph.op(value), Op::Scatter { .. })) {
            let data = graph.operands(scatter)[0];
            let has_memory = !matches!(self.role(data), Role::Inlined | Role::Constant);
            // No later scatter overwrites an exported result, and with it those other rows.
            let is_spared = |user: Value| exported[scatter.index()] && reads_other_row(graph, user, scatter);
            let mut readers = users[data.index()].iter().filter(|&&user| !is_spared(user));
            let is_alone = readers.nth(1).is_none() && !graph.operands(scatter)[1..].contains(&data);
            if has_memory && is_alone && !exported[data.index()] && self.housing(scatter).is_none() {
                self.overwriters.insert(data, scatter);
            }
        }
    }

    /// Broadcasts of constants stay inlined, so that they never take the memory of their full shape.
    fn mark_constants(&mut self, graph: &Graph, exported: &[bool]) {
        for value in graph.values().filter(|value| self.constant[value.index()]) {
            let stays_small = match graph.op(value) {
                Op::View(_) | Op::Reshape => {
                    expands(graph, value) || self.roles[graph.operands(value)[0].index()] == Role::Inlined
                }
                _ => graph.as_scalar(value).is_some() || graph.compares_positions(value),
            };
            if !stays_small || exported[value.index()] {
                self.roles[value.index()] = Role::Constant;
            }
        }
    }

    fn assign_roles(&mut self, graph: &Graph, exported: &[bool], reads: Reads) {
        let mut reach = vec![Reach::Unused; exported.len()];
        let mut in_epilogue = vec![false; exported.len()];
        for value in self.anchored.values().flat_map(|anchored| anchored.members()) {
            in_epilogue[value.index()] = true;
        }
        let (users, mut copied) = (graph.users(), vec![false; exported.len()]);
        let bindings: Vec<_> = graph.values().filter(|&value| binds_symbols(graph.op(value))).collect();
        for value in graph.values().rev() {
            let (at, op) = (value.index(), graph.op(value));
            if self.constant[at] {
                continue;
            }
            let demanded =
                exported[at] || copied[at] || self.housing.contains_key(&value) || self.anchored.contains_key(&value);
            let too_deep = matches!(reach[at], Reach::Once { depth, .. } if depth > MAX_DEPTH);
            let repeats = match reach[at] {
                Reach::Clamping => !clamps_shared_value(graph, value, &users),
                Reach::Shared => !widens_halves(graph, value),
                other => other == Reach::Repeated,
            };
            let stored = demanded || too_deep || repeats && !in_epilogue[at];
            let has_kernel = |part: &Value| {
                self.anchored.contains_key(part)
                    || matches!(graph.op(*part), Op::Concat(_))
                    || interpolates_raggedly(graph, *part)
            };
            self.roles[at] = match op {
                Op::Input(_) => Role::External,
                _ if binds_symbols(op) => Role::External,
                Op::Concat(_)
                    if stored
                        || graph.operands(value).len() > MOST_PARTS
                        || graph.operands(value).iter().any(has_kernel) =>
                {
                    Role::Assembled
                }
                Op::View(_) | Op::Reshape | Op::Iota(_) | Op::Symbolic(_) if !demanded && !too_deep => Role::Inlined,
                _ if !demanded && graph.compares_positions(value) => Role::Inlined,
                _ if stored => Role::Computed,
                _ => Role::Inlined,
            };
            if self.roles[at] == Role::Computed {
                let (first, is_shared) = read_behind_views(graph, value, &users);
                let before_reader = |cause| Boundary { cause, declined: first };
                let boundary = match self.anchored.get(&value) {
                    _ if self.housing.contains_key(&value) => before_reader(Cause::Concatenated),
                    Some(anchored) => anchored.end,
                    None if copied[at] => before_reader(Cause::ReadFromMemory),
                    None if too_deep => before_reader(Cause::TooLong),
                    None if is_shared => Boundary { cause: Cause::Shared, declined: None },
                    None => before_reader(Cause::ReadRepeatedly),
                };
                self.boundaries.insert(value, boundary);
            }
            if self.roles[at] == Role::Assembled {
                let last_binding = bindings[..bindings.partition_point(|&binding| binding < value)].last();
                self.house_parts(graph, value, |part| !exported[part.index()] && Some(&part) > last_binding);
            }
            if graph.compares_positions(value) {
                continue;
            }
            let own = if self.roles[at] == Role::Inlined { reach[at] } else { Reach::Once { path: at, depth: 0 } };
            for (position, &operand) in graph.operands(value).iter().enumerate() {
                let same_index = op.is_elementwise()
                    || matches!(op, Op::Primitive(_))
                    || matches!(op, Op::Gather(_)) && position > 0;
                let reading = match op {
                    _ if is_anchor(op) => reads(graph, value, position),
                    Op::Gather(at) if position == 0 && samples_pixels(at) && reads_much(graph, value) => {
                        Reading::InRows
                    }
                    _ => Reading::Computed,
                };
                copied[operand.index()] |=
                    reading == Reading::Stored || reading == Reading::InRows && !lies_in_rows(graph, operand);
                let repeats = match op {
                    Op::View(_) => expands(graph, value),
                    Op::Gather(_) => position == 0,
                    _ => matches!(reading, Reading::Viewed | Reading::InRows),
                };
                let passed = match own {
                    Reach::AsBytes if *op == Op::Cast => Reach::Repeated,
                    Reach::AsBytes => Reach::AsBytes,
                    _ if reading == Reading::Bytes => Reach::AsBytes,
                    _ if repeats => Reach::Repeated,
                    _ if reading == Reading::Clamped => Reach::Clamping,
                    Reach::Once { path, depth } if same_index => Reach::Once { path, depth: depth + 1 },
                    Reach::Once { depth, .. } => {
                        Reach::Once { path: at + (position + 1) * exported.len(), depth: depth + 1 }
                    }
                    other => other,
                };
                reach[operand.index()] = reach[operand.index()].join(passed);
            }
        }
    }

    /// A part cannot be housed before the concatenation's size is known, hence `movable`.
    fn house_parts(&mut self, graph: &Graph, concat: Value, movable: impl Fn(Value) -> bool) {
        for (part, housing) in Housing::of_parts(graph, concat) {
            if movable(part) && !self.constant[part.index()] && !matches!(graph.op(part), Op::Input(_)) {
                self.housing.entry(part).or_insert(housing);
            }
        }
    }

    pub fn role(&self, value: Value) -> Role {
        self.roles[value.index()]
    }

    /// Whether the value is known at build time, whatever its role.
    pub fn is_constant(&self, value: Value) -> bool {
        self.constant[value.index()]
    }

    /// The anchor and epilogue that end in a computed value.
    pub fn anchored(&self, value: Value) -> Option<&Anchored> {
        self.anchored.get(&value)
    }

    /// Why a computed value has a kernel of its own.
    pub fn boundary(&self, value: Value) -> Option<Boundary> {
        self.boundaries.get(&value).copied()
    }

    /// Takes the memory from a value with an anchor. The one kernel that reads it must then make it too.
    pub fn nest(&mut self, value: Value) {
        self.roles[value.index()] = Role::Inlined;
    }

    pub fn is_nested(&self, value: Value) -> bool {
        self.role(value) == Role::Inlined && self.anchored.contains_key(&value)
    }

    /// The scatter that changes no element of a stored value that anything else reads, and so may update it in place.
    pub fn overwriter(&self, data: Value) -> Option<Value> {
        self.overwriters.get(&data).copied()
    }

    pub fn housing(&self, value: Value) -> Option<&Housing> {
        self.housing.get(&value)
    }
}

impl Housing {
    /// Each operand of a concatenation, with its place in it.
    pub fn of_parts(graph: &Graph, concat: Value) -> Vec<(Value, Self)> {
        let &Op::Concat(axis) = graph.op(concat) else { return Vec::new() };
        let mut end = Expr::ZERO;
        let place = |&part: &Value| {
            let start = end.clone();
            end = &start + &graph.shape(part)[axis];
            (part, Self { concat, axis, start })
        };
        graph.operands(concat).iter().map(place).collect()
    }
}
