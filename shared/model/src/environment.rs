//! `${NAME}` references, which are stored as written and read by the process that connects.

/// A piece of a source's `url`, `path` or header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    Text(&'a str),
    Variable(&'a str),
}

/// Splits text at its references. `$${` is a literal `${`.
pub fn split(text: &str) -> Result<Vec<Part<'_>>, String> {
    let mut parts = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            parts.extend([Part::Text(before), Part::Text("${")]);
            rest = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        // The text may be a secret, so the message does not quote it.
        let (name, after) = (after.split_once('}').filter(|(name, _)| is_name(name)))
            .ok_or("has a `${` that does not start a `${NAME}`; write `$${` for a literal one")?;
        if name.to_ascii_uppercase().starts_with("HEDDLE_") {
            return Err(format!("may not read ${{{name}}}: variables that start with HEDDLE_ are Heddle's own"));
        }
        parts.extend([Part::Text(before), Part::Variable(name)]);
        rest = after;
    }
    parts.push(Part::Text(rest));
    parts.retain(|part| *part != Part::Text(""));
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::Part::{Text, Variable};
    use super::*;

    #[test]
    fn references_and_literals_are_told_apart() {
        assert_eq!(split("a${B}$${C}").unwrap(), [Text("a"), Variable("B"), Text("${"), Text("C}")]);
        for refused in ["${", "${}", "${A B}", "${HEDDLE_KEY}", "${heddle_key}"] {
            assert!(split(refused).is_err(), "{refused}");
        }
    }
}
