//! What the dialects of GPUs share: they have no vector arithmetic, so an operator on vectors is a helper function that
//! takes the lanes one by one.

use super::Printer;
use kernel::{Element, Kernel, Kind, Scope, Ty, Val};
use tensor::{DType, Expr, Scalar};

/// How a dialect spells scalars, and vectors of them.
pub(super) trait Lanewise {
    fn constant(&self, p: &mut Printer, dtype: DType, value: Scalar) -> String;
    fn build(&self, p: &mut Printer, ty: Ty, lanes: &[String]) -> String;
    fn lane(&self, ty: Ty, vector: &str, lane: usize) -> String;
    fn bitcast(&self, p: &mut Printer, from: Ty, to: Ty, name: &str) -> String;
    fn load(&self, p: &mut Printer, ty: Ty, from: &Element, active: &Option<Expr>) -> String;
    /// One lane of an operator that treats each lane alike. It may depend on the types, but not on the operands' kinds.
    fn operate(&self, p: &mut Printer, value: &Val, operands: &[String]) -> String;
}

pub(super) fn value(dialect: &dyn Lanewise, p: &mut Printer, value: &Val) -> String {
    let ty = value.ty();
    match value.kind() {
        Kind::Const(known) => {
            let lane = dialect.constant(p, ty.dtype, *known);
            dialect.build(p, ty, &vec![lane; ty.lanes])
        }
        Kind::Index(_) | Kind::Local(_) => p.value(value),
        Kind::Load { array, offset, active } => dialect.load(p, ty, &array.at(offset), active),
        Kind::Bitcast(from) => {
            apply(p, "bitcast", ty, &[from], |p, names| dialect.bitcast(p, from.ty(), ty, &names[0]))
        }
        Kind::Splat(from) => {
            apply(p, "splat", ty, &[from], |p, names| dialect.build(p, ty, &vec![names[0].clone(); ty.lanes]))
        }
        Kind::Pack(lanes) => {
            let lanes: Vec<_> = lanes.iter().map(|lane| p.value(lane)).collect();
            dialect.build(p, ty, &lanes)
        }
        Kind::Shuffle(a, b, picks) => shuffle(dialect, p, ty, [a, b], picks),
        kind => {
            let operands = printed(p, &kind.operands());
            let name = if value.is_raised_to_number() { "raise".into() } else { kind.name() };
            map(dialect, p, &name, ty, &operands, |p, lanes| dialect.operate(p, value, lanes))
        }
    }
}

pub(super) fn printed(p: &mut Printer, values: &[&Val]) -> Vec<(Ty, String)> {
    values.iter().map(|value| (value.ty(), p.value(value))).collect()
}

/// Applies `formula` to each lane of the operands.
pub(super) fn map(
    dialect: &dyn Lanewise,
    p: &mut Printer,
    operation: &str,
    ty: Ty,
    operands: &[(Ty, String)],
    formula: impl Fn(&mut Printer, &[String]) -> String,
) -> String {
    if ty.lanes == 1 {
        return formula(p, &operands.iter().map(|(_, text)| text.clone()).collect::<Vec<_>>());
    }
    call(p, operation, ty, operands, |p, names| {
        let one = |at: usize| {
            let lanes = operands.iter().zip(names).map(|((ty, _), name)| dialect.lane(*ty, name, at));
            formula(p, &lanes.collect::<Vec<_>>())
        };
        let lanes: Vec<_> = (0..ty.lanes).map(one).collect();
        dialect.build(p, ty, &lanes)
    })
}

/// Calls a helper whose result `formula` writes in terms of its parameters' names, which it may use many times.
pub(super) fn apply(
    p: &mut Printer,
    operation: &str,
    ty: Ty,
    operands: &[&Val],
    formula: impl FnOnce(&mut Printer, &[String]) -> String,
) -> String {
    let operands = printed(p, operands);
    call(p, operation, ty, &operands, formula)
}

fn call(
    p: &mut Printer,
    operation: &str,
    ty: Ty,
    operands: &[(Ty, String)],
    formula: impl FnOnce(&mut Printer, &[String]) -> String,
) -> String {
    let names: Vec<_> = (0..operands.len()).map(|at| format!("x{at}")).collect();
    let parameter = |((ty, _), name): (&(Ty, String), &String)| p.dialect.parameter(&p.type_name(*ty), name);
    let parameters: Vec<_> = operands.iter().zip(&names).map(parameter).collect();
    let (name, result) = (format!("{operation}_{}_to_{ty}", operands[0].0), p.type_name(ty));
    let name = p.helper(name, &result, &parameters.join(", "), |p| format!("return {};", formula(p, &names)));
    format!("{name}({})", operands.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join(", "))
}

fn shuffle(dialect: &dyn Lanewise, p: &mut Printer, ty: Ty, from: [&Val; 2], picks: &[usize]) -> String {
    let source = from[0].ty();
    if let [pick] = picks {
        return dialect.lane(source, &format!("({})", p.value(from[pick / source.lanes])), pick % source.lanes);
    }
    let operation = picks.iter().fold("pick".to_string(), |name, pick| format!("{name}_{pick}"));
    apply(p, &operation, ty, &from, |p, names| {
        let lanes = picks.iter().map(|pick| dialect.lane(source, &names[pick / source.lanes], pick % source.lanes));
        dialect.build(p, ty, &lanes.collect::<Vec<_>>())
    })
}

/// An index or a constant, which need not be widened to be compared with another.
pub(super) fn as_index(value: &Val) -> Option<Expr> {
    match value.kind() {
        Kind::Index(expr) => Some(expr.clone()),
        Kind::Const(known) if value.ty() == Ty::new(DType::I64, 1) => Some(known.as_i64().into()),
        _ => None,
    }
}

/// The words in each access that the offset proves aligned, or `None` if the vector must go element by element.
pub(super) fn piece_words(kernel: &Kernel, ty: Ty, element: &Element) -> Option<usize> {
    let is_private = matches!(kernel.arrays[element.array.id].scope, Scope::Private { .. });
    let byte = &element.offset * ty.dtype.size();
    let fits = |&words: &usize| 4 * words <= ty.bytes() && byte.is_multiple_of(4 * words as i64);
    [4, 2, 1].into_iter().find(fits).filter(|_| !is_private)
}

pub(super) fn swizzle_of(p: &Printer, element: &Element) -> usize {
    if let Scope::Shared { swizzle, .. } = p.kernel.arrays[element.array.id].scope { swizzle } else { 0 }
}

/// Splits an offset into its terms that are multiples of `step`, and the rest.
pub(super) fn split_multiples(offset: &Expr, step: i64) -> (Expr, Expr) {
    let terms = offset.terms().iter().filter(|term| term.coefficient % step == 0).cloned().collect();
    let multiples = Expr::from_terms(terms, offset.constant().div_euclid(step) * step);
    (multiples.clone(), offset - multiples)
}
