//! A reply's body: read within limits of size and time, then unpacked and decoded as its headers say.

use std::io::{self, Read};
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use futures_util::Stream;
use heddle_rows::{Error, Result, excerpt};
use reqwest::Response;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use tokio::time::{Instant, timeout};
use tokio_util::bytes::Bytes;

use crate::error::Classify;

/// A body must bring [`LEAST_BYTES`], or end, in this much waiting. A limit on silence alone would let it trickle for ever.
const LONGEST_WAIT: Duration = if cfg!(test) { Duration::from_millis(300) } else { Duration::from_secs(600) };
const LEAST_BYTES: usize = 1 << 20;
/// How long to wait for a body that is only wanted to explain its status.
const GLANCE: Duration = Duration::from_secs(5);

pub(crate) struct Body {
    response: Response,
    /// Since the last [`LEAST_BYTES`] were complete. Time that the reader spends elsewhere does not count.
    waited: Duration,
    bytes: usize,
}

impl Body {
    pub fn of(response: Response) -> Self {
        Self { response, waited: Duration::ZERO, bytes: 0 }
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let began = Instant::now();
        let Ok(chunk) = timeout(LONGEST_WAIT.saturating_sub(self.waited), self.response.chunk()).await else {
            // Not transient: with its retries, one request would hold its thread for an hour.
            let (size, minutes) = (LEAST_BYTES >> 20, LONGEST_WAIT.as_secs() / 60);
            return Err(Error::new(format!("the reply brought less than {size} MiB in {minutes} minutes")));
        };
        let chunk = chunk.classify()?;
        self.waited += began.elapsed();
        self.bytes += chunk.as_ref().map_or(0, Bytes::len);
        if self.bytes >= LEAST_BYTES {
            (self.waited, self.bytes) = (Duration::ZERO, 0);
        }
        Ok(chunk)
    }

    /// Reads until the body ends or is longer than `limit`. Returns its bytes as they came, and whether it has ended.
    pub async fn start(&mut self, limit: usize) -> Result<(Vec<u8>, bool)> {
        let mut body = Vec::new();
        while body.len() <= limit {
            match self.chunk().await? {
                Some(chunk) => body.extend_from_slice(&chunk),
                None => return Ok((body, true)),
            }
        }
        Ok((body, false))
    }

    /// What follows [`Self::start`].
    pub fn rest(self) -> impl Stream<Item = io::Result<Bytes>> {
        futures_util::stream::try_unfold(self, |mut body| async move {
            Ok(body.chunk().await.map_err(io::Error::other)?.map(|chunk| (chunk, body)))
        })
    }

    /// All of it. Text in another charset has become UTF-8.
    pub async fn whole(mut self, limit: usize) -> Result<Vec<u8>> {
        if self.response.content_length().is_none_or(|length| length <= limit as u64)
            && let (body, true) = self.start(limit).await?
            && let (body, true) = unpacked_start(self.headers(), body, limit)?
        {
            return as_utf8(self.headers(), body);
        }
        Err(Error::new(format!("the reply is larger than the limit of {} MiB", limit >> 20)))
    }

    /// Its start, or nothing if that cannot be had soon.
    pub async fn glance(mut self, limit: usize) -> Vec<u8> {
        let Ok(Ok((body, _))) = timeout(GLANCE, self.start(limit)).await else { return Vec::new() };
        let text = unpacked_start(self.headers(), body, limit).and_then(|(body, _)| as_utf8(self.headers(), body));
        text.unwrap_or_default()
    }
}

/// Undoes `Content-Encoding`.
pub(crate) fn unpacked<'a>(headers: &HeaderMap, body: impl Read + Send + 'a) -> Result<Box<dyn Read + Send + 'a>> {
    const MAX_CODINGS: usize = 4;
    let listed = headers.get_all(CONTENT_ENCODING).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    let codings = listed.collect::<Vec<_>>().join(",").to_ascii_lowercase();
    let mut body: Box<dyn Read + Send + 'a> = Box::new(body);
    for (index, coding) in codings.rsplit(',').map(str::trim).enumerate() {
        body = match coding {
            "gzip" | "x-gzip" if index < MAX_CODINGS => Box::new(MultiGzDecoder::new(body)),
            "deflate" if index < MAX_CODINGS => Box::new(ZlibDecoder::new(body)),
            "gzip" | "x-gzip" | "deflate" | "br" | "zstd" | "compress" => {
                let advice = "Heddle reads gzip and deflate";
                return Err(Error::new(format!("the reply's `Content-Encoding` is {}; {advice}", excerpt(&codings))));
            }
            // `identity`, or a charset in the wrong header.
            _ => body,
        };
    }
    Ok(body)
}

/// Unpacks until the body ends or is longer than `limit`, and says whether it has ended.
fn unpacked_start(headers: &HeaderMap, body: Vec<u8>, limit: usize) -> Result<(Vec<u8>, bool)> {
    let mut plain = body;
    if headers.contains_key(CONTENT_ENCODING) && !plain.is_empty() {
        let packed = std::mem::take(&mut plain);
        let read = unpacked(headers, &packed[..])?.take(limit as u64 + 1).read_to_end(&mut plain);
        read.map_err(|error| Error::new(format!("the reply cannot be unpacked: {error}")))?;
    }
    let has_ended = plain.len() <= limit;
    Ok((plain, has_ended))
}

/// The charset of a body that starts so, unless that is UTF-8.
pub(crate) fn charset(headers: &HeaderMap, start: &[u8]) -> Option<&'static Encoding> {
    let parameters = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default().split(';');
    let mut parameters = parameters.filter_map(|part| part.split_once('='));
    let label = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset")).map(|(_, label)| label.trim());
    let named = label.and_then(|label| Encoding::for_label_no_replacement(label.trim_matches('"').as_bytes()));
    let encoding = Encoding::for_bom(start).map(|(encoding, _)| encoding).or(named)?;
    // Many servers call all text Latin-1, and real Latin-1 is next to never valid UTF-8.
    let is_utf8 = || match str::from_utf8(start) {
        Ok(text) => !text.is_ascii(),
        Err(cut) => cut.error_len().is_none() && !start[..cut.valid_up_to()].is_ascii(),
    };
    (encoding != UTF_8 && !(encoding.is_single_byte() && is_utf8())).then_some(encoding)
}

pub(crate) fn as_utf8(headers: &HeaderMap, mut body: Vec<u8>) -> Result<Vec<u8>> {
    if let Some(encoding) = charset(headers, &body) {
        let (text, is_malformed) = encoding.decode_with_bom_removal(&body);
        return match is_malformed {
            true => Err(Error::new(format!("the reply is not valid {}, which it says it is", encoding.name()))),
            false => Ok(text.into_owned().into_bytes()),
        };
    }
    if body.starts_with(b"\xef\xbb\xbf") {
        body.drain(..3);
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use futures_util::{StreamExt, TryStreamExt, stream};

    use super::*;

    /// A chunk of this size, again and again, with far less silence between them than the limit.
    fn coming(size: usize) -> Body {
        let chunks = stream::repeat(vec![b' '; size]).then(async |chunk| {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok::<_, io::Error>(chunk)
        });
        Body::of(axum::http::Response::new(reqwest::Body::wrap_stream(chunks)).into())
    }

    #[tokio::test]
    async fn a_body_that_trickles_fails_and_a_long_one_does_not() {
        assert!(coming(1).whole(32 << 20).await.unwrap_err().message.contains("brought less than"));
        let error = coming(1).rest().try_for_each(async |_| Ok(())).await.unwrap_err();
        assert!(error.to_string().contains("brought less than"));
        let longer_than_its_timeout = LONGEST_WAIT.as_millis() as usize + 50;
        coming(LEAST_BYTES).rest().take(longer_than_its_timeout).try_for_each(async |_| Ok(())).await.unwrap();
    }
}
