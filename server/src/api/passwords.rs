//! Hashing passwords, and the rules for those and for users' names.

use anyhow::anyhow;
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use heddle_model::{Problem, Setup};

use super::Result;

const MAX_USER_CHARS: usize = 100;

pub(super) fn hashed(password: &str) -> Result<String> {
    let hash = tokio::task::block_in_place(|| Argon2::default().hash_password(password.as_bytes()));
    Ok(hash.map_err(|error| anyhow!("cannot hash a password: {error}"))?.to_string())
}

/// Without a hash it takes as long as for a wrong password, so that the time does not tell which names exist.
pub(super) fn is_right(password: &str, hash: Option<&str>) -> Result<bool> {
    let Some(hash) = hash else { return hashed(password).map(|_| false) };
    let verify = |hash| Argon2::default().verify_password(password.as_bytes(), &hash).is_ok();
    Ok(tokio::task::block_in_place(|| PasswordHash::new(hash).is_ok_and(verify)))
}

pub(super) fn password_problem(password: &str) -> Option<Problem> {
    let message = format!("must have at least {} characters", Setup::MIN_PASSWORD_CHARS);
    (password.chars().count() < Setup::MIN_PASSWORD_CHARS).then(|| Problem::error("password", message))
}

/// In the audit log, a name with a colon is a token's.
pub(super) fn name_problem(key: &str, name: &str) -> Option<Problem> {
    let is_sound = (1..=MAX_USER_CHARS).contains(&name.chars().count())
        && !name.contains(|c: char| c.is_control() || c == ':')
        && name.trim() == name
        && ![".", "..", "HEDDLE_TOKEN"].contains(&name);
    (!is_sound).then(|| Problem::error(key, format!("must be a name of 1 to {MAX_USER_CHARS} characters, without `:`")))
}

pub(super) fn refuse(problems: impl IntoIterator<Item = Option<Problem>>) -> Result<()> {
    let problems = Vec::from_iter(problems.into_iter().flatten());
    if problems.is_empty() { Ok(()) } else { Err(problems.into()) }
}
