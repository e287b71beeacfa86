//! Runs the statements of a template.

use std::sync::{Arc, Mutex};

use heddle_rows::lock;
use minijinja::value::{Enumerator, Object};
use minijinja::{ErrorKind, State, Value};

use crate::collection::{ITEM_BYTES, Namespace, checked_list};
use crate::environment::{charge, defined};
use crate::evaluate::Evaluator;
use crate::syntax::{Call, Expr, Loop, Statement, Target};
use crate::{Result, check_size, invalid, operators};

impl<'a> Evaluator<'a> {
    pub fn block(&mut self, body: &'a [Statement]) -> Result<()> {
        self.descend(|this| body.iter().try_for_each(|statement| this.statement(statement)))
    }

    fn statement(&mut self, statement: &'a Statement) -> Result<()> {
        match statement {
            Statement::Text(text) => self.write(text),
            Statement::Print(Expr::Function(call)) if call.name == "loop" => self.recurse(call),
            Statement::Print(expr) => self.value(expr).and_then(|value| self.print(value)),
            Statement::If(branches) => self.branch(branches),
            Statement::For(each) => self.defined(&each.items).and_then(|items| self.repeat(each, &items, 0)),
            Statement::Set(target, expr) => self.value_with_dates(expr).and_then(|value| self.assign(target, value)),
            Statement::Scoped(body) => self.scoped(|this| this.block(body)),
            Statement::Capture { body, filters, target } => self.capture(body, filters, target.as_ref()),
            Statement::Do(expr) => self.value(expr).map(drop),
        }
    }

    fn write(&mut self, text: &str) -> Result<()> {
        charge(&self.state, text.len())?;
        check_size(self.output.len() + text.len())?;
        self.output.push_str(text);
        Ok(())
    }

    fn print(&mut self, value: Value) -> Result<()> {
        if value.is_undefined() {
            return defined(&self.state, value).map(drop);
        }
        self.write(&self.escape.marked(&value)?)
    }

    fn branch(&mut self, branches: &'a [(Expr, Vec<Statement>)]) -> Result<()> {
        for (condition, body) in branches {
            if self.is_true(condition)? {
                return self.block(body);
            }
        }
        Ok(())
    }

    fn capture(&mut self, body: &'a [Statement], filters: &'a [Call], target: Option<&Target>) -> Result<()> {
        let text = self.captured(|this| this.block(body))?;
        let value =
            filters.iter().try_fold(text, |value, filter| self.filter(value, filter)).map(crate::dates::as_text)?;
        match target {
            Some(target) => self.assign(target, value),
            None => self.print(value),
        }
    }

    /// What `write` writes, as a value.
    pub fn captured(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<Value> {
        let start = self.output.len();
        write(self)?;
        Ok(self.escape.captured(&self.output.split_off(start)))
    }

    fn scoped<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let start = self.shadowed.len();
        let result = run(self);
        for (variable, value) in self.shadowed.drain(start..).rev() {
            self.variables[variable] = value;
        }
        result
    }

    fn assign(&mut self, target: &Target, value: Value) -> Result<()> {
        match target {
            Target::Variable(variable) => {
                self.shadowed.push((*variable, std::mem::replace(&mut self.variables[*variable], value)));
                Ok(())
            }
            Target::Key(variable, key) => match self.variables[*variable].downcast_object_ref::<Namespace>() {
                Some(namespace) => namespace.set(&self.state, key, value),
                None => Err(invalid("only the keys of a `namespace()` can be set")),
            },
            Target::Unpack(targets) => {
                charge(&self.state, targets.len() * ITEM_BYTES)?;
                let items = Vec::from_iter(defined(&self.state, value)?.try_iter()?.take(targets.len() + 1));
                if items.len() != targets.len() {
                    return Err(invalid(format!("a value does not have the {} items that are named", targets.len())));
                }
                targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item))
            }
        }
    }

    /// `loop(items)` runs the innermost recursive loop over other items.
    pub fn recurse(&mut self, call: &'a Call) -> Result<()> {
        let arguments = self.arguments(None, call)?;
        let (Some(&(each, depth)), [items]) = (self.recursive_loops.last(), &arguments[..]) else {
            return Err(invalid("`loop()` takes one list, inside a `for` that is `recursive`"));
        };
        let items = defined(&self.state, items.clone())?;
        self.descend(|this| this.repeat(each, &items, depth + 1))
    }

    /// The items that meet the loop's condition. NULL has none.
    fn chosen(&mut self, each: &'a Loop, items: &Value) -> Result<Vec<Value>> {
        let mut chosen = Vec::new();
        for item in (!items.is_none()).then(|| items.try_iter()).transpose()?.into_iter().flatten() {
            charge(&self.state, 0)?;
            let holds = |condition| {
                self.scoped(|this| this.assign(&each.target, item.clone()).and_then(|()| this.is_true(condition)))
            };
            if each.condition.as_ref().map_or(Ok(true), holds)? {
                chosen.push(item);
            }
        }
        Ok(chosen)
    }

    fn repeat(&mut self, each: &'a Loop, items: &Value, depth: usize) -> Result<()> {
        let items = self.chosen(each, items)?;
        let (length, last_seen) = (items.len(), Arc::default());
        if length == 0 {
            return self.block(&each.otherwise);
        }
        let outer_loops = self.recursive_loops.len();
        self.recursive_loops.extend(each.is_recursive.then_some((each, depth)));
        for (index, item) in items.into_iter().enumerate() {
            let counter = Value::from_object(Counter { index, length, depth, last_seen: Arc::clone(&last_seen) });
            self.scoped(|this| {
                this.assign(&Target::Variable(each.counter), counter)?;
                this.assign(&each.target, item)?;
                this.block(&each.body)
            })?;
        }
        self.recursive_loops.truncate(outer_loops);
        Ok(())
    }
}

/// The variable `loop`.
#[derive(Debug)]
struct Counter {
    index: usize,
    length: usize,
    depth: usize,
    /// The arguments of the last call of `changed`.
    last_seen: Arc<Mutex<Value>>,
}

impl Object for Counter {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let left = self.length - self.index;
        Some(match key.as_str()? {
            "index" => (self.index + 1).into(),
            "index0" => self.index.into(),
            "revindex" => left.into(),
            "revindex0" => (left - 1).into(),
            "first" => (self.index == 0).into(),
            "last" => (left == 1).into(),
            "length" => self.length.into(),
            "depth" => (self.depth + 1).into(),
            "depth0" => self.depth.into(),
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["index", "index0", "revindex", "revindex0", "first", "last", "length", "depth", "depth0"])
    }

    fn call_method(self: &Arc<Self>, state: &mut State, name: &str, arguments: &[Value]) -> Result<Value> {
        match name {
            "cycle" if !arguments.is_empty() => Ok(arguments[self.index % arguments.len()].clone()),
            "changed" => {
                let seen = checked_list(state, arguments.iter().cloned().map(Ok))?;
                let before = std::mem::replace(&mut *lock(&self.last_seen), seen.clone());
                Ok((before.is_undefined() || operators::compare(state, "!=", &before, &seen)?).into())
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}
