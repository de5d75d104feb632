//! The files of one commit of a repository, in the cache that all of the hub's clients share.

use super::mirror::{self, Source};
use super::reference::{self, Reference};
use crate::compiler::{folder_in, users_caches};
use crate::{Error, Options, Progress, Result};
use hf_hub::api::sync::{Api, ApiBuilder, ApiError};
use hf_hub::{Cache, Repo, RepoType};
use std::path::PathBuf;

const USUAL_MODELS: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

pub struct Snapshot<'a> {
    hub: Hub<'a>,
    /// At the model's commit, so that its other files fit it even if the branch has moved on.
    repository: Repo,
    pub folder: PathBuf,
}

impl<'a> Snapshot<'a> {
    /// The snapshot that holds the ONNX file, and that file's name. The hub is asked only for what the cache lacks.
    pub fn with_model(reference: &Reference, options: &'a Options) -> Result<(Self, String)> {
        let at = |revision: &str| Repo::with_revision(reference.repository.clone(), RepoType::Model, revision.into());
        let hub = Hub::new(options)?;
        let (path, file) = hub.model(&at(&reference.revision), reference.file.as_deref())?;
        let folder: PathBuf = path.ancestors().nth(file.split('/').count()).unwrap_or(&path).into();
        let repository = at(&folder.file_name().unwrap_or_default().to_string_lossy());
        Ok((Self { hub, repository, folder }, file))
    }

    pub fn require(&self, file: &str) -> Result<()> {
        if self.folder.join(file).exists() || self.hub.download(&self.repository, file)?.is_some() {
            return Ok(());
        }
        Err(Error::invalid(format!("the repository has no file {file:?}")).help("choose another ONNX file"))
    }

    /// That a file is absent is noted as `huggingface_hub` notes it.
    pub fn fetch_if_present(&self, file: &str) -> Result<()> {
        let notes = self.hub.cache.path().join(self.repository.folder_name()).join(".no_exist");
        let notes = notes.join(self.repository.revision());
        let is_known = self.hub.api.is_none() || self.folder.join(file).exists() || notes.join(file).exists();
        if !is_known && self.hub.download(&self.repository, file)?.is_none() {
            let noted = std::fs::create_dir_all(&notes).and_then(|()| std::fs::write(notes.join(file), ""));
            noted.map_err(|error| Error::io("write to", &notes, error))?;
        }
        Ok(())
    }
}

struct Hub<'a> {
    cache: Cache,
    /// Nothing when offline.
    api: Option<Api>,
    token: Option<String>,
    options: &'a Options,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl<'a> Hub<'a> {
    fn new(options: &'a Options) -> Result<Self> {
        let home = folder_in("HF_HOME").or_else(|| Some(users_caches()?.join("huggingface")));
        let own = home.map(|home| home.join("hub"));
        let token = variable("HF_TOKEN").or_else(|| Cache::new(own.clone()?).token());
        let path = folder_in("HF_HUB_CACHE").or(own).ok_or_else(|| {
            Error::environment("there is no home folder to keep downloads in").help("name a folder with HF_HOME")
        })?;
        let cache = Cache::new(std::path::absolute(&path).map_err(|error| Error::io("find", &path, error))?);
        let mut builder = ApiBuilder::from_cache(cache.clone()).with_token(token.clone());
        if let Some(endpoint) = variable("HF_ENDPOINT") {
            builder = builder.with_endpoint(endpoint.trim_end_matches('/').into());
        }
        let is_set = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
        let api = (!variable("HF_HUB_OFFLINE").is_some_and(is_set)).then(|| builder.build());
        Ok(Self { cache, api: api.transpose().map_err(explain)?, token, options })
    }

    fn api(&self) -> Result<&Api> {
        self.api.as_ref().ok_or_else(|| {
            Error::environment(format!("the model is not whole in {}", self.cache.path().display()))
                .help("unset HF_HUB_OFFLINE to download it")
        })
    }

    /// The path and the name of the chosen ONNX file, or else of the usual one or the only one.
    fn model(&self, repository: &Repo, chosen: Option<&str>) -> Result<(PathBuf, String)> {
        let candidates = chosen.as_ref().map_or(&USUAL_MODELS[..], std::slice::from_ref);
        let cached = |file: &str| Some((self.cached(repository, file)?, file.to_string()));
        if let Some(found) = candidates.iter().find_map(|file| cached(file)) {
            return Ok(found);
        }
        for file in candidates {
            if let Some(path) = self.download(repository, file)? {
                return Ok((path, file.to_string()));
            }
        }
        let listing = self.api()?.repo(repository.clone()).info().map_err(explain)?.siblings;
        let models = listing.into_iter().map(|file| file.rfilename).filter(|file| reference::is_onnx(file));
        let models: Vec<_> = models.collect();
        if let (None, [only]) = (chosen, &models[..]) {
            return self.model(repository, Some(&reference::beside("", only)?));
        }
        Err(match (chosen, models.is_empty()) {
            (_, true) => Error::invalid("the repository has no ONNX file")
                .help("export it with `optimum-cli export onnx`, or look for an export on the hub"),
            (Some(file), _) => Error::invalid(format!("the repository has no file {file:?}"))
                .help(format!("its ONNX files are {models:?}")),
            (None, _) => Error::invalid("the repository has several ONNX files")
                .help(format!("name one as hf:OWNER/REPO/FILE, of {models:?}")),
        })
    }

    fn snapshots(&self, repository: &Repo) -> PathBuf {
        self.cache.path().join(repository.folder_name()).join("snapshots")
    }

    /// `huggingface_hub` keeps no reference to a revision that is itself a commit.
    fn cached(&self, repository: &Repo, file: &str) -> Option<PathBuf> {
        let of_commit =
            Some(self.snapshots(repository).join(repository.revision()).join(file)).filter(|path| path.exists());
        of_commit.or_else(|| self.cache.repo(repository.clone()).get(file))
    }

    /// Nothing if the hub has no such file.
    fn download(&self, repository: &Repo, file: &str) -> Result<Option<PathBuf>> {
        let (api, meter) =
            (self.api()?.repo(repository.clone()), || Meter { options: self.options, done: 0, total: 0 });
        let downloaded = api.download_with_progress(file, meter()).or_else(|error| {
            let ApiError::MissingHeader(_) = error else { return Err(error) };
            let source = Source { url: &api.url(file), token: self.token.as_deref() };
            mirror::download(
                &source,
                (&self.cache.repo(repository.clone()), &self.snapshots(repository)),
                file,
                meter(),
            )
        });
        match downloaded {
            Err(error) if status(&error) == Some(404) => Ok(None),
            result => result.map(Some).map_err(|error| explain(error).within(format!("downloading {file}"))),
        }
    }
}

fn status(error: &ApiError) -> Option<u16> {
    let ApiError::RequestError(error) = error else { return None };
    if let ureq::Error::Status(status, _) = **error { Some(status) } else { None }
}

fn explain(error: ApiError) -> Error {
    match (status(&error), &error) {
        (Some(status @ (401 | 403 | 404)), _) => {
            Error::invalid(format!("the hub has no such model, or does not let you read it (status {status})"))
                .help("check the name; for a private or gated model, set HF_TOKEN")
        }
        (_, ApiError::LockAcquisition(_)) => {
            Error::environment("another process is downloading the same file").help("try again when it has finished")
        }
        _ => Error::environment(format!("the download failed: {error}"))
            .help("check the network, HF_ENDPOINT and the room in HF_HOME, and try again"),
    }
}

struct Meter<'a> {
    options: &'a Options,
    done: usize,
    total: usize,
}

impl hf_hub::api::Progress for Meter<'_> {
    fn init(&mut self, size: usize, _: &str) {
        (self.done, self.total) = (0, size);
    }

    fn update(&mut self, size: usize) {
        self.done += size;
        self.options.report(Progress::partway("downloading", self.done, self.total));
    }

    fn finish(&mut self) {}
}
