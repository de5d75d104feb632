//! A library that computes any pattern from its definition, and checks what the trait promises of it.

use offload::{Activation, Call, Claim, Library, Operand, Operation, Pattern, Routine};
use tensor::{Result, Scalar};

const WORKSPACE_BYTES: usize = 300;

#[derive(Clone, Copy)]
pub enum Reference {
    Greedy,
    /// Takes dense operands in their plain layouts, and nothing after the operation.
    Picky,
}

fn is_dense(x: &Operand, order: &[usize]) -> bool {
    let inner = |position: usize| order[position + 1..].iter().map(|&axis| x.sizes[axis]).product::<usize>();
    order.iter().enumerate().all(|(position, &axis)| x.strides[axis] == inner(position))
}

impl Library for Reference {
    fn name(&self) -> &str {
        if matches!(self, Self::Greedy) { "greedy" } else { "picky" }
    }

    fn claim(&self, pattern: &Pattern) -> Option<Claim> {
        let is_plain = pattern.operands().enumerate().all(|(position, x)| match (position, &pattern.operation) {
            (1, Operation::Product) => is_dense(x, &[0, 2, 1]),
            _ => is_dense(x, &Vec::from_iter(0..x.sizes.len())),
        });
        let is_bare = pattern.operands().count() == pattern.inputs.len() + 1
            && (pattern.scale, pattern.activation) == (1.0, None);
        (matches!(self, Self::Greedy) || is_plain && is_bare).then(|| Claim::with_workspace(WORKSPACE_BYTES))
    }

    unsafe fn prepare(&self, pattern: &Pattern, _: &Call) -> Result<Box<dyn Routine>> {
        let runs = |x: &Operand, along: usize, across| x.strides[along] == 1 && x.strides[across] >= x.sizes[along];
        let keeps_promises = match pattern.operation {
            Operation::Product => pattern.inputs.iter().all(|x| runs(x, 2, 1) || runs(x, 1, 2)),
            Operation::Attention { .. } => pattern.operands().all(|x| runs(x, 3, 2)),
            _ => [&pattern.inputs[0], &pattern.output].iter().all(|x| is_dense(x, &Vec::from_iter(0..x.sizes.len()))),
        };
        let mut rows = pattern.bias.iter().chain(&pattern.addend).chain([&pattern.output]);
        assert!(keeps_promises && rows.all(|x| x.strides.last() == Some(&1)), "{pattern:?}");
        Ok(Box::new(Loops(pattern.clone())))
    }
}

fn indices(sizes: &[usize]) -> Vec<Vec<usize>> {
    sizes.iter().fold(vec![vec![]], |outer, &size| {
        outer.iter().flat_map(|index| (0..size).map(move |at| [index, &[at][..]].concat())).collect()
    })
}

fn offset(x: &Operand, index: &[usize]) -> usize {
    assert!(index.len() == x.sizes.len() && index.iter().zip(&x.sizes).all(|(at, size)| at < size));
    index.iter().zip(&x.strides).map(|(at, stride)| at * stride).sum::<usize>() * x.dtype.size()
}

struct Loops(Pattern);

type Input<'a> = &'a dyn Fn(usize, &[usize]) -> f64;

impl Loops {
    fn operate(&self, input: Input, at: &[usize]) -> f64 {
        let (Pattern { inputs, output, .. }, last) = (&self.0, at.len() - 1);
        match &self.0.operation {
            Operation::Product => {
                (0..inputs[0].sizes[2]).map(|k| input(0, &[at[0], at[1], k]) * input(1, &[at[0], k, at[2]])).sum()
            }
            Operation::Convolution { windows, groups } => {
                let first = at[last] / (output.sizes[last] / groups) * inputs[1].sizes[last];
                let term = |tap: &Vec<usize>| {
                    let mut index = vec![at[0]];
                    for (axis, window) in windows.iter().enumerate() {
                        let position = at[axis + 1] * window.stride + tap[axis] * window.dilation;
                        index.push(position.checked_sub(window.before).filter(|&x| x < inputs[0].sizes[axis + 1])?);
                    }
                    index.push(first + tap[last - 1]);
                    Some(input(0, &index) * input(1, &[&at[last..], tap].concat()))
                };
                indices(&inputs[1].sizes[1..]).iter().filter_map(term).sum()
            }
            &Operation::Attention { scale, is_causal } => {
                let head = at[1] / (output.sizes[1] / inputs[1].sizes[1]);
                let keys = 0..inputs[1].sizes[2].min(if is_causal { at[2] + 1 } else { usize::MAX });
                let score = |key| -> f64 {
                    let term = |k| input(0, &[at[0], at[1], at[2], k]) * input(1, &[at[0], head, key, k]);
                    (0..inputs[0].sizes[3]).map(term).sum()
                };
                let weights: Vec<_> = keys.map(|key| (scale * score(key)).exp()).collect();
                let terms = weights.iter().enumerate().map(|(key, w)| w * input(2, &[at[0], head, key, at[3]]));
                terms.sum::<f64>() / weights.iter().sum::<f64>()
            }
            other => panic!("{other:?} is new"),
        }
    }
}

impl Routine for Loops {
    unsafe fn run(&mut self, call: &Call) -> Result<()> {
        let (pattern, dtype) = (&self.0, self.0.output.dtype);
        let read = |x: &Operand, start: *const u8, index: &[usize]| {
            let mut bits = [0; 8];
            // SAFETY: the index lies within the operand.
            unsafe { start.add(offset(x, index)).copy_to(bits.as_mut_ptr(), x.dtype.size()) };
            Scalar::from_bits(x.dtype, u64::from_le_bytes(bits)).as_f64()
        };
        // SAFETY: the claim asked for this much. Nothing else may mind.
        unsafe { call.workspace.write_bytes(0xff, WORKSPACE_BYTES) };
        for at in indices(&pattern.output.sizes) {
            let input =
                &|position: usize, index: &[usize]| read(&pattern.inputs[position], call.inputs[position], index);
            let sum = pattern.scale * self.operate(input, &at)
                + pattern.bias.as_ref().map_or(0.0, |bias| read(bias, call.bias, &at[at.len() - 1..]))
                + pattern.addend.as_ref().map_or(0.0, |addend| pattern.addend_scale * read(addend, call.addend, &at));
            let result = match pattern.activation {
                None => Scalar::Float(sum),
                Some(Activation::Relu) => Scalar::Float(sum.max(0.0)),
                Some(_) => graph::Unary::Gelu.apply(tensor::DType::F64, sum.into()),
            };
            let result = if dtype.is_float() { result } else { Scalar::Int(result.as_f64() as i128) };
            let bits = result.to_bits(dtype).to_le_bytes();
            // SAFETY: the index lies within the output.
            unsafe { call.output.add(offset(&pattern.output, &at)).copy_from(bits.as_ptr(), dtype.size()) };
        }
        Ok(())
    }
}
