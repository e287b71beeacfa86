//! Lists that are searched, sorted and paged. Only the rows of one page are ever drawn.

use std::collections::BTreeSet;
use std::sync::Arc;

use heddle_model::Kind;
use leptos::ev::KeyboardEvent;
use leptos::html::Input;
use leptos::prelude::*;

use super::{Scroll, empty};
use crate::format::count;
use crate::live::Live;
use crate::navigation::Query;
use crate::timing::Delay;

pub const PAGE_ROWS: u64 = 50;
/// A list that is no longer than this is taken in at a glance, and gets no search box.
const SHORT_LIST: usize = 8;

/// What a column is sorted by. Text is also what the search looks in.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Number(i64),
    Text(String),
}

/// A function of a row's name. It reads what else it needs from signals, so rows stay current.
type OfRow<T> = Arc<dyn Fn(&str) -> T + Send + Sync>;

pub struct Column {
    title: &'static str,
    class: &'static str,
    key: Option<OfRow<SortKey>>,
    cell: OfRow<AnyView>,
    is_fixed: bool,
}

impl Column {
    pub fn new(title: &'static str, cell: impl Fn(&str) -> AnyView + Send + Sync + 'static) -> Self {
        Self { title, class: "", key: None, cell: Arc::new(cell), is_fixed: false }
    }

    /// A cell that is drawn once, for a button with a state of its own.
    pub fn fixed(title: &'static str, cell: impl Fn(&str) -> AnyView + Send + Sync + 'static) -> Self {
        Self { is_fixed: true, class: "action", ..Self::new(title, cell) }
    }

    pub fn text(title: &'static str, text: impl Fn(&str) -> String + Copy + Send + Sync + 'static) -> Self {
        Self::new(title, move |row| text(row).into_any()).by_text(text)
    }

    pub fn count(title: &'static str, number: impl Fn(&str) -> u64 + Copy + Send + Sync + 'static) -> Self {
        Self::new(title, move |row| count(number(row)).into_any())
            .by_number(move |row| number(row) as i64)
            .class("number")
    }

    pub fn by_name(self) -> Self {
        self.by_text(str::to_owned)
    }

    pub fn by_text(self, text: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self { key: Some(Arc::new(move |row| SortKey::Text(text(row).to_lowercase()))), ..self }
    }

    pub fn by_number(self, number: impl Fn(&str) -> i64 + Send + Sync + 'static) -> Self {
        Self { key: Some(Arc::new(move |row| SortKey::Number(number(row)))), ..self }
    }

    pub fn class(self, class: &'static str) -> Self {
        Self { class, ..self }
    }
}

/// The rows whose boxes are ticked.
pub type Chosen = RwSignal<BTreeSet<String>>;

/// The one row that is unfolded, and what shows under it.
#[derive(Clone, Copy)]
pub struct Details {
    pub of: Memo<String>,
    pub view: Callback<String, AnyView>,
}

fn arrange(mut rows: Vec<String>, columns: &[Column], query: Query) -> Vec<String> {
    let search = query.get("search").trim().to_lowercase();
    if !search.is_empty() {
        let holds = |key| matches!(key, SortKey::Text(text) if text.contains(&search));
        rows.retain(|row| columns.iter().filter_map(|column| column.key.as_ref()).any(|key| holds(key(row))));
    }
    let sort = query.get("sort");
    if let Some(key) = columns.iter().find(|column| column.title == sort).and_then(|column| column.key.as_ref()) {
        rows.sort_by_cached_key(|row| key(row));
        if query.descending() {
            rows.reverse();
        }
    }
    rows
}

/// A list whose rows the browser has, each known by its name.
#[component]
pub fn List(
    label: &'static str,
    rows: impl Fn() -> Vec<String> + Send + Sync + 'static,
    columns: Vec<Column>,
    /// What to say when there are no rows at all.
    #[prop(optional)]
    none: &'static str,
    #[prop(optional)] query: Query,
    #[prop(default = PAGE_ROWS)] page_rows: u64,
    #[prop(optional)] details: Option<Details>,
    /// The rows are objects of this kind, and can be narrowed to those in trouble.
    #[prop(optional)]
    objects: Option<Kind>,
    /// Lets an operator choose rows, and makes the buttons that act on them.
    #[prop(optional)]
    with_chosen: Option<Callback<Chosen, AnyView>>,
) -> impl IntoView {
    let columns = StoredValue::new(columns);
    let rows = Memo::new(move |_| rows());
    let objects = objects.map(|kind| (kind, Live::get().board));
    let found = Memo::new(move |_| {
        let (mut rows, wanted) = (rows.get(), query.get("trouble"));
        if let Some((kind, board)) = objects.filter(|_| !wanted.is_empty()) {
            rows.retain(|name| board.has_trouble(kind, name) == (wanted == "yes"));
        }
        arrange(rows, &columns.read_value(), query)
    });
    let chosen = with_chosen.map(|_| chosen_among(found));
    let total = Memo::new(move |_| found.read().len() as u64);
    let shown = move || {
        let page = query.page().min(total.get().saturating_sub(1) / page_rows);
        let mut shown: Vec<String> =
            found.read().iter().skip((page * page_rows) as usize).take(page_rows as usize).cloned().collect();
        // An unfolded row stays in sight, whatever the search and the page.
        let unfolded = details.map(|details| details.of.get()).filter(|name| !shown.contains(name));
        shown.splice(..0, unfolded.filter(|name| rows.read().contains(name)));
        shown
    };
    let shown = Memo::new(move |_| shown());
    let heading = move |column: &Column| match column.key {
        Some(_) => sort_heading(query, column.title.to_owned(), column.class, None),
        None if column.class == "action" => view! { <th><span class="unseen">{column.title}</span></th> }.into_any(),
        None => view! { <th class=column.class>{column.title}</th> }.into_any(),
    };
    let row = move |name: String| {
        let cell = |column: &Column| {
            let (draw, name) = (column.cell.clone(), name.clone());
            let content = if column.is_fixed { draw(&name) } else { (move || draw(&name)).into_any() };
            view! { <td class=column.class>{content}</td> }
        };
        let cells = columns.read_value().iter().map(cell).collect_view();
        let (name, span) = (StoredValue::new(name), columns.read_value().len() + usize::from(chosen.is_some()));
        let under = details.map(|Details { of, view }| {
            let content = move || untrack(|| view.run(name.get_value()));
            view! {
                <Show when=move || *of.read() == *name.read_value()>
                    <tr class="details"><td colspan=span><div>{content()}</div></td></tr>
                </Show>
            }
        });
        let tick =
            chosen.map(|chosen| view! { <td class="choose" data-for="operator">{choose_one(chosen, name)}</td> });
        view! { <tr>{tick}{cells}</tr>{under} }
    };
    let is_long = move || rows.read().len() > SHORT_LIST || !query.get("search").is_empty();
    let has_controls = move || (objects.is_some() || chosen.is_some()) && !rows.read().is_empty();
    let by_trouble = || {
        [("yes", "In trouble"), ("no", "Without trouble")].map(|(value, label)| (value.into(), label.into())).to_vec()
    };
    let actions = chosen.zip(with_chosen).map(|(chosen, actions)| {
        view! {
            <fieldset class="chosen-actions" data-for="operator" aria-label="Chosen rows" disabled=move || chosen.read().is_empty()>
                <span class="soft" aria-live="polite">{move || count(chosen.read().len() as u64)}" chosen"</span>
                {actions.run(chosen)}
            </fieldset>
        }
    });
    let tick_all =
        move || chosen.map(|chosen| view! { <th class="choose" data-for="operator">{choose_all(chosen, found)}</th> });
    let nothing = move || move || empty(if rows.read().is_empty() { none } else { "Nothing matches the search." });
    view! {
        <div class="toolbar" hidden=move || !(is_long() || has_controls())>
            <Show when=is_long><Search query label=format!("Search {}", label.to_lowercase())/></Show>
            {objects.map(|_| view! { <Narrow query key="trouble" label="Trouble" all="All" choices=by_trouble/> })}
            {actions}
        </div>
        <Show when=move || !shown.read().is_empty() fallback=nothing>
            <Scroll label>
                <thead><tr>{tick_all()}{move || columns.read_value().iter().map(heading).collect_view()}</tr></thead>
                <tbody><For each=move || shown.get() key=String::clone children=row/></tbody>
            </Scroll>
        </Show>
        <Pager query total page_rows/>
    }
}

/// A row that the search hides is no longer chosen, so that nothing is done to what cannot be seen.
fn chosen_among(found: Memo<Vec<String>>) -> Chosen {
    let chosen = Chosen::default();
    Effect::new(move || {
        let found = found.read();
        let kept = BTreeSet::from_iter(found.iter().filter(|name| chosen.read_untracked().contains(*name)).cloned());
        if kept.len() != chosen.read_untracked().len() {
            chosen.set(kept);
        }
    });
    chosen
}

fn choose_one(chosen: Chosen, name: StoredValue<String>) -> impl IntoView {
    let toggle = move |event| match event_target_checked(&event) {
        true => _ = chosen.write().insert(name.get_value()),
        false => _ = chosen.write().remove(&*name.read_value()),
    };
    let (label, is_chosen) =
        (format!("Choose {}", name.get_value()), move || chosen.read().contains(&*name.read_value()));
    view! { <input type="checkbox" aria-label=label prop:checked=is_chosen on:change=toggle/> }
}

/// Chooses the rows of all pages.
fn choose_all(chosen: Chosen, found: Memo<Vec<String>>) -> impl IntoView {
    let toggle =
        move |event| chosen.set(found.read().iter().filter(|_| event_target_checked(&event)).cloned().collect());
    let are_all = move || chosen.read().len() == found.read().len();
    let are_some = move || !chosen.read().is_empty() && !are_all();
    view! { <input type="checkbox" aria-label="Choose all" prop:checked=are_all prop:indeterminate=are_some on:change=toggle/> }
}

/// The heading of a column, which orders the rows by it when pressed.
pub fn sort_heading(query: Query, title: String, class: &'static str, aside: Option<String>) -> AnyView {
    let (order, arrow) = match (query.get("sort") == title, query.descending()) {
        (false, _) => (None, ""),
        (true, false) => (Some("ascending"), "↑"),
        (true, true) => (Some("descending"), "↓"),
    };
    let (column, descending) = (title.clone(), if order == Some("ascending") { "true" } else { "" });
    let sort = move |_| query.set(&[("sort", &column), ("descending", descending), ("page", "")]);
    view! {
        <th class=class aria-sort=order>
            <button type="button" class="sort" title=aside on:click=sort>
                {title}<span aria-hidden="true">{arrow}</span>
            </button>
        </th>
    }
    .into_any()
}

#[component]
pub fn Search(query: Query, #[prop(into)] label: String) -> impl IntoView {
    let (input, typing) = (NodeRef::<Input>::new(), Delay::new());
    let search = Memo::new(move |_| query.get("search"));
    Effect::new(move || {
        let search = search.get();
        // While the user types, the box is ahead of the query.
        if let Some(input) = input.get().filter(|input| !input.matches(":focus").unwrap_or_default()) {
            input.set_value(&search);
        }
    });
    let typed = move |event| {
        let text = event_target_value(&event);
        typing.start(200, move || query.filter("search", &text));
    };
    // Inside an editor, Enter would save.
    let ignore_enter = |event: KeyboardEvent| {
        if event.key() == "Enter" {
            event.prevent_default();
        }
    };
    view! {
        <input
            type="search" node_ref=input aria-label=label.clone() placeholder=label on:input=typed
            on:keydown=ignore_enter
        />
    }
}

#[component]
pub fn Pager(query: Query, #[prop(into)] total: Signal<u64>, page_rows: u64) -> impl IntoView {
    let last = move || total.get().saturating_sub(1) / page_rows;
    let page = move || query.page().min(last());
    let range = move || {
        let (first, total) = (page() * page_rows, total.get());
        format!("{} to {} of {}", count(first + 1), count(total.min(first + page_rows)), count(total))
    };
    let turn = move |label: &'static str, to: fn(u64, u64) -> u64| {
        let target = move || to(page(), last()).min(last());
        view! {
            <button
                type="button"
                aria-disabled=move || (target() == query.page()).then_some("true")
                on:click=move |_| query.set(&[("page", &(target() + 1).to_string())])
            >{label}</button>
        }
    };
    view! {
        <Show when=move || last() != 0 || (query.page() != 0 && total.get() != 0)>
            <div class="pager">
                <span class="soft">{range}</span>
                {turn("First", |_, _| 0)}
                {turn("Previous", |page, _| page.saturating_sub(1))}
                {turn("Next", |page, _| page + 1)}
                {turn("Last", |_, last| last)}
            </div>
        </Show>
    }
}

/// A drop-down list that narrows what is listed.
#[component]
pub fn Narrow(
    query: Query,
    key: &'static str,
    label: &'static str,
    /// What the empty value is called.
    all: &'static str,
    /// Values and their labels.
    choices: impl Fn() -> Vec<(String, String)> + Send + Sync + 'static,
) -> impl IntoView {
    let choices = Memo::new(move |_| choices());
    let options = move || {
        let chosen = query.get(key);
        let mut choices = choices.get();
        choices.insert(0, (String::new(), all.to_owned()));
        options(choices, &chosen)
    };
    view! {
        <select aria-label=label on:change=move |event| query.filter(key, &event_target_value(&event))>
            {options}
        </select>
    }
}

/// The options of a `select`. A chosen value that is not among them is added, so that it shows.
pub fn options(mut choices: Vec<(String, String)>, chosen: &str) -> AnyView {
    if !choices.iter().any(|(value, _)| value == chosen) {
        choices.push((chosen.to_owned(), chosen.to_owned()));
    }
    let option = |(value, label): (String, String)| {
        let selected = value == chosen;
        view! { <option value=value selected=selected prop:selected=selected>{label}</option> }
    };
    choices.into_iter().map(option).collect_view().into_any()
}
