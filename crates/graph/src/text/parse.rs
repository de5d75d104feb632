//! Reads the text form, through a [`Builder`].

use super::Scope;
use super::cursor::Cursor;
use crate::{Attention, Binary, Builder, Compare, Coordinate, Graph, Mask, Op, Reduction, Requirement, Rounds};
use crate::{Type, Unary, Value, WindowAxis};
use std::collections::HashMap;
use std::sync::Arc;
use tensor::{DType, Error, Expr, Result, Scalar, Shape, Tensor, Var, shape};

impl std::str::FromStr for Graph {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut text = Cursor::new(text);
        let graph = graph(&mut text, Scope::default())
            .and_then(|graph| if text.is_done() { Ok(graph) } else { Err(text.expected("the end")) })
            .map_err(|error| error.within(format!("line {}", text.line())))?;
        crate::verify(&graph).map_err(|error| Error::invalid(error.message()))?;
        Ok(graph)
    }
}

pub(super) fn graph(text: &mut Cursor, scope: Scope) -> Result<Graph> {
    let mut parser = Parser { g: Builder::new(), scope, values: HashMap::new() };
    text.expect("graph")?;
    if text.sees("<") {
        text.enclosed(["<", ">"], |text| parser.declaration(text))?;
    }
    text.enclosed(["(", ")"], |text| parser.input(text))?;
    text.expect("{")?;
    while !text.accept("return") {
        if text.accept("require") {
            let nonnegative = text.expr(&parser.scope, &[])?;
            parser.g.add_requirement(Requirement { nonnegative, message: text.string()? });
        } else {
            parser.node(text)?;
        }
    }
    if !text.sees("}") {
        text.separated(|text| parser.output(text))?;
    }
    text.expect("}")?;
    Ok(parser.g.finish())
}

struct Parser<'a> {
    g: Builder,
    scope: Scope,
    values: HashMap<&'a str, Value>,
}

enum Operand {
    Value(Value),
    Number(Scalar),
}

fn value_name<'a>(text: &mut Cursor<'a>) -> Result<&'a str> {
    text.expect("%")?;
    text.word("a name", Some)
}

pub(super) fn reduction(text: &mut Cursor) -> Result<Reduction> {
    text.word("a reduction", |word| Reduction::ALL.iter().copied().find(|op| op.name() == word))
}

pub(super) fn labelled<T: std::str::FromStr>(text: &mut Cursor, label: &str) -> Result<T> {
    text.expect(label)?;
    text.number()
}

/// The operators that have no attributes.
fn plain_op(name: &str) -> Option<Op> {
    let unary = Unary::ALL.iter().map(|&op| Op::Unary(op));
    let binary = Binary::ALL.iter().map(|&op| Op::Binary(op));
    let compare = Compare::ALL.iter().map(|&op| Op::Compare(op));
    let others = [Op::Select, Op::Cast, Op::Bitcast, Op::Reshape, Op::MatMul, Op::Softmax];
    unary.chain(binary).chain(compare).chain(others).find(|op| op.name() == name)
}

impl<'a> Parser<'a> {
    fn declaration(&mut self, text: &mut Cursor) -> Result<()> {
        let name = text.symbol_name()?;
        let (min, usual, max) = (labelled(text, "=")?, labelled(text, ":")?, labelled(text, ":")?);
        if min > max {
            return Err(Error::invalid(format!("the range of {name} is empty")));
        }
        self.scope.0.insert(name.clone(), Var::symbol(&name, min, usual, max));
        Ok(())
    }

    fn define(&mut self, name: &'a str, value: Value) -> Result<()> {
        self.values.insert(name, value).map_or(Ok(()), |_| Err(Error::invalid(format!("%{name} is defined twice"))))
    }

    fn value(&self, text: &mut Cursor) -> Result<Value> {
        let name = value_name(text)?;
        self.values.get(name).copied().ok_or_else(|| Error::invalid(format!("%{name} is not defined")))
    }

    fn ty(&self, text: &mut Cursor) -> Result<Type> {
        text.expect(":")?;
        Ok(Type::new(text.word("an element type", DType::from_name)?, self.exprs(text, &[])?))
    }

    fn exprs(&self, text: &mut Cursor, shape: &[Expr]) -> Result<Vec<Expr>> {
        text.list(|text| text.expr(&self.scope, shape))
    }

    fn input(&mut self, text: &mut Cursor<'a>) -> Result<()> {
        let name = value_name(text)?;
        let label = if text.sees("\"") { text.string()? } else { name.to_owned() };
        let ty = self.ty(text)?;
        let value = self.g.input(&label, ty);
        self.define(name, value)
    }

    fn output(&mut self, text: &mut Cursor) -> Result<()> {
        let value = self.value(text)?;
        self.g.output(&if text.sees("\"") { text.string()? } else { String::new() }, value);
        Ok(())
    }

    fn node(&mut self, text: &mut Cursor<'a>) -> Result<()> {
        let name = value_name(text)?;
        let ty = text.sees(":").then(|| self.ty(text)).transpose()?;
        text.expect("=")?;
        let op_name = text.word("an operator", Some)?;
        let operands = self.operands(text, op_name)?;
        if op_name == "transpose" {
            let &[x] = &operands[..] else { return Err(Error::invalid("`transpose` takes one operand")) };
            let value = self.g.transpose(x, &text.list(Cursor::number)?)?;
            return self.define(name, value);
        }
        let op = self.op(text, op_name, &operands, ty.as_ref())?;
        self.g.set_source(if text.accept("from") { text.string()? } else { String::new() });
        let value = self.add(op, &operands, ty)?;
        self.define(name, value)
    }

    /// A number takes the element type of the last value, or is `f32` beside a mere condition.
    fn operands(&mut self, text: &mut Cursor, op_name: &str) -> Result<Vec<Value>> {
        if text.sees("[") {
            return Ok(Vec::new());
        }
        let operands = text.separated(|text| {
            if text.sees("%") { self.value(text).map(Operand::Value) } else { text.scalar().map(Operand::Number) }
        })?;
        let typed = operands.iter().skip(usize::from(op_name == "select")).rev().find_map(|operand| match operand {
            Operand::Value(value) => Some(self.g.dtype(*value)),
            Operand::Number(_) => None,
        });
        let values = operands.into_iter().map(|operand| match operand {
            Operand::Value(value) => value,
            Operand::Number(number) => self.g.scalar(typed.unwrap_or(DType::F32), number),
        });
        Ok(values.collect())
    }

    fn add(&mut self, op: Op, operands: &[Value], ty: Option<Type>) -> Result<Value> {
        match (ty, &op, operands) {
            (Some(ty), ..) if op.is_elementwise() => {
                let operands = self.g.broadcast_each(operands, &ty.shape)?;
                self.g.add_node(op, &operands, ty)
            }
            (Some(ty), ..) => self.g.add_node(op, operands, ty),
            (None, Op::Compare(_), _) => self.g.elementwise(op, operands, DType::Bool),
            (None, Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Softmax, &[.., last]) => {
                self.g.elementwise(op, operands, self.g.dtype(last))
            }
            (None, Op::MatMul, &[a, b]) => self.g.matmul(a, b),
            (None, Op::Reduce { reduction, axes }, &[x]) => self.g.reduce(*reduction, x, axes),
            (None, Op::Concat(axis), _) => self.g.concat(operands, *axis),
            _ => Err(Error::invalid(format!("this `{}` needs a type", op.name()))),
        }
    }

    fn op(&self, text: &mut Cursor, name: &str, operands: &[Value], ty: Option<&Type>) -> Result<Op> {
        let ty = || ty.ok_or_else(|| Error::invalid(format!("`{name}` needs a type")));
        let subgraph = |text: &mut Cursor| text.nested(|text| graph(text, self.scope.clone())).map(Arc::new);
        Ok(match name {
            "constant" => Op::Constant(constant(text, ty()?)?),
            "weight" => Op::Weight { tensor: constant(text, ty()?)?, name: text.string()?.into() },
            "symbolic" => Op::Symbolic(self.exprs(text, &[])?),
            "iota" => match <[Expr; 1]>::try_from(self.exprs(text, &ty()?.shape)?) {
                Ok([element]) => Op::Iota(element),
                Err(_) => return Err(Error::invalid("`iota` takes one expression")),
            },
            "view" => Op::View(self.exprs(text, &ty()?.shape)?),
            "pad" => Op::Pad(self.exprs(text, &ty()?.shape)?),
            "concat" => Op::Concat(labelled(text, "axis")?),
            "all_reduce" => Op::AllReduce(labelled(text, "tag")?),
            "all_gather" => Op::AllGather(labelled(text, "tag")?),
            "gather" => Op::Gather(self.coordinates(text, &ty()?.shape)?),
            "scatter" => {
                let combine = if text.accept("replace") { None } else { Some(reduction(text)?) };
                let updates = operands.get(1).map_or(&[][..], |&updates| self.g.shape(updates));
                Op::Scatter { coordinates: self.coordinates(text, updates)?, combine }
            }
            "reduce" => Op::Reduce { reduction: reduction(text)?, axes: text.list(Cursor::number)? },
            "scan" => Op::Scan(reduction(text)?),
            "argsort" => {
                Op::ArgSort { descending: !text.accept("ascending") && text.expect("descending").map(|()| true)? }
            }
            "conv" => Op::Conv { groups: labelled(text, "groups")?, window: self.window(text, &ty()?.shape)? },
            "pool" => Op::Pool { reduction: reduction(text)?, window: self.window(text, &ty()?.shape)? },
            "normalize" => {
                Op::Normalize { centered: text.accept("centered"), epsilon: Scalar::Float(labelled(text, "epsilon")?) }
            }
            "attention" => {
                let scale = Scalar::Float(labelled(text, "scale")?);
                let mask = match text.accept("additive") {
                    true => Mask::Additive,
                    false if text.accept("otherwise") => Mask::Keep { otherwise: text.scalar()? },
                    false => Mask::None,
                };
                Op::Attention(Attention { scale, mask, nan_to_zero: text.accept("nan_to_zero") })
            }
            "nest" => Op::Nest(Arc::new(super::nest::parse(text, &self.scope)?)),
            "primitive" => Op::Primitive(Arc::new(super::primitive::parse(text, &self.scope)?)),
            "bind" => Op::Bind(self.scope.symbol(&text.expect("to").and_then(|()| text.symbol_name())?)),
            "if" => Op::If { then: subgraph(text)?, otherwise: subgraph(text)? },
            "while" => {
                let mut rounds = None;
                if text.accept("counting") {
                    let index = self.scope.symbol(&text.symbol_name()?);
                    rounds =
                        Some(Rounds { index, count: text.expect("to").and_then(|()| text.expr(&self.scope, &[]))? });
                }
                Op::While { body: subgraph(text)?, rounds }
            }
            "result" => Op::Result(labelled(text, "at")?),
            _ => plain_op(name).ok_or_else(|| Error::invalid(format!("there is no operator `{name}`")))?,
        })
    }

    fn coordinates(&self, text: &mut Cursor, shape: &[Expr]) -> Result<Vec<Coordinate>> {
        text.list(|text| {
            if text.accept("?") {
                Ok(Coordinate::Loaded)
            } else {
                text.expr(&self.scope, shape).map(Coordinate::Computed)
            }
        })
    }

    fn window(&self, text: &mut Cursor, result: &Shape) -> Result<Vec<WindowAxis>> {
        let mut outputs = result.iter().skip(1);
        text.list(|text| {
            let size = labelled(text, "size")?;
            let mut optional = |label| if text.accept(label) { text.number() } else { Ok(1) };
            let (stride, dilation) = (optional("stride")?, optional("dilation")?);
            let before = if text.accept("before") { text.expr(&self.scope, &[])? } else { Expr::ZERO };
            let outputs = outputs.next().ok_or_else(|| Error::invalid("the window has more axes than the result"))?;
            Ok(WindowAxis { size, stride, dilation, before, outputs: outputs.clone() })
        })
    }
}

fn constant(text: &mut Cursor, ty: &Type) -> Result<Tensor> {
    if text.sees("[...]") {
        return Err(
            Error::invalid("the constant's elements were left out").help("write the graph with whole constants")
        );
    }
    let sizes = shape::to_sizes(&ty.shape).ok_or_else(|| Error::invalid(format!("a constant cannot be {ty}")))?;
    Tensor::from_scalars(ty.dtype, &sizes, text.list(|text| text.element(ty.dtype))?)
}
