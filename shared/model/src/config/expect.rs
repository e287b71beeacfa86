use serde::{Deserialize, Serialize};

use super::is_default;

/// What must hold of a run's rows, or none of them is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    #[serde(skip_serializing_if = "is_default")]
    pub min_rows: Option<u64>,
    /// By how many per cent a replace may have fewer rows than it finds there.
    #[serde(skip_serializing_if = "is_default")]
    pub max_shrink: Option<f64>,
    /// Each of these columns has a value in every row.
    #[serde(skip_serializing_if = "is_default")]
    pub not_null: Vec<String>,
    /// No two rows agree in all of these columns. As in SQL, a row with NULL in one of them agrees with none.
    #[serde(skip_serializing_if = "is_default")]
    pub unique: Vec<String>,
}

impl Expect {
    /// Whether it has a rule for which each row must be looked at.
    pub fn has_row_rules(&self) -> bool {
        !self.not_null.is_empty() || !self.unique.is_empty()
    }

    /// Without the rules on the number of rows, for a load that has only a part of them.
    pub fn row_rules(&self) -> Self {
        Self { min_rows: None, max_shrink: None, ..self.clone() }
    }

    /// What is wrong with so many rows, where they would replace so many `old` ones.
    pub fn size_problem(&self, rows: u64, old: Option<u64>) -> Option<String> {
        let given = crate::counted(rows, "row");
        if let Some(least) = self.min_rows.filter(|least| rows < *least) {
            return Some(format!("{given} came, and `expect.min_rows` is {}", crate::count(least)));
        }
        let (most, old) = self.max_shrink.zip(old).filter(|(_, old)| rows < *old)?;
        let shrink = (old - rows) as f64 * 100.0 / old as f64;
        (shrink > most).then(|| {
            let (old, shrink) = (crate::count(old), (shrink * 10.0).ceil() / 10.0);
            format!("{given} would replace {old}, which is {shrink}% fewer, and `expect.max_shrink` is {most}")
        })
    }
}
