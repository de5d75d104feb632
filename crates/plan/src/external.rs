//! A launch that an outside library carries out.

use crate::{Formula, Launch};
use offload::Pattern;
use serde::{Deserialize, Serialize};

/// Its launch has a buffer for each of the pattern's operands, and then the workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExternalCall {
    /// See [`offload::Library::name`].
    pub library: String,
    /// 0 where the output is empty, and otherwise 1.
    pub calls: Formula,
    /// In bytes, within each of the launch's buffers.
    pub offsets: Vec<Formula>,
    pub pattern: Pattern<Formula>,
    pub workspace_bytes: u64,
}

impl ExternalCall {
    /// The calls, the offsets, and the pattern's numbers.
    pub fn formulas(&self) -> impl Iterator<Item = &Formula> {
        [&self.calls].into_iter().chain(&self.offsets).chain(self.pattern.numbers())
    }

    /// What it does together with other ranks, if anything, and the type of the elements.
    pub fn exchange(&self) -> Option<(offload::Exchange, tensor::DType)> {
        let offload::Operation::Exchange(exchange) = self.pattern.operation else { return None };
        Some((exchange, self.pattern.output.dtype))
    }

    /// Says what is wrong with the call, if anything.
    pub(crate) fn validate(&self, launch: &Launch) -> Result<(), String> {
        let operands = self.pattern.operands().count();
        let written = (0..=operands).map(|position| position + 1 >= operands);
        if !offload::is_valid_name(&self.library) {
            Err("a library's name is malformed".into())
        } else if !self.pattern.is_well_formed() {
            Err(format!("the pattern for {} is malformed", self.library))
        } else if self.offsets.len() != operands + 1 || !launch.buffers.iter().map(|given| given.written).eq(written) {
            Err(format!("the buffers for {} are not those of its pattern", self.library))
        } else {
            Ok(())
        }
    }
}
