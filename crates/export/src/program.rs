//! A plan as C: tables and three functions, which `executor.c` declares and calls. A model's names are only strings in it.

use crate::{Model, Name, header};
use plan::{
    ALIGNMENT, Action, BufferId, Formula, Grid, Home, Launch, Plan, Port, SCRATCH_HEADER, Step, SymbolId, Token,
};
use std::collections::{BTreeMap, HashSet};
use tensor::expr::Function;
use tensor::{DType, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Native,
    Wasm,
    WebGpu,
}

pub fn symbol(Name(name): &Name, own: &str) -> String {
    format!("{name}_{own}")
}

/// A string literal, which is also safe within a comment of one line.
pub fn literal(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        // Two question marks could start a trigraph.
        b' '..=b'~' if byte != b'?' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// What the inputs' shapes decide of a run's memory.
pub struct Sizes<'a> {
    /// The symbols that steps bind.
    unknown: HashSet<SymbolId>,
    pub scratch: Vec<&'a Formula>,
    pub depend_on_data: bool,
}

impl<'a> Sizes<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let mut sizes = Self { unknown: plan.step_symbols(), scratch: Vec::new(), depend_on_data: false };
        for launch in plan.launches() {
            match &launch.grid {
                Grid::Cpu { scratch_bytes, .. } if !sizes.knows(scratch_bytes) => sizes.depend_on_data = true,
                Grid::Cpu { scratch_bytes, .. } if !sizes.scratch.contains(&scratch_bytes) => {
                    sizes.scratch.push(scratch_bytes)
                }
                _ => {}
            }
        }
        sizes.depend_on_data |=
            plan.buffers.iter().any(|buffer| buffer.home == Home::Heap || !sizes.knows(&buffer.bytes));
        sizes
    }

    fn knows(&self, formula: &Formula) -> bool {
        !formula.symbols().any(|symbol| self.unknown.contains(&symbol))
    }
}

fn expression(formula: &Formula) -> String {
    let mut stack: Vec<String> = Vec::new();
    for token in &formula.0 {
        let function = match token {
            Token::Constant(value) => {
                stack.push(number(*value));
                continue;
            }
            Token::Symbol(symbol) => {
                stack.push(format!("r->symbols[{symbol}]"));
                continue;
            }
            Token::Add => "sum(r, ",
            Token::Mul => "product(r, ",
            Token::Apply(Function::Div) => "quotient(",
            Token::Apply(Function::Mod) => "rest(",
            Token::Apply(Function::Min) => "lesser(",
            Token::Apply(Function::Max) => "greater(",
            Token::Apply(Function::Broadcast) => "broadcast(",
        };
        let operands = stack.split_off(stack.len() - 2).join(", ");
        stack.push(format!("{function}{operands})"));
    }
    stack.concat()
}

fn number(value: i64) -> String {
    if value == i64::MIN { "INT64_MIN".into() } else { value.to_string() }
}

/// C has no empty arrays.
fn array(element: &str, items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    if items.is_empty() { "0".into() } else { format!("({element}[]){{{}}}", items.join(", ")) }
}

struct Printer<'a> {
    plan: &'a Plan,
    name: &'a Name,
    device: Device,
    sizes: Sizes<'a>,
    /// The number of each buffer that grows.
    heaps: BTreeMap<BufferId, usize>,
    /// Of the launches' checks.
    tables: Vec<String>,
}

pub fn source(model: &Model, name: &Name, device: Device) -> Result<String> {
    let plan = &model.lowered.plan;
    let heaps = (0..).zip(&plan.buffers).filter(|(_, buffer)| buffer.home == Home::Heap).map(|(id, _)| id).zip(0..);
    let mut p = Printer { plan, name, device, sizes: Sizes::of(plan), heaps: heaps.collect(), tables: Vec::new() };
    let (steps, upper) = (p.input_checks(model) + &p.steps(&plan.steps), name.0.to_uppercase());
    let settings = [
        ("OWN(word)", symbol(name, "##word")),
        ("OWN_CONSTANT(word)", format!("{upper}_##word")),
        ("IS_WEBGPU", u8::from(device == Device::WebGpu).to_string()),
        ("ALIGNMENT", ALIGNMENT.to_string()),
        ("SCRATCH_HEADER", SCRATCH_HEADER.to_string()),
        ("SYMBOLS", plan.symbols.len().max(1).to_string()),
        ("HEAPS", p.heaps.len().max(1).to_string()),
        ("MOST_ARGUMENTS", plan.launches().map(|launch| launch.buffers.len()).fold(1, usize::max).to_string()),
    ];
    let kernels = plan.kernels.iter().filter(|_| device != Device::WebGpu);
    let parts = [
        header::header(plan, name, "any device")?,
        settings.map(|(name, value)| format!("#define {name} {value}\n")).concat(),
        include_str!("executor.c").into(),
        kernels.map(|kernel| format!("kernel {};\n", symbol(name, kernel))).collect(),
        p.tables.concat(),
        format!("static void bind(state *r) {{\n{}}}\n", p.bind()),
        format!("static void take_steps(state *r) {{\n{steps}}}\n"),
        format!("static void shape_outputs(state *r, int has_run) {{\n{}}}\n", p.shape_outputs()),
    ];
    Ok(parts.join("\n"))
}

impl Printer<'_> {
    fn bind(&self) -> String {
        let (plan, mut lines, mut bound) = (self.plan, Vec::new(), HashSet::new());
        let unknown = (0..).zip(&plan.symbols).filter(|(id, _)| self.sizes.unknown.contains(id));
        lines.extend(unknown.map(|(id, symbol)| format!("r->symbols[{id}] = {};", number(symbol.usual))));
        let axes = || {
            (0..)
                .zip(&plan.inputs)
                .flat_map(|(input, port)| (0..).zip(&port.shape).map(move |axis| (input, port, axis)))
        };
        let takes = |port: &Port| format!("input {:?} must be {}, but axis", port.name, plan.type_text(port));
        for (input, port, (axis, dim)) in axes() {
            if let Some(id) = dim.as_symbol().filter(|&id| bound.insert(id)) {
                lines.push(self.binding(
                    id,
                    &format!("r->inputs[{input}].shape[{axis}]"),
                    &format!("{} {axis}", takes(port)),
                ));
            }
        }
        lines.extend(plan.derived.iter().map(|(id, formula)| format!("r->symbols[{id}] = {};", expression(formula))));
        for (input, port, (axis, dim)) in axes() {
            let (size, message) =
                (format!("r->inputs[{input}].shape[{axis}]"), literal(&format!("{} {axis} is {{}}", takes(port))));
            lines.push(format!("require(r, {size} == {}, {message}, {size});", expression(dim)));
        }
        // A failed requirement explains more than the senseless sizes that follow from it.
        lines.extend(plan.steps.iter().filter_map(|step| match &step.action {
            Action::Require { nonnegative, message } if self.sizes.knows(nonnegative) => {
                Some(requirement(nonnegative, message))
            }
            _ => None,
        }));
        lines.push(format!("r->arena_bytes = {};", expression(&plan.arena_bytes)));
        lines.extend(
            self.sizes
                .scratch
                .iter()
                .map(|bytes| format!("r->scratch_bytes = greater(r->scratch_bytes, {});", expression(bytes))),
        );
        lines.join("\n") + "\n"
    }

    /// `subject` says where the value comes from.
    fn binding(&self, id: SymbolId, value: &str, subject: &str) -> String {
        let plan::Symbol { name, min, max, .. } = &self.plan.symbols[id as usize];
        let message = literal(&format!("{subject} is {{}}, and {name} must be from {min} to {max}"));
        format!("bind_within(r, {id}, {value}, {}, {}, {message});", number(*min), number(*max))
    }

    /// Checks that the inputs hold their shapes, and the values that were taken in.
    fn input_checks(&self, model: &Model) -> String {
        let check = |(position, port): (usize, &Port)| {
            let bytes = port
                .shape
                .iter()
                .fold(port.dtype.size().to_string(), |bytes, dim| format!("product(r, {bytes}, {})", expression(dim)));
            let message =
                literal(&format!("input {:?} is null, or has fewer than the {{}} bytes of its shape", port.name));
            let mut lines = format!("require_input(r, {position}, {bytes}, {message});\n");
            if let Some(value) = model.constants.get(&port.name) {
                let bytes = array("const unsigned char", value.bytes().iter().map(u8::to_string));
                let message =
                    literal(&format!("input {:?} differs from the value that the model was exported for", port.name));
                lines += &format!("require_value(r, {position}, {bytes}, {}, {message});\n", value.bytes().len());
            }
            lines
        };
        self.plan.inputs.iter().enumerate().map(check).collect()
    }

    fn shape_outputs(&self) -> String {
        let shape = |(position, port): (usize, &Port)| {
            let size = |dim| {
                if self.sizes.knows(dim) { expression(dim) } else { format!("has_run ? {} : -1", expression(dim)) }
            };
            let (sizes, rank) = (array("const int64_t", port.shape.iter().map(size)), port.shape.len());
            format!("shape_output(r, {position}, {sizes}, {rank}, {}, has_run);\n", port.dtype.size())
        };
        self.plan.outputs.iter().enumerate().map(shape).collect()
    }

    fn span(&self, buffer: BufferId, is_written: bool) -> String {
        let plan::Buffer { home, bytes } = &self.plan.buffers[buffer as usize];
        let (bytes, is_written) = (expression(bytes), u8::from(is_written));
        match home {
            Home::Input(position) => format!("{{r->inputs[{position}].data, {bytes}}}"),
            Home::Output(position) => format!("in_output(r, {position}, {bytes}, {is_written})"),
            Home::Weights { offset } => format!("{{(char *)OWN(weights) + {offset}, {bytes}}}"),
            Home::Arena { offset } => format!("in_arena(r, {}, {bytes})", expression(offset)),
            Home::Heap if is_written == 1 => format!("grow(r, &r->heaps[{}], {bytes})", self.heaps[&buffer]),
            Home::Heap => format!("r->heaps[{}]", self.heaps[&buffer]),
        }
    }

    fn steps(&mut self, steps: &[Step]) -> String {
        steps.iter().map(|step| self.action(&step.action) + "\n").collect()
    }

    fn action(&mut self, action: &Action) -> String {
        match action {
            Action::Require { nonnegative, message } => requirement(nonnegative, message),
            Action::Launch(launch) => self.launch(launch),
            Action::Copy { from, to, bytes } => {
                let ends = array("const span", [self.span(*from, false), self.span(*to, true)]);
                format!("{{ copy(r, {ends}, {}); }}", expression(bytes))
            }
            Action::ReadBack { symbol, buffer, dtype } => {
                let (from, is_signed) = (
                    array("const span", [self.span(*buffer, false)]),
                    *dtype != DType::Bool && dtype.is_signed_integer(),
                );
                let value = format!("read_back(r, {from}, {}, {})", dtype.size(), u8::from(is_signed));
                format!("{{ {} }}", self.binding(*symbol, &value, "a size that the inputs' values give"))
            }
            Action::Define { symbol, value } => format!("r->symbols[{symbol}] = {};", expression(value)),
            Action::If { nonzero, then, otherwise } => {
                format!("if ({}) {{\n{}}} else {{\n{}}}", expression(nonzero), self.steps(then), self.steps(otherwise))
            }
            Action::While { nonzero, body } => {
                format!("while ({} && !r->status) {{\n{}}}", expression(nonzero), self.steps(body))
            }
        }
    }

    /// The braces let the launches share their room on the stack.
    fn launch(&mut self, launch: &Launch) -> String {
        let kernel = match self.device {
            Device::WebGpu => launch.kernel.to_string(),
            _ => symbol(self.name, &self.plan.kernels[launch.kernel as usize]),
        };
        let buffers =
            array("const span", launch.buffers.iter().map(|argument| self.span(argument.buffer, argument.written)));
        let dims = array("const long long", launch.dims.iter().map(expression));
        let (tasks, more) = match &launch.grid {
            Grid::Cpu { tasks, scratch_bytes, .. } => (tasks, expression(scratch_bytes)),
            Grid::Gpu(grid) => (&grid.blocks, launch.dims.len().to_string()),
            Grid::External(_) => unreachable!("a model that calls a library is refused"),
        };
        let mut checks = "0".into();
        if !launch.checks.is_empty() {
            let messages: Vec<_> = launch.checks.iter().map(|message| literal(message)).collect();
            checks = format!("checks{}", self.tables.len());
            self.tables.push(format!("static const char *const {checks}[] = {{{}}};\n", messages.join(", ")));
        }
        format!(
            "{{ launch(r, {kernel}, {buffers}, {}, {dims}, {more}, {}, {checks}); }}",
            launch.buffers.len(),
            expression(tasks)
        )
    }
}

fn requirement(nonnegative: &Formula, message: &str) -> String {
    format!("require_plainly(r, {} >= 0, {});", expression(nonnegative), literal(message))
}
