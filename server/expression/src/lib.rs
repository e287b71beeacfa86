//! Expressions and templates, in Jinja's syntax.
//!
//! MiniJinja has no decimals and no NULL: it would round `price * 1.1`, and join a missing name as "None". So the
//! source is parsed and run here, and MiniJinja lends its values, filters and tests through its public interface.
//!
//! Nothing here knows of the runner or of connectors.

mod check;
mod collection;
mod dates;
mod environment;
mod evaluate;
mod filters;
mod json;
mod lexer;
mod number;
mod operators;
mod parser;
mod render;
mod syntax;
mod template;

use heddle_rows::{Cell, MAX_ROW_BYTES, excerpt, percent_encoded};
use minijinja::{ErrorKind, Value};

use crate::environment::FUEL;
use crate::evaluate::Evaluator;
use crate::parser::Names;
use crate::syntax::{Expr, Statement, Variable};
pub use check::check;
pub use json::{from_cell, from_json};
pub use template::Escape;

type Result<T, E = minijinja::Error> = std::result::Result<T, E>;

const MAX_SOURCE_BYTES: usize = 64 << 10;

enum Code {
    Expression(Expr),
    Template(Vec<Statement>, Escape),
}

/// A compiled expression or template.
pub struct Program {
    code: Code,
    names: Names,
    is_sparse: bool,
}

pub enum Failure {
    /// It used a variable that has no value, or a key that an object lacks.
    Undefined,
    Other(String),
}

impl From<minijinja::Error> for Failure {
    fn from(error: minijinja::Error) -> Self {
        match error.kind() {
            ErrorKind::UndefinedError => Self::Undefined,
            ErrorKind::OutOfFuel => Self::Other(format!("it takes more than the limit of {FUEL} operations")),
            _ => Self::Other(explain(&error)),
        }
    }
}

fn explain(error: &minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), str::to_owned)
}

fn invalid(problem: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, problem.into())
}

impl Program {
    /// The error is the rest of a sentence that starts with the source's key.
    pub fn expression(source: &str) -> Result<Self, String> {
        Self::compile(source, None).map_err(|problem| {
            let advice = if source.contains("{{") { "; an expression is written without {{ }}" } else { "" };
            format!("is not a valid expression: {problem}{advice}")
        })
    }

    pub fn template(source: &str, escape: Escape) -> Result<Self, String> {
        Self::compile(source, Some(escape)).map_err(|problem| format!("is not a valid template: {problem}"))
    }

    fn compile(source: &str, escape: Option<Escape>) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("it is longer than the limit of {} KiB", MAX_SOURCE_BYTES >> 10));
        }
        let parsed = match escape {
            None => parser::expression(source).map(|(expr, names)| (Code::Expression(expr), names)),
            Some(escape) => parser::template(source).map(|(body, names)| (Code::Template(body, escape), names)),
        };
        let (code, names) = parsed.map_err(|error| explain(&error))?;
        Ok(Self { code, names, is_sparse: false })
    }

    /// For rows such as events, in which a missing column cannot be told from a NULL: `is defined` is false for both.
    pub fn over_sparse_rows(self, is_sparse: bool) -> Self {
        Self { is_sparse, ..self }
    }

    /// The names of its variables.
    pub fn names(&self) -> &[String] {
        &self.names.all
    }

    fn is_among(&self, variables: &[Variable], name: &str) -> bool {
        variables.iter().any(|variable| self.names.all[*variable] == name)
    }

    /// Whether it gives a name a value itself, as a loop does.
    pub fn defines(&self, name: &str) -> bool {
        self.is_among(&self.names.assigned, name)
    }

    /// Whether it asks if the name is defined or NULL, or gives it a default.
    pub fn allows_absence_of(&self, name: &str) -> bool {
        self.is_among(&self.names.optional, name)
    }

    /// The variable's name, if the expression is nothing more than that.
    pub fn bare_name(&self) -> Option<&str> {
        if let Code::Expression(Expr::Variable(variable)) = self.code { Some(&self.names.all[variable]) } else { None }
    }

    /// Each method that runs it takes a value for each of [`Self::names`], which may be undefined.
    pub fn is_true(&self, values: Vec<Value>) -> Result<bool, Failure> {
        Ok(self.value(values)?.is_true())
    }

    pub fn cell(&self, values: Vec<Value>) -> Result<Cell, Failure> {
        let value = self.value(values)?;
        Ok(value.downcast_object_ref().map_or_else(|| json::to_cell(&value), |when| Ok(dates::When::cell(when)))?)
    }

    pub fn render(&self, values: Vec<Value>) -> Result<String, Failure> {
        let Code::Template(body, escape) = &self.code else { return Ok(self.cell(values)?.text) };
        let mut evaluator = Evaluator::new(values, *escape, self.is_sparse);
        evaluator.block(body)?;
        escape.finish(&evaluator.output).map_err(Failure::Other)
    }

    fn value(&self, values: Vec<Value>) -> Result<Value, Failure> {
        let Code::Expression(expr) = &self.code else { return self.render(values).map(Value::from) };
        let mut evaluator = Evaluator::new(values, Escape::Json, self.is_sparse);
        let value = evaluator.value_with_dates(expr)?;
        Ok(environment::defined(&evaluator.state, value)?)
    }
}

/// What an expression builds is stopped before it fills the memory.
fn check_size(bytes: usize) -> Result<()> {
    const MAX_BYTES: usize = 2 * MAX_ROW_BYTES;
    if bytes > MAX_BYTES {
        return Err(invalid(format!("the result is larger than the limit of {} MiB", MAX_BYTES >> 20)));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
