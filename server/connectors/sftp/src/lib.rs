//! A folder on an SFTP server as a place for files.

mod error;
mod host_key;
mod login;
mod session;

use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{Connection, Connector, Context, Site};
use heddle_files::{Object, Over, Place, Remote, Transfer, changed, clean_up, hidden};
use heddle_model::Time;
use heddle_rows::{Error, Result, SourceFault};
use russh_sftp::protocol::FileAttributes;

use crate::login::Login;
use crate::session::Session;

pub fn connector() -> Box<dyn Connector> {
    Box::new(|site: Site| -> Result<Arc<dyn Connection>> {
        let server = Server { login: Login::new(&site)?, source: site.name.clone(), session: Default::default() };
        Ok(Remote::connect(site, server))
    })
}

struct Server {
    login: Login,
    source: String,
    /// One for a whole piece of work, so that Max Threads is also a limit on logins.
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
}

fn object(name: String, file: &FileAttributes) -> Object {
    let (size, modified) = (file.size.unwrap_or(0), file.mtime.map(|seconds| Time(i64::from(seconds) * 1_000)));
    Object { name, size, modified, version: format!("{size} {}", file.mtime.unwrap_or(0)) }
}

/// A name's folder, which is blank or ends in a slash, and the rest.
fn split(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |slash| slash + 1))
}

impl Server {
    /// A listing, a download and the like each count as one request, however many packets they take.
    async fn request(&self, context: &Context) -> Result<Arc<Session>> {
        context.request(&self.source).await?;
        let open = async {
            let mut kept = self.session.lock().await;
            match kept.take().filter(|session| session.is_open()) {
                Some(session) => Ok(kept.insert(session).clone()),
                None => Ok(kept.insert(Arc::new(self.login.open().await?)).clone()),
            }
        };
        context.until_stopped(open).await
    }
}

impl Session {
    async fn object(&self, name: &str) -> Result<Option<Object>> {
        Ok(self.stat(name).await?.filter(FileAttributes::is_regular).map(|file| object(name.to_owned(), &file)))
    }

    async fn expect(&self, name: &str, expected: Option<&Object>) -> Result<()> {
        let is_same = self.object(name).await?.map(|now| now.version).as_ref() == expected.map(|old| &old.version);
        if is_same { Ok(()) } else { Err(changed()) }
    }
}

#[async_trait]
impl Place for Server {
    async fn greet(&self, context: &Context) -> Result<String> {
        match context.until_stopped(self.request(context).await?.stat("")).await? {
            Some(folder) if folder.is_dir() => Ok("The server answered, and has the folder".to_owned()),
            _ => Err(self.login.no_folder().of_source(SourceFault::Address)),
        }
    }

    fn shows_parts(&self) -> bool {
        true
    }

    async fn list(
        &self,
        prefix: &str,
        depth: usize,
        found: &mut (dyn FnMut(Object) -> Result<()> + Send),
        context: &Context,
    ) -> Result<()> {
        let mut folders = vec![(split(prefix).0.to_owned(), 0)];
        while let Some((folder, level)) = folders.pop() {
            let session = self.request(context).await?;
            let mut note = |name: String, file: FileAttributes| match file.is_dir() {
                _ if !name.starts_with(prefix) => Ok(()),
                true if depth == 0 => found(Object { size: 0, ..object(name + "/", &file) }),
                true => {
                    folders.extend((level < depth).then(|| (name + "/", level + 1)));
                    Ok(())
                }
                false if file.is_regular() => found(object(name, &file)),
                false => Ok(()),
            };
            context.until_stopped(session.list(&folder, &mut note)).await?;
        }
        Ok(())
    }

    async fn stat(&self, name: &str, context: &Context) -> Result<Option<Object>> {
        let session = self.request(context).await?;
        context.until_stopped(async { session.mend(name).await.and(session.object(name).await) }).await
    }

    async fn download(&self, object: &Object, copy: &Transfer, context: &Context) -> Result<()> {
        let session = self.request(context).await?;
        let download = async {
            session.expect(&object.name, Some(object)).await?;
            let read = session.read(&object.name, object.size, copy).await;
            // A change is the likelier cause of whatever else went wrong.
            session.expect(&object.name, Some(object)).await.and(read)
        };
        context.until_stopped(download).await
    }

    async fn upload(&self, name: &str, content: &Transfer, over: Over<'_>, context: &Context) -> Result<()> {
        let (session, drafts) = (self.request(context).await?, hidden(name, "draft-"));
        // With a name of its own, since nothing keeps a writer on another machine out.
        let draft = &format!("{drafts}{:016x}", fastrand::u64(..));
        let prepare = async {
            if !session.stat("").await?.is_some_and(|folder| folder.is_dir()) {
                return Err(self.login.no_folder().of_source(SourceFault::Address));
            }
            session.make_folders(split(name).0).await?;
            session.remove_all(&drafts).await;
            session.write(draft, content, session.stat(name).await?.and_then(|old| old.permissions)).await?;
            if let Over::Only(old) = over { session.expect(name, old).await } else { Ok(()) }
        };
        let done = async { context.until_stopped(prepare).await.map(|()| session.replace(draft, name))?.await }.await;
        if done.is_err() {
            clean_up(context, |context| async move { self.delete(draft, &context).await }).await;
        }
        done
    }

    async fn rename(&self, object: &Object, to: &str, context: &Context) -> Result<()> {
        let session = self.request(context).await?;
        session.make_folders(split(to).0).await?;
        match session.stat(to).await? {
            Some(_) => Err(Error::new(format!("something else has made {to}"))),
            None => session.replace(&object.name, to).await,
        }
    }

    async fn delete(&self, name: &str, context: &Context) -> Result<()> {
        self.request(context).await?.remove(name).await
    }
}
