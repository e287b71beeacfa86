//! Expressions, from the operator that binds least to the one that binds most.

use minijinja::Value;

use super::Parser;
use crate::lexer::Token;
use crate::syntax::{Argument, Call, Expr};
use crate::{Result, collection, environment, filters, invalid, number, operators};

const BY_PRECEDENCE: [&[&str]; 4] = [&["+", "-"], &["~"], &["*", "/", "//", "%"], &["**"]];

fn null() -> Expr {
    Expr::Constant(().into())
}

/// Arithmetic on constants is done here, once, by the same rules as for a row.
fn binary(symbol: &'static str, a: Expr, b: Expr) -> Expr {
    // Text that reads as a number is not repeated, since `'5' * 2` is more likely a mistake.
    let is_repeatable = |operand: &Expr| match operand {
        Expr::Constant(value) => value.as_str().map_or(value.len().is_some(), |text| number::parse(text).is_err()),
        other => matches!(other, Expr::List(_)),
    };
    if let (Expr::Constant(a), Expr::Constant(b)) = (&a, &b)
        && symbol != "~"
        && let Ok(result) = operators::on_numbers(symbol, a, b)
    {
        return Expr::Constant(result);
    }
    match symbol {
        "~" => Expr::Concat([a, b].into()),
        "*" if is_repeatable(&a) => Expr::Repeat([a, b].into()),
        "*" if is_repeatable(&b) => Expr::Repeat([b, a].into()),
        _ => Expr::Arithmetic(symbol, [a, b].into()),
    }
}

pub(super) fn list(items: Vec<Expr>) -> Expr {
    let constant = |item: &Expr| if let Expr::Constant(value) = item { Some(value.clone()) } else { None };
    match items.iter().map(constant).collect() {
        Some(values) => Expr::Constant(collection::list(values)),
        None => Expr::List(items),
    }
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        let mut value = self.or()?;
        while self.take("if") {
            let condition = self.or()?;
            let otherwise = if self.take("else") { self.expression()? } else { Expr::Constant(environment::omitted()) };
            value = Expr::If([condition, value, otherwise].into());
        }
        Ok(value)
    }

    pub(super) fn or(&mut self) -> Result<Expr> {
        let mut left = self.and()?;
        while self.take("or") {
            left = Expr::Or([left, self.and()?].into());
        }
        Ok(left)
    }

    fn and(&mut self) -> Result<Expr> {
        let mut left = self.not()?;
        while self.take("and") {
            left = Expr::And([left, self.not()?].into());
        }
        Ok(left)
    }

    fn not(&mut self) -> Result<Expr> {
        if self.take("not") { Ok(Expr::Not(self.not()?.into())) } else { self.comparison() }
    }

    fn comparison(&mut self) -> Result<Expr> {
        let (first, mut rest) = (self.operation(0)?, Vec::new());
        while let Some(symbol) = self.take_any(&["==", "!=", "<", "<=", ">", ">=", "in", "not"]) {
            let symbol = if symbol == "not" { self.expect("in").map(|()| "not in")? } else { symbol };
            rest.push((symbol, self.operation(0)?));
        }
        if let [("==" | "!=", Expr::Constant(other))] = &rest[..]
            && other.is_none()
        {
            self.note_optional(&first);
        }
        Ok(if rest.is_empty() { first } else { Expr::Compare(first.into(), rest) })
    }

    fn operation(&mut self, level: usize) -> Result<Expr> {
        let Some(symbols) = BY_PRECEDENCE.get(level) else { return self.filtered() };
        let mut left = self.operation(level + 1)?;
        while let Some(symbol) = self.take_any(symbols) {
            left = binary(symbol, left, self.operation(level + 1)?);
        }
        Ok(left)
    }

    fn filtered(&mut self) -> Result<Expr> {
        let mut value = self.signed()?;
        while let Some(symbol) = self.take_any(&["|", "is"]) {
            value = if symbol == "|" { self.filter_of(value)? } else { self.test_of(value)? };
        }
        Ok(value)
    }

    fn filter_of(&mut self, value: Expr) -> Result<Expr> {
        let filter = self.filter()?;
        if matches!(filter.name.as_str(), "default" | "d") {
            self.note_optional(&value);
        }
        Ok(Expr::Filter(value.into(), filter))
    }

    pub(super) fn filter(&mut self) -> Result<Call> {
        let name = self.word()?;
        if !filters::exists(name) {
            return Err(invalid(format!("there is no filter `{name}`")));
        }
        let call = self.call(name)?;
        let constant = |argument: &Argument| match argument {
            Argument::Positional(Expr::Constant(value)) => Some(value.clone()),
            _ => None,
        };
        if crate::dates::FILTERS.contains(&name)
            && let Some(arguments) = call.arguments.iter().map(constant).collect::<Option<Vec<_>>>()
        {
            crate::dates::check(name, &arguments)?;
        }
        Ok(call)
    }

    fn test_of(&mut self, value: Expr) -> Result<Expr> {
        let (is_negated, name) = (self.take("not"), self.word()?);
        if !environment::has("test", name) {
            return Err(invalid(format!("there is no test `{name}`")));
        }
        if matches!(name, "defined" | "undefined" | "none") {
            self.note_optional(&value);
        }
        // One argument needs no brackets: `a is divisibleby 3`.
        let has_bare_argument = match self.peek() {
            Some(Token::Word(word)) => !matches!(*word, "and" | "or" | "if" | "else" | "is" | "recursive"),
            Some(Token::Literal(_) | Token::Symbol("-" | "[" | "{")) => true,
            _ => false,
        };
        let mut test = self.call(name)?;
        if has_bare_argument {
            test.arguments.push(Argument::Positional(self.signed()?));
        }
        let test = Expr::Test(value.into(), test);
        Ok(if is_negated { Expr::Not(test.into()) } else { test })
    }

    /// A key of a NULL is NULL, so `a.b | default(0)` allows for a missing `a` too.
    fn note_optional(&mut self, value: &Expr) {
        match value {
            Expr::Variable(variable) => self.names.optional.push(*variable),
            Expr::Item(parts) => self.note_optional(&parts[0]),
            Expr::Filter(input, _) => self.note_optional(input),
            _ => {}
        }
    }

    fn signed(&mut self) -> Result<Expr> {
        if self.take("-") { Ok(binary("-", Expr::Constant(0.into()), self.signed()?)) } else { self.postfixed() }
    }

    fn postfixed(&mut self) -> Result<Expr> {
        let mut value = self.primary()?;
        while let Some(symbol) = self.take_any(&[".", "["]) {
            value = if symbol == "." { self.member_of(value)? } else { self.subscript_of(value)? };
        }
        Ok(value)
    }

    fn member_of(&mut self, value: Expr) -> Result<Expr> {
        if matches!(self.peek(), Some(Token::Literal(index)) if index.is_integer()) {
            return Ok(Expr::Item([value, self.primary()?].into()));
        }
        let name = self.word()?;
        Ok(match self.is_at(&["("]) {
            true => Expr::Method(value.into(), self.call(name)?),
            false => Expr::Item([value, Expr::Constant(name.into())].into()),
        })
    }

    fn subscript_of(&mut self, value: Expr) -> Result<Expr> {
        let bound = |parser: &mut Self| if parser.is_at(&[":", "]"]) { Ok(null()) } else { parser.expression() };
        let start = if self.is_at(&[":"]) { null() } else { self.expression()? };
        let subscript = if self.take(":") {
            let stop = bound(self)?;
            Expr::Slice([value, start, stop, if self.take(":") { bound(self)? } else { null() }].into())
        } else {
            Expr::Item([value, start].into())
        };
        self.expect("]").map(|()| subscript)
    }

    fn primary(&mut self) -> Result<Expr> {
        let token = match self.peek() {
            Some(token @ (Token::Word(_) | Token::Literal(_) | Token::Symbol("(" | "[" | "{"))) => token.clone(),
            _ => return Err(self.unexpected("a value")),
        };
        self.at += 1;
        match token {
            Token::Word("true" | "True") => Ok(Expr::Constant(true.into())),
            Token::Word("false" | "False") => Ok(Expr::Constant(false.into())),
            Token::Word("none" | "None") => Ok(null()),
            Token::Word(name) if self.is_at(&["("]) => self.call(name).map(Expr::Function),
            Token::Word(name) => Ok(Expr::Variable(self.variable(name))),
            Token::Literal(value) => Ok(Expr::Constant(self.with_adjacent_text(value))),
            Token::Symbol("[") => self.separated("]", Self::expression).map(list),
            Token::Symbol("{") => self.separated("}", Self::pair).map(Expr::Map),
            _ if self.take(")") => Ok(list(Vec::new())),
            _ => self.tuple_until(")"),
        }
    }

    /// `'a' 'b'` is `'ab'`.
    fn with_adjacent_text(&mut self, mut value: Value) -> Value {
        while let Some(Token::Literal(next)) = self.peek()
            && let (Some(first), Some(next)) = (value.as_str(), next.as_str())
        {
            value = [first, next].concat().into();
            self.at += 1;
        }
        value
    }

    /// One value, or a list if there is a comma.
    pub(super) fn tuple_until(&mut self, closing: &'static str) -> Result<Expr> {
        let first = self.expression()?;
        if !self.take(",") {
            return self.expect(closing).map(|()| first);
        }
        Ok(list([first].into_iter().chain(self.separated(closing, Self::expression)?).collect()))
    }

    fn pair(&mut self) -> Result<(Expr, Expr)> {
        let key = self.expression()?;
        self.expect(":")?;
        Ok((key, self.expression()?))
    }

    fn call(&mut self, name: &str) -> Result<Call> {
        let arguments = if self.take("(") { self.separated(")", Self::argument)? } else { Vec::new() };
        Ok(Call { name: name.to_owned(), arguments })
    }

    fn argument(&mut self) -> Result<Argument> {
        if self.is_ahead(1, "=") {
            let name = self.word()?.to_owned();
            self.at += 1;
            return Ok(Argument::Keyword(name, self.expression()?));
        }
        let kind = match self.take_any(&["*", "**"]) {
            None => Argument::Positional,
            Some("*") => Argument::Positionals,
            Some(_) => Argument::Keywords,
        };
        self.expression().map(kind)
    }
}
