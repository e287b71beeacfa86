//! Requests as views see them: loading, failed or answered.

use heddle_model::ProblemDocument;
use leptos::prelude::*;
use leptos::task::spawn_local;

use super::{Prompts, sentence};
use crate::api::Reply;
use crate::format::capitalised;
use crate::live::Live;

/// The latest answer to a request. It stays while the next one is on its way.
pub struct Remote<T: 'static> {
    reply: RwSignal<Option<Reply<T>>>,
    again: Trigger,
}

impl<T> Clone for Remote<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Remote<T> {}

/// Asks now, again whenever a signal that `request` reads changes, and again after a lost connection.
pub fn fetch<T, Answer>(request: impl Fn() -> Answer + 'static) -> Remote<T>
where
    T: PartialEq + Send + Sync + 'static,
    Answer: Future<Output = Reply<T>> + 'static,
{
    let remote = Remote { reply: RwSignal::new(None), again: Trigger::new() };
    let (live, shown_turn) = (use_context::<Live>(), StoredValue::new(0));
    Effect::new(move |last_turn: Option<u64>| {
        remote.again.track();
        live.inspect(|live| live.reconnected.track());
        let (answer, turn) = (request(), last_turn.unwrap_or_default() + 1);
        spawn_local(async move {
            let reply = Some(answer.await);
            if shown_turn.try_get_value().is_some_and(|shown| shown < turn) {
                shown_turn.set_value(turn);
                if *remote.reply.read_untracked() != reply {
                    remote.reply.set(reply);
                }
            }
        });
        turn
    });
    remote
}

impl<T: Send + Sync + 'static> Remote<T> {
    pub fn with<R>(self, read: impl FnOnce(&T) -> R) -> Option<R> {
        self.reply.read().as_ref()?.as_ref().ok().map(read)
    }

    pub fn problem(self) -> Option<ProblemDocument> {
        self.reply.read().as_ref()?.as_ref().err().cloned()
    }

    pub fn refresh(self) {
        self.again.notify();
    }

    /// Shows that it is loading, why it failed, or what `show` makes of the answer.
    pub fn view<V: IntoView + 'static>(self, show: impl Fn(&T) -> V + Send + 'static) -> impl IntoView {
        let retry = Callback::new(move |()| self.refresh());
        move || match &*self.reply.read() {
            None => view! { <Loading/> }.into_any(),
            Some(Err(problem)) => view! { <Failure problem=problem.clone() retry/> }.into_any(),
            Some(Ok(answer)) => show(answer).into_any(),
        }
    }

    /// Like [`Self::view`], for a view with a state of its own: later answers do not build it anew.
    pub fn once_loaded(self, show: impl Fn() -> AnyView + Send + Sync + 'static) -> impl IntoView {
        let loaded = Memo::new(move |was: Option<&bool>| was == Some(&true) || self.with(|_| ()).is_some());
        view! { <Show when=move || loaded.get() fallback=move || self.view(|_| ())>{untrack(&show)}</Show> }
    }
}

#[component]
pub fn Loading() -> impl IntoView {
    view! { <p class="empty loading" role="status">"Loading…"</p> }
}

#[component]
pub fn Failure(
    problem: ProblemDocument,
    #[prop(optional)] retry: Option<Callback<()>>,
    #[prop(optional)] children: Option<Children>,
) -> impl IntoView {
    let retry =
        retry.map(|retry| view! { " "<button type="button" on:click=move |_| retry.run(())>"Try again"</button> });
    view! { <p class="note bad" role="alert">{sentence(&capitalised(&problem.detail))}{retry}{children.map(|children| children())}</p> }
}

pub fn empty(text: &'static str) -> AnyView {
    view! { <p class="empty">{text}</p> }.into_any()
}

/// Something that the user has asked for, one at a time.
#[derive(Clone, Copy)]
pub struct Task {
    busy: RwSignal<bool>,
    prompts: Option<Prompts>,
}

impl Task {
    pub fn new() -> Self {
        Self { busy: RwSignal::new(false), prompts: use_context() }
    }

    pub fn is_busy(self) -> bool {
        self.busy.get()
    }

    /// For `aria-disabled`, since a button that is really disabled drops the focus.
    pub fn aria_busy(self) -> Option<&'static str> {
        self.is_busy().then_some("true")
    }

    /// `then` is called only if the view is still there.
    pub fn run<T>(self, request: impl Future<Output = T> + 'static, then: impl FnOnce(T) + 'static) {
        if self.busy.get_untracked() {
            return;
        }
        self.busy.set(true);
        spawn_local(async move {
            let reply = request.await;
            if self.busy.try_set(false).is_none() {
                untrack(|| then(reply));
            }
        });
    }

    /// Like [`Self::run`], and a failure is shown as a notice.
    pub fn attempt<T>(self, request: impl Future<Output = Reply<T>> + 'static, then: impl FnOnce(T) + 'static) {
        self.run(request, move |reply| match (reply, self.prompts) {
            (Ok(answer), _) => then(answer),
            (Err(problem), Some(prompts)) => prompts.complain(&problem),
            (Err(_), None) => {}
        });
    }
}

impl<T: Send + Sync + 'static> Remote<heddle_model::Page<T>> {
    /// The length of the whole list.
    pub fn total(self) -> Memo<u64> {
        Memo::new(move |_| self.with(|page| page.total).unwrap_or_default())
    }
}
