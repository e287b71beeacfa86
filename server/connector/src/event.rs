//! From the bytes of a request, a line or a message to events.

use heddle_model::{Format, MAX_EVENT_BYTES};
use heddle_rows::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Of an HTTP request, which may hold many events.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;
/// This much is kept of input that cannot be read as an event.
const SHOWN_BYTES: usize = 4 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// A JSON object, unless there is a `flaw`. No text here has a NUL.
    pub body: String,
    /// Its file, topic or subject.
    pub place: String,
    /// Why it cannot be read, and is to be kept as failed.
    pub flaw: Option<String>,
    /// Identifies it if its sender sends it again. Nothing if that never happens.
    pub repeat_id: Option<u64>,
}

/// Why a request is refused.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("The body is not JSON: {0}")]
    NotJson(String),
    #[error("Event {0} is not a JSON object; send one object, or an array of them")]
    NoObject(usize),
    #[error("Event {0} is larger than the limit of {limit} MiB", limit = MAX_EVENT_BYTES >> 20)]
    TooLarge(usize),
    #[error("The request has more events than the {0} that a queue holds; send them in parts")]
    TooMany(usize),
}

impl Malformed {
    pub fn status(&self) -> u16 {
        match self {
            Self::NotJson(_) | Self::NoObject(_) => 400,
            Self::TooLarge(_) | Self::TooMany(_) => 413,
        }
    }
}

/// Shows each item of an array, or else the one value, until `visit` returns false.
fn for_each_item<'a>(bytes: &'a [u8], mut visit: impl FnMut(&'a str) -> bool) -> Result<(), String> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    let whole = serde_json::from_slice::<&RawValue>(bytes).map_err(|error| error.to_string())?.get();
    let Some(mut rest) = whole.strip_prefix('[') else {
        visit(whole);
        return Ok(());
    };
    // One by one, since a list of them all could take many times the size of the text.
    loop {
        let mut items = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        if !matches!(items.next(), Some(Ok(item)) if visit(item.get())) {
            return Ok(());
        }
        rest = rest[items.byte_offset()..].trim_start().trim_start_matches(',');
    }
}

fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

impl Event {
    pub fn new(body: String, place: &str) -> Self {
        Self { body, place: without_nul(place), flaw: None, repeat_id: None }
    }

    pub fn flawed(bytes: &[u8], place: &str, flaw: &str) -> Self {
        let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]);
        Self { flaw: Some(without_nul(flaw)), ..Self::new(without_nul(&shown), place) }
    }

    pub fn too_large(start: &[u8], place: &str) -> Self {
        Self::flawed(start, place, &format!("it is larger than the limit of {} MiB", MAX_EVENT_BYTES >> 20))
    }

    /// Gives each event of a message a `repeat_id`, from its content and from what its sender knows the message by.
    pub fn repeatable(mut events: Vec<Self>, message_id: u64) -> Vec<Self> {
        for event in &mut events {
            event.repeat_id = Some(xxh3_64_with_seed(event.body.as_bytes(), message_id));
        }
        events
    }

    /// All of a request's events, or none.
    pub fn of_request(body: &[u8], most: usize) -> Result<Vec<Self>, Malformed> {
        let (mut events, mut refusal) = (Vec::new(), None);
        let take = |item: &str| {
            match item {
                _ if events.len() == most => refusal = Some(Malformed::TooMany(most)),
                _ if item.len() > MAX_EVENT_BYTES => refusal = Some(Malformed::TooLarge(events.len() + 1)),
                _ if !item.starts_with('{') => refusal = Some(Malformed::NoObject(events.len() + 1)),
                _ => events.push(Self::new(item.to_owned(), "")),
            }
            refusal.is_none()
        };
        for_each_item(body, take).map_err(Malformed::NotJson)?;
        refusal.map_or(Ok(events), Err)
    }

    /// Its sender cannot be refused, so what cannot be read becomes an event with a flaw. A blank message is none.
    pub fn of_message(bytes: &[u8], place: &str, format: Option<Format>) -> Vec<Self> {
        if bytes.len() > MAX_EVENT_BYTES {
            return vec![Self::too_large(bytes, place)];
        }
        let Ok(text) = str::from_utf8(bytes) else { return vec![Self::flawed(bytes, place, "it is not UTF-8 text")] };
        if text.trim().is_empty() {
            return Vec::new();
        }
        if format == Some(Format::Lines) {
            let body = serde_json::json!({"line": text.trim_end_matches(['\r', '\n'])});
            return vec![Self::new(body.to_string(), place)];
        }
        let mut events = Vec::new();
        let read = for_each_item(bytes, |item| {
            let body = if item.starts_with('{') { item.to_owned() } else { format!("{{\"value\":{item}}}") };
            events.push(Self::new(body, place));
            true
        });
        let advice = "for plain text, set `format` to \"lines\"";
        let Err(why) = read else { return events };
        vec![Self::flawed(bytes, place, &format!("it is not JSON: {why}; {advice}"))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_of_a_message_is_an_event() {
        let bodies = |text: &str| {
            Vec::from_iter(Event::of_message(text.as_bytes(), "", None).into_iter().map(|event| event.body))
        };
        assert_eq!(
            bodies(" [ 1,{\"a\": [2]} ,\n\"x\",true, 2.50] "),
            ["{\"value\":1}", "{\"a\": [2]}", "{\"value\":\"x\"}", "{\"value\":true}", "{\"value\":2.50}"]
        );
        assert!(bodies("[]").is_empty() && bodies("\r").is_empty());
    }
}
