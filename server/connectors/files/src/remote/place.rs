//! What a kind of file server implements.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use heddle_connector::{Context, on_thread};
use heddle_model::Time;
use heddle_rows::{Error, Refusal, Result};
use serde::{Deserialize, Serialize};

const CLEAN_UP_TIME: Duration = Duration::from_secs(5);

/// Names are those inside the source's folder. Each method awaits [`Context::request`] before each of its requests.
#[async_trait]
pub trait Place: Send + Sync + 'static {
    /// Says what answered. It fails if the source's folder is not there.
    async fn greet(&self, context: &Context) -> Result<String>;

    /// Whether a file shows while it is still being written.
    fn shows_parts(&self) -> bool;

    /// Gives at least each file whose name starts with `prefix` and has no more than `depth` slashes after it. With a
    /// depth of 0 it also gives the subfolders, with a slash at the end.
    async fn list(
        &self,
        prefix: &str,
        depth: usize,
        found: &mut (dyn FnMut(Object) -> Result<()> + Send),
        context: &Context,
    ) -> Result<()>;

    async fn stat(&self, name: &str, context: &Context) -> Result<Option<Object>>;

    /// Adds what `copy` still lacks. It fails with [`changed`] unless the file is as it was.
    async fn download(&self, object: &Object, copy: &Transfer, context: &Context) -> Result<()>;

    /// The file appears whole or not at all. What a crash has left of an earlier upload of it is removed.
    async fn upload(&self, name: &str, content: &Transfer, over: Over<'_>, context: &Context) -> Result<()>;

    /// If it is cut short, the file may be in both places, and it can be done again.
    async fn rename(&self, object: &Object, to: &str, context: &Context) -> Result<()>;

    /// It is no error if the file is not there.
    async fn delete(&self, name: &str, context: &Context) -> Result<()>;
}

/// A file on a server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Object {
    pub name: String,
    pub size: u64,
    pub modified: Option<Time>,
    /// Changes with its content.
    pub version: String,
}

/// What an upload may take the place of. Anything else makes it fail with [`changed`].
#[derive(Clone, Copy)]
pub enum Over<'a> {
    Anything,
    /// This version of the file, or no file.
    Only(Option<&'a Object>),
}

/// Another attempt would find the new file.
pub fn changed() -> Error {
    Error::refused(Refusal::Flaky, "changed", "something else changed it meanwhile; run again when it is complete")
}

/// Removes what a failed upload has left, also after a stop. The next upload does what this has no time for.
pub async fn clean_up<F: Future>(context: &Context, work: impl FnOnce(Context) -> F) {
    let mut unstopped = context.clone();
    unstopped.stop = Default::default();
    _ = tokio::time::timeout(CLEAN_UP_TIME, work(unstopped)).await;
}

/// The local end of a download or an upload.
pub struct Transfer(Arc<File>);

impl Transfer {
    pub(crate) fn new(file: File) -> Self {
        Self(Arc::new(file))
    }

    pub fn length(&self) -> Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    pub async fn append(&self, bytes: impl AsRef<[u8]> + Send + 'static) -> Result<()> {
        let file = self.0.clone();
        on_thread(move || Ok((&*file).write_all(bytes.as_ref())?)).await
    }

    /// Fewer than `most` bytes only at the end.
    pub async fn read(&self, offset: u64, most: u64) -> Result<Vec<u8>> {
        let (file, length) = (self.0.clone(), self.length()?.saturating_sub(offset).min(most));
        on_thread(move || {
            let mut bytes = vec![0; length as usize];
            Ok(file.read_exact_at(&mut bytes, offset).map(|()| bytes)?)
        })
        .await
    }

    pub(crate) fn into_file(self) -> Result<File> {
        Ok(crate::complete::from_start(&self.0)?)
    }
}
