//! ONNX's files: the protobuf messages, tensors and external data.

pub mod external;
pub mod proto;
pub mod tensors;
pub mod text;
pub mod values;

use bytes::Bytes;
use prost::Message;
use proto::ModelProto;
use std::path::Path;
use tensor::{Error, Result};

/// The file's bytes, read only as they are touched.
#[allow(unsafe_code)]
pub fn map(path: &Path) -> Result<Bytes> {
    let failed = |error| Error::io("read", path, error);
    if !path.metadata().map_err(failed)?.is_file() {
        return Err(Error::invalid(format!("{} is not a regular file", path.display())));
    }
    let file = std::fs::File::open(path).map_err(failed)?;
    // SAFETY: the mapping is read-only and is read as plain bytes. That no other program rewrites a model while it is
    // open is a documented condition of opening one.
    let mapping = unsafe { memmap2::Mmap::map(&file) }.map_err(failed)?;
    Ok(Bytes::from_owner(mapping))
}

pub fn decode_model(bytes: Bytes) -> Result<ModelProto> {
    if let Some(error) = other_format(&bytes) {
        return Err(error);
    }
    // Writers put `ir_version`, a varint in field 1, first.
    let starts_as_a_model = bytes[0] == 0x08;
    let cause = match ModelProto::decode(bytes) {
        Ok(model) if model.graph.is_some() && !model.opset_import.is_empty() => return Ok(model),
        Ok(model) if model.graph.is_some() => "it declares no opset".into(),
        Ok(_) => "it holds no graph".into(),
        Err(error) => error.to_string().rsplit(": ").next().unwrap_or_default().to_string(),
    };
    Err(if cause.contains("recursion") {
        Error::unsupported(format!("subgraphs are nested past the limit of {}", crate::limits::NESTING))
            .help("export the model with fewer nested loops and branches")
            .coded(crate::code::PAST_LIMIT)
    } else if starts_as_a_model {
        Error::invalid(format!("the model is truncated or damaged ({cause})")).help("download or export it again")
    } else {
        Error::invalid(format!("the file is not an ONNX model ({cause})")).help("export the model to ONNX")
    })
}

/// `message` is the name of `T` in the standard.
fn decode<T: Message + Default>(bytes: Bytes, message: &str) -> Result<T> {
    T::decode(bytes)
        .map_err(|error| Error::invalid(format!("the file is truncated, or is not an ONNX {message} ({error})")))
}

/// Names what is commonly found in a model's place.
fn other_format(bytes: &[u8]) -> Option<Error> {
    let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start();
    let at = |offset: usize, magic: &[u8]| bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let export = "export the model to ONNX";
    let (what, remedy) = match bytes {
        [] => ("empty", "download or export it again"),
        _ if is_lfs_pointer(bytes) => ("a Git LFS pointer", "fetch the model with `git lfs pull`"),
        _ if text.starts_with(b"<") => ("an HTML or XML page", "download the raw file, signing in if that is needed"),
        _ if at(0, b"PK\x03\x04") => {
            ("a zip archive, such as a PyTorch checkpoint", "unpack it, or export the model with `torch.onnx.export`")
        }
        [0x80, 2..=5, ..] => ("a Python pickle, such as a PyTorch checkpoint", export),
        [0x1f, 0x8b, ..] => ("a gzip archive", "unpack it"),
        _ if at(0, b"GGUF") => ("a GGUF file", export),
        _ if at(0, b"\x89HDF") => ("an HDF5 file, such as a Keras model", export),
        _ if at(4, b"TFL3") => ("a TensorFlow Lite model", export),
        _ if at(4, b"ORTM") => ("in ONNX Runtime's own format", "use the ONNX file that it was made from"),
        _ if at(4, b"\0\0\0\0{\"") => ("a safetensors file, which holds weights but no graph", export),
        _ if text.starts_with(b"{") => ("JSON text", "use the binary ONNX file"),
        _ => return None,
    };
    Some(Error::invalid(format!("the file is {what}, not an ONNX model")).help(remedy))
}

fn is_lfs_pointer(bytes: &[u8]) -> bool {
    bytes.starts_with(b"version https://git-lfs")
}
