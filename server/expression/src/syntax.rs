//! The syntax tree.

use minijinja::Value;

/// A position in a program's list of names.
pub(crate) type Variable = usize;

pub(crate) enum Expr {
    Constant(Value),
    Variable(Variable),
    List(Vec<Expr>),
    Map(Vec<(Expr, Expr)>),
    Not(Box<Expr>),
    And(Box<[Expr; 2]>),
    Or(Box<[Expr; 2]>),
    /// With its symbol.
    Arithmetic(&'static str, Box<[Expr; 2]>),
    Concat(Box<[Expr; 2]>),
    /// Literal text or a literal list, and how many times.
    Repeat(Box<[Expr; 2]>),
    /// A chain such as `a < b <= c`.
    Compare(Box<Expr>, Vec<(&'static str, Expr)>),
    /// The condition, and the values if it holds and if not.
    If(Box<[Expr; 3]>),
    /// `a.b` or `a[b]`.
    Item(Box<[Expr; 2]>),
    /// `a[start:stop:step]`, with NULL for what is left out.
    Slice(Box<[Expr; 4]>),
    Filter(Box<Expr>, Call),
    Test(Box<Expr>, Call),
    Function(Call),
    Method(Box<Expr>, Call),
}

pub(crate) struct Call {
    pub name: String,
    pub arguments: Vec<Argument>,
}

pub(crate) enum Argument {
    Positional(Expr),
    Keyword(String, Expr),
    /// `*list`
    Positionals(Expr),
    /// `**object`
    Keywords(Expr),
}

pub(crate) enum Statement {
    Text(String),
    Print(Expr),
    /// The first branch whose condition holds.
    If(Vec<(Expr, Vec<Statement>)>),
    For(Box<Loop>),
    Set(Target, Expr),
    /// What is set inside is forgotten after it.
    Scoped(Vec<Statement>),
    /// A body's output goes through the filters, and to the target or else to the output.
    Capture {
        body: Vec<Statement>,
        filters: Vec<Call>,
        target: Option<Target>,
    },
    Do(Expr),
}

pub(crate) struct Loop {
    pub target: Target,
    pub items: Expr,
    pub condition: Option<Expr>,
    pub is_recursive: bool,
    /// The one that is named `loop`.
    pub counter: Variable,
    pub body: Vec<Statement>,
    pub otherwise: Vec<Statement>,
}

pub(crate) enum Target {
    Variable(Variable),
    /// A key of a namespace.
    Key(Variable, String),
    Unpack(Vec<Target>),
}
