//! Finds each `:name` in a server's SQL, which is none inside a string, a quoted name, a comment or a cast.

use crate::dialect::Syntax;

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Sql(&'a str),
    Name(&'a str),
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn word_length(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| is_word(**byte)).count()
}

pub fn split(sql: &str, syntax: Syntax) -> Vec<Piece<'_>> {
    let bytes = sql.as_bytes();
    let mut pieces = Vec::new();
    let (mut copied, mut at, mut brackets) = (0, 0, 0usize);
    while at < bytes.len() {
        let rest = &bytes[at..];
        at += match rest {
            // In `list[1:n]` the colon makes a slice.
            [b':', next, ..] if *next != b':' && brackets > 0 && (is_word(bytes[at - 1]) || bytes[at - 1] == b')') => 1,
            [b':', first, ..] if first.is_ascii_alphabetic() || *first == b'_' => {
                let end = at + 1 + word_length(&rest[1..]);
                pieces.extend([Piece::Sql(&sql[copied..at]), Piece::Name(&sql[at + 1..end])]);
                copied = end;
                end - at
            }
            _ => {
                brackets = (brackets + usize::from(rest[0] == b'[')).saturating_sub(usize::from(rest[0] == b']'));
                token_length(rest, syntax)
            }
        };
    }
    pieces.push(Piece::Sql(&sql[copied..]));
    pieces
}

/// The words, quoted names, strings and signs of some SQL, without its spaces and comments.
pub fn tokens(mut sql: &str, syntax: Syntax) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some((token, rest)) =
        sql.bytes().next().and_then(|_| sql.split_at_checked(token_length(sql.as_bytes(), syntax)))
    {
        let is_comment =
            token.starts_with("--") || token.starts_with("/*") || token.starts_with('#') && syntax.has_hash_comments;
        tokens.extend((!is_comment && !token.trim_ascii().is_empty()).then_some(token));
        sql = rest;
    }
    tokens
}

fn token_length(rest: &[u8], syntax: Syntax) -> usize {
    match rest {
        [b'\'' | b'"', ..] => quoted_length(rest, syntax.has_backslash_escapes),
        [b'`', ..] if syntax.has_backticks => quoted_length(rest, false),
        [b'#', ..] if syntax.has_hash_comments => line_length(rest),
        [b'-', b'-', next, ..] if syntax.has_hash_comments && !next.is_ascii_whitespace() => 1,
        [b'e' | b'E', b'\'', ..] => 1 + quoted_length(&rest[1..], true),
        [b'-', b'-', ..] => line_length(rest),
        [b'/', b'*', ..] => comment_length(rest, syntax.has_nested_comments),
        [b'$', ..] if syntax.has_dollar_quotes => dollar_quoted_length(rest),
        [b':', b':', ..] => 2,
        [first, ..] if is_word(*first) => rest.iter().take_while(|byte| is_word(**byte) || **byte == b'$').count(),
        _ => 1,
    }
}

fn quoted_length(bytes: &[u8], has_escapes: bool) -> usize {
    let mut at = 1;
    while at < bytes.len() {
        match bytes[at] {
            b'\\' if has_escapes => at += 2,
            quote if quote == bytes[0] && bytes.get(at + 1) == Some(&quote) => at += 2,
            quote if quote == bytes[0] => return at + 1,
            _ => at += 1,
        }
    }
    bytes.len()
}

fn line_length(bytes: &[u8]) -> usize {
    memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len())
}

fn comment_length(bytes: &[u8], nests: bool) -> usize {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 && at < bytes.len() {
        match bytes[at..] {
            [b'/', b'*', ..] if nests => (at, depth) = (at + 2, depth + 1),
            [b'*', b'/', ..] => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    at
}

fn dollar_quoted_length(bytes: &[u8]) -> usize {
    let tag_end = 1 + word_length(&bytes[1..]);
    if bytes.get(tag_end) != Some(&b'$') || bytes[1].is_ascii_digit() {
        return 1;
    }
    let (tag, body) = bytes.split_at(tag_end + 1);
    memchr::memmem::find(body, tag).map_or(bytes.len(), |end| end + 2 * tag.len())
}

/// Whether a token is one of these keywords.
pub(crate) fn is(token: &str, words: &[&str]) -> bool {
    words.iter().any(|word| token.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(sql: &str, syntax: Syntax) -> Vec<&str> {
        split(sql, syntax)
            .into_iter()
            .filter_map(|piece| if let Piece::Name(name) = piece { Some(name) } else { None })
            .collect()
    }

    #[test]
    fn only_a_name_in_the_open_is_a_placeholder() {
        let sql = r#"select ':a', 'it'':b', E'\':c', ":d", $$:e$$, $q$ $$ :f $q$, x::g, l[1:h], é$x$, date'\', :one
                     -- :i
                     /* :j /* :k */ :l */ , array[:two], :three::int"#;
        assert_eq!(names(sql, Syntax::STANDARD), ["one", "two", "three"]);
        let mysql = Syntax {
            has_backticks: true,
            has_backslash_escapes: true,
            has_hash_comments: true,
            has_nested_comments: false,
            ..Syntax::STANDARD
        };
        let sql = "select 'it\\':a', `:b`, 1--:one # :c\n /* /* :d */ :two -- :e";
        assert_eq!(names(sql, mysql), ["one", "two"]);
    }

    #[test]
    fn unfinished_sql_is_left_for_the_server_to_refuse() {
        for sql in ["'", "E'\\", "/* /*", "$", "$a$ :x", ":", "]:"] {
            assert_eq!(split(sql, Syntax::STANDARD), [Piece::Sql(sql)]);
        }
    }
}
