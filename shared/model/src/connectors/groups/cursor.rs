use crate::Span;
use crate::keys::keys;

keys! {
    /// For an origin that can be read from a value on.
    pub struct Cursor {
        /// A column that only grows. Each run reads the rows from its last saved value on.
        column as "cursor": Option<String> = key("Cursor").code().placeholder("None: all rows")
            .hint("A column that only grows. Each run then reads only the new rows.")
            .adapt(|at, form| form.suggestions = at.columns.to_vec())
            .valid(|column| !column.trim().is_empty(), "must name a column"),
        /// How far behind the cursor each run looks for rows that have come late. Blank: usually 15 minutes.
        look_back: Option<Span> = key("Look Back").beside().placeholder("Automatic")
            .hint("Such as `2h`, for rows that come late. It replaces the usual 15 minutes.")
            .only_if(|at| at.read::<Cursor>().column.is_some(), "needs a `cursor`"),
    }
}
