//! Refuses source whose syntax tree would be deep enough to overflow the stack. MiniJinja bounds only some ways to that.

use minijinja::Error;
use minijinja::machinery::{Token, tokenize};

use super::invalid;

/// In one chain of operators, which a comma ends.
const MAX_TOKENS: usize = 300;
const MAX_BRACKETS: usize = 32;
const MAX_BRANCHES: usize = 100;

pub(super) fn check(source: &str, is_expression: bool) -> Result<(), Error> {
    // For each open bracket: the length of the chain before it, and of the longest that has ended inside it.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let (mut chain, mut branches) = (0, 0);
    for token in tokenize(source, is_expression, Default::default()) {
        chain += 1;
        match (token?.0, open.last_mut()) {
            (Token::VariableStart | Token::BlockStart, _) => chain = 0,
            (Token::ParenOpen | Token::BracketOpen | Token::BraceOpen, _) => open.push((chain, chain)),
            (Token::Comma, Some((before, longest))) => (chain, *longest) = (*before, chain.max(*longest)),
            (Token::ParenClose | Token::BracketClose | Token::BraceClose, Some((_, longest))) => {
                chain = chain.max(*longest);
                open.pop();
            }
            (Token::Ident("elif"), _) => branches += 1,
            _ => {}
        }
        if chain > MAX_TOKENS || open.len() > MAX_BRACKETS || branches > MAX_BRANCHES {
            return Err(invalid("it is too long or nested too deeply; split it over several `set` steps"));
        }
    }
    Ok(())
}
