//! Kernels as text, for people to read.

use crate::{GpuGrid, Grid, Instruction, Kernel, Kind, Stmt, Ty, Val};
use std::fmt::{self, Display, Formatter};
use tensor::Expr;

impl Display for Ty {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.lanes == 1 { self.dtype.fmt(f) } else { write!(f, "{}x{}", self.dtype, self.lanes) }
    }
}

fn first(active: &Option<Expr>) -> String {
    active.as_ref().map(|count| format!("; first {count}")).unwrap_or_default()
}

impl Display for Val {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let name = match self.kind() {
            Kind::Const(value) => return write!(f, "{value}"),
            Kind::Index(expr) => return write!(f, "{expr}"),
            Kind::Local(local) => return write!(f, "v{local}"),
            Kind::Load { array, offset, active } => return write!(f, "a{}[{offset}{}]", array.id, first(active)),
            Kind::Cast(_) | Kind::Splat(_) | Kind::Pack(_) => self.ty().to_string(),
            Kind::Bitcast(_) => format!("bits_as_{}", self.ty()),
            Kind::Shuffle(_, _, picks) => format!("shuffle{picks:?}"),
            kind => kind.name(),
        };
        let operands: Vec<_> = self.kind().operands().iter().map(ToString::to_string).collect();
        write!(f, "{name}({})", operands.join(", "))
    }
}

impl Kind {
    /// The operation, as an identifier.
    pub fn name(&self) -> String {
        match self {
            Self::Unary(op, _) => format!("{op:?}"),
            Self::Binary(op, ..) => format!("{op:?}"),
            Self::Compare(op, ..) => format!("{op:?}"),
            Self::Const(_) => "const".into(),
            Self::Index(_) => "index".into(),
            Self::Local(_) => "local".into(),
            Self::Load { .. } => "load".into(),
            Self::Select(..) => "select".into(),
            Self::Fma(..) => "fma".into(),
            Self::Cast(_) => "cast".into(),
            Self::Bitcast(_) => "bitcast".into(),
            Self::Splat(_) => "splat".into(),
            Self::Pack(_) => "pack".into(),
            Self::Shuffle(..) => "shuffle".into(),
        }
        .to_lowercase()
    }
}

fn write_block(f: &mut Formatter, block: &[Stmt]) -> fmt::Result {
    writeln!(f, " {{")?;
    for stmt in block {
        stmt.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))?;
    }
    write!(f, "}}")
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let elements = self.elements();
        let places = elements.iter().map(|element| format!("a{}[{}]", element.array.id, element.offset));
        let others = self.exprs().into_iter().skip(elements.len()).map(ToString::to_string);
        let operands: Vec<_> = places.chain(others).chain(self.values().iter().map(ToString::to_string)).collect();
        let whole = format!("{self:?}");
        if operands.is_empty() {
            return f.write_str(&whole);
        }
        self.assigns().map_or(Ok(()), |local| write!(f, "v{local} = "))?;
        write!(f, "{}({})", whole.split(' ').next().unwrap_or_default(), operands.join(", "))
    }
}

impl Display for Stmt {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Let { local, value } => write!(f, "let v{local}: {} = {value}", value.ty()),
            Self::Set { local, value } => write!(f, "v{local} = {value}"),
            Self::Define { var, value } => write!(f, "let {var} = {value}"),
            Self::Store { array, offset, value, active } => {
                write!(f, "a{}[{offset}{}] = {value}", array.id, first(active))
            }
            Self::For { var, start, end, .. } => write!(f, "for {var} in {start}..{end}"),
            Self::While { condition, .. } => write!(f, "while {condition}"),
            Self::If { condition, .. } => write!(f, "if {condition}"),
            Self::Prefetch { array, offset } => write!(f, "prefetch a{}[{offset}]", array.id),
            Self::Fail { check, value } => write!(f, "fail check {check} with {value}"),
            Self::Matrix(matrix) => matrix.fmt(f),
            Self::Gpu(instruction) => instruction.fmt(f),
        }?;
        for (position, block) in self.blocks().into_iter().enumerate() {
            match position {
                0 => write_block(f, block)?,
                _ if block.is_empty() => {}
                _ => write!(f, " else").and_then(|()| write_block(f, block))?,
            }
        }
        Ok(())
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for (id, array) in self.arrays.iter().enumerate() {
            writeln!(f, "a{id}: {} {:?}", array.dtype, array.scope)?;
        }
        match &self.grid {
            Grid::Cpu { task, tasks, .. } => write!(f, "parallel {task} in 0..{tasks}")?,
            Grid::Gpu(GpuGrid { block, blocks, thread, shape, .. }) => {
                write!(f, "block {block} in 0..{blocks}, thread {thread} in 0..{}", shape.threads)?;
            }
        }
        write_block(f, &self.body)
    }
}
