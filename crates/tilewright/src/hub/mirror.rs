//! Downloads from a mirror that names a file's commit only in reply to HEAD. `huggingface_hub` asks in that way, but
//! `hf-hub` asks for the first byte.

use super::reference::is_plain;
use hf_hub::CacheRepo;
use hf_hub::api::Progress;
use hf_hub::api::sync::ApiError;
use plan::PendingFile;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

const COMMIT: &str = "x-repo-commit";
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

pub struct Source<'a> {
    pub url: &'a str,
    pub token: Option<&'a str>,
}

/// The file lies in its snapshot itself, as the other clients put it where there are no symbolic links.
pub fn download(
    source: &Source,
    (cache, snapshots): (&CacheRepo, &Path),
    file: &str,
    mut progress: impl Progress,
) -> Result<PathBuf, ApiError> {
    let agent = ureq::builder().try_proxy_from_env(true).timeout_read(LONGEST_SILENCE).build();
    let ask = |method| {
        let request = agent.request(method, source.url).set("Accept-Encoding", "identity");
        let authorize = |request: ureq::Request, token| request.set("Authorization", &format!("Bearer {token}"));
        source.token.iter().fold(request, authorize).call().map_err(Box::new)
    };
    let head = ask("HEAD")?;
    let commit = head.header(COMMIT).filter(|commit| is_plain(commit)).ok_or(ApiError::MissingHeader(COMMIT))?;
    progress.init(head.header("content-length").and_then(|size| size.parse().ok()).unwrap_or(0), file);
    let path = snapshots.join(commit).join(file);
    path.parent().into_iter().try_for_each(std::fs::create_dir_all)?;
    let failed = |error: crate::Error| io::Error::other(error.message().to_string());
    let (mut pending, mut body) = (PendingFile::create(&path).map_err(failed)?, ask("GET")?.into_reader());
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = body.read(&mut buffer)? {
        pending.write(&buffer[..length]).map_err(failed)?;
        progress.update(length);
    }
    pending.commit().map_err(failed)?;
    cache.create_ref(commit)?;
    Ok(path)
}
