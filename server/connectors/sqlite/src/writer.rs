//! One thread writes each file. Small tasks that wait together share a transaction, and so one flush to disk.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use heddle_connector::{Context, on_thread};
use heddle_rows::{Error, Result, lock};
use rusqlite::{Connection, OpenFlags};
use tokio::sync::oneshot;

use crate::error::{Classify, DISK_FULL};
use crate::schema;

/// After this the file is closed, which moves its log into it, so that it can be copied by itself.
const IDLE: Duration = Duration::from_secs(10);
/// How long to wait for another process that writes the file.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);
const LOCK_POLL: Duration = Duration::from_millis(100);
const MAX_GROUP: usize = 64;

#[derive(Default)]
pub(crate) struct Writers(Mutex<HashMap<PathBuf, (Writer, JoinHandle<()>)>>);

impl Writers {
    pub(crate) fn of(&self, path: &Path) -> Result<Writer> {
        let path =
            real_path(path).map_err(|error| Error::from(error).within(format!("cannot write {}", path.display())))?;
        let mut writers = lock(&self.0);
        if let Some((writer, _)) = writers.get(&path) {
            return Ok(writer.clone());
        }
        let (sender, inbox) = mpsc::channel();
        let worker = Worker { path: path.clone(), open: None, is_swept: false, queue: VecDeque::new() };
        let thread =
            std::thread::Builder::new().name("heddle-sqlite".to_owned()).spawn(move || worker.serve(&inbox))?;
        writers.insert(path, (Writer(sender.clone()), thread));
        Ok(Writer(sender))
    }

    /// Waits for the loads that are under way, and closes the files.
    pub async fn close(&self) {
        let threads: Vec<JoinHandle<()>> = lock(&self.0).drain().map(|(_, (_, thread))| thread).collect();
        let join_all = move || {
            threads.into_iter().for_each(|thread| drop(thread.join()));
            Ok(())
        };
        _ = on_thread(join_all).await;
    }
}

/// The same for every name of one file, whether or not it is there yet.
fn real_path(path: &Path) -> std::io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(error)?;
        fs::create_dir_all(folder)?;
        Ok(folder.canonicalize()?.join(name))
    })
}

/// What the writer's thread runs inside its transaction.
pub(crate) trait Work<T>: FnOnce(&Connection) -> Result<T> + Send + 'static {}

impl<T, F: FnOnce(&Connection) -> Result<T> + Send + 'static> Work<T> for F {}

struct WriteTask {
    /// Taken either by the writer, to run it, or by a stopped caller, to withdraw it.
    work: Arc<Mutex<Option<Box<dyn Work<()>>>>>,
    /// A long task has its transaction to itself, where it can be interrupted.
    alone: Option<Context>,
    /// The file is closed after it.
    closes: bool,
    done: oneshot::Sender<Result<()>>,
}

#[derive(Clone)]
pub(crate) struct Writer(mpsc::Sender<WriteTask>);

impl Writer {
    /// Does short work, whole or not at all, and returns when it is durable.
    pub async fn write<T: Send + 'static>(&self, context: &Context, work: impl Work<T>) -> Result<T> {
        self.submit(context, false, false, work).await
    }

    pub async fn write_alone<T: Send + 'static>(&self, context: &Context, work: impl Work<T>) -> Result<T> {
        self.submit(context, true, false, work).await
    }

    /// For a user's statements, which may leave settings and temporary tables in the connection.
    pub async fn write_and_close<T: Send + 'static>(&self, context: &Context, work: impl Work<T>) -> Result<T> {
        self.submit(context, true, true, work).await
    }

    /// Queues work that nobody waits for.
    pub fn write_later(&self, work: impl Work<()>) -> oneshot::Receiver<Result<()>> {
        let (done, outcome) = oneshot::channel();
        _ = self.0.send(WriteTask {
            work: Arc::new(Mutex::new(Some(Box::new(work)))),
            alone: None,
            closes: false,
            done,
        });
        outcome
    }

    async fn submit<T: Send + 'static>(
        &self,
        context: &Context,
        alone: bool,
        closes: bool,
        work: impl Work<T>,
    ) -> Result<T> {
        context.check_stop()?;
        let (give, value) = oneshot::channel();
        let work: Box<dyn Work<()>> = Box::new(move |connection| work(connection).map(|value| drop(give.send(value))));
        let work = Arc::new(Mutex::new(Some(work)));
        let (done, mut outcome) = oneshot::channel();
        _ = self.0.send(WriteTask { work: work.clone(), alone: alone.then(|| context.clone()), closes, done });
        let outcome = match context.stop.run_until_cancelled(&mut outcome).await {
            Some(outcome) => outcome,
            None if lock(&work).take().is_some() => return Err(Error::stopped()),
            None => outcome.await,
        };
        outcome.map_err(|_| writer_failed())??;
        value.await.map_err(|_| writer_failed())
    }
}

fn writer_failed() -> Error {
    Error::new("the SQLite writer failed unexpectedly")
}

/// The writer's thread.
struct Worker {
    path: PathBuf,
    /// With the file's inode, which shows when it has been deleted or replaced.
    open: Option<(Connection, u64)>,
    is_swept: bool,
    queue: VecDeque<WriteTask>,
}

impl Worker {
    fn serve(mut self, inbox: &mpsc::Receiver<WriteTask>) {
        loop {
            if self.queue.is_empty() {
                match inbox.recv_timeout(IDLE) {
                    Ok(task) => self.queue.push_back(task),
                    Err(RecvTimeoutError::Timeout) => self.close(),
                    Err(RecvTimeoutError::Disconnected) => return self.close(),
                }
                continue;
            }
            self.queue.extend(inbox.try_iter());
            let size = self.queue.iter().take(MAX_GROUP).take_while(|task| task.alone.is_none()).count().max(1);
            let group: Vec<WriteTask> = self.queue.drain(..size).collect();
            let outcomes = match self.begin(&group) {
                Ok(connection) => commit(connection, &group),
                Err(error) => vec![Err(error.within(format!("cannot write {}", self.path.display()))); size],
            };
            self.open.take_if(|_| group.iter().any(|task| task.closes));
            group.into_iter().zip(outcomes).for_each(|(task, outcome)| drop(task.done.send(outcome)));
        }
    }

    fn close(&mut self) {
        // Closing alone checkpoints only when no reader has the file open.
        if let Some((connection, _)) = self.open.take() {
            _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
    }

    fn begin(&mut self, group: &[WriteTask]) -> Result<&mut Connection> {
        let deadline = Instant::now() + LOCK_PATIENCE;
        let is_wanted = || group.iter().any(|task| lock(&task.work).is_some()) && Instant::now() < deadline;
        loop {
            match self.try_begin() {
                Ok(open) => return Ok(&mut self.open.insert(open).0),
                Err(error) if error.is_transient() && !error.has_code(DISK_FULL) && is_wanted() => {
                    std::thread::sleep(LOCK_POLL / 10)
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn try_begin(&mut self) -> Result<(Connection, u64)> {
        let inode = |path: &Path| fs::metadata(path).map(|file| file.ino());
        let (connection, inode) = match self.open.take().filter(|(_, opened)| inode(&self.path).ok() == Some(*opened)) {
            Some(open) => open,
            None => (open(&self.path)?, inode(&self.path)?),
        };
        if !self.is_swept {
            schema::drop_abandoned_stages(&connection)?;
            self.is_swept = true;
        }
        connection.execute_batch("BEGIN IMMEDIATE").classify()?;
        Ok((connection, inode))
    }
}

fn open(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags).classify()?;
    connection.busy_timeout(LOCK_POLL).classify()?;
    // Foreign keys are off, as is SQLite's default, or a replace would cascade into other tables. The legacy rename
    // leaves alone the views of a table that is being swapped.
    let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864;
         PRAGMA cache_size = -8192; PRAGMA foreign_keys = OFF; PRAGMA legacy_alter_table = ON";
    schema::run(&connection, pragmas).map(|()| connection)
}

/// Runs the tasks in the open transaction and ends it. A task that fails takes no other with it, unless SQLite itself
/// rolls everything back, as on a full disk.
fn commit(connection: &mut Connection, group: &[WriteTask]) -> Vec<Result<()>> {
    let mut outcomes = Vec::new();
    let mut lost = None;
    for task in group {
        let outcome = lost.clone().map_or_else(|| run(connection, task, group.len() > 1), Err);
        if connection.is_autocommit() {
            lost = outcome.clone().err();
        }
        outcomes.push(outcome);
    }
    let committed = match lost {
        Some(error) => Err(error),
        None if outcomes.iter().any(Result::is_ok) => connection.execute_batch("COMMIT").classify(),
        None => Ok(()),
    };
    if !connection.is_autocommit() {
        _ = connection.execute_batch("ROLLBACK");
    }
    outcomes.into_iter().map(|outcome| outcome.and(committed.clone())).collect()
}

fn run(connection: &mut Connection, task: &WriteTask, has_company: bool) -> Result<()> {
    let work = lock(&task.work).take().ok_or_else(Error::stopped)?;
    let guarded = |connection: &Connection| {
        catch_unwind(AssertUnwindSafe(|| work(connection))).unwrap_or_else(|_| Err(writer_failed()))
    };
    if has_company {
        let savepoint = connection.savepoint().classify()?;
        guarded(&savepoint)?;
        return savepoint.commit().classify();
    }
    let stop = task.alone.as_ref().map(|context| context.stop.clone());
    connection.progress_handler(100_000, stop.map(|stop| move || stop.is_cancelled())).classify()?;
    let outcome = guarded(connection);
    connection.progress_handler(0, None::<fn() -> bool>).classify()?;
    outcome
}
