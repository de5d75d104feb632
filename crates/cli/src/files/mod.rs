//! Files of tensors.

mod archives;
mod npy;

use bytes::Bytes;
use plan::PendingFile;
use std::path::{Path, PathBuf};
use tensor::{DType, Error, Result, Tensor, Value, Wrapping};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Npy,
    Pb,
}

/// Every tensor in a file, with the name that it has there, if any.
pub fn read(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let bytes = Bytes::from(std::fs::read(path).map_err(|error| Error::io("read", path, error))?);
    decode(path, bytes).map_err(|error| error.within(path.display().to_string()))
}

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn is_named_as_tensors(path: &Path) -> bool {
    ["npy", "npz", "pb", "safetensors"].contains(&extension(path).as_str())
}

/// Whether both paths lead to one file, which exists.
pub fn is_same(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

fn decode(path: &Path, bytes: Bytes) -> Result<Vec<(String, Tensor)>> {
    match extension(path).as_str() {
        _ if bytes.is_empty() => Err(Error::invalid("the file is empty").help("save the tensor again")),
        _ if bytes.starts_with(npy::MAGIC) => npy::decode(bytes).map(|tensor| vec![(String::new(), tensor)]),
        _ if bytes.starts_with(b"PK\x03\x04") => archives::npz(&bytes),
        "safetensors" => archives::safetensors(&bytes),
        "pb" => onnx::decode_tensor(bytes).map(|named| vec![named]),
        _ => Err(Error::invalid("the file is not a .npy, .npz, .pb or .safetensors file")
            .help("save the input as an array, for example with `numpy.save`")),
    }
}

/// The file's only tensor, or the one called `name`.
pub fn read_one(path: &Path, name: &str) -> Result<Tensor> {
    let tensors = read(path)?;
    tensors.iter().find(|(own, _)| own == name || tensors.len() == 1).map(|(_, tensor)| tensor.clone()).ok_or_else(
        || {
            let names: Vec<_> = tensors.iter().map(|(name, _)| name).collect();
            Error::invalid(format!("{} holds no tensor named {name:?}", path.display()))
                .help(format!("it holds {names:?}; save the input under its own name"))
        },
    )
}

/// Like [`read_one`], but a .pb file may also hold strings, or the sequence or optional that `wrapping` says.
pub fn read_value(path: &Path, name: &str, wrapping: Wrapping) -> Result<Value> {
    if extension(path) == "pb" {
        let bytes = std::fs::read(path).map_err(|error| Error::io("read", path, error))?;
        return Ok(onnx::decode_value(bytes, wrapping).map_err(|error| error.within(path.display().to_string()))?.1);
    }
    if wrapping.sequence {
        return Err(Error::invalid(format!("{name:?} is a sequence, which {} cannot hold", path.display()))
            .help("save it as a SequenceProto, in a .pb file"));
    }
    read_one(path, name).map(Value::Tensor)
}

/// Writes `output_K` for each output. No file is replaced until all have been written.
pub fn write_outputs(folder: &Path, format: Format, plan: &plan::Plan, outputs: &[Tensor]) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder).map_err(|error| Error::io("make the folder", folder, error))?;
    let mut pending = Vec::new();
    for (position, (output, value)) in plan.signature.outputs.iter().zip(plan.signature.results(outputs)?).enumerate() {
        let (extension, bytes) = match (format, value) {
            (Format::Pb, value) => ("pb", Ok(onnx::encode_value(&output.name, &value, output.wrapping))),
            (Format::Npy, Value::Tensor(tensor)) => ("npy", npy::encode(&tensor)),
            (Format::Npy, _) => {
                ("npy", Err(Error::unsupported("a .npy file holds only numbers here").help("use `--output-format pb`")))
            }
        };
        let bytes = bytes.map_err(|error| error.within(format!("output {:?}", output.name)))?;
        let path = folder.join(format!("output_{position}.{extension}"));
        let mut file = PendingFile::create(&path)?;
        file.write(&bytes)?;
        pending.push((path, file));
    }
    pending.into_iter().map(|(path, file)| file.commit().map(|_| path)).collect()
}

/// Writes `NAME.npy` for each tensor. A float type that NumPy lacks is widened to `f32`.
pub fn write_arrays(folder: &Path, tensors: &[(String, Tensor)]) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(|error| Error::io("make the folder", folder, error))?;
    tensors.iter().try_for_each(|(name, tensor)| {
        let widened = |_| npy::encode(&Tensor::from_scalars(DType::F32, tensor.shape(), tensor.scalars())?);
        PendingFile::write_whole(&folder.join(format!("{name}.npy")), &npy::encode(tensor).or_else(widened)?)
    })
}

fn tensor(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Tensor> {
    Tensor::from_bytes(dtype, shape, bytes)
        .map_err(|error| error.help("the file is truncated or damaged; save the tensor again"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES_OF_X: [&str; 7] = [
        "x.npy",
        "x_fortran_big_endian.npy",
        "x_version_3.npy",
        "x.pb",
        "xy.npz",
        "xy_compressed.npz",
        "xy.safetensors",
    ];

    fn data(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
    }

    #[test]
    fn every_format_gives_the_same_tensor() {
        let x = Tensor::new(&[2, 3, 4], (0..24_u8).map(f32::from).collect()).unwrap();
        for name in FILES_OF_X {
            assert_eq!(read_one(&data(name), "x").unwrap(), x, "{name}");
        }
    }

    #[test]
    fn a_cut_file_is_refused_and_a_damaged_one_does_not_panic() {
        for name in FILES_OF_X {
            let whole = std::fs::read(data(name)).unwrap();
            let read = |bytes: &[u8]| decode(Path::new(name), Bytes::copy_from_slice(bytes));
            for position in 0..whole.len() {
                assert!(read(&whole[..position]).is_err(), "{name} cut at {position}");
                read(&[&whole[..position], &[0xff], &whole[position + 1..]].concat()).ok();
            }
        }
    }

    #[test]
    fn refusals_name_the_cause() {
        for (file, cause) in [("text.npy", "<U5"), ("make.py", "not a .npy"), ("xy.npz", "no tensor named \"z\"")] {
            assert!(read_one(&data(file), "z").unwrap_err().message().contains(cause), "{file}");
        }
    }

    #[test]
    fn a_written_npy_file_reads_back() {
        for &dtype in DType::ALL {
            for shape in [&[][..], &[0, 2], &[3]] {
                let tensor = Tensor::from_scalars(dtype, shape, vec![1.into(); shape.iter().product()]).unwrap();
                match npy::encode(&tensor) {
                    Ok(bytes) => assert_eq!(npy::decode(bytes.into()).unwrap(), tensor),
                    Err(_) => assert!(dtype.bits() < 8 || dtype.is_float() && dtype.bits() <= 16),
                }
            }
        }
    }
}
