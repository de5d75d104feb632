//! Pools, and convolutions that are depthwise or in narrow groups: vectors run along the channels, and a tile along the last spatial axis.

use super::{CHAINS, Core, ceil_div, share, tasks_for};
use crate::fused::Summary;
use crate::sliding::Sliding;
use graph::WindowAxis;
use kernel::{Lanes, Mutable, Ty, Val};
use tensor::{Expr, Result, shape};

/// Up to this many taps of a line keep their weights in registers.
const MAX_UNROLLED_TAPS: i64 = 7;
/// More tiles than this at one edge share code that tests each position.
const MAX_EDGE_TILES: i64 = 2;
/// The fewest outputs in a piece of a line.
const LEAST_PIECE: i64 = 64;

pub(super) struct Lines<'a> {
    core: &'a Core<'a>,
    sliding: &'a Sliding<'a>,
    tile: i64,
}

pub(super) fn generate(core: &Core, sliding: &Sliding) -> Result<Summary> {
    let Sliding { result, dtype, .. } = *sliding;
    let (line, channels, last, taps) = (sliding.line(), sliding.channels(), sliding.outer().len(), sliding.taps());
    let tiles = Lines::new(core, sliding);
    let vectors = channels.ceil_div(core.lanes_within(dtype, channels));
    // With few lines, the channels are cut into blocks as well.
    let lines = shape::element_count(&result[..=last]).usual().max(1);
    let blocks =
        vectors.as_const().map_or(1, |count| (1..=(32 / lines).min(count / 8)).rfind(|n| count % n == 0).unwrap_or(1));
    let block_vectors = vectors.floor_div(blocks);
    let cycles = (&line.outputs * &block_vectors * (taps * sliding.members as i64 + 4)).usual() / 2;
    // And then a long line, as of a sound, into pieces.
    let pieces = (tasks_for(cycles * lines * blocks) / (lines * blocks)).min(line.outputs.usual() / LEAST_PIECE).max(1);
    core.parallel(&[&result[..=last], &[pieces.into(), blocks.into()]].concat(), cycles / pieces, &|index| {
        let index: Vec<_> = index.iter().map(|at| core.k.keep_index(at.clone())).collect();
        let piece = (pieces > 1).then_some((&index[last + 1], pieces));
        tiles.line(&index[..=last], piece, &(&index[last + 2] * &block_vectors), &block_vectors);
    })?;
    Ok(sliding.summary())
}

/// The outputs in a tile: as many as the registers hold, with little overlap at the end of a line.
fn tile_width(core: &Core, line: &WindowAxis) -> i64 {
    let most = (core.cpu.vector_registers as i64 - 2 - line.size.min(MAX_UNROLLED_TAPS)).min(8);
    line.outputs.as_const().map_or(4, |outputs| ceil_div(outputs.max(1), ceil_div(outputs.max(1), most)))
}

impl<'a> Lines<'a> {
    pub fn new(core: &'a Core<'a>, sliding: &'a Sliding<'a>) -> Self {
        Self { core, sliding, tile: tile_width(core, sliding.line()) }
    }

    /// One line of outputs, or one `piece` of so many, for a run of vectors of channels. `index` holds the image and
    /// the outer spatial positions.
    pub fn line(&self, index: &[Expr], piece: Option<(&Expr, i64)>, first_vector: &Expr, vectors: &Expr) {
        let (k, line) = (self.core.k, self.sliding.line());
        let size = &self.core.graph.shape(self.sliding.input)[index.len()];
        let lanes = Lanes::new(k, self.core.lanes_within(self.sliding.dtype, self.sliding.channels()));
        let tile = |first: Expr, inside: bool| {
            k.repeat(vectors, |vector| {
                let (lanes, channel) = lanes.overlapping(&(first_vector + vector), self.sliding.channels());
                self.tile(index, &first, inside, &lanes, &channel);
            });
        };
        let count = line.outputs.ceil_div(self.tile);
        let first_output = |number: &Expr| (number * self.tile).at_most((&line.outputs - self.tile).at_least(0));
        // The tiles in `start..end` are whole, and all their taps lie inside the input.
        let start = line.before.ceil_div(self.tile * line.stride).at_least(0).at_most(&count);
        let inner_outputs = ((size + &line.before - line.span()).floor_div(line.stride) + 1).at_most(&line.outputs);
        let end = inner_outputs.floor_div(self.tile).at_least(&start);
        let (first_tile, end_tile) =
            piece.map_or((Expr::ZERO, count.clone()), |(piece, pieces)| share(k, &count, &pieces.into(), piece));
        match (start.as_const(), (&count - &end).as_const(), end.as_const()) {
            (Some(left @ ..=MAX_EDGE_TILES), Some(right @ ..=MAX_EDGE_TILES), Some(end)) if piece.is_none() => {
                (0..left).for_each(|number| tile(first_output(&number.into()), false));
                k.range(left, end, |number| tile(number * self.tile, true));
                (end..end + right).for_each(|number| tile(first_output(&number.into()), false));
            }
            _ => k.range(first_tile, end_tile, |number| {
                let first = k.keep_index(first_output(&number));
                let inside = Val::index_below(start - 1, &number) & Val::index_below(&number, end);
                k.branch(inside, || tile(first.clone(), true), || tile(first.clone(), false));
            }),
        }
    }

    fn tile(&self, index: &[Expr], first: &Expr, inside: bool, lanes: &Lanes, channel: &Expr) {
        let k = self.core.k;
        let ty = Ty::new(self.sliding.dtype.computed_as(), lanes.count);
        let sums: Vec<_> = (0..self.tile)
            .map(|_| k.mutable(Val::constant(ty, self.sliding.reduction.identity(self.sliding.dtype))))
            .collect();
        let unrolled = if self.sliding.line().size <= MAX_UNROLLED_TAPS { self.sliding.line().size } else { 1 };
        let looped = self.sliding.outer().iter().map(|axis| axis.size).chain([self.sliding.line().size / unrolled]);
        k.nest(&looped.map(Expr::from).collect::<Vec<_>>(), &|taps| {
            let pixel = self.sliding.input_line(index, taps);
            k.when(self.sliding.has_line(self.core.graph, &pixel), || {
                let taps = Taps { pixel, taps, unrolled, first, inside };
                (0..self.sliding.members).for_each(|member| self.accumulate(&sums, &taps, member, lanes, channel));
            });
        });
        let finish = |&(offset, sum): &(usize, &Mutable)| {
            let output = first + offset;
            let exists =
                if inside { Val::boolean(true) } else { Val::index_below(&output, &self.sliding.line().outputs) };
            k.when(exists, || {
                self.core.site.store(&[index, &[output, channel.clone()]].concat(), lanes, Val::clone(sum))
            });
        };
        let numbered: Vec<_> = sums.iter().enumerate().collect();
        numbered.chunks(CHAINS as usize).for_each(|some| k.interleave(some, finish));
    }

    /// Loads each input position of a line once, and adds it to every output that it reaches. Each lane takes this
    /// `member` of its group.
    fn accumulate(&self, sums: &[Mutable], taps: &Taps, member: usize, lanes: &Lanes, channel: &Expr) {
        let (site, k, line) = (self.core.site, self.core.k, self.sliding.line());
        let input = self.core.graph.shape(self.sliding.input);
        let (outer_taps, first_tap) =
            (&taps.taps[..self.sliding.outer().len()], &taps.taps[self.sliding.outer().len()]);
        let weight = |weights, tap| {
            site.load(weights, &[outer_taps, &[first_tap + tap, member.into(), channel.clone()]].concat(), lanes)
        };
        let weights: Vec<_> =
            (0..taps.unrolled).map(|tap| self.sliding.weights.map(|weights| weight(weights, tap))).collect();
        for (offset, readers) in self.sliding.readers(self.tile, taps.unrolled) {
            let position = line.position(taps.first, first_tap) + offset;
            let within =
                if taps.inside { Val::boolean(true) } else { Val::index_within(&position, &input[taps.pixel.len()]) };
            k.when(within, || {
                let members = self.sliding.load_members(k, channel, lanes, |channel| {
                    site.load(
                        self.sliding.input,
                        &[&taps.pixel[..], &[position.clone(), channel.clone()]].concat(),
                        lanes,
                    )
                });
                for (output, tap) in readers {
                    self.sliding.accumulate(k, &sums[output], &members[member], weights[tap].as_ref());
                }
            });
        }
    }
}

/// A run of taps along one input line, for one tile.
struct Taps<'a> {
    /// The image and the outer spatial positions in the input.
    pixel: Vec<Expr>,
    /// The outer taps, then the first tap of the run.
    taps: &'a [Expr],
    unrolled: i64,
    /// The tile's first output.
    first: &'a Expr,
    /// Whether every position is known to lie in the input.
    inside: bool,
}
