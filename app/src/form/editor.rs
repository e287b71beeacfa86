//! Editing one object of the configuration: checking it as the user types, saving it, and others' saves meanwhile.

use heddle_model::{Checked, Config, Kind, Problem, ProblemDocument, Scope};
use leptos::prelude::*;
use serde_json::Value;

use super::leading::reveal_soon;
use super::{Draft, focus_soon, json};
use crate::api::{self, Stored};
use crate::components::{Prompts, Question, Task};
use crate::live::Live;
use crate::navigation::{FIELD, LeaveGuard, NEW, Navigator, Query, object_href};
use crate::session;
use crate::timing::Delay;

/// With more objects than this, checking waits for a pause in the typing.
const CHECKED_AT_ONCE: usize = 300;
/// While an object is being created, its draft also holds its name.
pub(super) const NAME: &str = "name";

/// Takes out of a draft the keys that its other keys make meaningless, such as a URL once the kind is a folder.
/// They stay in the draft itself, in case the user switches back.
pub type Tidy = fn(&Config, &mut Value);

#[derive(Clone, Copy)]
pub struct Editor {
    pub kind: Kind,
    pub is_new: bool,
    pub draft: Draft,
    pub name: Memo<String>,
    /// What saving would send.
    pub object: Memo<Value>,
    /// The configuration as it would be after saving.
    pub outcome: RwSignal<Config>,
    pub unsaved: Memo<bool>,
    /// The version that the draft started from, and the one that the server has now.
    pub(super) base: RwSignal<Option<Stored>>,
    pub(super) current: Memo<Option<Stored>>,
    /// Errors that the draft causes in other objects.
    pub(super) elsewhere: RwSignal<Vec<Problem>>,
    pub(super) failure: RwSignal<Option<ProblemDocument>>,
    pub(super) task: Task,
    pub(super) live: Live,
    pub(super) prompts: Prompts,
    pub(super) navigator: Navigator,
}

impl Editor {
    /// `None` if there is no such object. A new one starts as `fresh`.
    pub fn open(kind: Kind, address: String, fresh: Value, tidy: Tidy) -> Option<Self> {
        Self::open_beside(kind, address, fresh, tidy, Signal::stored(false))
    }

    /// For a page that also has views without the form. A check reads the whole configuration, and those need none.
    pub fn open_beside(kind: Kind, address: String, fresh: Value, tidy: Tidy, is_hidden: Signal<bool>) -> Option<Self> {
        let (live, is_new) = (Live::get(), address == NEW);
        let stored = if is_new { None } else { Some(untrack(|| live.object(kind, &address))?) };
        let draft = Draft::new(stored.as_ref().map_or_else(|| fresh.clone(), |stored| stored.object.clone()));
        let base = RwSignal::new(stored);
        let href = object_href(kind, &address);
        let name = Memo::new(move |_| if is_new { draft.text(NAME) } else { address.clone() });
        let tidied = move |mut object: Value| {
            json::set(&mut object, NAME, Value::Null);
            live.config(|config| tidy(config, &mut object));
            object
        };
        let object = Memo::new(move |_| tidied(draft.value.get()));
        let unsaved = Memo::new(move |_| match base.get() {
            Some(base) => tidied(base.object) != object.get(),
            None => *draft.value.read() != fresh,
        });
        let editor = Self {
            kind,
            is_new,
            draft,
            name,
            object,
            outcome: RwSignal::default(),
            unsaved,
            base,
            current: Memo::new(move |_| live.object(kind, &name.read()).filter(|_| !is_new)),
            elsewhere: RwSignal::default(),
            failure: RwSignal::new(None),
            task: Task::new(),
            live,
            prompts: Prompts::get(),
            navigator: Navigator::get(),
        };
        LeaveGuard::protect(&href, unsaved);
        editor.keep_checking(Memo::new(move |was| was == Some(&true) || !is_hidden.get()));
        // By what is stored, so that an operator who chooses a command as the origin can choose again.
        Effect::new(move || draft.locked.set(live.config(|config| editor.lock_in(config)).is_some()));
        let field = Memo::new(move |_| Query::Url(editor.navigator).get(FIELD));
        Effect::new(move || reveal_soon(field.get()));
        // With nothing to lose, the form simply follows what others save.
        Effect::new(move || {
            if editor.is_outdated() && !unsaved.get() && editor.current.read().is_some() {
                editor.discard();
            }
        });
        Some(editor)
    }

    fn keep_checking(self, is_needed: Memo<bool>) {
        let check_now = move || {
            untrack(|| {
                if is_needed.get() {
                    self.check()
                }
            })
        };
        check_now();
        Effect::watch(move || is_needed.get(), move |_, _, _| check_now(), false);
        let typing = Delay::new();
        let inputs = move || {
            self.object.track();
            self.name.track();
            self.live.config(|config| Kind::ALL.into_iter().map(|kind| config.names(kind).len()).sum::<usize>())
        };
        let check = move |objects: &usize, _: Option<&usize>, _: Option<()>| match *objects {
            ..=CHECKED_AT_ONCE => check_now(),
            _ => typing.start(400, check_now),
        };
        Effect::watch(inputs, check, false);
    }

    fn check(self) {
        let name = self.name.get();
        let checked = self.live.config(|config| Checked::draft(config, self.kind, &name, &self.object.read()));
        let (mut own, elsewhere) = self.sort_out(checked.problems);
        if self.is_new && self.live.object(self.kind, &name).is_some() && !self.task.is_busy() {
            own.push(Problem::error(NAME, format!("is taken by another {}", self.kind.noun())));
        }
        self.draft.found.set(own);
        self.elsewhere.set(elsewhere);
        self.outcome.set(checked.config);
    }

    /// Parts the object's own problems, which get keys inside it, from the errors of other objects.
    fn sort_out(self, problems: Vec<Problem>) -> (Vec<Problem>, Vec<Problem>) {
        let prefix = self.kind.key(&self.name.read_untracked());
        let (mut own, mut elsewhere): (Vec<_>, Vec<_>) =
            problems.into_iter().partition(|problem| problem.is_within(&prefix));
        for problem in &mut own {
            problem.key = problem.key.get(prefix.len() + 1..).unwrap_or_default().to_owned();
            if problem.key.is_empty() && problem.is_error() {
                NAME.clone_into(&mut problem.key);
                problem.message = problem.message.replace("needs a name of", "must be made of");
            }
        }
        elsewhere.retain(Problem::is_error);
        (own, elsewhere)
    }

    /// Why this user could not save it, if so.
    pub(super) fn lock(self) -> Option<&'static str> {
        self.live
            .config(|config| self.lock_in(config))
            .filter(|_| !self.unsaved.get())
            .or_else(|| self.lock_in(&self.outcome.read()))
    }

    fn lock_in(self, config: &Config) -> Option<&'static str> {
        match self.kind {
            _ if session::may(Scope::Admin) => None,
            kind if kind.is_for_administrators() => Some("Only an administrator may change this."),
            Kind::Collectors if self.is_new => Some("Only an administrator may add a collector, which needs a token."),
            _ if !session::may(Scope::Edit) => Some("A viewer may read this, but not change it."),
            kind => (config.runs_command(kind, &self.name.read()))
                .then_some("Only an administrator may change what runs a command."),
        }
    }

    /// Opens the tab that has the field of a key, and focuses that field.
    pub fn lead_to(self, key: &str) {
        Query::Url(self.navigator).set(&[(FIELD, key)]);
        reveal_soon(key.to_owned());
    }

    /// A wrong field on the screen comes before one on another tab.
    fn lead_to_error(self) {
        let Some(first) = untrack(|| self.draft.problems()).into_iter().find(Problem::is_error) else { return };
        focus_soon("[aria-invalid=true]".to_owned());
        request_animation_frame(move || {
            if self.name.try_get_untracked().is_some()
                && matches!(document().query_selector("[aria-invalid=true]"), Ok(None))
            {
                self.lead_to(&first.key);
            }
        });
    }

    /// Whether someone else has saved or deleted the object since the draft began.
    pub(super) fn is_outdated(self) -> bool {
        !self.task.is_busy() && *self.current.read() != *self.base.read()
    }

    pub(super) fn discard(self) {
        if let Some(current) = self.current.get_untracked() {
            self.draft.value.set(current.object.clone());
            self.base.set(Some(current));
        }
        self.settle();
    }

    /// Makes the user's changes again, on what the server has now.
    pub(super) fn merge(self) {
        if let (Some(base), Some(Stored { mut object, .. })) = (self.base.get(), self.current.get()) {
            json::changes(&base.object, &self.object.read()).iter().for_each(|change| change.apply(&mut object));
            self.draft.value.set(object);
        }
        self.base.set(self.current.get());
        self.settle();
    }

    fn settle(self) {
        self.draft.submitted.set(false);
        self.draft.refused.set(Vec::new());
        self.failure.set(None);
    }

    /// The name and the object, if they may be sent to be saved or tried out. If not, the form shows why.
    pub fn submit(self) -> Option<(String, Value)> {
        self.check();
        if self.draft.found.read_untracked().iter().any(Problem::is_error) {
            self.lead_to_error();
        }
        self.draft.submit().then(|| (self.name.get(), self.object.get()))
    }

    /// Puts the server's objections at their fields.
    pub fn refused(self, problem: &ProblemDocument) {
        let (own, elsewhere) = self.sort_out(problem.errors.clone());
        self.draft.refused.set(own);
        self.elsewhere.set(elsewhere);
        self.draft.submitted.set(true);
        self.lead_to_error();
    }

    /// Saves, unless there is nothing to save, and then goes on.
    pub fn save_and(self, then: impl FnOnce() + 'static) {
        if !self.unsaved.get() && self.base.read().is_some() {
            return then();
        }
        let Some((name, object)) = self.submit() else { return };
        let (sent, version) = (self.draft.value.get(), self.base.read().as_ref().map(|base| base.version));
        self.failure.set(None);
        self.task.run(api::save(self.kind, name.clone(), object, version), move |reply| match reply {
            Ok(stored) => {
                self.live.changed(self.kind, &name, Some(&stored));
                self.prompts.tell(format!("Saved {}.", if name.is_empty() { "the settings" } else { &name }));
                if self.is_new {
                    then();
                    return self.navigator.replace(&object_href(self.kind, &name));
                }
                // What was typed while the request was under way stays.
                let mut object = stored.object.clone();
                json::changes(&sent, &self.draft.value.read()).iter().for_each(|change| change.apply(&mut object));
                self.draft.value.set(object);
                self.base.set(Some(stored));
                self.settle();
                then();
            }
            Err(problem) if !problem.errors.is_empty() => self.refused(&problem),
            Err(problem) => {
                self.failure.set(Some(problem));
                self.live.fetch_config();
            }
        });
    }

    pub(super) fn ask_to_delete(self, on_yes: Callback<()>) {
        let name = self.name.get();
        let consequence = match self.kind {
            Kind::Sources => "Its stored secrets are deleted with it. The data at the source is not touched.",
            Kind::Gateways => {
                "It stops. Its queued events are not processed; a later gateway of this name finds them among its failed events."
            }
            Kind::Collectors => "Its token ends, and it is disconnected. Jobs lose the instances that it runs.",
            Kind::CiTypes => "Its stored CIs stay, but no bulk can create or identify one any more.",
            Kind::Notifiers => "What it has not delivered yet is dropped.",
            Kind::Jobs => {
                "Its instances stop, and its offsets are deleted; only a new job that reads the same files into the \
                 same destination goes on from them. The data that it has written stays."
            }
            Kind::Pipelines => {
                "Its cursor is deleted with it. The data that it has written and the history of its runs stay."
            }
            _ => "It fires no more. The history of its runs stays.",
        };
        let title = format!("Delete the {} {name}?", self.kind.noun());
        self.prompts.ask(Question { title, consequence, yes: "Delete", no: "Keep it", on_yes });
    }

    pub(super) fn delete(self) {
        let name = self.name.get();
        self.task.run(api::delete(self.kind, name.clone()), move |reply| match reply {
            Ok(()) => {
                self.live.changed(self.kind, &name, None);
                self.prompts.tell(format!("Deleted {name}."));
                self.navigator.replace(self.kind.table());
            }
            Err(problem) => self.failure.set(Some(problem)),
        });
    }
}
