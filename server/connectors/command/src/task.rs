//! Runs a program as a task. Its output goes to the log as it comes, and the end of that into its error.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Mutex;

use futures_util::future::maybe_done;
use heddle_connector::{Context, MAX_OUTPUT_LINES, TaskRequest, expand};
use heddle_model::connectors::command;
use heddle_model::counted;
use heddle_rows::{Error, Result, lock};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::WorkingFolder;
use crate::launch::{LAST_WORDS, SHOWN_CHARS, failure, last_chars, secret_variables, start};

/// A line is masked before it is cut to [`SHOWN_CHARS`], so that no secret is cut in two.
const KEPT_LINE_BYTES: usize = 64 << 10;
const MAX_LOGGED_BYTES: usize = 1 << 20;
const LAST_LINES: usize = 20;

#[derive(Default)]
struct Transcript {
    /// What has gone to the log.
    lines: u32,
    bytes: usize,
    left_out: u64,
    last: VecDeque<Vec<u8>>,
}

pub(crate) async fn run(folder: &WorkingFolder, request: TaskRequest<'_>, context: &Context) -> Result<()> {
    let command::Task { program: command::Program { run }, env } = request.task.keys();
    let mut command = folder.command(&run, &secret_variables(request.config), request.bindings)?;
    for (name, value) in env {
        command.env(name, expand::text(&value).map_err(|error| error.within("`env`"))?);
    }
    let (mut group, stdout, stderr) = start(command, &run[0])?;
    let transcript = Mutex::default();
    let status = {
        let both =
            async { _ = tokio::join!(listen(stdout, &transcript, context), listen(stderr, &transcript, context)) };
        let mut both = pin!(maybe_done(both));
        let mut work = pin!(async {
            let status = context.stop.run_until_cancelled(group.leader.wait()).await;
            group.end().await;
            status
        });
        let status = tokio::select! {
            status = &mut work => status,
            () = &mut both => work.await,
        };
        // A process that has left the group may hold a pipe open for ever.
        _ = tokio::time::timeout(10 * LAST_WORDS, both).await;
        status
    };
    let Transcript { left_out, last, .. } = std::mem::take(&mut *lock(&transcript));
    let last = Vec::from_iter(last.iter().map(|line| readable(line, context)));
    let unlogged = &last[last.len().saturating_sub(left_out.try_into().unwrap_or(usize::MAX))..];
    if left_out > unlogged.len() as u64 {
        context.info(&format!("({} left out)", counted(left_out - unlogged.len() as u64, "line")));
    }
    unlogged.iter().for_each(|line| context.info(line));
    match status.ok_or_else(Error::stopped)?? {
        status if status.success() => Ok(()),
        status => Err(Error::new(failure(&run[0], status, &last_chars(&last.join("\n"))))),
    }
}

/// A carriage return ends a line too, as progress bars use it.
async fn listen(pipe: impl AsyncRead + Unpin, transcript: &Mutex<Transcript>, context: &Context) {
    let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
    while let Ok(bytes @ [_, ..]) = pipe.fill_buf().await {
        for (index, part) in bytes.split(|byte| b"\r\n".contains(byte)).enumerate() {
            if index > 0 {
                lock(transcript).add(std::mem::take(&mut line), context);
            }
            line.extend_from_slice(&part[..part.len().min(KEPT_LINE_BYTES - line.len())]);
        }
        let length = bytes.len();
        pipe.consume(length);
    }
    lock(transcript).add(line, context);
}

impl Transcript {
    fn add(&mut self, line: Vec<u8>, context: &Context) {
        if line.trim_ascii().is_empty() {
            return;
        }
        if self.lines < MAX_OUTPUT_LINES && self.bytes < MAX_LOGGED_BYTES {
            let text = readable(&line, context);
            (self.lines, self.bytes) = (self.lines + 1, self.bytes + text.len());
            context.info(&text);
        } else {
            self.left_out += 1;
        }
        self.last.push_back(line);
        self.last.drain(..self.last.len().saturating_sub(LAST_LINES));
    }
}

/// Without secrets, and without the sequences that colour a terminal's text.
fn readable(line: &[u8], context: &Context) -> String {
    let line = String::from_utf8_lossy(line);
    let mut pieces = line.split("\u{1b}[");
    let first = pieces.next();
    let rest = pieces.map(|piece| piece.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, text)| text));
    let text = context.scrub(&String::from_iter(first.into_iter().chain(rest))).replace('\0', "\\0");
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.trim_end().to_owned(),
    }
}
