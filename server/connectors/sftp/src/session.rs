//! The operations of SFTP, on names inside the source's folder.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_files::{Transfer, changed, hidden};
use heddle_rows::{Cause, Error, Result};
use russh::client::Handle;
use russh_sftp::client::RawSftpSession;
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::extensions::FSYNC;
use russh_sftp::protocol::StatusCode::{Eof, NoSuchFile};
use russh_sftp::protocol::{FileAttributes, OpenFlags, Packet, StatusCode};

use crate::error::{of_sftp, of_ssh, unless};
use crate::host_key::HostKeys;
use crate::split;

/// What every server must take.
const PACKET_BYTES: u64 = 32 << 10;
/// So many packets are under way at once, or each would cost a round trip.
const WINDOW: usize = 64;
const ANSWER_SECONDS: u64 = 120;
const POSIX_RENAME: &str = "posix-rename@openssh.com";

pub(crate) struct Session {
    ssh: Handle<HostKeys>,
    sftp: RawSftpSession,
    extensions: HashMap<String, String>,
    root: String,
    has_failed: AtomicBool,
}

impl Session {
    pub async fn start(ssh: Handle<HostKeys>, root: String) -> Result<Self> {
        let channel = ssh.channel_open_session().await.map_err(of_ssh)?;
        channel.request_subsystem(true, "sftp").await.map_err(of_ssh)?;
        let sftp = RawSftpSession::new(channel.into_stream());
        let version = sftp.init().await.map_err(|error| of_sftp(error).within("the server does not start SFTP"))?;
        sftp.set_timeout(ANSWER_SECONDS);
        Ok(Self { ssh, sftp, extensions: version.extensions, root, has_failed: AtomicBool::new(false) })
    }

    pub fn is_open(&self) -> bool {
        !self.ssh.is_closed() && !self.has_failed.load(Ordering::Relaxed)
    }

    fn path(&self, name: &str) -> String {
        let path = format!("{}{name}", self.root);
        if path == "/" { path } else { path.trim_end_matches('/').to_owned() }
    }

    fn checked<T>(&self, result: Result<T, SftpError>) -> Result<T> {
        let result = result.map_err(of_sftp);
        self.has_failed.fetch_or(result.as_ref().is_err_and(|error| error.cause == Cause::Network), Ordering::Relaxed);
        result
    }

    /// Through links.
    pub async fn stat(&self, name: &str) -> Result<Option<FileAttributes>> {
        Ok(unless(NoSuchFile, self.checked(self.sftp.stat(self.path(name)).await))?.map(|found| found.attrs))
    }

    /// A link counts as its file. One to a folder is left out, since it may lead in a circle.
    pub async fn list(
        &self,
        folder: &str,
        found: &mut (impl FnMut(String, FileAttributes) -> Result<()> + Send),
    ) -> Result<()> {
        let Some(open) = unless(NoSuchFile, self.checked(self.sftp.opendir(self.path(folder)).await))? else {
            return Ok(());
        };
        let list = async {
            while let Some(page) = unless(Eof, self.checked(self.sftp.readdir(&open.handle).await))? {
                for file in page.files.into_iter().filter(|file| !matches!(file.filename.as_str(), "." | "..")) {
                    let name = format!("{folder}{}", file.filename);
                    let is_link = file.attrs.is_symlink();
                    let real =
                        if is_link { self.stat(&name).await?.filter(|real| !real.is_dir()) } else { Some(file.attrs) };
                    real.map_or(Ok(()), |real| found(name, real))?;
                }
            }
            Ok(())
        };
        list.await.and(self.close(&open.handle).await)
    }

    async fn close(&self, handle: &str) -> Result<()> {
        self.checked(self.sftp.close(handle).await).map(drop)
    }

    /// Adds to `copy` until that has `size` bytes.
    pub async fn read(&self, name: &str, size: u64, copy: &Transfer) -> Result<()> {
        let handle =
            &self.checked(self.sftp.open(self.path(name), OpenFlags::READ, FileAttributes::empty()).await)?.handle;
        let piece = |start: u64| async move {
            let (mut bytes, wanted) = (Vec::new(), PACKET_BYTES.min(size - start));
            // A server may give less than it is asked for.
            while let missing @ 1.. = wanted.saturating_sub(bytes.len() as u64) {
                let more =
                    unless(Eof, self.checked(self.sftp.read(handle, start + wanted - missing, missing as u32).await))?;
                bytes.extend(more.map(|more| more.data).filter(|more| !more.is_empty()).ok_or_else(changed)?);
            }
            Ok::<_, Error>(bytes)
        };
        let pieces = stream::iter((copy.length()?..size).step_by(PACKET_BYTES as usize)).map(piece).buffered(WINDOW);
        let mut pieces = pieces.ready_chunks(WINDOW);
        let read = async {
            while let Some(ready) = pieces.next().await {
                let good = Vec::from_iter(ready.iter().map_while(|piece| piece.as_deref().ok()));
                copy.append(good.concat()).await?;
                ready.into_iter().try_for_each(|piece| piece.map(drop))?;
            }
            Ok(())
        };
        read.await.and(self.close(handle).await)
    }

    /// Makes a new file, which is on the server's disk if that can be asked for.
    pub async fn write(&self, name: &str, content: &Transfer, permissions: Option<u32>) -> Result<()> {
        let flags = OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::TRUNCATE;
        let attributes =
            FileAttributes { permissions: permissions.map(|mode| mode & 0o777), ..FileAttributes::empty() };
        let handle = &self.checked(self.sftp.open(self.path(name), flags, attributes).await)?.handle;
        let write = async {
            let step = PACKET_BYTES as usize * WINDOW;
            for start in (0..content.length()?).step_by(step) {
                let bytes = content.read(start, step as u64).await?;
                let packets = Vec::from_iter(
                    (start..).step_by(PACKET_BYTES as usize).zip(bytes.chunks(PACKET_BYTES as usize).map(Vec::from)),
                );
                // In order, since some servers cannot seek.
                let sent = stream::iter(packets)
                    .map(|(offset, packet)| self.sftp.write(handle, offset, packet))
                    .buffered(WINDOW);
                self.checked(sent.try_collect::<Vec<_>>().await)?;
            }
            if self.extensions.contains_key(FSYNC) {
                self.checked(self.sftp.fsync(handle).await)?;
            }
            Ok(())
        };
        write.await.and(self.close(handle).await)
    }

    pub async fn make_folders(&self, folder: &str) -> Result<()> {
        for (end, _) in folder.match_indices('/') {
            if self.stat(&folder[..end]).await?.is_none() {
                let made = self.checked(self.sftp.mkdir(self.path(&folder[..end]), FileAttributes::empty()).await);
                // Another writer may have been quicker.
                if made.is_err() && self.stat(&folder[..end]).await?.is_none() {
                    return made.map(drop);
                }
            }
        }
        Ok(())
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        unless(NoSuchFile, self.checked(self.sftp.remove(self.path(name)).await)).map(drop)
    }

    /// Those whose names start so, as far as the login may see and remove them.
    pub async fn remove_all(&self, prefix: &str) {
        let mut names = Vec::new();
        let mut note = |name: String, _| {
            names.extend(name.starts_with(prefix).then_some(name));
            Ok(())
        };
        _ = self.list(split(prefix).0, &mut note).await;
        for name in names {
            _ = self.remove(&name).await;
        }
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.checked(self.sftp.rename(self.path(from), self.path(to)).await).map(drop)
    }

    /// Plain SFTP cannot rename onto a file, so there the old one steps aside, from where [`Self::mend`] brings it back.
    pub async fn replace(&self, from: &str, to: &str) -> Result<()> {
        if self.extensions.contains_key(POSIX_RENAME) {
            let paths = [from, to].map(|name| self.path(name));
            let fields =
                paths.iter().flat_map(|path| (path.len() as u32).to_be_bytes().into_iter().chain(path.bytes()));
            let fields = Vec::from_iter(fields);
            return self.checked(self.sftp.extended(POSIX_RENAME, fields).await.and_then(|reply| match reply {
                Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(()),
                Packet::Status(status) => Err(status.into()),
                _ => Err(SftpError::UnexpectedPacket),
            }));
        }
        let aside = hidden(to, "old");
        if self.stat(to).await?.is_some() {
            self.remove(&aside).await?;
            self.rename(to, &aside).await?;
        }
        let renamed = self.rename(from, to).await;
        if renamed.is_ok() { self.remove(&aside).await } else { renamed.and(self.mend(to).await) }
    }

    pub async fn mend(&self, name: &str) -> Result<()> {
        let aside = hidden(name, "old");
        if self.extensions.contains_key(POSIX_RENAME) || self.stat(&aside).await?.is_none() {
            return Ok(());
        }
        if self.stat(name).await?.is_some() { self.remove(&aside).await } else { self.rename(&aside, name).await }
    }
}
