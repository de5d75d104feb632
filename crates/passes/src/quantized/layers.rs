//! Quantises chosen layers of an optimised float graph.

use super::coded::{Coded, filled, quantize};
use super::products::Product;
use crate::fusion::{Fusion, Reading};
use crate::rebuild::Rebuild;
use graph::{Binary, Builder, Graph, Node, Op, Reduction, Type, Unary, Value};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use tensor::{DType, Result, Tensor, shape};

/// The longest that a row of codes, or a column of weights, is as a vector. Their product then fits an `i32`.
const LONGEST_VECTOR: f64 = 32_767.0;
const LONGEST_PRODUCT: f64 = 60_000.0 * LONGEST_VECTOR;
/// Stands in for the squares that underflow.
const LEAST_SQUARE: f64 = 1e-30;

/// What a layer multiplies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    /// What the rest of the graph computes in.
    #[default]
    Plain,
    Half,
    /// 16-bit integers, scaled at run time by each row's length so that no sum can overflow.
    Shorts,
    /// 8-bit integers, with the activations' ranges taken from samples.
    Bytes,
    /// `bf16`, the one level of attention.
    Brain,
}

/// How a layer is to be computed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Coding {
    level: Level,
    /// The least and greatest value of its input, and of each of its other stored values.
    ranges: Vec<[f64; 2]>,
}

/// A product with constant float weights, or attention.
pub struct Layer {
    pub name: Arc<str>,
    pub dtype: DType,
    pub flops: i64,
    /// The first layer with the same name, or with the same rows. Such layers share kernels, and so a level.
    pub kin: usize,
    pub has_weights: bool,
    product: Value,
    /// A convolution's input is quantised for all its readers, and so is stored only once.
    is_shared: bool,
    input: Value,
    /// What else is stored as codes: the input of a pool before it, and a result that waits for a later epilogue.
    others: Vec<Value>,
}

impl Layer {
    fn of_attention(g: &Graph, product: Value) -> Option<Self> {
        let (Op::Attention(_), &[input, keys, ..]) = (g.op(product), g.operands(product)) else { return None };
        let steps = g.ty(product).element_count() + g.ty(input).element_count();
        let flops = (steps * &g.shape(keys)[g.rank(keys) - 2] * 2).usual();
        let (name, dtype, others) = (g.node(product).source.clone(), g.dtype(product), Vec::new());
        let layer = Self { name, dtype, flops, kin: 0, has_weights: false, product, is_shared: false, input, others };
        (dtype == DType::F32 && flops > 0).then_some(layer)
    }

    /// The level, if this layer can take it.
    pub fn at(&self, level: Level) -> Level {
        if self.has_weights == (level == Level::Brain) { Level::Plain } else { level }
    }
}

/// What samples have shown of a value.
#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    pub least: f64,
    pub most: f64,
    pub mean_square: f64,
}

pub struct Layers {
    pub graph: Graph,
    pub list: Vec<Layer>,
    observed: Vec<Value>,
    statistics: HashMap<Value, Statistics>,
    samples: usize,
}

impl Layers {
    pub fn new(graph: Graph) -> Self {
        let (g, users) = (&graph, graph.users());
        let fusion = Fusion::new(g, &|_, _, _| Reading::Computed);
        let waits = |x: &Value| {
            !users[x.index()].is_empty() && users[x.index()].iter().all(|&user| g.op(user).is_elementwise())
        };
        let results: HashMap<_, _> =
            g.values().filter(waits).filter_map(|x| Some((fusion.anchored(x)?.anchor, x))).collect();
        let is_float = |x: Value| matches!(g.dtype(x), DType::F32 | DType::F16 | DType::BF16);
        let layer = |product: Value| {
            let (own, &[input, weights]) = (Product::of(g, product)?, g.operands(product)) else { return None };
            let is_empty = [product, input].iter().any(|&x| g.ty(x).element_count().usual() == 0);
            let has_weights = fusion.is_constant(g.behind_views(weights)) && !fusion.is_constant(g.behind_views(input));
            let depth: i64 =
                own.summed_axes(1).into_iter().map(|axis| g.shape(weights)[axis].as_const()).product::<Option<_>>()?;
            let is_shared = *g.op(product) != Op::MatMul;
            let pooled =
                matches!(g.op(input), Op::Pool { reduction: Reduction::Max, .. }).then(|| g.operands(input)[0]);
            let others = pooled
                .into_iter()
                .chain(results.get(&product).copied())
                .filter(|&x| is_shared && is_float(x))
                .collect();
            let (name, flops) =
                (g.node(product).source.clone(), g.ty(product).element_count().usual().saturating_mul(2 * depth));
            (is_float(product) && has_weights && !is_empty).then_some(Layer {
                name,
                dtype: g.dtype(product),
                flops,
                kin: 0,
                has_weights,
                product,
                is_shared,
                input,
                others,
            })
        };
        let mut list: Vec<_> = g.values().filter_map(|x| layer(x).or_else(|| Layer::of_attention(g, x))).collect();
        let (mut by_name, mut by_rows) = (HashMap::new(), HashMap::new());
        for (position, layer) in list.iter_mut().enumerate() {
            let rows = (layer.input, layer.has_weights);
            let sibling = *by_rows.get(&rows).unwrap_or(&position);
            layer.kin = *by_name.entry(layer.name.clone()).or_insert(sibling);
            by_rows.entry(rows).or_insert(layer.kin);
        }
        let observed: BTreeSet<_> =
            list.iter().flat_map(|layer| layer.others.iter().chain([&layer.input])).copied().collect();
        Self { observed: observed.into_iter().collect(), graph, list, statistics: HashMap::new(), samples: 0 }
    }

    /// A graph with the same inputs, whose one output is for [`Self::observe`].
    pub fn probe(&self) -> Result<Graph> {
        let mut rebuild = Rebuild::new(&self.graph);
        for value in self.graph.values() {
            if !rebuild.is_set(value) {
                rebuild.copy(value, &|subgraph| Ok(subgraph.clone()))?;
            }
        }
        let mut figures = Vec::new();
        for &value in &self.observed {
            let (x, g) = (rebuild.get(value), &mut rebuild.new);
            let (x, axes) = (g.cast(x, DType::F32)?, Vec::from_iter(0..g.rank(x)));
            let count = g
                .symbolic(&[], vec![g.ty(x).element_count().at_least(1)])
                .and_then(|count| g.cast(count, DType::F32))?;
            let shares = g.mul(x, x).and_then(|squares| g.div(squares, count))?;
            for (reduction, x) in [(Reduction::Min, x), (Reduction::Max, x), (Reduction::Sum, shares)] {
                figures.push(g.reduce(reduction, x, &axes).and_then(|figure| g.reshape(figure, &[1.into()]))?);
            }
        }
        let figures = rebuild.new.concat(&figures, 0)?;
        rebuild.new.output("figures", figures);
        Ok(rebuild.new.finish())
    }

    /// Takes the probe's output for one more sample. Gives the name of a node whose values were not finite, if any.
    pub fn observe(&mut self, figures: &Tensor) -> Option<Arc<str>> {
        let figures: Vec<_> = figures.scalars().map(|figure| figure.as_f64()).collect();
        self.samples += 1;
        for (&value, figures) in self.observed.iter().zip(figures.chunks(3)) {
            if !figures[2].is_finite() {
                return Some(self.graph.node(value).source.clone());
            }
            let known = self.statistics.entry(value).or_insert(Statistics { least: 0.0, most: 0.0, mean_square: 0.0 });
            (known.least, known.most) = (known.least.min(figures[0]), known.most.max(figures[1]));
            known.mean_square += (figures[2] - known.mean_square) / self.samples as f64;
        }
        None
    }

    /// Of a layer's input, once a sample has been observed.
    pub fn statistics(&self, layer: &Layer) -> Statistics {
        self.statistics[&layer.input]
    }

    pub fn coding(&self, layer: &Layer, level: Level) -> Coding {
        // With the range of what it gives, a pool can work on the codes.
        let values =
            [&layer.input].into_iter().chain(&layer.others).map(|&value| self.statistics[&value.max(layer.input)]);
        Coding { level: layer.at(level), ranges: values.map(|seen| [seen.least, seen.most]).collect() }
    }

    /// The graph with a coding for each layer.
    pub fn lowered(&self, codings: &[Coding]) -> Result<Graph> {
        let (old, mut rebuild) = (&self.graph, Rebuild::new(&self.graph));
        let coded = || self.list.iter().zip(codings).filter(|(_, coding)| coding.level != Level::Plain);
        let layers: HashMap<_, _> = coded().map(|(layer, coding)| (layer.product, (layer, coding))).collect();
        let shared = coded().filter(|(layer, coding)| layer.is_shared && coding.level == Level::Bytes);
        let ranges = shared
            .flat_map(|(layer, coding)| [layer.input].into_iter().chain(layer.others.clone()).zip(&coding.ranges));
        let ranges: HashMap<_, _> = ranges.collect();
        let mut exact = Vec::new();
        for value in old.values() {
            rebuild.attribute_to(value);
            match layers.get(&value) {
                Some(&(layer, coding)) => {
                    let operands = rebuild.operands(value);
                    let result = match layer.has_weights {
                        true => self.lower(&mut rebuild.new, layer, coding, [operands[0], operands[1]])?,
                        false => narrow_attention(&mut rebuild.new, old.node(value), operands.to_vec())?,
                    };
                    let result = rebuild.new.cast(result, old.dtype(value))?;
                    rebuild.set(value, result);
                }
                _ if rebuild.is_set(value) => {}
                _ => drop(rebuild.copy(value, &|subgraph| Ok(subgraph.clone()))?),
            }
            if let Some(&&range) = ranges.get(&value) {
                let x = rebuild.get(value);
                exact.push((value, x));
                let rounded = through_bytes(&mut rebuild.new, x, range)?;
                rebuild.set(value, rounded);
            }
        }
        exact.into_iter().for_each(|(value, x)| rebuild.set(value, x));
        Ok(rebuild.finish())
    }

    fn lower(&self, g: &mut Builder, layer: &Layer, coding: &Coding, [left, right]: [Value; 2]) -> Result<Value> {
        let (product, level) = (Product::of(&self.graph, layer.product).expect("layers are products"), coding.level);
        if level == Level::Half {
            let operands = [g.cast(left, DType::F16)?, g.cast(right, DType::F16)?];
            return product.on(g, operands);
        }
        let (whole, axes) = (g.shape(right).to_vec(), product.summed_axes(1));
        let weights = product.own_weights(g, right).and_then(|weights| g.cast(weights, DType::F32))?;
        if level == Level::Bytes {
            let largest = g.unary(Unary::Abs, weights).and_then(|sizes| g.reduce(Reduction::Max, sizes, &axes))?;
            let scale = g.binary_with(Binary::Div, largest, 127.0)?;
            let weights = symmetric(g, weights, scale, DType::I8)?.value(g)?;
            let right = g.cast(weights, g.dtype(right)).and_then(|weights| g.broadcast(weights, &whole))?;
            let left = if layer.is_shared { left } else { through_bytes(g, left, coding.ranges[0])? };
            return product.on(g, [left, right]);
        }
        // A window reads several pixels, none of which is longer than the image's longest.
        let (left, last) = (g.cast(left, DType::F32)?, whole.len() - 1);
        let taps = if layer.is_shared { shape::element_count(&whole[..last - 1]).usual() } else { 1 };
        let mut squares = square_lengths(g, left, &[last])?;
        if layer.is_shared {
            squares = g.reduce(Reduction::Max, squares, &product.summed_axes(0))?;
        }
        let longest = (LONGEST_PRODUCT / LONGEST_VECTOR / (taps as f64).sqrt()).min(LONGEST_VECTOR);
        let weight_squares = square_lengths(g, weights, &axes)?;
        let mut to_shorts = |x: Value, squares: Value, longest: f64| {
            let length = g.binary_with(Binary::Add, squares, LEAST_SQUARE).and_then(|sum| g.unary(Unary::Sqrt, sum))?;
            let scale = g.binary_with(Binary::Div, length, longest)?;
            symmetric(g, x, scale, DType::I16)
        };
        let (left, right) = (to_shorts(left, squares, LONGEST_VECTOR)?, to_shorts(weights, weight_squares, longest)?);
        let weights = g.cast(right.codes, DType::I32)?;
        let operands = [g.cast(left.codes, DType::I32)?, g.broadcast(weights, &whole)?];
        let sums = product.on(g, operands).and_then(|sums| g.cast(sums, DType::F32))?;
        let scales = [product.spread(g, 0, left.scale)?, product.spread(g, 1, right.scale)?];
        scales.into_iter().try_fold(sums, |result, scale| g.mul(result, scale))
    }
}

/// A mask keeps its type.
fn narrow_attention(g: &mut Builder, node: &Node, mut operands: Vec<Value>) -> Result<Value> {
    for operand in &mut operands[..3] {
        *operand = g.cast(*operand, DType::BF16)?;
    }
    g.add_node(node.op.clone(), &operands, Type::new(DType::BF16, node.ty.shape.clone()))
}

fn square_lengths(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    g.mul(x, x).and_then(|squares| g.reduce(Reduction::Sum, squares, axes))
}

/// Where a scale is zero, so are the codes.
fn symmetric(g: &mut Builder, x: Value, scale: Value, to: DType) -> Result<Coded> {
    let (one, zero) = (filled(g, scale, 1.0)?, filled(g, scale, 0.0)?);
    let steps = g.div(one, scale).and_then(|factor| g.mul(x, factor))?;
    Ok(Coded { codes: quantize(g, steps, zero, to)?, zero, scale })
}

/// Rounds to 256 levels that span the range and include zero.
fn through_bytes(g: &mut Builder, x: Value, [least, most]: [f64; 2]) -> Result<Value> {
    let (dtype, step) = (g.dtype(x), f64::from(((most - least) / 255.0).max(1e-12) as f32));
    let (x, zero, scale) = (g.cast(x, DType::F32)?, filled(g, x, (-least / step).round())?, filled(g, x, step)?);
    let steps = g.binary_with(Binary::Mul, x, 1.0 / step)?;
    let codes = quantize(g, steps, zero, DType::U8)?;
    Coded { codes, zero, scale }.value(g).and_then(|rounded| g.cast(rounded, dtype))
}
