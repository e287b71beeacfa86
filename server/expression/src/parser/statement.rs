//! A template's text and tags.

use super::{MAX_BLOCKS, Parser, too_deep};
use crate::lexer::Token;
use crate::syntax::{Call, Expr, Loop, Statement, Target};
use crate::{Result, invalid};

const RESERVED: [&str; 7] = ["true", "True", "false", "False", "none", "None", "loop"];

impl Parser<'_> {
    /// Reads up to a tag that starts with one of these words, and returns that word too. Without any it reads all.
    pub(super) fn block(&mut self, ends: &[&'static str]) -> Result<(Vec<Statement>, &'static str)> {
        self.open_blocks += 1;
        if self.open_blocks > MAX_BLOCKS {
            return Err(too_deep());
        }
        let mut body = Vec::new();
        let end = loop {
            if let Some(&Token::Text(text)) = self.peek() {
                self.at += 1;
                body.extend((!text.is_empty()).then(|| Statement::Text(text.to_owned())));
            } else if self.take("{{") {
                body.push(Statement::Print(self.expression()?));
                self.expect("}}")?;
            } else if !self.take("{%") {
                break ends.last().map_or(Ok(""), |end| Err(self.unexpected(&format!("`{end}`"))))?;
            } else if let Some(end) = self.take_any(ends) {
                break end;
            } else {
                body.push(self.statement()?);
            }
        };
        self.open_blocks -= 1;
        Ok((body, end))
    }

    /// From the end of an opening tag to the end of its closing one.
    fn body(&mut self, end: &'static str) -> Result<Vec<Statement>> {
        self.expect("%}")?;
        let (body, _) = self.block(&[end])?;
        self.expect("%}").map(|()| body)
    }

    fn statement(&mut self) -> Result<Statement> {
        match self.word()? {
            "if" => self.branches(),
            "for" => self.for_loop(),
            "set" => self.set(),
            "with" => self.with(),
            "filter" => {
                Ok(Statement::Capture { filters: self.filters()?, body: self.body("endfilter")?, target: None })
            }
            // Values are always escaped as their place in the request needs.
            "autoescape" => {
                self.expression()?;
                Ok(Statement::If(vec![(Expr::Constant(true.into()), self.body("endautoescape")?)]))
            }
            "do" => self.tuple_until("%}").map(Statement::Do),
            other => Err(invalid(format!("unknown statement `{other}`"))),
        }
    }

    fn branches(&mut self) -> Result<Statement> {
        let mut branches = Vec::new();
        loop {
            let condition = self.tuple_until("%}")?;
            let (body, end) = self.block(&["elif", "else", "endif"])?;
            branches.push((condition, body));
            match end {
                "elif" => continue,
                "else" => branches.push((Expr::Constant(true.into()), self.body("endif")?)),
                _ => self.expect("%}")?,
            }
            return Ok(Statement::If(branches));
        }
    }

    fn for_loop(&mut self) -> Result<Statement> {
        let target = self.targets()?;
        self.expect("in")?;
        let items = self.or()?;
        let condition = self.take("if").then(|| self.expression()).transpose()?;
        let is_recursive = self.take("recursive");
        self.expect("%}")?;
        let (body, end) = self.block(&["else", "endfor"])?;
        let otherwise = if end == "else" { self.body("endfor")? } else { self.expect("%}").map(|()| Vec::new())? };
        let counter = self.variable("loop");
        self.names.assigned.push(counter);
        Ok(Statement::For(Loop { target, items, condition, is_recursive, counter, body, otherwise }.into()))
    }

    fn set(&mut self) -> Result<Statement> {
        let target = self.targets()?;
        if self.take("=") {
            return Ok(Statement::Set(target, self.tuple_until("%}")?));
        }
        let filters = if self.take("|") { self.filters()? } else { Vec::new() };
        Ok(Statement::Capture { filters, body: self.body("endset")?, target: Some(target) })
    }

    fn with(&mut self) -> Result<Statement> {
        let mut body = self.separated("%}", |parser| {
            let target = parser.target()?;
            parser.expect("=")?;
            Ok(Statement::Set(target, parser.expression()?))
        })?;
        body.extend(self.block(&["endwith"])?.0);
        self.expect("%}").map(|()| Statement::Scoped(body))
    }

    fn filters(&mut self) -> Result<Vec<Call>> {
        let mut filters = vec![self.filter()?];
        while self.take("|") {
            filters.push(self.filter()?);
        }
        Ok(filters)
    }

    fn targets(&mut self) -> Result<Target> {
        let first = self.target()?;
        if !self.is_at(&[","]) {
            return Ok(first);
        }
        let mut targets = vec![first];
        while self.take(",") && !self.is_at(&[")", "in", "="]) {
            targets.push(self.target()?);
        }
        Ok(Target::Unpack(targets))
    }

    fn target(&mut self) -> Result<Target> {
        if self.take("(") {
            let targets = self.targets()?;
            return self.expect(")").map(|()| targets);
        }
        let name = self.word()?;
        if RESERVED.contains(&name) {
            return Err(invalid(format!("`{name}` cannot be given a value")));
        }
        let variable = self.variable(name);
        if self.take(".") {
            return Ok(Target::Key(variable, self.word()?.to_owned()));
        }
        self.names.assigned.push(variable);
        Ok(Target::Variable(variable))
    }
}
