//! `inspect --html`: one page, whose script draws what this module gathers as JSON. `page.js` declares the same types.

mod flow;
mod layout;
mod times;

use crate::text;
use compile::Lowered;
use flow::{Flow, Kind};
use hardware::{Api, Cpu, Gpu};
use plan::{Bindings, Launch, Plan};
use serde::Serialize;
use std::collections::BTreeMap;
use tensor::Result;
pub use times::Profile;

/// What a core of a CPU typically reads from memory in a cycle.
const CPU_BYTES_PER_CYCLE: f64 = 4.5;

pub struct Subject<'a> {
    pub name: &'a str,
    pub arch: &'a str,
    pub plan: &'a Plan,
    pub weight_bytes: u64,
    /// An engine has none, and so shows neither code nor why fusions were declined.
    pub lowered: Option<&'a Lowered>,
    pub profile: Option<&'a Profile>,
}

#[derive(Serialize)]
struct Page<'a> {
    name: &'a str,
    facts: Vec<(&'static str, String)>,
    nodes: Vec<Node<'a>>,
    drawing: layout::Drawing,
    buffers: Vec<flow::Lifetime>,
    /// By symbol.
    code: BTreeMap<&'a str, &'a str>,
    /// The operations for each byte at which arithmetic and memory take equally long.
    balance: f64,
    peak_gflops: Option<f64>,
}

#[derive(Default, Serialize)]
struct Node<'a> {
    kind: &'static str,
    title: String,
    /// The type of what it gives.
    result: Option<String>,
    reads: &'a [usize],
    kernel: Option<Kernel<'a>>,
}

#[derive(Serialize)]
struct Kernel<'a> {
    launch: usize,
    symbol: &'a str,
    stage: &'a str,
    sources: &'a [String],
    flops: f64,
    bytes: f64,
    /// The kind of branch or loop that it lies in.
    within: Option<&'static str>,
    cause: Option<String>,
    declined: Option<(&'static str, &'a str)>,
    time: Option<times::Time>,
}

pub fn page(subject: &Subject) -> Result<String> {
    let &Subject { name, plan, lowered, profile, .. } = subject;
    let mut sizes = Bindings::new(&plan.symbols);
    profile.map_or(Ok(()), |profile| profile.bind(plan, &mut sizes))?;
    sizes.derive(plan)?;
    let (flow, stages) = (Flow::new(plan, &mut sizes)?, crate::stages::places(plan));
    let launches: Vec<&Launch> = plan.launches().collect();
    let mut nodes = Vec::new();
    for node in &flow.nodes {
        let port = |kind, port: &plan::Port| Node {
            kind,
            title: port.name.clone(),
            result: Some(plan.type_text(port)),
            ..Node::default()
        };
        let described = match node.kind {
            Kind::Input(position) => port("input", &plan.inputs[position]),
            Kind::Output(position) => port("output", &plan.outputs[position]),
            Kind::Join => Node { kind: "buffer of", title: "joined parts".into(), ..Node::default() },
            Kind::Launch { number, within } => {
                let (about, origin) = (&launches[number].about, lowered.map(|lowered| &lowered.origins[number]));
                let kernel = Kernel {
                    launch: number,
                    symbol: plan.callee(launches[number]),
                    stage: &stages[number],
                    sources: &about.sources,
                    flops: sizes.evaluate(&about.flops)?.max(0) as f64,
                    bytes: sizes.evaluate(&about.bytes)?.max(0) as f64,
                    within,
                    cause: origin.map(|origin| origin.cause.to_string()),
                    declined: origin.and_then(|origin| origin.declined.as_ref()).map(|(op, node)| (*op, &**node)),
                    time: profile.and_then(|profile| profile.time_of(number)),
                };
                let result = origin.and_then(|origin| origin.result.as_ref()).map(ToString::to_string);
                Node { kind: "kernel", title: about.title.clone(), result, kernel: Some(kernel), reads: &[] }
            }
        };
        nodes.push(Node { reads: &node.reads, ..described });
    }
    let symbols: Vec<_> = nodes.iter().filter_map(|node| Some(node.kernel.as_ref()?.symbol)).collect();
    let kernels = lowered.iter().flat_map(|lowered| &lowered.kernels);
    let mut code: BTreeMap<_, _> = kernels.map(|kernel| (&*kernel.name, &*kernel.source)).collect();
    code = symbols.iter().filter_map(|symbol| code.get_key_value(symbol)).map(|(name, text)| (*name, *text)).collect();
    let page = Page {
        name,
        facts: facts(subject, &mut sizes, symbols.len())?,
        drawing: layout::draw(&flow.nodes),
        nodes,
        buffers: flow.buffers,
        code,
        balance: profile.map_or_else(|| typical_balance(subject.arch), Profile::balance),
        peak_gflops: profile.map(|profile| profile.peak_gflops),
    };
    // JSON has `<` only within strings, and without it nothing there can end the script element.
    let data = serde_json::to_string(&page).expect("its keys are strings").replace('<', "\\u003c");
    let (style, script) = (include_str!("page.css"), include_str!("page.js"));
    Ok(format!(include_str!("page.html"), style = style, script = script, data = data))
}

fn facts(subject: &Subject, sizes: &mut Bindings, launches: usize) -> Result<Vec<(&'static str, String)>> {
    let plan = subject.plan;
    let mut facts = vec![
        ("Built for", subject.arch.into()),
        ("Launches", launches.to_string()),
        ("Weights", text::bytes(subject.weight_bytes)),
        ("Arena", text::bytes(sizes.evaluate(&plan.arena_bytes)?)),
    ];
    let mut dims = Vec::new();
    for symbol in plan.input_symbols() {
        let size = sizes.evaluate(&plan::Formula::symbol(symbol))?;
        dims.push(format!("{} = {size}", plan.symbols[symbol as usize].name));
    }
    facts.extend((!dims.is_empty()).then(|| ("Sizes", dims.join(", "))));
    facts.extend(
        subject.profile.map(|profile| ("A run", format!("{:.3} ms on {}", profile.run_us / 1e3, profile.device))),
    );
    Ok(facts)
}

/// For `f32`, on a device of the architecture that has not been measured.
fn typical_balance(arch: &str) -> f64 {
    let gpu = Gpu::from_name(arch).ok().or_else(|| Api::ALL.into_iter().find_map(|api| api.architecture(arch).ok()));
    match gpu {
        Some(gpu) => (2 * gpu.scalar_rate * gpu.multiprocessors) as f64 / gpu.memory_rate as f64,
        // Two multiply-adds of a vector in a cycle are as many operations as it has bytes.
        None => Cpu::from_name(arch).unwrap_or(Cpu::AVX2).vector_bytes as f64 / CPU_BYTES_PER_CYCLE,
    }
}
