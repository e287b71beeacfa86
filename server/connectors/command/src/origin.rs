//! Reads the rows that a program prints.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use heddle_connector::{Bindings, Output, ReadRequest, Reader};
use heddle_formats::Parser;
use heddle_model::connectors::command;
use heddle_rows::{Error, Result};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;
use tokio_util::io::ReaderStream;

use crate::WorkingFolder;
use crate::launch::{LAST_WORDS, failure, last_chars, start};

const KEPT_STDERR_BYTES: usize = 32 << 10;

pub(crate) struct Program {
    pub folder: Arc<WorkingFolder>,
    pub origin: command::Origin,
    /// The variables that hold the secrets of sources.
    pub secrets: Vec<String>,
}

#[async_trait]
impl Reader for Program {
    async fn read(&self, request: ReadRequest<'_>, output: Output) -> Result<()> {
        output.context.request(&self.folder.name).await?;
        run(self, &request.bindings, output).await
    }
}

async fn run(Program { folder, origin, secrets }: &Program, bindings: &Bindings, output: Output) -> Result<()> {
    let context = output.context.clone();
    let command = folder.command(&origin.program.run, secrets, bindings)?;
    let (program, parser) = (&origin.program.run[0], Parser::new(&origin.output, output)?);
    let (mut group, stdout, stderr) = start(command, program)?;
    let mut stderr_tail = Vec::new();
    let (parsed, status) = {
        let mut listen = std::pin::pin!(futures_util::future::maybe_done(keep_tail(stderr, &mut stderr_tail)));
        let mut work = std::pin::pin!(async {
            let bytes = ReaderStream::with_capacity(stdout, 64 << 10);
            let parsed = parser.parse_stream(origin.output.format.unwrap_or(command::FORMAT), bytes).await;
            let longest_wait = if parsed.is_ok() { Duration::MAX } else { LAST_WORDS };
            let status =
                context.stop.run_until_cancelled(tokio::time::timeout(longest_wait, group.leader.wait())).await;
            group.end().await;
            (parsed, status.and_then(Result::ok).and_then(Result::ok))
        });
        let outcome = tokio::select! {
            outcome = &mut work => outcome,
            () = &mut listen => work.await,
        };
        // A process that has left the group may hold the pipe open for ever.
        _ = tokio::time::timeout(LAST_WORDS, listen).await;
        outcome
    };
    context.check_stop()?;

    let stderr = last_chars(context.scrub(&String::from_utf8_lossy(&stderr_tail)).trim());
    match (parsed, status.filter(|status| !status.success())) {
        (Ok(()), None) => {
            if !stderr.is_empty() {
                context.info(&format!("`{program}` said: {stderr}"));
            }
            Ok(())
        }
        (Ok(()), Some(status)) => Err(Error::new(failure(program, status, &stderr))),
        (Err(error), None) => Err(error.within(format!("the output of `{program}`"))),
        (Err(error), Some(status)) => Err(error.within(format!("{}; its output", failure(program, status, &stderr)))),
    }
}

async fn keep_tail(mut stderr: ChildStderr, tail: &mut Vec<u8>) {
    let mut chunk = vec![0; 8 << 10];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(KEPT_STDERR_BYTES));
    }
}
