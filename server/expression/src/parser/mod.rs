//! Builds the syntax tree of Jinja's grammar from tokens, and notes how each name is used.

mod expression;
mod statement;

use minijinja::Error;

use crate::lexer::{self, Token};
use crate::syntax::{Expr, Statement, Variable};
use crate::{Result, invalid};

/// The names that some source has. Its variables are positions in `all`.
#[derive(Default)]
pub(super) struct Names {
    pub all: Vec<String>,
    /// It gives them values itself.
    pub assigned: Vec<Variable>,
    /// It asks whether they have a value, or gives them a default.
    pub optional: Vec<Variable>,
}

pub(super) fn expression(source: &str) -> Result<(Expr, Names)> {
    Parser::all(lexer::expression(source)?, Parser::expression)
}

pub(super) fn template(source: &str) -> Result<(Vec<Statement>, Names)> {
    Parser::all(lexer::template(source)?, |parser| parser.block(&[]).map(|(body, _)| body))
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    at: usize,
    open_blocks: usize,
    names: Names,
}

impl<'a> Parser<'a> {
    fn all<T>(tokens: Vec<Token<'a>>, parse: fn(&mut Self) -> Result<T>) -> Result<(T, Names)> {
        check_depth(&tokens)?;
        let mut parser = Self { tokens, at: 0, open_blocks: 0, names: Names::default() };
        let tree = parse(&mut parser)?;
        if parser.peek().is_some() { Err(parser.unexpected("the end")) } else { Ok((tree, parser.names)) }
    }

    fn peek(&self) -> Option<&Token<'a>> {
        self.tokens.get(self.at)
    }

    /// Whether the token so far ahead is this word or symbol.
    fn is_ahead(&self, distance: usize, wanted: &str) -> bool {
        match self.tokens.get(self.at + distance) {
            Some(Token::Word(word)) => *word == wanted,
            Some(Token::Symbol(symbol)) => *symbol == wanted,
            _ => false,
        }
    }

    fn is_at(&self, wanted: &[&str]) -> bool {
        wanted.iter().any(|wanted| self.is_ahead(0, wanted))
    }

    fn take_any(&mut self, wanted: &[&'static str]) -> Option<&'static str> {
        let found = wanted.iter().find(|wanted| self.is_ahead(0, wanted))?;
        self.at += 1;
        Some(found)
    }

    fn take(&mut self, wanted: &'static str) -> bool {
        self.take_any(&[wanted]).is_some()
    }

    fn expect(&mut self, wanted: &'static str) -> Result<()> {
        if self.take(wanted) { Ok(()) } else { Err(self.unexpected(&format!("`{wanted}`"))) }
    }

    fn word(&mut self) -> Result<&'a str> {
        let Some(&Token::Word(word)) = self.peek() else { return Err(self.unexpected("a name")) };
        self.at += 1;
        Ok(word)
    }

    fn unexpected(&self, expected: &str) -> Error {
        let found = match self.peek() {
            None => "end of input".to_owned(),
            Some(Token::Word(text) | Token::Symbol(text)) => format!("`{text}`"),
            Some(Token::Literal(value)) if value.as_str().is_none() => "number".to_owned(),
            Some(Token::Literal(_) | Token::Text(_)) => "text".to_owned(),
        };
        invalid(format!("unexpected {found}, expected {expected}"))
    }

    /// Items with commas between them and perhaps after the last, and then the closing token.
    fn separated<T>(&mut self, closing: &'static str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(closing) {
            items.push(item(self)?);
            if !self.take(",") && !self.is_at(&[closing]) {
                return Err(self.unexpected(&format!("`,` or `{closing}`")));
            }
        }
        Ok(items)
    }

    fn variable(&mut self, name: &str) -> Variable {
        let names = &mut self.names.all;
        names.iter().position(|known| known == name).unwrap_or_else(|| {
            names.push(name.to_owned());
            names.len() - 1
        })
    }
}

/// The limit on tokens in one chain of operators, which a comma ends.
const MAX_TOKENS: usize = 300;
const MAX_BRACKETS: usize = 32;
/// Tags within tags, which the parser counts.
const MAX_BLOCKS: usize = 64;

fn too_deep() -> Error {
    invalid("it is too long or nested too deeply; split it over several `set` steps")
}

/// Refuses source whose syntax tree would be deep enough to overflow the stack, before that tree is built.
fn check_depth(tokens: &[Token<'_>]) -> Result<()> {
    // For each open bracket: the length of the chain before it, and of the longest that has ended inside it.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let mut chain = 0;
    for token in tokens {
        chain += 1;
        match (token, open.last_mut()) {
            (Token::Symbol("{{" | "{%") | Token::Text(_), _) => chain = 0,
            (Token::Symbol("(" | "[" | "{"), _) => open.push((chain, chain)),
            (Token::Symbol(","), Some((before, longest))) => (chain, *longest) = (*before, chain.max(*longest)),
            (Token::Symbol(")" | "]" | "}"), Some((_, longest))) => {
                chain = chain.max(*longest);
                open.pop();
            }
            _ => {}
        }
        if chain > MAX_TOKENS || open.len() > MAX_BRACKETS {
            return Err(too_deep());
        }
    }
    Ok(())
}
