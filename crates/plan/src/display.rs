//! The plan as text.

use crate::{Action, ExternalCall, Formula, Grid, Home, Launch, Plan, Port, Step, Symbol, Token};
use offload::Operand;
use std::fmt;
use tensor::expr::Function;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binds {
    Sum,
    Quotient,
    Product,
    Atom,
}

impl Formula {
    /// The formula in infix notation.
    pub fn text(&self, symbols: &[Symbol]) -> String {
        let mut stack: Vec<(String, Binds)> = Vec::new();
        for &token in &self.0 {
            let mut pop = |needed: Binds| match stack.pop() {
                Some((text, binds)) if binds < needed => format!("({text})"),
                operand => operand.map_or("?".into(), |(text, _)| text),
            };
            let mut pair = |left, right| {
                let b = pop(right);
                (pop(left), b)
            };
            let entry = match token {
                Token::Constant(value) => (value.to_string(), Binds::Atom),
                Token::Symbol(id) => (symbols.get(id as usize).map_or("?", |s| &s.name).into(), Binds::Atom),
                Token::Add => match pair(Binds::Sum, Binds::Sum) {
                    (a, b) if b.starts_with('-') => (format!("{a} - {}", &b[1..]), Binds::Sum),
                    (a, b) => (format!("{a} + {b}"), Binds::Sum),
                },
                Token::Mul => {
                    let (a, b) = pair(Binds::Product, Binds::Product);
                    (format!("{a} * {b}"), Binds::Product)
                }
                Token::Apply(function @ (Function::Div | Function::Mod)) => {
                    let (a, b) = pair(Binds::Product, Binds::Atom);
                    (format!("{a} {} {b}", if function == Function::Div { '/' } else { '%' }), Binds::Quotient)
                }
                Token::Apply(function) => {
                    let (a, b) = pair(Binds::Sum, Binds::Sum);
                    (format!("{}({a}, {b})", format!("{function:?}").to_lowercase()), Binds::Atom)
                }
            };
            stack.push(entry);
        }
        stack.pop().map_or("?".into(), |(text, _)| text)
    }
}

impl Plan {
    /// A port's type, such as `f32[batch, 3]`.
    pub fn type_text(&self, port: &Port) -> String {
        format!("{}[{}]", port.dtype, self.list(&port.shape))
    }

    fn list(&self, formulas: &[Formula]) -> String {
        formulas.iter().map(|formula| formula.text(&self.symbols)).collect::<Vec<_>>().join(", ")
    }

    /// Each operand is its type, its sizes and its strides.
    fn call_text(&self, ExternalCall { pattern, offsets, workspace_bytes, .. }: &ExternalCall) -> String {
        let operand =
            |x: &Operand<Formula>| format!("{}[{}]/[{}]", x.dtype, self.list(&x.sizes), self.list(&x.strides));
        let inputs: Vec<_> = pattern.inputs.iter().map(operand).collect();
        let terms = [
            Some(format!("{} * {:?}({})", pattern.scale, pattern.operation, inputs.join(", "))),
            pattern.bias.as_ref().map(operand),
            pattern.addend.as_ref().map(|addend| format!("{} * {}", pattern.addend_scale, operand(addend))),
        ];
        let sum = terms.into_iter().flatten().collect::<Vec<_>>().join(" + ");
        let value = pattern.activation.map_or(sum.clone(), |activation| format!("{activation:?}({sum})"));
        let (output, offsets) = (operand(&pattern.output), self.list(offsets));
        format!("external {output} = {value} offsets [{offsets}] workspace {workspace_bytes}")
    }

    fn launch_text(&self, launch: &Launch) -> String {
        let text = |formula: &Formula| formula.text(&self.symbols);
        let grid = match &launch.grid {
            Grid::Cpu { tasks, scratch_bytes, .. } => format!("tasks {} scratch {}", text(tasks), text(scratch_bytes)),
            Grid::Gpu(grid) => {
                format!("blocks {} threads {} shared {}", text(&grid.blocks), grid.threads, grid.shared_bytes)
            }
            Grid::External(call) => self.call_text(call),
        };
        let buffers = launch.buffers.iter().map(|a| format!("{}b{}", if a.written { "out " } else { "" }, a.buffer));
        format!(
            "launch {}({}) dims [{}] {grid}  # {}",
            self.callee(launch),
            buffers.collect::<Vec<_>>().join(", "),
            self.list(&launch.dims),
            launch.about.title,
        )
    }

    fn write_steps(&self, f: &mut fmt::Formatter, steps: &[Step], depth: usize) -> fmt::Result {
        let text = |formula: &Formula| formula.text(&self.symbols);
        let name = |symbol| text(&Formula::symbol(symbol));
        let indent = "  ".repeat(depth);
        for (position, step) in steps.iter().enumerate() {
            write!(f, "{indent}{position} after {:?}: ", step.after)?;
            match &step.action {
                Action::Require { nonnegative, message } => {
                    writeln!(f, "require {} >= 0, or {message:?}", text(nonnegative))
                }
                Action::Launch(launch) => writeln!(f, "{}", self.launch_text(launch)),
                Action::Copy { from, to, bytes } => writeln!(f, "copy {} bytes of b{from} to b{to}", text(bytes)),
                Action::ReadBack { symbol, buffer, .. } => writeln!(f, "{} = read b{buffer}", name(*symbol)),
                Action::Define { symbol, value } => writeln!(f, "{} = {}", name(*symbol), text(value)),
                Action::If { nonzero, then, otherwise } => {
                    writeln!(f, "if {}", text(nonzero))?;
                    self.write_steps(f, then, depth + 1)?;
                    writeln!(f, "{indent}else")?;
                    self.write_steps(f, otherwise, depth + 1)
                }
                Action::While { nonzero, body } => {
                    writeln!(f, "while {}", text(nonzero))?;
                    self.write_steps(f, body, depth + 1)
                }
            }?;
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = |formula: &Formula| formula.text(&self.symbols);
        for Symbol { name, min, usual, max } in &self.symbols {
            writeln!(f, "symbol {name} in {min}..={max}, usually {usual}")?;
        }
        for (role, ports) in [("input", &self.inputs), ("output", &self.outputs)] {
            for (position, port) in ports.iter().enumerate() {
                writeln!(f, "{role} {position} {:?}: {}", port.name, self.type_text(port))?;
            }
        }
        for (symbol, value) in &self.derived {
            writeln!(f, "{} = {}", text(&Formula::symbol(*symbol)), text(value))?;
        }
        writeln!(f, "arena: {} bytes", text(&self.arena_bytes))?;
        for (position, buffer) in self.buffers.iter().enumerate() {
            let home = match &buffer.home {
                Home::Input(input) => format!("input {input}"),
                Home::Output(output) => format!("output {output}"),
                Home::Weights { offset } => format!("the weights at {offset}"),
                Home::Arena { offset } => format!("the arena at {}", text(offset)),
                Home::Heap => "the heap".into(),
            };
            writeln!(f, "b{position}: {} bytes in {home}", text(&buffer.bytes))?;
        }
        self.write_steps(f, &self.steps, 0)
    }
}
