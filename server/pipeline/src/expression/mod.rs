//! Expressions and templates, in Jinja's syntax.
//!
//! MiniJinja has no decimals and no NULL: it would round `price * 1.1`, and join a missing name as "None". So its
//! compiled operators are replaced by calls to those in [`operators`].

mod check;
mod depth;
mod filters;
mod json;
mod number;
mod operators;
mod template;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

pub use check::check;
pub(crate) use json::{from_cell, from_json};
use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions};
use minijinja::value::Object;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};
pub(crate) use template::Escape;

use crate::rows::{Cell, MAX_ROW_BYTES};

/// About one for each operation. A loop over a batch of many thousands of rows fits.
const FUEL: u64 = 5_000_000;
const MAX_SOURCE_BYTES: usize = 64 << 10;

static FOR_JSON: LazyLock<Environment<'static>> = LazyLock::new(|| environment(Escape::Json));
static FOR_PATHS: LazyLock<Environment<'static>> = LazyLock::new(|| environment(Escape::Path));

fn environment(escape: Escape) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_formatter(move |out, _, value| escape.write(value, out));
    operators::install(&mut environment);
    filters::install(&mut environment);
    environment
}

self_cell::self_cell!(
    struct Code {
        owner: String,
        #[covariant]
        dependent: Instructions,
    }
);

/// A compiled expression or template.
pub(crate) struct Program {
    code: Code,
    /// The variables that it reads.
    names: Arc<[String]>,
    /// Nothing for an expression.
    escape: Option<Escape>,
}

pub(crate) enum Failure {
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
    /// The error reads on from the key that holds the text.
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
        let mut names = Vec::new();
        let code = Code::try_new(source.to_owned(), |source| {
            depth::check(source, escape.is_none())?;
            let mut generator = CodeGenerator::new("", source);
            if escape.is_some() {
                generator.compile_stmt(&machinery::parse(source, "", Default::default())?);
            } else {
                generator.compile_expr(&machinery::parse_expr(source)?);
                // Fails on an undefined result, unless that comes of an `if` without an `else`.
                for check in [Instruction::DupTop, Instruction::Not, Instruction::DiscardTop] {
                    generator.add(check);
                }
            }
            let (mut instructions, _) = generator.finish();
            for instruction in (0..).map_while(|at| instructions.get(at)) {
                match instruction {
                    Instruction::Lookup(name) if !names.iter().any(|known| known == name) => {
                        names.push((*name).to_owned());
                    }
                    Instruction::ApplyFilter(name, ..) => filters::check_known("filter", name)?,
                    Instruction::PerformTest(name, ..) => filters::check_known("test", name)?,
                    _ => {}
                }
            }
            operators::redirect(&mut instructions);
            Ok(instructions)
        });
        Ok(Self { code: code.map_err(|error| explain(&error))?, names: names.into(), escape })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether it gives a name a value itself, as a loop does.
    pub fn defines(&self, name: &str) -> bool {
        let mut instructions = (0..).map_while(|at| self.code.borrow_dependent().get(at));
        name == "loop" || instructions.any(|step| matches!(step, Instruction::StoreLocal(own) if *own == name))
    }

    /// The variable's name, if the expression is nothing more than that.
    pub fn bare_name(&self) -> Option<&str> {
        self.names.first().map(String::as_str).filter(|name| *name == self.code.borrow_owner().trim())
    }

    /// Each method that runs it takes a value for each of [`Self::names`], which may be undefined.
    pub fn is_true(&self, values: Vec<Value>) -> Result<bool, Failure> {
        Ok(self.run(values, &mut String::new())?.is_true())
    }

    pub fn cell(&self, values: Vec<Value>) -> Result<Cell, Failure> {
        Ok(json::to_cell(&self.run(values, &mut String::new())?)?)
    }

    pub fn render(&self, values: Vec<Value>) -> Result<String, Failure> {
        let mut marked = String::new();
        self.run(values, &mut marked)?;
        self.escape.unwrap_or(Escape::Json).finish(&marked).map_err(Failure::Other)
    }

    fn run(&self, values: Vec<Value>, text: &mut String) -> Result<Value, minijinja::Error> {
        let environment = if self.escape == Some(Escape::Path) { &FOR_PATHS } else { &FOR_JSON };
        let variables = Value::from_object(Variables { names: self.names.clone(), values });
        let (blocks, mut out) = (BTreeMap::new(), machinery::make_string_output(text));
        let code = self.code.borrow_dependent();
        Ok(machinery::eval(environment, code, variables, &blocks, &mut out, AutoEscape::None)?.0.unwrap_or_default())
    }
}

/// Text that an expression builds is stopped before it fills the memory.
fn check_size(bytes: usize) -> Result<(), minijinja::Error> {
    const MAX_BYTES: usize = 2 * MAX_ROW_BYTES;
    if bytes > MAX_BYTES {
        return Err(invalid(format!("the result is larger than the limit of {} MiB", MAX_BYTES >> 20)));
    }
    Ok(())
}

#[derive(Debug)]
struct Variables {
    names: Arc<[String]>,
    values: Vec<Value>,
}

impl Object for Variables {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        let value = self.values.get(self.names.iter().position(|name| name == key)?)?;
        (!value.is_undefined()).then(|| value.clone())
    }
}

#[cfg(test)]
mod tests;
