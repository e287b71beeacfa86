//! A user's answers where a saved cursor may no longer fit.

use serde::{Deserialize, Serialize};

use crate::{Problem, RunRequest};

/// What comes between a question and its choices.
const CHOICES: &str = " Run it with ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum CursorAnswer {
    /// Goes on from the saved cursor.
    Keep,
    /// Reads all rows again, unless that would double them.
    Reset,
    /// Reads all rows again, in the place of the destination's.
    Replace,
    /// Reads all rows again, and adds them to the destination's.
    Force,
}

impl CursorAnswer {
    pub const ALL: [Self; 4] = [Self::Keep, Self::Reset, Self::Replace, Self::Force];

    fn choice(self) -> &'static str {
        match self {
            Self::Keep => "`--keep-cursor` to go on from the saved cursor",
            Self::Reset => "`--reset-cursor` to write all rows again",
            Self::Replace => "`--reset-cursor --replace` to put all rows in the place of those that are there",
            Self::Force => "`--reset-cursor --force` to add all rows to those that are there",
        }
    }

    /// The error of a run that has to ask.
    pub fn question<'a>(why: &str, answers: impl IntoIterator<Item = &'a Self>) -> String {
        let choices: Vec<_> = answers.into_iter().map(|answer| answer.choice()).collect();
        format!("{why}; nothing was written.{CHOICES}{}", choices.join(", or "))
    }

    /// An error without the flags that answer it, for where buttons take their place.
    pub fn without_choices(error: &str) -> &str {
        error.rsplit_once(CHOICES).filter(|_| !Self::offered_in(error).is_empty()).map_or(error, |(why, _)| why)
    }

    /// Those that such an error names.
    pub fn offered_in(error: &str) -> Vec<Self> {
        Self::ALL.into_iter().filter(|answer| error.contains(answer.choice())).collect()
    }
}

impl RunRequest {
    pub fn answering(answer: CursorAnswer) -> Self {
        Self {
            keep_cursor: answer == CursorAnswer::Keep,
            reset_cursor: answer != CursorAnswer::Keep,
            replace: answer == CursorAnswer::Replace,
            force: answer == CursorAnswer::Force,
            ..Self::default()
        }
    }

    pub fn answer(&self) -> Result<Option<CursorAnswer>, Problem> {
        match (self.keep_cursor, self.reset_cursor, self.replace, self.force) {
            (false, false, false, false) => Ok(None),
            (true, false, false, false) => Ok(Some(CursorAnswer::Keep)),
            (false, true, false, false) => Ok(Some(CursorAnswer::Reset)),
            (false, true, true, false) => Ok(Some(CursorAnswer::Replace)),
            (false, true, false, true) => Ok(Some(CursorAnswer::Force)),
            (true, true, ..) => Err(Problem::error("keep_cursor", "cannot go with `reset_cursor`")),
            (_, true, ..) => Err(Problem::error("replace", "cannot go with `force`")),
            (_, false, replace, _) => {
                Err(Problem::error(if replace { "replace" } else { "force" }, "needs `reset_cursor`"))
            }
        }
    }
}
