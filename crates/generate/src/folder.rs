//! A model's folder, as the Hugging Face hub lays it out.

use serde_json::Value;
use std::path::{Path, PathBuf};
use tensor::{Error, Result};

const MODEL_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];
const CONTEXT_KEYS: [&str; 4] = ["max_position_embeddings", "n_positions", "max_seq_len", "n_ctx"];

pub struct Folder(PathBuf);

impl Folder {
    /// All that is read beside the model.
    pub const TEXT_FILES: [&str; 5] =
        ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "config.json", "generation_config.json"];

    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Err(Error::invalid(format!("{} is not a folder", path.display()))
                .help("give the folder that holds model.onnx, tokenizer.json and config.json"));
        }
        Ok(Self(path.into()))
    }

    /// `chosen` is relative to the folder.
    pub fn model(&self, chosen: Option<&Path>) -> Result<PathBuf> {
        let usual = || MODEL_FILES.iter().map(|name| self.0.join(name)).find(|path| path.is_file());
        chosen.map(|name| self.0.join(name)).or_else(usual).ok_or_else(|| {
            Error::invalid(format!("{} has no model.onnx", self.0.display())).help("name its ONNX file with `--model`")
        })
    }

    /// Nothing if there is no such file.
    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        match std::fs::read_to_string(self.0.join(name)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| Error::io("read", &self.0.join(name), error)),
        }
    }

    pub(crate) fn fault(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}: {cause}", self.0.join(name).display()))
            .help("take the file from the model's page on the hub")
    }

    /// Null if there is no such file.
    pub(crate) fn json(&self, name: &str) -> Result<Value> {
        let parse = |text: String| serde_json::from_str(&text).map_err(|error| self.fault(name, error));
        self.text(name)?.map_or(Ok(Value::Null), parse)
    }

    /// The most tokens of a sequence: what is `asked` for, within what the model was trained for.
    pub fn context(&self, asked: Option<usize>) -> Result<usize> {
        let config = self.json("config.json")?;
        let own = CONTEXT_KEYS.iter().find_map(|key| config[key].as_u64()).map(|own| own as usize);
        match (asked, own) {
            (Some(asked), Some(own)) if asked > own => {
                Err(Error::invalid(format!("the model's context is {own} tokens, not {asked}"))
                    .help("give a smaller `--context`, or none"))
            }
            _ => asked.or(own).ok_or_else(|| {
                Error::invalid(format!("{} has no config.json that gives the model's context", self.0.display()))
                    .help("give it with `--context TOKENS`")
            }),
        }
    }

    /// The tokens that end a text.
    pub fn ends(&self) -> Result<Vec<u32>> {
        let configs = [self.json("generation_config.json")?, self.json("config.json")?];
        let given = configs.iter().map(|config| &config["eos_token_id"]).find(|ids| !ids.is_null());
        let ids = given.map_or(&[][..], |ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
        Ok(ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect())
    }
}
