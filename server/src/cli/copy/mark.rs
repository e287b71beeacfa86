//! An extended attribute by which `heddle copy` knows a file as it has left it. Where a file system has none, every
//! file counts as somebody else's.

use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};

const ATTRIBUTE: &str = "user.heddle.copy";

/// Changes when the file is edited.
fn version(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    Some(format!("{} {}", file.len(), file.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos()))
}

pub fn set(path: &Path) {
    _ = setxattr(path, ATTRIBUTE, version(path).unwrap_or_default().as_bytes(), XattrFlags::empty());
}

pub fn is_set(path: &Path) -> bool {
    let mut value = [0; 64];
    let length = getxattr(path, ATTRIBUTE, &mut value[..]).ok();
    length.zip(version(path)).is_some_and(|(length, version)| value[..length] == *version.as_bytes())
}
