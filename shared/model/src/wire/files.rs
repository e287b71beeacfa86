//! The files of a source.

use serde::{Deserialize, Serialize};

use crate::Time;

/// What one upload may have.
pub const MAX_UPLOAD_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SourceFile {
    /// As a pipeline's `file` names it. That of a subfolder ends in `/`.
    pub name: String,
    pub bytes: u64,
    pub modified: Option<Time>,
}

impl SourceFile {
    pub fn is_folder(&self) -> bool {
        self.name.ends_with('/')
    }
}
