//! Who is signed in.

use std::cell::{Cell, RefCell};

use heddle_model::{Scope, Session};
use leptos::prelude::*;

use crate::navigation::base_path;

#[derive(Clone, PartialEq)]
pub enum Access {
    /// The server has not said yet.
    Unknown,
    SignedOut,
    SignedIn(Session),
    /// The login ended while the app was open. The pages stay behind the login form, so no draft is lost.
    Expired,
    /// The login is now another user's, or has another role, and the app is being loaded anew.
    Superseded,
}

thread_local! {
    // Not a context, since any request may learn that the login has ended.
    static ACCESS: ArcRwSignal<Access> = ArcRwSignal::new(Access::Unknown);
    // Whose pages are in memory.
    static OWNER: RefCell<Option<Session>> = const { RefCell::new(None) };
    // Counts each start and each end of a change of the cookie, so it is odd during one.
    static COOKIE_TURN: Cell<u32> = const { Cell::new(0) };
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

/// Only loading the app anew leaves nothing of another user, or of another role, on its pages.
pub fn opened(session: Session) {
    let owner = OWNER.with_borrow_mut(|owner| owner.get_or_insert_with(|| session.clone()).clone());
    let next = if owner == session { Access::SignedIn(owner.clone()) } else { Access::Superseded };
    if [&next, &Access::Superseded].contains(&&untrack(access)) {
        return;
    }
    ACCESS.with(|access| access.set(next));
    if owner.user != session.user {
        _ = location().replace(&base_path());
    } else if owner != session {
        _ = location().reload();
    }
}

/// For a request that ends the login and opens another, as a change of the password does.
pub async fn changing_cookie<T>(request: impl Future<Output = T>) -> T {
    COOKIE_TURN.set(COOKIE_TURN.get() + 1);
    let reply = request.await;
    COOKIE_TURN.set(COOKIE_TURN.get() + 1);
    reply
}

pub fn cookie_turn() -> u32 {
    COOKIE_TURN.get()
}

/// The server has answered 401 to a request that was sent in this turn. An old cookie says nothing of the new login.
pub fn refused(sent_in: u32) {
    if sent_in != cookie_turn() || sent_in % 2 == 1 {
        return;
    }
    ACCESS.with(|access| match access.get_untracked() {
        Access::Unknown => access.set(Access::SignedOut),
        Access::SignedIn(_) => access.set(Access::Expired),
        Access::SignedOut | Access::Expired | Access::Superseded => {}
    });
}
