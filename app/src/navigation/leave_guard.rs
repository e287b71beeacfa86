use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{Element, HtmlAnchorElement};

use super::base_path;
use crate::session::{self, Access};

/// Asks before a link, the Back button or closing the tab drops unsaved changes.
#[derive(Clone, Copy)]
pub struct LeaveGuard {
    /// The path of the open editor, and whether it has unsaved changes.
    editor: StoredValue<Option<(String, Memo<bool>)>>,
}

impl LeaveGuard {
    /// Must come before the router, whose listeners then see what these have stopped.
    pub fn provide() {
        let guard = Self { editor: StoredValue::new(None) };
        provide_context(guard);
        window_event_listener(ev::click, move |click| {
            let link = click.target().and_then(|target| target.dyn_into::<Element>().ok()?.closest("a").ok()?);
            let opens_elsewhere = click.ctrl_key() || click.meta_key() || click.shift_key();
            if let Some(link) = link.and_then(|link| link.dyn_into::<HtmlAnchorElement>().ok())
                && !opens_elsewhere
                && guard.stays(&link.pathname()).is_some()
            {
                click.prevent_default();
            }
        });
        window_event_listener(ev::popstate, move |event| {
            if let (Some(path), Ok(history)) =
                (guard.stays(&location().pathname().unwrap_or_default()), window().history())
            {
                event.stop_immediate_propagation();
                _ = history.push_state_with_url(&JsValue::NULL, "", Some(&path));
            }
        });
        window_event_listener(ev::beforeunload, move |event| {
            if guard.unsaved_at().is_some() && untrack(session::access) != Access::Superseded {
                event.prevent_default();
            }
        });
    }

    /// Guards the page at `href` for as long as `unsaved` lives.
    pub fn protect(href: &str, unsaved: Memo<bool>) {
        expect_context::<Self>().editor.set_value(Some((format!("{}{href}", base_path()), unsaved)));
    }

    /// Whether the user is content to lose what is unsaved, which is then no longer guarded.
    pub fn release(self) -> bool {
        let released = self.stays("").is_none();
        if released && self.unsaved_at().is_some() {
            self.editor.set_value(None);
        }
        released
    }

    fn unsaved_at(self) -> Option<String> {
        let (path, unsaved) = self.editor.get_value()?;
        unsaved.try_get_untracked()?.then_some(path)
    }

    /// The editor's path, if the user would rather stay there than go on.
    fn stays(self, destination: &str) -> Option<String> {
        let leaves = || window().confirm_with_message("Leave this page and lose your unsaved changes?").unwrap_or(true);
        self.unsaved_at().filter(|path| path != destination && !leaves())
    }
}
