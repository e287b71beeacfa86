//! Refuses source whose syntax tree would be deep enough to overflow the stack, before that tree is built.

use minijinja::Error;

use super::invalid;
use super::lexer::Token;

/// In one chain of operators, which a comma ends.
const MAX_TOKENS: usize = 300;
const MAX_BRACKETS: usize = 32;
/// Tags within tags, which the parser counts.
pub(super) const MAX_BLOCKS: usize = 64;

pub(super) fn too_deep() -> Error {
    invalid("it is too long or nested too deeply; split it over several `set` steps")
}

pub(super) fn check(tokens: &[Token<'_>]) -> Result<(), Error> {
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
