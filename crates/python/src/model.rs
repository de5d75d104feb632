//! ONNX models: reading, checking and building them.

use crate::engine::Engine;
use crate::errors::raise;
use crate::options::Given;
use crate::values::{Crossing, lend};
use crate::work::detached;
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::path::PathBuf;
use tilewright::{Support, Tensor, Weights};

type Tensors = BTreeMap<String, Crossing<Tensor>>;

#[derive(IntoPyObject)]
pub enum Size {
    Fixed(usize),
    Named(String),
}

/// The name, ONNX's number for the element type, the shape, and whether it is a sequence and whether optional.
type Declared = (String, Option<i32>, Option<Vec<Size>>, bool, bool);
type Problem = (&'static str, Option<String>, String, String);
type Layer = (String, String, &'static str, Vec<String>, Vec<String>);
type Partition = (bool, Vec<usize>, Vec<String>, Vec<String>);
/// Each layer's name, type and operations; the samples and the error of the choice, and of those set aside; the speed.
type Calibration = (Vec<(String, &'static str, u64)>, (usize, f64), Option<(usize, f64)>, Option<f64>);

#[derive(IntoPyObject)]
struct Metadata {
    producer_name: String,
    graph_name: String,
    domain: String,
    description: String,
    graph_description: String,
    version: i64,
    custom_metadata_map: BTreeMap<String, String>,
}

#[pyclass(frozen, module = "tilewright._native")]
struct Model(tilewright::Model);

fn declared(declarations: Vec<onnx::Declaration>) -> Vec<Declared> {
    let size = |dim| match dim {
        onnx::Dim::Fixed(size) => Size::Fixed(size),
        onnx::Dim::Named(name) => Size::Named(name),
    };
    let row = |onnx::Declaration { name, wrapping, element, shape }| {
        (name, element, shape.map(|dims| dims.into_iter().map(size).collect()), wrapping.sequence, wrapping.optional)
    };
    declarations.into_iter().map(row).collect()
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn open(py: Python, path: PathBuf) -> PyResult<Self> {
        let Given { options, interrupt } = Given::default();
        interrupt.watch(py, || tilewright::Model::open(tilewright::hub::model_file(&path, &options)?)).map(Self)
    }

    #[staticmethod]
    fn from_bytes(model: &Bound<PyAny>, tensors: Tensors, files: BTreeMap<String, Bound<PyAny>>) -> PyResult<Self> {
        let mut weights = Weights::default();
        for (name, tensor) in tensors {
            weights = weights.with_tensor(name, tensor.0);
        }
        for (location, contents) in files {
            weights = weights.with_file(location, lend(&contents)?);
        }
        let bytes = lend(model)?;
        detached(model.py(), || tilewright::Model::from_bytes(bytes, &weights)).map(Self)
    }

    fn inputs(&self) -> Vec<Declared> {
        declared(self.0.as_onnx().inputs())
    }

    fn outputs(&self) -> Vec<Declared> {
        declared(self.0.as_onnx().outputs())
    }

    fn metadata(&self) -> PyResult<Metadata> {
        let onnx::Metadata { producer, domain, version, description, graph_name, graph_description, properties } =
            self.0.as_onnx().metadata().map_err(raise)?;
        Ok(Metadata {
            producer_name: producer,
            graph_name,
            domain,
            description,
            graph_description,
            version,
            custom_metadata_map: properties,
        })
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    fn check(&self, py: Python, options: Given) -> PyResult<(Vec<Problem>, Vec<Layer>, Vec<Partition>)> {
        let report = options.interrupt.watch(py, || Ok(self.0.check(&options.options)))?;
        let support = |support| match support {
            Support::Supported => "supported",
            Support::Unchecked => "unchecked",
            _ => "unsupported",
        };
        Ok((
            report.problems.into_iter().map(|p| (p.code, p.node, p.reason, p.remedy)).collect(),
            report.layers.into_iter().map(|l| (l.name, l.operator, support(l.support), l.inputs, l.outputs)).collect(),
            report.partitions.into_iter().map(|p| (p.supported, p.layers, p.inputs, p.outputs)).collect(),
        ))
    }

    fn calibrate(&self, py: Python, options: Given) -> PyResult<Option<Calibration>> {
        let report = options.interrupt.watch(py, || self.0.calibrate(&options.options))?;
        Ok(report.map(|report| {
            let layers = report.layers.into_iter().map(|layer| (layer.name, layer.dtype.name(), layer.flops));
            (layers.collect(), report.calibration, report.set_aside, report.speed)
        }))
    }

    fn compile(&self, py: Python, options: Given) -> PyResult<Engine> {
        let Given { options, interrupt } = options;
        let compile = || {
            tilewright::compiler::Goal::new(&options)?.require_device(&options)?;
            tilewright::Engine::from_model(&self.0, &options)
        };
        interrupt.watch(py, compile).map(Engine::new)
    }

    fn build(&self, py: Python, path: PathBuf, options: Given) -> PyResult<()> {
        options.interrupt.watch(py, || self.0.build(path, &options.options))
    }
}

#[pyfunction]
fn refit(py: Python, engine: PathBuf, weights: Tensors, output: PathBuf) -> PyResult<()> {
    let weights = weights.into_iter().map(|(name, tensor)| (name, tensor.0)).collect();
    detached(py, || tilewright::refit(engine, &weights, output))
}

#[pyfunction]
fn refit_from_onnx(py: Python, engine: PathBuf, model: PathBuf, output: PathBuf) -> PyResult<()> {
    detached(py, || tilewright::refit_from_onnx(engine, model, output))
}

#[pyfunction]
fn supports_operator(domain: &str, name: &str, opset: i64) -> bool {
    tilewright::supports_operator(domain, name, opset)
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Model>()?;
    module.add_function(wrap_pyfunction!(refit, module)?)?;
    module.add_function(wrap_pyfunction!(refit_from_onnx, module)?)?;
    module.add_function(wrap_pyfunction!(supports_operator, module)?)
}
