//! An exchange between ranks as a call of MPI or NCCL.

use super::Lowering;
use graph::{Op, Type};
use hardware::Target;
use library::{ExternalCall, Job};
use offload::{Collective, Device, Exchange, Operand, Operation, Pattern};
use plan::Argument;
use tensor::{DType, Error, Expr, Result};

impl Lowering<'_> {
    /// Fusion has left its operand and its result dense, each in a buffer of its own.
    pub(super) fn exchange(&self, job: &Job) -> Result<ExternalCall> {
        let (node, operand) = (job.graph.node(job.value), job.graph.operands(job.value)[0]);
        let (collective, tag, shard) = match (&node.op, self.choices.shard) {
            (&Op::AllReduce(tag), Some(shard)) => (Collective::AllReduce, tag, shard),
            (&Op::AllGather(tag), Some(shard)) => (Collective::AllGather, tag, shard),
            _ => return Err(Error::internal("an exchange lies in a graph that is no shard")),
        };
        let (library, device) = match self.target {
            Target::Cpu(_) => ("mpi", Device::Cpu),
            Target::Cuda(gpu) => ("nccl", Device::Cuda { capability: gpu.capability }),
            Target::Portable(..) => return Err(Error::internal("this target has no library for exchanges")),
        };
        let (sent, received) = (job.graph.ty(operand), &node.ty);
        let flat = |ty: &Type| Operand::new(ty.dtype, vec![ty.element_count()], vec![Expr::ONE], false);
        let operation = Operation::Exchange(Exchange { collective, shard, tag });
        let workspace = job.memory.temporary(&Type::new(DType::U8, [Expr::ZERO]));
        let buffers =
            [(job.memory.placement(operand)?.buffer, false), (job.destination.buffer, true), (workspace.buffer, true)];
        Ok(ExternalCall {
            library: library.into(),
            pattern: Pattern::new(device, operation, vec![flat(sent)], flat(received)),
            arguments: buffers.map(|(buffer, written)| (Argument { buffer, written }, Expr::ZERO)).into(),
            workspace_bytes: 0,
            title: format!("{} {}", node.op.name(), node.ty.dtype),
            sources: vec![node.source.to_string()],
            flops: Expr::ZERO,
            bytes: sent.bytes() + received.bytes(),
        })
    }
}
