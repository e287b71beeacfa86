//! Which scope each route needs. The guard and the OpenAPI document both read it from here.

use axum::http::{Method, StatusCode};
use heddle_model::{Checked, Config, Scope, Session};

use super::{ApiError, Result};
use crate::catalog::changed_objects;

/// Any one of these lets a caller in; with none, anyone who is known may. `route` is as the OpenAPI document has it.
/// A change that is not named here is for administrators.
pub(super) fn scopes_for(method: &Method, route: &str) -> &'static [Scope] {
    use Scope::*;
    match route.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["session", ..] | ["openapi.json"] => &[],
        ["users" | "tokens" | "audit", ..] => &[Admin],
        ["metrics"] => &[Metrics],
        ["collectors", _, "connection"] => &[Collect],
        ["topology", "bulks" | "queue", ..] if method.is_safe() => &[Read, Topology],
        // It takes a thread of the source.
        ["sources", _, "tables" | "files"] => &[Edit],
        _ if method.is_safe() => &[Read],
        ["schedules", "preview"] => &[Read],
        ["topology", "bulks" | "cis", ..] => &[Topology],
        ["gateways", _, "events"] => &[Events],
        ["triggers" | "pipelines" | "collectors" | "jobs" | "gateways" | "ci_types", _, "rename" | "duplicate"] => {
            &[Edit]
        }
        ["triggers", _, "backfills", ..] | ["backfills", ..] => &[Run],
        ["runs", ..] | ["triggers" | "pipelines", _, "runs" | "state" | "discard" | "verify"] | ["jobs", _, _] => {
            &[Run]
        }
        ["gateways", _, "start" | "stop" | "replay" | "discard"] | ["troubles", _] => &[Run],
        ["triggers" | "pipelines" | "collectors" | "jobs" | "gateways" | "ci_types", _] => &[Edit],
        ["pipelines", _, "preview" | "plan"]
        | ["triggers", _, "limits"]
        | ["config", _]
        | ["warehouse", "tables", _] => &[Edit],
        _ => &[Admin],
    }
}

pub(super) fn require(caller: &Session, any_of: &[Scope]) -> Result<()> {
    let Some(needed) = any_of.first().filter(|_| !any_of.iter().any(|scope| caller.may(*scope))) else { return Ok(()) };
    let detail = match caller.role {
        Some(role) => format!("The role {} may not do that; ask an administrator", role.name()),
        None => format!("That needs a token with the scope `{}`", needed.name()),
    };
    Err(ApiError::new(StatusCode::FORBIDDEN, detail))
}

/// Refuses a change, or a trial of one, that reaches what only administrators may edit.
pub(super) fn require_for_change(caller: &Session, old: &Config, new: &Config) -> Result<()> {
    if caller.may(Scope::Admin) {
        return Ok(());
    }
    for (kind, name) in changed_objects(old, new) {
        let why = match kind {
            _ if kind.is_for_administrators() => "",
            _ if old.runs_command(kind, name) || new.runs_command(kind, name) => ", since it runs a command",
            _ => continue,
        };
        let detail = format!("Only an administrator may change `{}`{why}", kind.key(name));
        return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
    }
    Ok(())
}

/// An operator's file may repeat a source that was made in the browser. That must not make it the file's, which an
/// administrator's next `--prune` would delete.
pub(super) fn without_claims(before: &Config, applied: &Config) -> Config {
    let mut kept = Checked::from(applied.clone());
    for (kind, name) in changed_objects(before, applied).into_iter().filter(|(kind, _)| kind.is_for_administrators()) {
        match before.object(kind, name) {
            Some(object) => kept.put(kind, name, &object),
            None => kept.config.remove(kind, name),
        }
    }
    kept.config
}
