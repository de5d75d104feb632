//! What was chosen, as data that serves every import of the model.

use graph::Graph;
use passes::quantized::{Coding, Layers, Level};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, VecDeque};
use std::fmt;
use tensor::{DType, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Mix {
    /// The 16-bit type of all that no layer's coding covers, if any.
    pub narrow: Option<DType>,
    pub(super) codings: Vec<(String, Coding)>,
    pub report: PrecisionReport,
}

/// The precisions that calibration has chosen for a model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PrecisionReport {
    /// Each product with weights and each attention, in order.
    pub layers: Vec<LayerPrecision>,
    /// How many samples the choice rests on, and the greatest relative error of an output on one of them.
    pub calibration: (usize, f64),
    /// The same for the samples that were set aside, if there were any.
    pub set_aside: Option<(usize, f64)>,
    /// The speed as a multiple of the model's own, where it was measured.
    pub speed: Option<f64>,
}

/// One layer of a [`PrecisionReport`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LayerPrecision {
    /// The node's name.
    pub name: String,
    /// The type of its factors.
    pub dtype: DType,
    /// Its floating-point operations at the samples' size.
    pub flops: u64,
}

impl Mix {
    pub(super) fn new(layers: &Layers, levels: &[Level], narrow: Option<DType>) -> Self {
        let pairs = || layers.list.iter().zip(levels);
        let codings = pairs().map(|(layer, &level)| (layer.name.to_string(), layers.coding(layer, level))).collect();
        let described = pairs().map(|(layer, level)| {
            let dtype = match layer.at(*level) {
                Level::Plain => narrow.filter(|_| layer.dtype == DType::F32).unwrap_or(layer.dtype),
                Level::Half => DType::F16,
                Level::Brain => DType::BF16,
                Level::Shorts => DType::I16,
                Level::Bytes => DType::I8,
            };
            LayerPrecision { name: layer.name.to_string(), dtype, flops: layer.flops as u64 }
        });
        Self { narrow, codings, report: PrecisionReport { layers: described.collect(), ..Default::default() } }
    }

    /// Layers are known by their names, since other sizes may give an import other nodes.
    pub fn apply(&self, graph: Graph) -> Result<Graph> {
        let (layers, mut waiting) = (Layers::new(passes::optimize(graph)?), HashMap::<_, VecDeque<_>>::new());
        self.codings.iter().for_each(|(name, coding)| waiting.entry(name.as_str()).or_default().push_back(coding));
        let codings = layers.list.iter().map(|layer| waiting.get_mut(&*layer.name).and_then(VecDeque::pop_front));
        layers.lowered(&codings.map(|coding| coding.cloned().unwrap_or_default()).collect::<Vec<_>>())
    }
}

/// A line for each type, and the errors.
impl fmt::Display for PrecisionReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let total = self.layers.iter().map(|layer| layer.flops as f64).sum::<f64>().max(1.0);
        for dtype in DType::ALL {
            let own: Vec<_> = self.layers.iter().filter(|layer| layer.dtype == *dtype).collect();
            let share = 100.0 * own.iter().map(|layer| layer.flops as f64).sum::<f64>() / total;
            if !own.is_empty() {
                writeln!(
                    f,
                    "{:9}  {} of {} layers, {share:.0}% of their arithmetic",
                    dtype.name(),
                    own.len(),
                    self.layers.len()
                )?;
            }
        }
        let errors = [("calibrated on", Some(self.calibration)), ("set aside", self.set_aside)];
        for (role, (count, error)) in errors.into_iter().filter_map(|(role, error)| Some((role, error?))) {
            writeln!(
                f,
                "error      {error:.2e} at worst on the {count} {} {role}",
                if count == 1 { "sample" } else { "samples" }
            )?;
        }
        self.speed.map_or(Ok(()), |speed| writeln!(f, "speed      {speed:.2} times that of the model's own types"))
    }
}
