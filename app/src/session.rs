//! Who is signed in.

use heddle_model::{Scope, Session};
use leptos::prelude::*;

#[derive(Clone, PartialEq)]
pub enum Access {
    /// The server has not said yet.
    Unknown,
    SignedOut,
    SignedIn(Session),
    /// The login ended while the app was open. The pages stay behind the login form, so no draft is lost.
    Expired,
}

thread_local! {
    // Not a context, since any request may learn that the login has ended.
    static ACCESS: ArcRwSignal<Access> = ArcRwSignal::new(Access::Unknown);
}

pub fn access() -> Access {
    ACCESS.with(|access| access.get())
}

pub fn current() -> Option<Session> {
    if let Access::SignedIn(session) = access() { Some(session) } else { None }
}

/// Only for what to offer. The server decides.
pub fn may(scope: Scope) -> bool {
    current().is_none_or(|session| session.may(scope))
}

pub fn opened(session: Session) {
    let signed_in = Access::SignedIn(session);
    if untrack(access) != signed_in {
        ACCESS.with(|access| access.set(signed_in));
    }
}

/// The server has answered 401.
pub fn refused() {
    ACCESS.with(|access| match access.get_untracked() {
        Access::Unknown => access.set(Access::SignedOut),
        Access::SignedIn(_) => access.set(Access::Expired),
        Access::SignedOut | Access::Expired => {}
    });
}
