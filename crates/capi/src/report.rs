//! What `check` has found.

use crate::arguments::{Storage, destroy, listed};
use std::ffi::c_char;
use tilewright::{Partition, Problem, Report};

/// All that stands in the way of compiling a model.
pub struct tw_report {
    problems: Vec<tw_problem>,
    partitions: Vec<tw_partition>,
    _storage: Storage,
}

/// One reason why a model cannot be compiled.
#[repr(C)]
pub struct tw_problem {
    /// Such as "unknown-operator". Codes do not change between releases.
    pub code: *const c_char,
    /// The node's name, or its first output's. Null for a problem of an input or a weight.
    pub node: *const c_char,
    pub reason: *const c_char,
    pub remedy: *const c_char,
}

/// Nodes that can be cut out as a model of their own. A partition reads only from earlier ones.
#[repr(C)]
pub struct tw_partition {
    /// Whether none of the nodes has a problem. Otherwise all have one.
    pub supported: bool,
    pub node_count: usize,
    pub nodes: *const *const c_char,
    /// The values, other than initializers, that the nodes read from outside.
    pub input_count: usize,
    pub inputs: *const *const c_char,
    /// The values that later partitions read or the model gives.
    pub output_count: usize,
    pub outputs: *const *const c_char,
}

impl tw_report {
    pub fn new(report: &Report) -> Self {
        let mut storage = Storage::default();
        let problem = |problem: &Problem| tw_problem {
            code: storage.text(problem.code),
            node: problem.node.as_ref().map_or(std::ptr::null(), |node| storage.text(node)),
            reason: storage.text(&problem.reason),
            remedy: storage.text(&problem.remedy),
        };
        let problems = report.problems.iter().map(problem).collect();
        let mut texts = |names: &[String]| {
            let texts = names.iter().map(|name| storage.text(name)).collect();
            storage.array(texts)
        };
        let partition = |partition: &Partition| tw_partition {
            supported: partition.supported,
            node_count: partition.layers.len(),
            nodes: texts(&Vec::from_iter(partition.layers.iter().map(|&layer| report.layers[layer].name.clone()))),
            input_count: partition.inputs.len(),
            inputs: texts(&partition.inputs),
            output_count: partition.outputs.len(),
            outputs: texts(&partition.outputs),
        };
        Self { problems, partitions: report.partitions.iter().map(partition).collect(), _storage: storage }
    }
}

/// A problem by its position, or null past the last. A model with no problem at position 0 is supported. The result
/// lives as long as the report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_report_problem(report: *const tw_report, position: usize) -> *const tw_problem {
    // SAFETY: the caller's pointer.
    listed(unsafe { report.as_ref() }.map(|report| &report.problems[..]), position)
}

/// A partition by its position, or null past the last. The result lives as long as the report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_report_partition(report: *const tw_report, position: usize) -> *const tw_partition {
    // SAFETY: the caller's pointer.
    listed(unsafe { report.as_ref() }.map(|report| &report.partitions[..]), position)
}

/// Frees the report, with its problems and partitions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_report_destroy(report: *mut tw_report) {
    // SAFETY: the caller's pointer.
    unsafe { destroy(report) }
}
