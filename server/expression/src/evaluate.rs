//! Computes the value of an expression for one row.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{State, Value};

use crate::collection::{self, ITEM_BYTES, Namespace, checked_list, checked_map};
use crate::environment::{self, charge};
use crate::syntax::{Argument, Call, Expr, Loop, Variable};
use crate::{Escape, Result, dates, filters, invalid, operators};

/// Of expressions and blocks together. Only a recursive loop gets further than the source is allowed to nest.
const MAX_DEPTH: usize = 400;
const MAX_ARGUMENTS: usize = 2_000;

pub(crate) struct Evaluator<'a> {
    pub state: State<'static, 'static>,
    /// One for each of the program's names.
    pub variables: Vec<Value>,
    pub escape: Escape,
    /// A template's text so far, with its values marked for [`Escape::finish`].
    pub output: String,
    /// The values that variables get back when their scopes end.
    pub shadowed: Vec<(Variable, Value)>,
    /// The recursive loops that are running, each with how often it has called itself.
    pub recursive_loops: Vec<(&'a Loop, usize)>,
    /// A name that is NULL counts as not defined.
    is_sparse: bool,
    depth: usize,
}

impl<'a> Evaluator<'a> {
    pub fn new(variables: Vec<Value>, escape: Escape, is_sparse: bool) -> Self {
        let (output, shadowed, recursive_loops) = Default::default();
        Self { state: environment::state(), variables, escape, output, shadowed, recursive_loops, is_sparse, depth: 0 }
    }

    /// Pays for one step down the tree.
    pub fn descend<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        charge(&self.state, 0)?;
        if self.depth == MAX_DEPTH {
            return Err(invalid("a recursive loop goes too deep"));
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    /// It is undefined for a name or a key that is not there.
    pub fn value(&mut self, expr: &'a Expr) -> Result<Value> {
        self.value_with_dates(expr).map(dates::as_text)
    }

    /// The same, but what a filter on dates has made keeps its type and its zone.
    pub fn value_with_dates(&mut self, expr: &'a Expr) -> Result<Value> {
        self.descend(|this| match expr {
            Expr::Constant(value) => Ok(value.clone()),
            Expr::Variable(variable) => Ok(this.variables[*variable].clone()),
            Expr::List(items) => this.list(items),
            Expr::Map(entries) => this.map(entries),
            Expr::Not(operand) => this.is_true(operand).map(|holds| (!holds).into()),
            Expr::And(operands) => this.first_that_is(false, operands),
            Expr::Or(operands) => this.first_that_is(true, operands),
            Expr::Arithmetic(symbol, operands) => {
                this.binary(operands, |state, a, b| operators::arithmetic(state, symbol, a, b))
            }
            Expr::Concat(operands) => this.binary(operands, operators::concat),
            Expr::Repeat(operands) => this.binary(operands, operators::repeat),
            Expr::Item(operands) => this.binary(operands, operators::item),
            Expr::Slice(parts) => this.slice(parts),
            Expr::Compare(first, rest) => this.compare(first, rest).map(Value::from),
            Expr::If(parts) => {
                this.is_true(&parts[0]).and_then(|holds| this.value_with_dates(&parts[if holds { 1 } else { 2 }]))
            }
            Expr::Filter(input, filter) => this.value_with_dates(input).and_then(|input| this.filter(input, filter)),
            Expr::Test(input, test) => this.test(input, test).map(Value::from),
            Expr::Function(call) => this.function(call),
            Expr::Method(receiver, call) => this.method(receiver, call),
        })
    }

    pub fn defined(&mut self, expr: &'a Expr) -> Result<Value> {
        let value = self.value(expr)?;
        environment::defined(&self.state, value)
    }

    pub fn is_true(&mut self, expr: &'a Expr) -> Result<bool> {
        self.defined(expr).map(|value| value.is_true())
    }

    fn list(&mut self, items: &'a [Expr]) -> Result<Value> {
        let items = items.iter().map(|item| self.value(item)).collect::<Result<Vec<_>, _>>()?;
        checked_list(&self.state, items.into_iter().map(Ok))
    }

    fn map(&mut self, entries: &'a [(Expr, Expr)]) -> Result<Value> {
        let entries = entries.iter().map(|(key, item)| Ok((self.defined(key)?, self.value(item)?)));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        checked_map(&self.state, entries)
    }

    fn first_that_is(&mut self, wanted: bool, [a, b]: &'a [Expr; 2]) -> Result<Value> {
        let a = self.defined(a)?;
        if a.is_true() == wanted { Ok(a) } else { self.value(b) }
    }

    fn binary(
        &mut self,
        [a, b]: &'a [Expr; 2],
        operator: impl FnOnce(&State, &Value, &Value) -> Result<Value>,
    ) -> Result<Value> {
        let (a, b) = (self.defined(a)?, self.defined(b)?);
        operator(&self.state, &a, &b)
    }

    fn slice(&mut self, [value, start, stop, step]: &'a [Expr; 4]) -> Result<Value> {
        let (value, bounds) = (self.defined(value)?, [self.defined(start)?, self.defined(stop)?, self.defined(step)?]);
        operators::slice(&self.state, &value, &bounds)
    }

    fn compare(&mut self, first: &'a Expr, rest: &'a [(&'static str, Expr)]) -> Result<bool> {
        let mut left = self.defined(first)?;
        for (symbol, right) in rest {
            let right = self.defined(right)?;
            if !operators::compare(&self.state, symbol, &left, &right)? {
                return Ok(false);
            }
            left = right;
        }
        Ok(true)
    }

    pub fn filter(&mut self, input: Value, filter: &'a Call) -> Result<Value> {
        let input = if dates::FILTERS.contains(&filter.name.as_str()) { input } else { dates::as_text(input) };
        let arguments = self.arguments(Some(input), filter)?;
        filters::apply(&mut self.state, &filter.name, &arguments)
    }

    fn test(&mut self, input: &'a Expr, test: &'a Call) -> Result<bool> {
        let asks_for_presence = matches!(test.name.as_str(), "defined" | "undefined");
        let value = match (input, self.value(input)?) {
            (Expr::Variable(_), value) if asks_for_presence && self.is_sparse && value.is_none() => Value::UNDEFINED,
            // Or a misspelt name would be `not none` in each row.
            (Expr::Variable(_), value) if !asks_for_presence => environment::defined(&self.state, value)?,
            (_, value) => value,
        };
        let arguments = self.arguments(Some(value), test)?;
        charge(&self.state, arguments[0].as_str().map_or(0, str::len))?;
        self.state.perform_test(&test.name, &arguments)
    }

    fn function(&mut self, call: &'a Call) -> Result<Value> {
        let name = match call.name.as_str() {
            "loop" => return self.captured(|this| this.recurse(call)),
            "range" => "range",
            "dict" | "namespace" => "dict",
            other => return Err(invalid(format!("there is no function `{other}`"))),
        };
        let arguments = self.arguments(None, call)?;
        let result = self.state.lookup(name).unwrap_or_default().call(&mut self.state, &arguments)?;
        let result = collection::bounded(&self.state, result)?;
        Ok(if call.name == "namespace" { Value::from_object(Namespace(result.into())) } else { result })
    }

    fn method(&mut self, receiver: &'a Expr, call: &'a Call) -> Result<Value> {
        let (receiver, arguments) = (self.defined(receiver)?, self.arguments(None, call)?);
        receiver.call_method(&mut self.state, &call.name, &arguments)
    }

    /// As MiniJinja takes them: those with keywords are one more, at the end.
    pub fn arguments(&mut self, first: Option<Value>, call: &'a Call) -> Result<Vec<Value>> {
        let (mut values, mut keywords) = (Vec::from_iter(first), Vec::new());
        for argument in &call.arguments {
            match argument {
                Argument::Positional(expr) => values.push(self.value(expr)?),
                Argument::Keyword(name, expr) => keywords.push((name.clone(), self.value(expr)?)),
                Argument::Positionals(expr) => values.extend(self.defined(expr)?.try_iter()?.take(MAX_ARGUMENTS + 1)),
                Argument::Keywords(expr) => match self.defined(expr)? {
                    map if map.kind() == ValueKind::Map => {
                        charge(&self.state, collection::extent(&map).bytes)?;
                        keywords.extend(collection::pairs(&map).map(|(name, value)| (name.to_string(), value)));
                    }
                    _ => return Err(invalid("`**` in a call takes an object")),
                },
            }
            if values.len() + keywords.len() > MAX_ARGUMENTS {
                return Err(invalid(format!("a call has more arguments than the limit of {MAX_ARGUMENTS}")));
            }
        }
        charge(&self.state, values.len() * ITEM_BYTES)?;
        values.extend((!keywords.is_empty()).then(|| Kwargs::from_iter(keywords).into()));
        Ok(values)
    }
}
