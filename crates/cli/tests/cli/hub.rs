//! `hf:` models, from a hub of the test's own on loopback.

use crate::sandbox::{Finished, SEVEN, Sandbox};
use std::collections::BTreeMap;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Default)]
struct State {
    /// By `OWNER/REPO/FILE`.
    files: BTreeMap<String, Vec<u8>>,
    requests: Vec<String>,
    /// Whether the next download ends halfway.
    breaks_off: bool,
    /// Whether contents come at once, and only the reply to HEAD names the commit.
    is_mirror: bool,
    hasher: RandomState,
}

struct Hub {
    sandbox: Sandbox,
    endpoint: String,
    state: Arc<Mutex<State>>,
}

impl State {
    /// The status, the headers and the body. As on the real hub, a file's contents lie behind a redirection.
    fn reply(&mut self, path: &str, head: &str, endpoint: &str) -> (u16, String, Vec<u8>) {
        if path.starts_with("/private/") && !head.contains("authorization: bearer secret") {
            return (401, String::new(), Vec::new());
        }
        if let Some((repository, _)) = path.strip_prefix("/api/models/").and_then(|rest| rest.split_once("revision/")) {
            let names = self.files.keys().filter_map(|name| name.strip_prefix(repository));
            let siblings: Vec<_> = names.map(|name| serde_json::json!({"rfilename": name})).collect();
            let status = if siblings.is_empty() { 404 } else { 200 };
            return (
                status,
                String::new(),
                serde_json::json!({"sha": COMMIT, "siblings": siblings}).to_string().into(),
            );
        }
        if let Some(bytes) = path.strip_prefix("/store/").map(|name| &self.files[name]) {
            let range = head.lines().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-')).unwrap();
            let (first, last) = (range.0.parse().unwrap(), range.1.parse().unwrap_or(bytes.len() - 1));
            return (
                206,
                format!("Content-Range: bytes {first}-{last}/{}\r\n", bytes.len()),
                bytes[first..=last].into(),
            );
        }
        let name = path[1..].replace("/resolve/main/", "/").replace(&format!("/resolve/{COMMIT}/"), "/");
        let Some(tag) = self.files.get(&name).map(|bytes| self.hasher.hash_one(bytes)) else {
            return (404, String::new(), Vec::new());
        };
        let headers = format!("X-Repo-Commit: {COMMIT}\r\nX-Linked-Etag: \"{tag:x}\"\r\n");
        if self.is_mirror {
            let is_head = head.starts_with("head");
            return if is_head { (200, headers, Vec::new()) } else { (200, String::new(), self.files[&name].clone()) };
        }
        (302, format!("{headers}Location: {endpoint}/store/{name}\r\n"), Vec::new())
    }

    fn serve(&mut self, mut stream: TcpStream, endpoint: &str) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head = lines.collect::<Vec<_>>().join("\n");
        let (status, headers, mut body) = self.reply(head.split(' ').nth(1).unwrap(), &head.to_lowercase(), endpoint);
        self.requests.push(head.clone());
        let length = body.len();
        if length > 1 && !head.contains("bytes=0-0") && std::mem::take(&mut self.breaks_off) {
            body.truncate(length / 2);
        }
        let head = format!("HTTP/1.1 {status} -\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n");
        stream.write_all(&[head.as_bytes(), &body].concat()).ok();
    }
}

impl Hub {
    /// Each file is given by its name on the hub, and its path from the sandbox.
    fn serving(files: &[(&str, &str)]) -> Self {
        let (sandbox, listener) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let files =
            files.iter().map(|(name, path)| (name.to_string(), fs::read(sandbox.path(path)).unwrap())).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let hub =
            Self { sandbox, endpoint: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        let endpoint = hub.endpoint.clone();
        let serve = move |stream| state.lock().unwrap().serve(stream, &endpoint);
        std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
        hub
    }

    fn run(&self, line: &str, variables: &[(&str, &str)]) -> Finished {
        let mut command = self.sandbox.command(line);
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.starts_with("HF_") || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", "hub home");
        Finished(command.envs(variables.iter().copied()).output().unwrap())
    }

    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

#[test]
fn downloads_once_and_goes_on_after_a_break() {
    let hub = Hub::serving(&[("a/digits/onnx/model.onnx", "model.onnx"), ("a/digits/onnx/other.onnx", "add.onnx")]);
    hub.run("check hf:a/digits", &[("HF_HUB_OFFLINE", "1")]).fails(&["unset HF_HUB_OFFLINE"]);
    assert!(hub.requests().is_empty());
    hub.state.lock().unwrap().breaks_off = true;
    hub.run("check hf:a/digits", &[]).fails(&["downloading onnx/model.onnx", "the download failed"]);
    hub.run("run hf:a/digits --input image=seven.npy", &[]).prints(&[SEVEN]);
    assert!(!hub.requests().last().unwrap().contains("bytes=0-"));
    hub.run(&format!("build hf:a/digits@{COMMIT}/onnx/model.onnx -o digits.engine"), &[]).prints(&[]);
    hub.run("inspect hf:a/digits --layers", &[]).prints(&["Conv"]);
    assert!(hub.requests().is_empty());
    hub.run("inspect hf:a/digits/onnx/other.onnx --emit onnx", &[]).prints(&["Add"]);
}

#[test]
fn brings_external_data_from_the_same_commit() {
    let hub = Hub::serving(&[("a/apart/graphs/only.onnx", "apart.onnx"), ("a/apart/graphs/apart.data", "apart.data")]);
    hub.run("run hf:a/apart", &[]).prints(&["1.0000 4.0000 9.0000"]);
    assert!(hub.requests().iter().any(|request| request.contains(&format!("{COMMIT}/graphs/apart.data"))));
}

#[test]
fn downloads_from_a_mirror() {
    let hub = Hub::serving(&[("private/b/model.onnx", "apart.onnx"), ("private/b/apart.data", "apart.data")]);
    hub.state.lock().unwrap().is_mirror = true;
    hub.state.lock().unwrap().breaks_off = true;
    hub.run("run hf:private/b", &[("HF_TOKEN", "secret")]).fails(&["the download failed"]);
    hub.run("run hf:private/b", &[("HF_TOKEN", "secret")]).prints(&["1.0000 4.0000 9.0000"]);
    hub.run("check hf:private/b", &[("HF_HUB_OFFLINE", "1")]).prints(&["is supported"]);
}

#[test]
fn brings_a_decoders_folder() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/decoder");
    let names = ["model.onnx", "weights.data", "tokenizer.json", "tokenizer_config.json", "config.json"];
    let files = names.map(|name| [format!("a/chat/{name}"), format!("{folder}/{name}")]);
    let hub = Hub::serving(&files.each_ref().map(|[name, path]| (name.as_str(), path.as_str())));
    // Counting the prompt against the context takes the chat template, the tokenizer and the configuration.
    let line = format!("generate hf:a/chat --prompt {}", "a".repeat(60));
    hub.run(&line, &[]).fails(&["70 tokens", "context of 64"]);
    hub.requests();
    hub.run(&format!("{line} --model model.onnx"), &[]).fails(&["70 tokens"]);
    assert!(hub.requests().is_empty());
    hub.run("generate hf:a/chat/model.onnx --model b.onnx --prompt a", &[]).fails(&["name it only once"]);
}

#[test]
fn explains_what_it_cannot_download() {
    let hub = Hub::serving(&[
        ("a/two/x.onnx", "add.onnx"),
        ("a/two/y.onnx", "sum.onnx"),
        ("a/none/x.npy", "x.npy"),
        ("a/half/model.onnx", "apart.onnx"),
        ("private/b/model.onnx", "add.onnx"),
    ]);
    for (model, complaint) in [
        ("hf:a", "hf:OWNER/REPO"),
        ("hf:a/absent", "no such model"),
        ("hf:a/two", r#"["x.onnx", "y.onnx"]"#),
        ("hf:a/two/z.onnx", r#"no file "z.onnx""#),
        ("hf:a/two/x.engine", "not an ONNX file"),
        ("hf:a/none", "no ONNX file"),
        ("hf:a/half", r#"no file "apart.data""#),
        ("hf:private/b", "set HF_TOKEN"),
    ] {
        hub.run(&format!("run {model}"), &[]).fails(&[complaint]);
    }
    hub.run("check hf:private/b", &[("HF_TOKEN", "secret")]).prints(&["is supported"]);
}
