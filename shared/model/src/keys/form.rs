//! How the app shows a key.

use super::declaration::Test;
use super::{Context, Entry, Key, Type};

/// A key's field. Its texts and choices may change while it is shown.
#[derive(Clone, Default, PartialEq)]
pub struct Form {
    pub control: Control,
    pub hint: String,
    pub placeholder: String,
    /// Values and their labels.
    pub choices: Vec<(String, String)>,
    pub suggestions: Vec<String>,
    /// What is offered for insertion, in the place of the row's columns.
    pub names: Option<Vec<String>>,
}

/// The part of a field that cannot change without drawing it anew.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Control {
    pub label: &'static str,
    pub widget: Widget,
    pub entry: Entry,
    pub lines: Option<u32>,
    pub is_code: bool,
    /// What the choice that leaves the key blank is called.
    pub blank: Option<&'static str>,
    /// The choice that blank stands for.
    pub default: &'static str,
    /// How the columns that are offered under it are written.
    pub syntax: Option<Syntax>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Widget {
    #[default]
    Text,
    Select,
    Checkbox,
    /// Names and values, with what one of them is called.
    Pairs(&'static str),
    /// The fields of a table's own keys.
    Table,
}

/// How a field names a column.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Syntax {
    Expression,
    Template,
    Sql,
    List,
}

impl Form {
    pub(super) fn new(label: &'static str, kind: &Type) -> Self {
        let (widget, entry) = match kind {
            Type::Text | Type::Span => (Widget::Text, Entry::Text),
            Type::Character => (Widget::Text, Entry::Symbol),
            Type::Number | Type::Positive => (Widget::Text, Entry::Number),
            Type::Decimal => (Widget::Text, Entry::Decimal),
            Type::Threads => (Widget::Text, Entry::NumberOrWord),
            Type::Rates => (Widget::Text, Entry::Rates),
            Type::List(_) => (Widget::Text, Entry::Words),
            Type::Flag => (Widget::Checkbox, Entry::Text),
            Type::Choice(_) => (Widget::Select, Entry::Text),
            Type::Map(_) => (Widget::Pairs("entry"), Entry::Text),
            Type::Table(_) => (Widget::Table, Entry::Text),
        };
        let mut form = Self { control: Control { label, widget, entry, ..Control::default() }, ..Self::default() };
        if let Type::Choice(choices) = kind {
            form.offer(choices.iter().copied());
        }
        form
    }

    /// Makes it a choice among these values, each with its label.
    pub(crate) fn offer<T: Into<String>>(&mut self, choices: impl IntoIterator<Item = (T, T)>) {
        self.control.widget = Widget::Select;
        self.choices = choices.into_iter().map(|(value, label)| (value.into(), label.into())).collect();
    }
}

impl Key {
    /// Its field in this context.
    pub fn form_at(&self, at: &Context<'_>) -> Form {
        let mut form = self.form.clone();
        (self.adapt)(at, &mut form);
        form.choices.retain(|(value, _)| value != form.control.default);
        form
    }

    /// Whether a form shows it while it is blank.
    pub fn is_relevant(&self, at: &Context<'_>) -> bool {
        (self.is_relevant)(at)
    }

    fn with(mut self, change: impl FnOnce(&mut Form)) -> Self {
        change(&mut self.form);
        self
    }

    pub(crate) fn hint(self, hint: &str) -> Self {
        self.with(|form| form.hint = hint.into())
    }

    pub(crate) fn placeholder(self, placeholder: &str) -> Self {
        self.with(|form| form.placeholder = placeholder.into())
    }

    /// For text in which every character counts.
    pub(crate) fn code(self) -> Self {
        self.with(|form| form.control.is_code = true)
    }

    pub(crate) fn lines(self, lines: u32) -> Self {
        self.with(|form| form.control.lines = Some(lines))
    }

    pub(crate) fn entry(self, entry: Entry) -> Self {
        self.with(|form| form.control.entry = entry)
    }

    pub(crate) fn suggest(self, suggestions: &[&str]) -> Self {
        self.with(|form| form.suggestions = suggestions.iter().map(|text| text.to_string()).collect())
    }

    /// Offers the row's columns under the field.
    pub(crate) fn inserts(self, syntax: Syntax) -> Self {
        self.code().with(|form| form.control.syntax = Some(syntax))
    }

    pub(crate) fn pairs(self, noun: &'static str) -> Self {
        self.with(|form| form.control.widget = Widget::Pairs(noun))
    }

    pub(crate) fn choices(self, choices: &[(&str, &str)]) -> Self {
        self.with(|form| form.offer(choices.iter().copied()))
    }

    /// Leaves these out of the choices of its type.
    pub(crate) fn without(self, values: &[&str]) -> Self {
        self.with(|form| form.choices.retain(|(value, _)| !values.contains(&value.as_str())))
    }

    /// Names the choice that leaves the key blank.
    pub(crate) fn blank(self, label: &'static str) -> Self {
        self.with(|form| form.control.blank = Some(label))
    }

    /// The same, where blank stands for one of the choices.
    pub(crate) fn default(self, value: &'static str, label: &'static str) -> Self {
        self.blank(label).with(|form| form.control.default = value)
    }

    pub(crate) fn beside(self) -> Self {
        Self { is_beside: true, ..self }
    }

    pub(crate) fn alternative(self, label: &'static str) -> Self {
        Self { alternative: Some(label), ..self }
    }

    /// Otherwise a form shows it only if it is set, so that it can be cleared.
    pub(crate) fn shown_if(self, is_relevant: Test) -> Self {
        Self { is_relevant, ..self }
    }

    /// For what in its field depends on other keys.
    pub(crate) fn adapt(self, adapt: fn(&Context<'_>, &mut Form)) -> Self {
        Self { adapt, ..self }
    }
}
