//! Stands between the driver and the server, and adds `LOAD DATA LOCAL`, which the driver lacks.
//!
//! The driver sends the statement and its rows as one query. The relay sends the statement alone, and the rows when the
//! server asks for its file. No file is ever opened, whatever name a server asks for.

use std::io;

use heddle_sqlx::Stream;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

/// Stands before the statement and before the rows. No SQL starts with it, and no name has it.
const MARK: &str = "\0";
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

/// The query by which the driver has `statements`, the first of which is a `LOAD DATA LOCAL`, take these lines.
pub(crate) fn upload(statements: &str, lines: &[&str]) -> String {
    [&[MARK, statements, MARK], lines].concat().concat()
}

struct Packet {
    number: u8,
    payload: Vec<u8>,
}

/// A packet's number and length.
async fn read_header(from: &mut impl Stream) -> io::Result<(u8, usize)> {
    let [low, middle, high, number] = from.read_u32().await?.to_be_bytes();
    Ok((number, u32::from_le_bytes([low, middle, high, 0]) as usize))
}

async fn read_bytes(from: &mut impl Stream, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn read(from: &mut impl Stream, limit: usize) -> io::Result<Packet> {
    let (number, length) = read_header(from).await?;
    if length > limit {
        return Err(io::Error::other("what answered is no MySQL server"));
    }
    Ok(Packet { number, payload: read_bytes(from, length).await? })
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
    // Set from a query until its answer begins: how many bytes of rows the driver has yet to give.
    let mut unread_rows: Option<usize> = None;
    loop {
        // A long query goes on in further packets, while an upload's rows wait for the answer.
        let is_from_driver = tokio::select! {
            ready = driver.fill_buf(), if unread_rows.is_none_or(|left| left == 0) => ready.map(|_| true),
            ready = server.fill_buf() => ready.map(|_| false),
        }?;
        if is_from_driver {
            unread_rows = pass_request(&mut driver, &mut server).await?.or(unread_rows);
        } else if let Some(mut left) = unread_rows.take() {
            let Packet { mut number, payload } = read(&mut server, usize::MAX).await?;
            let is_asked = payload.first() == Some(&ASKS_FOR_FILE);
            if is_asked && left == 0 {
                return send(&mut driver, &framed(number, NO_FILES)).await;
            }
            // In pieces, so that the server works on the first while the others are on their way.
            while left > 0 {
                let piece = read_bytes(&mut driver, left.min(BUFFER_BYTES)).await?;
                left -= piece.len();
                if is_asked {
                    number = number.wrapping_add(1);
                    send(&mut server, &framed(number, &piece)).await?;
                }
            }
            match is_asked {
                true => send(&mut server, &framed(number.wrapping_add(1), &[])).await?,
                false => send(&mut driver, &framed(number, &payload)).await?,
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

/// Passes on one packet. Of an [`upload`] that is only the statement. For a query, it returns how much is left of it.
async fn pass_request(driver: &mut BufReader<impl Stream>, server: &mut impl Stream) -> io::Result<Option<usize>> {
    let (number, length) = read_header(driver).await?;
    let mut payload = read_bytes(driver, length.min(2)).await?;
    let (is_query, mut left) = (number == 0 && payload.first() == Some(&QUERY), length - payload.len());
    if is_query && payload[1..] == *MARK.as_bytes() {
        payload.pop();
        left -= driver.take(left as u64).read_until(MARK.as_bytes()[0], &mut payload).await?;
        payload.pop();
    } else {
        payload.extend(read_bytes(driver, std::mem::take(&mut left)).await?);
    }
    send(server, &framed(number, &payload)).await.map(|()| is_query.then_some(left))
}
