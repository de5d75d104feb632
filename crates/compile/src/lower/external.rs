//! A library's call as a launch.

use super::Lowering;
use super::order::Demand;
use library::ExternalCall;
use plan::{About, Action, Grid, Launch};
use tensor::shape;

impl Lowering<'_> {
    pub(super) fn call(&self, call: ExternalCall, producers: Vec<usize>) -> Action {
        let ExternalCall { library, pattern, arguments, workspace_bytes, title, sources, flops, bytes } = call;
        let (buffers, offsets) = arguments.iter().map(|(argument, offset)| (*argument, self.formula(offset))).unzip();
        self.launches.borrow_mut().push(Demand { producers, bytes: bytes.usual() });
        let call = plan::ExternalCall {
            library,
            calls: self.formula(&shape::element_count(&pattern.output.sizes).at_most(1)),
            offsets,
            pattern: pattern.map(|number| self.formula(number)),
            workspace_bytes: workspace_bytes as u64,
        };
        Action::Launch(Launch {
            kernel: 0,
            buffers,
            dims: Vec::new(),
            grid: Grid::External(call.into()),
            checks: Vec::new(),
            about: About { title, sources, flops: self.formula(&flops), bytes: self.formula(&bytes) },
        })
    }
}
