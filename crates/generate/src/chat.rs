//! Chat templates, which are Jinja.

use crate::Folder;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value};
use tensor::{Error, Result};

pub(crate) struct Template {
    source: String,
    /// Such as `bos_token`, with its text.
    special_tokens: Vec<(String, String)>,
}

impl Template {
    pub fn of(folder: &Folder) -> Result<Option<Self>> {
        let config = folder.json("tokenizer_config.json")?;
        let given = &config["chat_template"];
        let default = given.as_array().and_then(|named| named.iter().find(|one| one["name"] == "default"));
        let inline = default.map_or(given, |default| &default["template"]).as_str().map(String::from);
        let entries = config.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token"));
        let special_tokens = entries
            .filter_map(|(name, token)| Some((name.clone(), token.as_str().or(token["content"].as_str())?.into())))
            .collect();
        Ok(folder.text("chat_template.jinja")?.or(inline).map(|source| Self { source, special_tokens }))
    }

    /// The text up to where the assistant's answer starts. Each message is a role and its content.
    pub fn render(&self, messages: &[(&str, &str)]) -> Result<String> {
        let message = |&(role, content): &(&str, &str)| Value::from_pairs([("role", role), ("content", content)]);
        let own = [("messages", messages.iter().map(message).collect()), ("add_generation_prompt", Value::from(true))];
        let special = self.special_tokens.iter().map(|(name, text)| (name.as_str(), Value::from(text)));
        let variables = Value::from_pairs(special.chain(own));
        environment().and_then(|environment| environment.render_str(&self.source, variables)).map_err(|error| {
            Error::invalid(format!("the chat template fails: {error}"))
                .help("check the messages' roles, or spell the prompt out and give `--raw`")
        })
    }
}

/// With the settings and the function that `transformers` gives to templates.
fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| {
        Err::<Value, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    Ok(environment)
}
