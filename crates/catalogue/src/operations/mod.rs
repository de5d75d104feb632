//! What each operation takes and computes.

mod attention;
mod complex;
mod conv;
mod gemm;
mod masked;
pub(crate) mod matrices;
mod reduce;
mod rows;

use crate::problem::Operation;

pub static OPERATIONS: [Operation; 16] = [
    gemm::GEMM,
    gemm::GROUPED,
    masked::SYRK,
    masked::SYR2K,
    masked::TRMM,
    masked::SYMM,
    conv::CONV2D,
    conv::CONV3D,
    attention::ATTENTION,
    reduce::REDUCE,
    rows::SEGMENTS,
    rows::SCAN,
    rows::SELECT,
    rows::SORT,
    rows::TOP,
    rows::HISTOGRAM,
];
