//! A row as 23-bit integers with a scale for each block, cut into three signed bytes.
//!
//! That is as precise as the sums of floats would be, and three byte dot products take fewer instructions than converting
//! the codes does. A *plane* is the codes at one place in each byte of a word.

use super::{FEW_ROWS, Weights};
use crate::cpu::tile::Tile;
use crate::maths::{self, convert};
use graph::Binary;
use kernel::Ty;
use tensor::{DType, Expr};

const LIMBS: i64 = 3;
/// What a block's largest element becomes.
const LARGEST: f64 = 4_194_000.0;
/// Keeps a scale and its reciprocal normal.
const LEAST_SIZE: f64 = 1e-30;
/// Added, and then flipped, these make the low bytes signed.
const SIGN_BITS: i64 = 0x8080;

impl Weights<'_> {
    pub(super) fn suits_limbs(&self) -> bool {
        let lanes = self.core.lane_count(DType::F32);
        self.core.cpu.byte_dots == Some(DType::U8)
            && self.panels.lanes.count == lanes
            && lanes as i64 >= self.per_word()
    }

    pub(super) fn stream_limbs(&self, panels: &(Expr, Expr)) {
        let (k, planes, lanes) = (self.core.k, 8 / self.bits, self.panels.lanes.count);
        let limbs = k.scratch(DType::I8, LIMBS * FEW_ROWS * self.depth);
        let scales = k.scratch(DType::F32, FEW_ROWS * self.depth / self.size);
        let address = |limb: i64, step: Expr| step + limb * FEW_ROWS * self.depth;
        let by_planes = |lane: usize| {
            let (per_word, planes) = (self.per_word() as usize, planes as usize);
            lane / per_word * per_word + lane % 4 * planes + lane % per_word / 4
        };
        let totals = self.copy_rows(&|number, vectors| {
            let floor = vectors[0].like(LEAST_SIZE);
            let sizes = vectors.iter().fold(floor, |most, x| maths::binary(k, Binary::Max, &most, &maths::abs(x)));
            let scale = k.keep(maths::across_lanes(k, Binary::Max, &sizes) * (1.0 / LARGEST));
            let factor = k.keep(scale.like(1.0) / &scale);
            k.store(scales, number, scale);
            for (first, x) in (0..).step_by(lanes).zip(vectors) {
                let whole = convert::round_small(&k.keep(x.shuffle(x, (0..lanes).map(by_planes)) * &factor));
                let bytes = k.keep((whole + SIGN_BITS) ^ SIGN_BITS);
                for limb in 0..LIMBS {
                    let own = (&bytes >> (8 * limb)).cast(DType::I8);
                    k.store(limbs, address(limb, number * self.size + first as i64), own);
                }
            }
        });
        let mask = ((1_i64 << self.bits) - 1) * 0x0101_0101;
        self.stream_with(panels, totals, &|panel, block, number| {
            let parts = Tile::zeroed(k, Ty::new(DType::I32, lanes), LIMBS as usize, self.panels.vectors);
            self.for_words(panel, block, &|step, words| {
                for plane in 0..planes {
                    let codes = self.each_vector(|at| k.keep(&words[at] >> (self.bits * plane) & mask));
                    for (limb, sums) in (0..).zip(&parts.sums) {
                        let at = address(limb, (number - block) * self.size + step + 4 * plane);
                        let x = k.keep(k.load(limbs, at, 4).bitcast(DType::I32).splat(lanes)).bitcast(DType::I8);
                        for (codes, sum) in codes.iter().zip(sums) {
                            k.set(sum, codes.bitcast(DType::U8).add_dot_products(&x, sum));
                        }
                    }
                }
            });
            let scale = k.load(scales, number, 1);
            self.each_vector(|vector| {
                let high_first = parts.sums.iter().rev().map(|sums| sums[vector].cast(DType::F32));
                high_first.reduce(|sum, limb| sum.fma(256.0, limb)).map(|sum| sum * &scale).into_iter().collect()
            })
        });
    }
}
