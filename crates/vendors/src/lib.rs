//! cuBLASLt, cuDNN, oneDNN, OpenBLAS, MPI and NCCL as [`Library`]s.
//!
//! Each is loaded when it is first needed. Building this crate needs neither them nor their headers.

pub mod binding;
mod card;
mod cublaslt;
mod cudnn;
mod layout;
mod onednn;
mod openblas;
pub mod ranks;

use offload::Library;
use std::sync::Arc;

/// oneDNN and OpenBLAS, whether or not they are installed.
pub fn for_cpu() -> Vec<Arc<dyn Library>> {
    vec![Arc::new(onednn::OneDnn), Arc::new(openblas::OpenBlas)]
}

/// cuBLASLt and cuDNN, whether or not they are installed.
pub fn for_cuda() -> Vec<Arc<dyn Library>> {
    vec![Arc::new(cublaslt::CublasLt), Arc::new(cudnn::Cudnn)]
}

/// `cublaslt`, `cudnn`, `onednn`, `openblas`, `mpi` or `nccl`.
pub fn named(name: &str) -> Option<Arc<dyn Library>> {
    for_cpu().into_iter().chain(for_cuda()).chain(ranks::libraries()).find(|library| library.name() == name)
}
