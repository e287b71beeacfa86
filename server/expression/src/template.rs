//! Writes a template's values so that they stay values.
//!
//! What is safe depends on the text around a value, which is not known when it is printed. So each value is marked with
//! a character that none can hold once escaped, and a second pass puts them in place.

use minijinja::Value;

use crate::{Result, excerpt, invalid, json, percent_encoded};

const MARK: char = '\u{1}';

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Escape {
    /// A URL's path and query.
    Path,
    Json,
    /// The name of a file that is written. A value may have slashes, but cannot lead out of the folder.
    File,
    /// The same for one that is read, where a value is no pattern.
    Glob,
}

impl Escape {
    pub(crate) fn marked(self, value: &Value) -> Result<String> {
        let escaped = match self {
            Self::File | Self::Glob => in_file_name(&json::text(value)?, self == Self::Glob)?,
            _ if value.is_safe() => json::text(value)?.replace(MARK, ""),
            Self::Path => percent_encoded(&json::text(value)?),
            Self::Json => json::to_json(value)?,
        };
        Ok(format!("{MARK}{escaped}{MARK}"))
    }

    /// The output of a `set` or `filter` block as a value. The values in it are not escaped a second time.
    pub(crate) fn captured(self, marked: &str) -> Value {
        match self {
            _ if !marked.contains(MARK) => marked.into(),
            Self::File | Self::Glob => marked.replace(MARK, "").into(),
            Self::Path => Value::from_safe_string(marked.replace(MARK, "")),
            Self::Json => Value::from_safe_string(place_json(marked)),
        }
    }

    pub(crate) fn finish(self, marked: &str) -> Result<String, String> {
        match self {
            Self::Path => check_segments(marked).map(|()| marked.replace(MARK, "")),
            Self::Json => Ok(place_json(marked)),
            Self::File | Self::Glob => {
                let name = marked.replace(MARK, "");
                match name.split('/').any(|part| ["", ".."].contains(&part)) {
                    true => Err(format!("{} is no name of a file inside the source's folder", excerpt(&name))),
                    false => Ok(name),
                }
            }
        }
    }
}

fn in_file_name(text: &str, is_glob: bool) -> Result<String> {
    if text.is_empty() || text.contains(|c: char| c.is_control() || c == '\\') {
        return Err(invalid("a value is NULL or empty, or has a backslash or a control character"));
    }
    let plain = |c: char| if is_glob && "*?[]".contains(c) { format!("[{c}]") } else { c.into() };
    Ok(text.chars().map(plain).collect())
}

/// No escape keeps these from leading to another resource: servers read `%2E%2E` as `..` too.
fn check_segments(marked: &str) -> Result<(), String> {
    let path = marked.split('?').next().unwrap_or_default();
    // A value that is marked as safe may hold slashes.
    let has_value =
        |start: usize, segment: &str| segment.contains(MARK) || path[..start].matches(MARK).count() % 2 == 1;
    let mut start = 0;
    for segment in path.split(['/', '\\']) {
        if has_value(start, segment) {
            match segment.replace(MARK, "").to_ascii_lowercase().replace("%2e", ".").as_str() {
                "" if segment.matches(MARK).count() > 1 => {
                    return Err("a value is NULL or empty, which would leave out a part of the path".to_owned());
                }
                dots @ ("." | "..") => return Err(format!("{} cannot be a part of a path", excerpt(dots))),
                _ => {}
            }
        }
        start += segment.len() + 1;
    }
    Ok(())
}

/// A value between the template's own quotes becomes a part of that string.
fn place_json(marked: &str) -> String {
    let mut json = String::with_capacity(marked.len());
    let (mut in_string, mut escaped) = (false, false);
    for (index, piece) in marked.split(MARK).enumerate() {
        if index % 2 == 0 {
            for byte in piece.bytes() {
                in_string ^= byte == b'"' && !escaped;
                escaped = byte == b'\\' && !escaped;
            }
            json.push_str(piece);
        } else if !in_string {
            json.push_str(piece);
        } else if piece != "null" {
            let text = serde_json::from_str::<String>(piece).unwrap_or_else(|_| piece.to_owned());
            let quoted = serde_json::Value::from(text).to_string();
            json.push_str(&quoted[1..quoted.len() - 1]);
        }
    }
    json
}
