//! Splits a task's SQL into its statements.

use heddle_rows::{Error, Result, excerpt};

use crate::dialect::Syntax;
use crate::placeholders::{is, tokens};

pub struct Statement {
    pub sql: String,
    /// Its first word, or the first after its `with` clause, in lower case.
    pub verb: String,
}

/// A `begin` at the start and a `commit` at the end are dropped, since all of them are one transaction anyway.
pub(crate) fn statements(sql: &str, syntax: Syntax) -> Result<Vec<Statement>> {
    let (all, mut found) = (tokens(sql, syntax), Vec::new());
    let mut rest = &all[..];
    while !rest.is_empty() {
        let (own, after) = rest.split_at(length(rest));
        found.extend(Some(own).filter(|own| !own.is_empty()));
        rest = after.get(1..).unwrap_or_default();
    }
    let begins = |own: &[&str]| match own {
        [first, more @ ..] => {
            is(first, &["begin", "start"]) && more.iter().all(|word| is(word, &["transaction", "work", "immediate"]))
        }
        [] => false,
    };
    let commits = |own: &[&str]| is(own[0], &["commit", "end"]);
    found.pop_if(|last| commits(last));
    let inner = found.iter().skip(usize::from(found.first().is_some_and(|first| begins(first))));
    let statement = |own: &&[&str]| {
        let offset = |token: &str| token.as_ptr().addr() - sql.as_ptr().addr();
        let last = own[own.len() - 1];
        let text = &sql[offset(own[0])..offset(last) + last.len()];
        let rolls_back = is(own[0], &["rollback", "abort"]) && !own.iter().any(|word| is(word, &["to"]));
        if begins(own) || commits(own) || rolls_back {
            return Err(Error::new(format!(
                "a task is one transaction, so it cannot have {}; make two tasks of it",
                excerpt(text)
            )));
        }
        Ok(Statement { sql: text.to_owned(), verb: verb(own).to_ascii_lowercase() })
    };
    inner.map(statement).collect()
}

fn verb<'a>(tokens: &[&'a str]) -> &'a str {
    let mut depth = 0usize;
    let is_main = |token: &&&str| {
        depth = (depth + usize::from(**token == "(")).saturating_sub(usize::from(**token == ")"));
        depth == 0 && is(token, &["select", "insert", "update", "delete", "merge", "replace"])
    };
    tokens.iter().filter(|_| is(tokens[0], &["with"])).find(is_main).unwrap_or(&tokens[0])
}

/// How many tokens the first statement has. The body of a trigger or a routine has semicolons of its own.
fn length(tokens: &[&str]) -> usize {
    let mut head = tokens.iter().take_while(|token| !is(token, &[";", "as", "table", "view"]));
    let has_body =
        is(tokens[0], &["create"]) && head.any(|word| is(word, &["trigger", "function", "procedure", "event"]));
    let mut depth = 0usize;
    for (index, token) in tokens.iter().enumerate() {
        let (before, next) = (tokens[index.saturating_sub(1)], tokens.get(index + 1).copied().unwrap_or_default());
        let is_keyword = has_body && before != ".";
        let opens = *token == "(" || is_keyword && is(token, &["begin", "case"]) && !is(before, &["end"]);
        let closes =
            *token == ")" || is_keyword && is(token, &["end"]) && !is(next, &["if", "loop", "while", "repeat"]);
        depth = (depth + usize::from(opens)).saturating_sub(usize::from(closes));
        if *token == ";" && depth == 0 {
            return index;
        }
    }
    tokens.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(sql: &str) -> Result<Vec<String>> {
        Ok(statements(sql, Syntax::STANDARD)?.into_iter().map(|one| one.sql).collect())
    }

    #[test]
    fn only_a_semicolon_in_the_open_ends_a_statement() {
        let all = [
            "insert into t values (';', \"a;\") /* ; */ returning 1",
            "do $$ begin commit; end $$",
            "create trigger x after insert on t begin update u set a = case when new.end then 1 end; delete from v; end",
            "create procedure p() begin if a then b; end if; case x when 1 then y; end case; end",
            "create table event (begin int)",
            "rollback to savepoint s",
        ];
        assert_eq!(split(&format!("-- a;\nBEGIN; {};; commit; -- done", all.join(";\n"))).unwrap(), all);
        for refused in ["a; commit; b", "a; rollback", "a; begin; b"] {
            assert!(split(refused).is_err(), "{refused}");
        }
    }
}
