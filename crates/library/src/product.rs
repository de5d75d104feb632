//! Matrix products and convolutions as one problem: for each batch index, `[rows, depth]` by `[depth, columns]`.

use graph::{Graph, Op, Value, WindowAxis};
use tensor::{DType, Expr, Shape, shape};

#[derive(Clone)]
pub(crate) struct Product<'a> {
    pub left: Value,
    pub right: Value,
    pub dtype: DType,
    /// A convolution's groups, or the batch axes along which a matrix product's right operand varies.
    pub batch: Shape,
    pub rows: Shape,
    /// A convolution's taps and then its channels.
    pub depth: Shape,
    pub columns: Expr,
    /// `None` for a matrix product.
    pub window: Option<&'a [WindowAxis]>,
    /// If so, the last depth axis counts words of several channels.
    pub words: Option<Words>,
    /// Where [`Self::right`] lies behind the operand, if that is a view.
    pub right_view: Option<&'a [Expr]>,
    /// The product that this is the transpose of.
    pub original: Option<&'a Product<'a>>,
}

/// How narrow factors fill 32 bits.
#[derive(Clone, Copy)]
pub(crate) struct Words {
    pub factors: [DType; 2],
    /// What the weights are in memory.
    pub stored: DType,
    pub channels: i64,
}

/// The narrow values that an operand is a cast of, behind any views.
pub(crate) fn codes_behind(graph: &Graph, operand: Value) -> Option<Value> {
    let cast = graph.behind_views(operand);
    (*graph.op(cast) == Op::Cast)
        .then(|| graph.operands(cast)[0])
        .filter(|&x| graph.dtype(x).size() < graph.dtype(cast).size())
}

impl<'a> Product<'a> {
    pub fn of(graph: &'a Graph, anchor: Value) -> Self {
        let (left, right) = (graph.operands(anchor)[0], graph.operands(anchor)[1]);
        let (dtype, result, weights) = (graph.dtype(anchor), graph.shape(anchor), graph.shape(right));
        let (rows, columns) = (&result[..result.len() - 1], result[result.len() - 1].clone());
        if let Op::Conv { window, groups } = graph.op(anchor) {
            let (batch, depth, columns) =
                (vec![(*groups).into()], weights[..weights.len() - 1].to_vec(), columns.floor_div(*groups));
            let (rows, window) = (rows.to_vec(), Some(&window[..]));
            return Self {
                left,
                right,
                dtype,
                batch,
                rows,
                depth,
                columns,
                window,
                right_view: None,
                original: None,
                words: None,
            };
        }
        let repeated = graph.broadcast_axes(right);
        let varies = |axis: &usize| !weights[*axis].is(1) && !repeated.contains(axis);
        let (batch, rows) = rows.split_at((0..rows.len() - 1).rfind(varies).map_or(0, |axis| axis + 1));
        let depth = vec![weights[weights.len() - 2].clone()];
        // Weights that are repeated along a dynamic batch are still a constant, which can be packed.
        let is_fixed = |expr: &Expr| !expr.any_var(&mut |var| var.is_symbol());
        let (right, right_view) = match graph.op(right) {
            Op::View(index)
                if !weights.iter().all(is_fixed)
                    && index.iter().chain(batch).chain(&depth).chain([&columns]).all(is_fixed) =>
            {
                (graph.operands(right)[0], Some(&index[..]))
            }
            _ => (right, None),
        };
        Self {
            left,
            right,
            dtype,
            batch: batch.to_vec(),
            rows: rows.to_vec(),
            depth,
            columns,
            window: None,
            right_view,
            original: None,
            words: None,
        }
    }

    /// A matrix product with its operands exchanged, and so its rows and columns.
    pub fn transposed(&'a self) -> Self {
        Self {
            left: self.right,
            right: self.left,
            batch: self.batch.clone(),
            rows: vec![self.columns.clone()],
            depth: self.depth.clone(),
            columns: self.row_count(),
            original: Some(self),
            ..*self
        }
    }

    pub fn batch_count(&self) -> Expr {
        shape::element_count(&self.batch)
    }

    pub fn row_count(&self) -> Expr {
        shape::element_count(&self.rows)
    }

    pub fn depth_count(&self) -> Expr {
        shape::element_count(&self.depth)
    }

    /// The depth axes before the last.
    pub fn taps(&self) -> &[Expr] {
        &self.depth[..self.depth.len() - 1]
    }

    /// The length of the last depth axis.
    pub fn channels(&self) -> &Expr {
        &self.depth[self.depth.len() - 1]
    }

    pub fn flops(&self) -> Expr {
        let channels = self.words.map_or(self.channels().clone(), |words| words.channels.into());
        self.batch_count() * self.row_count() * shape::element_count(self.taps()) * channels * &self.columns * 2
    }

    /// Lies outside the operand where a convolution reads padding.
    pub fn left_index(&self, batch: &[Expr], row: &[Expr], depth: &[Expr]) -> Vec<Expr> {
        if let Some(original) = self.original {
            return original.right_index(batch, depth, &row[0]);
        }
        let Some(window) = self.window else { return [batch, row, depth].concat() };
        let pixel = window.iter().zip(&row[1..]).zip(depth).map(|((axis, output), tap)| axis.position(output, tap));
        [row[0].clone()].into_iter().chain(pixel).chain([&batch[0] * self.channels() + &depth[window.len()]]).collect()
    }

    pub fn right_index(&self, batch: &[Expr], depth: &[Expr], column: &Expr) -> Vec<Expr> {
        if let Some(original) = self.original {
            return original.left_index(batch, &shape::unflatten(column, &original.rows), depth);
        }
        let index = match self.window {
            Some(_) => [depth, &[&batch[0] * &self.columns + column]].concat(),
            None => [batch, &vec![Expr::ZERO; self.rows.len() - 1], depth, std::slice::from_ref(column)].concat(),
        };
        self.right_view.map(|view| view.iter().map(|at| at.at(&index)).collect()).unwrap_or(index)
    }

    pub fn result_index(&self, batch: &[Expr], row: &[Expr], column: &Expr) -> Vec<Expr> {
        if let Some(original) = self.original {
            return original.result_index(batch, &shape::unflatten(column, &original.rows), &row[0]);
        }
        match self.window {
            Some(_) => [row, &[&batch[0] * &self.columns + column]].concat(),
            None => [batch, row, std::slice::from_ref(column)].concat(),
        }
    }

    /// Whether some tap may fall outside the left operand.
    pub fn reads_padding(&self, graph: &Graph) -> bool {
        let mut axes = self.window.unwrap_or_default().iter().zip(&graph.shape(self.left)[1..]);
        axes.any(|(axis, size)| {
            !axis.before.never_exceeds(0) || !axis.position(&(&axis.outputs - 1), axis.size - 1).never_exceeds(size - 1)
        })
    }

    /// `conv 3x3/2 784x128x1152`: the window and stride, then rows, columns and depth at the usual sizes.
    pub fn title(&self) -> String {
        let sizes =
            [self.batch_count(), self.row_count(), self.columns.clone(), self.depth_count()].map(|size| size.usual());
        let sizes: Vec<_> = sizes[usize::from(sizes[0] == 1)..].iter().map(i64::to_string).collect();
        let kind = self.window.map_or("matmul".into(), |window| format!("conv {}", window_title(window)));
        format!("{kind} {}", sizes.join("x"))
    }
}

pub(crate) fn window_title(window: &[WindowAxis]) -> String {
    let sizes: Vec<_> = window.iter().map(|axis| axis.size.to_string()).collect();
    let stride = window.iter().map(|axis| axis.stride).max().filter(|&stride| stride > 1);
    sizes.join("x") + &stride.map(|stride| format!("/{stride}")).unwrap_or_default()
}
