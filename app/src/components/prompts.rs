//! Notices of what has happened, and the question before something that cannot be undone.

use heddle_model::ProblemDocument;
use leptos::html::Dialog;
use leptos::prelude::*;

use super::sentence;
use crate::format::capitalised;
use crate::timing::Delay;

const NOTICE_MILLIS: u64 = 4_000;

#[derive(Clone)]
pub struct Question {
    pub title: String,
    pub consequence: &'static str,
    pub yes: &'static str,
    pub no: &'static str,
    pub on_yes: Callback<()>,
}

#[derive(Clone)]
struct Notice {
    text: String,
    is_failure: bool,
    /// Until it is dismissed.
    stays: bool,
}

#[derive(Clone, Copy)]
pub struct Prompts {
    notice: RwSignal<Option<Notice>>,
    fading: Delay,
    question: RwSignal<Option<Question>>,
}

impl Prompts {
    pub fn provide() -> Self {
        let prompts = Self { notice: RwSignal::new(None), fading: Delay::new(), question: RwSignal::new(None) };
        provide_context(prompts);
        prompts
    }

    pub fn get() -> Self {
        expect_context()
    }

    pub fn tell(self, text: String) {
        self.notice.set(Some(Notice { text, is_failure: false, stays: false }));
        self.fading
            .start(NOTICE_MILLIS, move || self.notice.update(|notice| drop(notice.take_if(|notice| !notice.stays))));
    }

    /// For what is too long to be read before a notice fades.
    pub fn point_out(self, text: String) {
        self.notice.set(Some(Notice { text, is_failure: false, stays: true }));
    }

    /// A failure stays until it is dismissed.
    pub fn complain(self, problem: &ProblemDocument) {
        // The detail often is the first of the errors.
        let others =
            problem.errors.iter().filter(|error| !problem.detail.contains(error.message.trim_end_matches('.')));
        let sentences = std::iter::once(problem.detail.clone()).chain(others.map(ToString::to_string));
        let text = Vec::from_iter(sentences.map(|one| capitalised(one.trim_end_matches('.')) + ".")).join(" ");
        self.notice.set(Some(Notice { text, is_failure: true, stays: true }));
    }

    pub fn ask(self, question: Question) {
        self.question.set(Some(question));
    }

    pub fn withdraw_question(self) {
        self.question.set(None);
    }

    pub fn view(self) -> impl IntoView {
        let notice = move |Notice { text, is_failure, stays }| {
            view! {
                <p class="notice" class:bad=is_failure>
                    <span>{sentence(&text)}</span>
                    {stays.then(|| view! { <button on:click=move |_| self.notice.set(None)>"Dismiss"</button> })}
                </p>
            }
        };
        view! {
            <div class="notices" role="status">{move || self.notice.get().map(notice)}</div>
            {move || self.question.get().map(|question| self.dialog(question))}
        }
    }

    fn dialog(self, question: Question) -> impl IntoView {
        let dialog = NodeRef::<Dialog>::new();
        Effect::new(move || drop(dialog.get().map(|dialog| dialog.show_modal())));
        let close = move || {
            dialog.get_untracked().inspect(|dialog| dialog.close());
        };
        let agree = move |_| {
            close();
            question.on_yes.try_run(());
        };
        view! {
            <dialog node_ref=dialog aria-labelledby="question" on:close=move |_| self.question.set(None)>
                <h2 id="question">{question.title}</h2>
                <p>{question.consequence}</p>
                <div class="actions">
                    <button on:click=move |_| close()>{question.no}</button>
                    <button class="danger" on:click=agree>{question.yes}</button>
                </div>
            </dialog>
        }
    }
}
