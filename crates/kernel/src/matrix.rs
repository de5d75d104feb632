//! A CPU's matrix unit, which keeps the sums of two bands of rows by [`Matrix::COLUMNS`] columns.

use crate::Array;
use std::fmt;
use tensor::{DType, Expr};

/// One use of the unit. All from a `Begin` to its `End` have the same sums and sizes.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    /// A private array of `[band, MOST_ROWS, COLUMNS]`. Only a `Store` makes its contents defined.
    pub sums: Array,
    /// Of each band.
    pub rows: Expr,
    /// The depth of one `Add`, in 32-bit words of factors.
    pub words: i64,
    pub action: MatrixAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MatrixAction {
    Begin,
    Clear,
    /// The left factors are `bf16` or `u8`, and the right ones `bf16` or `i8`. Those lie as `[word, column]` from `first` on.
    Add {
        left: Array,
        bands: [Expr; 2],
        row_stride: Expr,
        right: Array,
        first: Expr,
    },
    Store,
    End,
}

impl Matrix {
    pub const MOST_ROWS: i64 = 16;
    pub const MOST_WORDS: i64 = 16;
    pub const COLUMNS: i64 = 32;

    pub(crate) fn exprs(&self) -> Vec<&Expr> {
        match &self.action {
            MatrixAction::Add { bands: [upper, lower], row_stride, first, .. } => {
                vec![&self.rows, upper, lower, row_stride, first]
            }
            _ => vec![&self.rows],
        }
    }

    pub(crate) fn is_typed(&self) -> bool {
        let factors = if self.sums.dtype == DType::F32 { DType::BF16 } else { DType::I8 };
        (1..=Self::MOST_WORDS).contains(&self.words)
            && !matches!(self.action, MatrixAction::Add { right, .. } if right.dtype != factors)
    }
}

impl fmt::Display for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "matrix a{} ", self.sums.id)?;
        match &self.action {
            MatrixAction::Begin => write!(f, "begin with {} rows and {} words", self.rows, self.words),
            MatrixAction::Clear => write!(f, "clear"),
            MatrixAction::Add { left, bands: [upper, lower], row_stride, right, first } => {
                write!(f, "+= a{}[{upper} and {lower} by {row_stride}] * a{}[{first}]", left.id, right.id)
            }
            MatrixAction::Store => write!(f, "store"),
            MatrixAction::End => write!(f, "end"),
        }
    }
}
