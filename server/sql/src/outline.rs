//! What can be told of a query from its words: which tables it names, and which part of it chooses the rows.

use heddle_connector::CURSOR;

use crate::dialect::Syntax;
use crate::placeholders::{is, tokens};

pub(crate) struct Outline<'a> {
    /// The items of the outermost `select`.
    columns: Vec<&'a str>,
    /// All the rest, which chooses the rows.
    pub rest: Vec<Part<'a>>,
}

pub(crate) enum Part<'a> {
    Token(&'a str),
    /// What follows `from` or `join`, as it is written: `sales."Orders"`.
    Table(String),
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphabetic() || "_\"`".contains(first))
}

pub(crate) fn unquoted(name: &str) -> &str {
    name.trim_matches(['"', '`'])
}

impl<'a> Outline<'a> {
    pub fn of(sql: &'a str, syntax: Syntax) -> Self {
        let (mut columns, mut rest) = (Vec::new(), Vec::new());
        let mut tokens = tokens(sql, syntax).into_iter().filter(|token| *token != ";").peekable();
        let (mut depth, mut is_in_columns, mut is_in_from, mut last) = (0usize, false, false, "");
        while let Some(token) = tokens.next() {
            depth = (depth + usize::from(token == "(")).saturating_sub(usize::from(token == ")"));
            is_in_columns &= depth > 0 || !is(token, &["from"]) || is(last, &["distinct"]);
            if is_in_columns && !is(token, &["distinct"]) {
                columns.push(token);
            } else if is_name(token) && (is(last, &["from", "join"]) || is_in_from && last == ",") {
                let mut name = token.to_owned();
                while tokens.next_if_eq(&".").is_some() {
                    name.extend(["."].into_iter().chain(tokens.next_if(|part| is_name(part))));
                }
                rest.push(Part::Table(name));
            } else {
                rest.push(Part::Token(token));
            }
            is_in_from = is(token, &["from"]) || is_in_from && !is(token, &["where", "group", "order", "select", "("]);
            is_in_columns |= depth == 0 && columns.is_empty() && is(token, &["select"]);
            last = token;
        }
        Self { columns, rest }
    }

    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.rest.iter().filter_map(|part| match part {
            Part::Table(name) => Some(name.as_str()),
            Part::Token(_) => None,
        })
    }

    fn has(&self, words: &[&str]) -> bool {
        self.rest.iter().any(|part| matches!(part, Part::Token(token) if is(token, words)))
    }

    /// Whether it may give only some of the rows from `:cursor` on: so many, or those of a range that starts there.
    pub fn is_limited(&self) -> bool {
        let is_compared = |parts: &&[Part<'_>]| match parts {
            [Part::Token(":"), Part::Token(CURSOR), Part::Token(next)] => !is(next, &["is"]),
            _ => false,
        };
        let ends_in_it = matches!(self.rest.last(), Some(Part::Token(CURSOR)));
        let uses = self.rest.windows(3).filter(is_compared).count() + usize::from(ends_in_it);
        self.has(&["limit", "fetch"]) || uses > 1 && self.has(&["<", "between"])
    }

    /// Whether each of its rows is one row of its only table, and a column of this name would be that table's own.
    pub fn keeps_column(&self, name: &str) -> bool {
        let is_renamed = |pair: &[&str]| is(unquoted(pair[1]), &[name]) && !is(pair[0], &[",", "."]);
        self.tables().count() == 1
            && !self.has(&["join", "group", "distinct", "union", "with"])
            && !self.columns.windows(2).any(is_renamed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_and_plain_columns_are_found() {
        for (sql, tables, keeps_id) in [
            ("SELECT * FROM people;", "people", true),
            ("select p.id, extract(year from at) from s.\"P q\" p -- join b\nwhere x in (1, y)", "s.\"P q\"", true),
            ("select owner as id from a", "a", false),
            ("select owner \"id\" from a", "a", false),
            ("select a.id from a, b order by x, y", "a b", false),
            ("select * from a left join b using (id) where 'from c' = d", "a b", false),
            ("select distinct id from a", "a", false),
            ("select 1", "", false),
        ] {
            let outline = Outline::of(sql, Syntax::STANDARD);
            let found = outline.tables().collect::<Vec<_>>().join(" ");
            assert_eq!((found.as_str(), outline.keeps_column("id")), (tables, keeps_id), "{sql}");
        }
    }
}
