//! Activation functions.

use super::arithmetic::{pointwise, unary};
use super::*;

pub const OPS: &[OpDef] = &[
    op("Celu", 12, |n, g| with_alpha(n, g, 1.0, |x, alpha| x.gt(0.0).select(x, (x / alpha).expm1() * alpha))),
    op("Elu", 1, |n, g| with_alpha(n, g, 1.0, elu)),
    op("GeGLU", 29, geglu),
    op("Gelu", 20, |n, g| Ok(gelu(g, n.input(0)?, is_approximate(n)?)?.into())),
    op("HardSigmoid", 1, hard_sigmoid),
    op("HardSwish", 14, |n, g| pointwise(n, g, hard_swish)),
    op("LeakyRelu", 1, |n, g| with_alpha(n, g, 0.01_f32.into(), leaky_relu)),
    op("Mish", 18, |n, g| pointwise(n, g, |x| x * softplus(x).tanh())),
    op("PRelu", 7, |n, g| Ok(formula(g, n.inputs()?, |[x, slope]| x.lt(0).select(x * slope, x))?.into())),
    op("Relu", 1, |n, g| Ok(g.binary_with(Binary::Max, n.input(0)?, 0)?.into())),
    op("Selu", 6, selu),
    op("Shrink", 9, shrink),
    op("Sigmoid", 1, |n, g| unary(n, g, Unary::Sigmoid)),
    op("Softplus", 1, |n, g| pointwise(n, g, softplus)),
    op("Softsign", 1, |n, g| pointwise(n, g, softsign)),
    op("SwiGLU", 28, swiglu),
    op("Swish", 24, |n, g| with_alpha(n, g, 1.0, swish)),
    op("Tanh", 1, |n, g| unary(n, g, Unary::Tanh)),
    op("ThresholdedRelu", 1, |n, g| with_alpha(n, g, 1.0, thresholded_relu)),
];

pub fn with_alpha(node: &Node, g: &mut Builder, default: f64, compute: fn(Term, f64) -> Term) -> Result<Outputs> {
    let alpha = node.attr_or("alpha", default)?;
    pointwise(node, g, |x| compute(x, alpha))
}

fn elu(x: Term, alpha: f64) -> Term {
    x.lt(0.0).select(x.expm1() * alpha, x)
}

pub fn leaky_relu(x: Term, alpha: f64) -> Term {
    x.lt(0.0).select(x * alpha, x)
}

fn thresholded_relu(x: Term, alpha: f64) -> Term {
    x.gt(alpha).select(x, 0.0)
}

pub fn swish(x: Term, alpha: f64) -> Term {
    x * (if alpha == 1.0 { x } else { x * alpha }).sigmoid()
}

fn softplus(x: Term) -> Term {
    x.max(0.0) + (-x.abs()).exp().log1p()
}

fn softsign(x: Term) -> Term {
    x / (x.abs() + 1.0)
}

fn hard_step(x: Term, slope: f64, offset: f64) -> Term {
    (x * slope + offset).clamp(0.0, 1.0)
}

fn hard_swish(x: Term) -> Term {
    x * hard_step(x, 1.0 / 6.0, 0.5)
}

fn is_approximate(node: &Node) -> Result<bool> {
    Ok(node.choice("approximate", &["none", "tanh"])? == "tanh")
}

pub fn gelu(g: &mut Builder, x: Value, approximate: bool) -> Result<Value> {
    if !approximate {
        return formula(g, [x], |[x]| x.gelu());
    }
    // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for a negative u.
    let slope = 2.0 * std::f64::consts::FRAC_2_PI.sqrt();
    float_formula(g, [x], |[x]| x * (x * (x * x * (0.044715 * slope) + slope)).sigmoid())
}

fn hard_sigmoid(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (alpha, beta) = (node.attr_or("alpha", 0.2)?, node.attr_or("beta", 0.5)?);
    pointwise(node, g, |x| hard_step(x, alpha, beta))
}

fn selu(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let alpha = node.attr_or("alpha", 1.673_263_2_f32.into())?;
    let gamma: f64 = node.attr_or("gamma", 1.050_701_f32.into())?;
    pointwise(node, g, |x| elu(x, alpha) * gamma)
}

fn shrink(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (bias, limit) = (node.attr_or("bias", 0.0)?, node.attr_or("lambd", 0.5)?);
    pointwise(node, g, |x| x.lt(-limit).select(x + bias, x.gt(limit).select(x - bias, 0.0)))
}

fn geglu(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (gate, value) = (g.widen(node.input(0)?)?, node.input(1)?);
    let gate = gelu(g, gate, is_approximate(node)?)?;
    Ok(float_formula(g, [value, gate], |[value, gate]| gate * value)?.into())
}

fn swiglu(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let alpha = node.attr_or("alpha", 1.0)?;
    Ok(float_formula(g, node.inputs()?, |[gate, value]| swish(gate, alpha) * value)?.into())
}

/// Takes the input, `alpha` and `beta`.
type Function = fn(Term, f64, f64) -> Term;

/// An activation that another operator names in an attribute.
#[derive(Clone, Copy)]
pub struct Activation {
    function: Function,
    alpha: f64,
    beta: f64,
}

impl Activation {
    /// Takes from `alphas` and `betas` only the parameters that the function has.
    pub fn named(
        name: &str,
        alphas: &mut dyn Iterator<Item = f64>,
        betas: &mut dyn Iterator<Item = f64>,
    ) -> Result<Self> {
        let (function, defaults): (Function, &[f64]) = match name.to_lowercase().as_str() {
            "affine" => (|x, alpha, beta| x * alpha + beta, &[1.0, 0.0]),
            "clip" => (|x, low, high| x.clamp(low, high), &[f64::NEG_INFINITY, f64::INFINITY]),
            "elu" => (|x, alpha, _| elu(x, alpha), &[1.0]),
            "hardsigmoid" => (hard_step, &[0.2, 0.5]),
            "hardswish" => (|x, _, _| hard_swish(x), &[]),
            "leakyrelu" => (|x, alpha, _| leaky_relu(x, alpha), &[0.01]),
            "relu" => (|x, _, _| x.max(0.0), &[]),
            "scaledtanh" => (|x, alpha, beta| (x * beta).tanh() * alpha, &[1.0, 1.0]),
            "sigmoid" => (|x, _, _| x.sigmoid(), &[]),
            "softplus" => (|x, _, _| softplus(x), &[]),
            "softsign" => (|x, _, _| softsign(x), &[]),
            "tanh" => (|x, _, _| x.tanh(), &[]),
            "thresholdedrelu" => (|x, alpha, _| thresholded_relu(x, alpha), &[1.0]),
            _ => {
                return Err(Error::unsupported(format!("the activation {name:?} is not supported"))
                    .help("export the activation as a node of its own"));
            }
        };
        let alpha = defaults.first().map_or(0.0, |&default| alphas.next().unwrap_or(default));
        let beta = defaults.get(1).map_or(0.0, |&default| betas.next().unwrap_or(default));
        Ok(Self { function, alpha, beta })
    }

    pub fn apply(self, x: Term) -> Term {
        (self.function)(x, self.alpha, self.beta)
    }
}
