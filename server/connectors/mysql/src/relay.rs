//! Stands between the driver and the server, and adds `LOAD DATA LOCAL`, which the driver lacks.
//!
//! The driver sends the statement and its rows as one query. The relay sends the statement alone, and the rows when the
//! server asks for its file. No file is ever opened, whatever name a server asks for.

use std::io;

use heddle_sqlx::Stream;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

/// Stands before the statement and before the rows. No SQL starts with it, and no name has it.
const MARK: u8 = 0;
const QUERY: u8 = 3;
const ASKS_FOR_FILE: u8 = 0xfb;
/// In the first and the second byte of a login's capabilities.
const LOCAL_FILES: u8 = 0x80;
const TLS: u8 = 0x08;
/// MySQL's greeting and the answer to it are about a hundred bytes each.
const MAX_GREETING_BYTES: usize = 4 << 10;
const BUFFER_BYTES: usize = 64 << 10;
/// An upload must fit one packet.
pub(crate) const MAX_UPLOAD_BYTES: usize = 8 << 20;
/// The error 1148, as a server would send it.
const NO_FILES: &[u8] = b"\xff\x7c\x04#42000Heddle sends no local files; load the file with a pipeline";

/// The query by which the driver has `statements`, the first of which is a `LOAD DATA LOCAL`, take these rows.
pub(crate) fn upload(statements: &str, rows: &str) -> String {
    format!("{0}{statements}{0}{rows}", char::from(MARK))
}

struct Packet {
    number: u8,
    payload: Vec<u8>,
}

async fn read(from: &mut impl Stream, limit: usize) -> io::Result<Packet> {
    let [low, middle, high, number] = from.read_u32().await?.to_be_bytes();
    let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
    if length > limit {
        return Err(io::Error::other("what answered is no MySQL server"));
    }
    let mut payload = vec![0; length];
    from.read_exact(&mut payload).await.map(|_| Packet { number, payload })
}

fn framed(number: u8, payload: &[u8]) -> Vec<u8> {
    [&payload.len().to_le_bytes()[..3], &[number], payload].concat()
}

async fn send(to: &mut impl Stream, bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}

/// Returns the second byte of its capabilities.
async fn pass_login(driver: &mut impl Stream, server: &mut impl Stream) -> io::Result<u8> {
    let Packet { number, mut payload } = read(driver, MAX_GREETING_BYTES).await?;
    payload.iter_mut().take(1).for_each(|flags| *flags |= LOCAL_FILES);
    send(server, &framed(number, &payload)).await.map(|()| payload.get(1).copied().unwrap_or(0))
}

/// Returns whether TLS follows.
pub(crate) async fn greeting(driver: &mut impl Stream, server: &mut impl Stream) -> io::Result<bool> {
    let Packet { number, payload } = read(server, MAX_GREETING_BYTES).await?;
    send(driver, &framed(number, &payload)).await?;
    Ok(pass_login(driver, server).await? & TLS != 0)
}

pub(crate) async fn session(mut driver: impl Stream, mut server: impl Stream, has_tls: bool) -> io::Result<()> {
    if has_tls {
        pass_login(&mut driver, &mut server).await?;
    }
    let (mut driver, mut server) = (BufReader::new(driver), BufReader::with_capacity(BUFFER_BYTES, server));
    // Set from a query until its answer begins, with its rows if it has any.
    let mut asked: Option<Vec<u8>> = None;
    loop {
        let is_from_driver = tokio::select! {
            ready = driver.fill_buf() => ready.map(|_| true),
            ready = server.fill_buf() => ready.map(|_| false),
        }?;
        if is_from_driver {
            let Packet { number, mut payload } = read(&mut driver, usize::MAX).await?;
            if number == 0 && payload.first() == Some(&QUERY) {
                asked = Some(take_rows(&mut payload));
            }
            send(&mut server, &framed(number, &payload)).await?;
        } else if let Some(rows) = asked.take() {
            let Packet { number, payload } = read(&mut server, usize::MAX).await?;
            match payload.first() {
                Some(&ASKS_FOR_FILE) if rows.is_empty() => return send(&mut driver, &framed(number, NO_FILES)).await,
                Some(&ASKS_FOR_FILE) => {
                    let mut file = framed(number.wrapping_add(1), &rows);
                    file.extend(framed(number.wrapping_add(2), &[]));
                    send(&mut server, &file).await?;
                }
                _ => send(&mut driver, &framed(number, &payload)).await?,
            }
        } else if server.buffer().is_empty() {
            return driver.shutdown().await;
        } else {
            send(&mut driver, server.buffer()).await?;
            let length = server.buffer().len();
            server.consume(length);
        }
    }
}

/// Leaves the statement of an [`upload`], and any other query as it is.
fn take_rows(query: &mut Vec<u8>) -> Vec<u8> {
    let [QUERY, MARK, rest @ ..] = query.as_slice() else { return Vec::new() };
    let Some(length) = rest.iter().position(|byte| *byte == MARK) else { return Vec::new() };
    let rows = rest[length + 1..].to_vec();
    *query = [&[QUERY], &rest[..length]].concat();
    rows
}
