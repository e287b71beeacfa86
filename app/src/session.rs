//! Who is signed in.

use heddle_model::Session;
use leptos::prelude::*;

#[derive(Clone, PartialEq)]
pub enum Access {
    /// The server has not said yet.
    Unknown,
    SignedOut,
    SignedIn(String),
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

pub fn opened(session: Session) {
    ACCESS.with(|access| access.set(Access::SignedIn(session.user)));
}

/// The server has answered 401.
pub fn refused() {
    ACCESS.with(|access| match access.get_untracked() {
        Access::Unknown => access.set(Access::SignedOut),
        Access::SignedIn(_) => access.set(Access::Expired),
        Access::SignedOut | Access::Expired => {}
    });
}
