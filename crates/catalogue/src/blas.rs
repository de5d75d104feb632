//! The graph behind a call of GEMM. Its factors are inputs, so that one kernel serves all their values.

use crate::operations::matrices::oriented;
use crate::types::Types;
use graph::{Builder, Compare, Graph, Type};
use tensor::{DType, Error, Result, shape};

/// All that decides the kernel of a call.
#[derive(Clone, PartialEq, Eq)]
pub struct GemmCall {
    /// The type and the shape of A, of B, and of C if there is one.
    pub matrices: Vec<(DType, Vec<usize>)>,
    pub transposed: [bool; 2],
    pub has_alpha: bool,
    pub result: Option<DType>,
}

impl GemmCall {
    fn types(&self) -> Result<Types> {
        let types = Types::new(self.matrices[0].0, self.result)?;
        for (((dtype, shape), name), wanted) in
            self.matrices.iter().zip(["A", "B", "C"]).zip([types.operand, types.operand, types.result])
        {
            if *dtype != wanted {
                return Err(Error::invalid(format!("{name} holds {dtype}, not {wanted}"))
                    .help("give B the type of A, and C that of the result"));
            }
            if shape.len() < 2 && name != "C" {
                return Err(Error::invalid(format!("{name} has the shape {shape:?}, which is no matrix"))
                    .help("give a vector a second axis of size 1"));
            }
            if shape.iter().any(|&size| size > tensor::expr::MAX_SIZE as usize) {
                return Err(Error::unsupported(format!("{name} has the shape {shape:?}, with a size of 2³¹ or more"))
                    .help("divide the product into smaller ones"));
            }
        }
        Ok(types)
    }

    /// That of `alpha` and `beta`.
    pub fn factor_type(&self) -> Result<DType> {
        self.types().map(Types::scaled)
    }

    /// Its inputs are `a` and `b`, then `alpha` if there is one, then `beta` and `c` if there is a C.
    pub fn graph(&self) -> Result<Graph> {
        let (types, mut g) = (self.types()?, Builder::new());
        g.set_source("gemm");
        let matrix = |(dtype, sizes): &(DType, Vec<usize>)| Type::new(*dtype, shape::from_sizes(sizes));
        let (a, b) = (g.input("a", matrix(&self.matrices[0])), g.input("b", matrix(&self.matrices[1])));
        let (a, b) = (oriented(&mut g, a, self.transposed[0])?, oriented(&mut g, b, self.transposed[1])?);
        let product =
            types.multiply(&mut g, a, b).map_err(|error| error.help("check the shapes and the transposes"))?;
        let mut terms = vec![(product, self.has_alpha.then(|| g.input("alpha", Type::new(types.scaled(), []))))];
        if let Some(c) = self.matrices.get(2) {
            let (beta, c) = (g.input("beta", Type::new(types.scaled(), [])), g.input("c", matrix(c)));
            let (sizes, zero) = (g.shape(product).to_vec(), g.scalar(types.scaled(), 0));
            let c = g.broadcast(c, &sizes).map_err(|error| error.help("give C the result's shape"))?;
            // As in any BLAS, a C that was never written does no harm where beta is zero.
            let (is_unused, c) = (g.compare(Compare::Eq, beta, zero)?, g.cast(c, types.scaled())?);
            terms.push((g.select(is_unused, zero, c)?, Some(beta)));
        }
        let result = types.combine(&mut g, &terms)?;
        g.output("result", result);
        Ok(g.finish())
    }
}
