//! Splits an expression or a template into tokens.

use minijinja::{Error, Value};

use crate::{Result, invalid, number};

/// Longer ones come before those that they start with.
const SYMBOLS: [&str; 25] = [
    "//", "**", "==", "!=", "<=", ">=", "+", "-", "*", "/", "%", "~", "<", ">", "=", "|", ".", ",", ":", "(", ")", "[",
    "]", "{", "}",
];

#[derive(Clone, Debug)]
pub(crate) enum Token<'a> {
    /// What a template has between its tags.
    Text(&'a str),
    Word(&'a str),
    Literal(Value),
    /// An operator, a bracket, or one of `{{`, `}}`, `{%` and `%}`.
    Symbol(&'static str),
}

pub(crate) fn expression(source: &str) -> Result<Vec<Token<'_>>> {
    let mut lexer = Lexer { rest: source, tokens: Vec::new() };
    lexer.code(None).map(|()| lexer.tokens)
}

pub(crate) fn template(source: &str) -> Result<Vec<Token<'_>>> {
    // Jinja leaves out one line ending at the very end.
    let source = source.strip_suffix('\n').unwrap_or(source);
    let mut lexer = Lexer { rest: source.strip_suffix('\r').unwrap_or(source), tokens: Vec::new() };
    while let Some(start) = lexer.rest.as_bytes().windows(2).position(|pair| matches!(pair, b"{{" | b"{%" | b"{#")) {
        let opening = &lexer.rest[start..start + 2];
        lexer.text_before_tag(start);
        match opening {
            "{#" => lexer.comment()?,
            "{{" => lexer.tag("{{", "}}")?,
            _ if lexer.take_bare_tag("raw") => lexer.raw()?,
            _ => lexer.tag("{%", "%}")?,
        }
    }
    lexer.tokens.push(Token::Text(lexer.rest));
    Ok(lexer.tokens)
}

struct Lexer<'a> {
    rest: &'a str,
    tokens: Vec<Token<'a>>,
}

/// What follows the end of a tag, if the text starts with that. A `-` there takes the white space after it.
fn after_closing<'a>(text: &'a str, closing: &str) -> Option<&'a str> {
    match text.strip_prefix('-') {
        Some(text) => text.strip_prefix(closing).map(str::trim_start),
        None => text.strip_prefix('+').unwrap_or(text).strip_prefix(closing),
    }
}

fn inside_tag(tag: &str) -> &str {
    tag[2..].strip_prefix(['-', '+']).unwrap_or(&tag[2..])
}

/// What follows a tag that has only this word, from the inside of that tag on.
fn after_bare_tag<'a>(inside: &'a str, word: &str) -> Option<&'a str> {
    after_closing(inside.trim_start().strip_prefix(word)?.trim_start(), "%}")
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl<'a> Lexer<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()))
    }

    /// Goes on inside the tag that opens at `start`.
    fn text_before_tag(&mut self, start: usize) {
        let text = self.take(start);
        self.tokens.push(Token::Text(if self.rest[2..].starts_with('-') { text.trim_end() } else { text }));
        self.rest = inside_tag(self.rest);
    }

    fn take_bare_tag(&mut self, word: &str) -> bool {
        after_bare_tag(self.rest, word).map(|rest| self.rest = rest).is_some()
    }

    fn comment(&mut self) -> Result<()> {
        let (comment, rest) = self.rest.split_once("#}").ok_or_else(|| invalid("a comment has no `#}`"))?;
        self.rest = if comment.ends_with('-') { rest.trim_start() } else { rest };
        Ok(())
    }

    fn raw(&mut self) -> Result<()> {
        let mut tags = self.rest.match_indices("{%").map(|(start, _)| start);
        let end = tags.find(|start| after_bare_tag(inside_tag(&self.rest[*start..]), "endraw").is_some());
        self.text_before_tag(end.ok_or_else(|| invalid("`raw` has no `endraw`"))?);
        self.take_bare_tag("endraw");
        Ok(())
    }

    fn tag(&mut self, opening: &'static str, closing: &'static str) -> Result<()> {
        self.tokens.push(Token::Symbol(opening));
        self.code(Some(closing))
    }

    fn code(&mut self, closing: Option<&'static str>) -> Result<()> {
        // The `}}` of `{'a': {'b': 1}}` ends no tag.
        let mut open_braces = 0_usize;
        loop {
            self.rest = self.rest.trim_start();
            if let Some(closing) = closing.filter(|_| open_braces == 0)
                && let Some(rest) = after_closing(self.rest, closing)
            {
                self.rest = rest;
                self.tokens.push(Token::Symbol(closing));
                return Ok(());
            }
            let token = match self.rest.chars().next() {
                None => return closing.map_or(Ok(()), |closing| Err(invalid(format!("a tag has no `{closing}`")))),
                Some(quote @ ('"' | '\'')) => Token::Literal(self.string(quote)?.into()),
                Some('0'..='9') => Token::Literal(self.number()?),
                Some(c) if is_in_word(c) => Token::Word(self.take_while(is_in_word)),
                Some(c) => {
                    let symbol = SYMBOLS.into_iter().find(|symbol| self.rest.starts_with(symbol));
                    let symbol =
                        symbol.ok_or_else(|| invalid(format!("unexpected character `{}`", c.escape_debug())))?;
                    open_braces = (open_braces + usize::from(c == '{')).saturating_sub(usize::from(c == '}'));
                    self.take(symbol.len());
                    Token::Symbol(symbol)
                }
            };
            self.tokens.push(token);
        }
    }

    fn number(&mut self) -> Result<Value> {
        let (start, is_digit) = (self.rest, |c: char| c.is_ascii_digit() || c == '_');
        let radix = match self.rest.get(..2) {
            Some("0b" | "0B") => 2,
            Some("0o" | "0O") => 8,
            Some("0x" | "0X") => 16,
            _ => 10,
        };
        if radix != 10 {
            let digits = self.take_while(is_in_word)[2..].replace('_', "");
            return i128::from_str_radix(&digits, radix).map(Value::from).map_err(|_| invalid("a number is not valid"));
        }
        let exponent_mark = |text: &str| {
            let unsigned = text.strip_prefix(['e', 'E']).map(|rest| rest.strip_prefix(['+', '-']).unwrap_or(rest))?;
            unsigned.starts_with(|c: char| c.is_ascii_digit()).then_some(text.len() - unsigned.len())
        };
        self.take_while(is_digit);
        // `pairs.0.1` has two indexes, and no fraction.
        let is_index = matches!(self.tokens.last(), Some(Token::Symbol(".")));
        if let Some(fraction) = self.rest.strip_prefix('.').filter(|_| !is_index)
            && (!fraction.starts_with(|c: char| c.is_alphabetic() || c == '_') || exponent_mark(fraction).is_some())
        {
            self.take(1);
            self.take_while(is_digit);
        }
        if let Some(mark) = exponent_mark(self.rest) {
            self.take(mark);
            self.take_while(is_digit);
        }
        number::literal(&start[..start.len() - self.rest.len()].replace('_', ""))
    }

    fn string(&mut self, quote: char) -> Result<String> {
        // UTF-16, since two `\u` escapes may make one character.
        let mut units = Vec::new();
        self.take(1);
        loop {
            units.extend(self.take_while(|c| c != quote && c != '\\').encode_utf16());
            match self.rest.chars().next() {
                None => return Err(invalid("a string has no closing quote")),
                Some('\\') => units.push(self.escape().ok_or_else(bad_escape)?),
                Some(_) => break,
            }
        }
        self.take(1);
        String::from_utf16(&units).map_err(|_| bad_escape())
    }

    fn escape(&mut self) -> Option<u16> {
        self.take(1);
        let code =
            |from: usize, to: usize, radix| Some((to, u16::from_str_radix(self.rest.get(from..to)?, radix).ok()?));
        let (length, unit) = match self.rest.bytes().next()? {
            same @ (b'"' | b'\'' | b'\\' | b'/') => (1, same.into()),
            b'b' => (1, 0x08),
            b't' => (1, 0x09),
            b'n' => (1, 0x0a),
            b'f' => (1, 0x0c),
            b'r' => (1, 0x0d),
            b'u' => code(1, 5, 16)?,
            b'x' => code(1, 3, 16)?,
            b'0'..=b'7' => code(0, self.rest.bytes().take(3).take_while(|b| matches!(b, b'0'..=b'7')).count(), 8)?,
            _ => (0, b'\\'.into()),
        };
        self.take(length);
        Some(unit)
    }
}

fn bad_escape() -> Error {
    invalid("a string has a bad escape")
}
