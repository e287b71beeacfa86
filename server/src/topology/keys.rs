//! What a CI can be matched by.

use heddle_model::{Attributes, CiType};
use sha2::{Digest, Sha256};

/// Longer values are hashed, since an index entry must be small.
const MAX_PLAIN_BYTES: usize = 200;
const SEPARATOR: char = '\u{1f}';

/// The values of one complete set of identifying attributes.
#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub set: usize,
    /// A bit for each more trusted set that is complete too. Two CIs that share such a set match or conflict by it (it
    /// vetoes this key), so equal keys match only if these bits do not overlap.
    pub higher: u8,
    pub text: String,
}

/// What all keys of a type begin with.
pub fn prefix(kind: &str) -> String {
    format!("{kind} ")
}

/// A key for each identifying set that the attributes fill, the most trusted first.
pub fn keys(kind: &str, rules: &CiType, attributes: &Attributes) -> Vec<Key> {
    let (mut keys, mut higher) = (Vec::new(), 0);
    for (set, names) in rules.identify_by.iter().enumerate().take(CiType::MAX_SETS) {
        if let Some(text) = key_text(kind, set, names, attributes) {
            keys.push(Key { set, higher, text });
            higher |= 1 << set;
        }
    }
    keys
}

fn key_text(kind: &str, set: usize, names: &[String], attributes: &Attributes) -> Option<String> {
    let mut text = String::with_capacity(kind.len() + 32);
    text.push_str(kind);
    text.extend([' ', char::from(b'0' + set as u8)]);
    for name in names {
        let value = attributes.get(name)?.text()?;
        text.push(SEPARATOR);
        if value.len() > MAX_PLAIN_BYTES / names.len() || value.bytes().any(|byte| byte < b' ') {
            // The prefix keeps a hash apart from plain values, which have no control characters.
            text.push('\u{1}');
            text += &hex::encode(&Sha256::digest(value.as_bytes())[..16]);
        } else {
            text += &value;
        }
    }
    Some(text)
}
