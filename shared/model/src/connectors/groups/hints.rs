use std::collections::BTreeMap;

use crate::keys::{choices, keys};

keys! {
    /// How text becomes values.
    pub struct TypeHints {
        /// The decimal mark. Blank: `.`, or `,` where a column's values show it.
        decimal: Option<char> = key("Decimal Mark").choices(&[(".", "Point"), (",", "Comma")]).blank("Automatic")
            .valid(|mark| matches!(mark, "." | ","), "must be \".\" or \",\""),
        /// How to read `03/04/2026`: day first or month first. Blank: as the column's other dates show.
        date_order: Option<DateOrder> = key("Date Order").beside().blank("Automatic"),
        /// Columns and their types, such as `{ zip = "text", born = "date" }`. The others are inferred.
        types: BTreeMap<String, ColumnType> = key("Column Types").pairs("column")
            .hint("Only for columns whose type is guessed wrongly."),
    }
}

choices! {
    pub enum DateOrder {
        Dmy = "dmy": "Day first",
        Mdy = "mdy": "Month first",
    }

    pub enum ColumnType {
        Text = "text": "Text",
        Integer = "integer": "Integer",
        Decimal = "decimal": "Decimal",
        Float = "float": "Float",
        Boolean = "boolean": "Boolean",
        Date = "date": "Date",
        Time = "time": "Time",
        /// Without a time zone.
        Timestamp = "timestamp": "Timestamp",
        Timestamptz = "timestamptz": "Timestamp with time zone",
        Json = "json": "JSON",
        Bytes = "bytes": "Bytes",
    }
}
