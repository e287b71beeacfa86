//! What must hold of a run's rows before any of them is written.

use leptos::prelude::*;

use super::is_streaming;
use super::preview::Previewer;
use crate::components::Card;
use crate::form::{Editor, Entry, Insertable, Syntax, Text};

#[component]
pub fn Checks(editor: Editor, previewer: Previewer) -> impl IntoView {
    let (expect, is_streaming) = (editor.draft.inside("expect"), is_streaming(editor));
    let replaces = move || {
        let config = editor.outcome.read();
        config.pipelines.get(&*editor.name.read()).is_none_or(|pipeline| config.replaces(pipeline))
    };
    let columns = previewer.columns_before(usize::MAX);
    view! {
        <Show when=move || !is_streaming.get() || !editor.draft.get("expect").is_null()>
            <Card title="Checks" aside="if one fails, nothing is written">
                <div class="fields">
                    <Text at=expect.at("min_rows", "Min Rows") entry=Entry::Number placeholder="0"/>
                    <Show when=move || replaces() || !expect.get("max_shrink").is_null()>
                        <Text
                            at=expect.at("max_shrink", "Max Shrink") entry=Entry::Decimal placeholder="Any"
                            hint="Per cent of the rows that it replaces."
                        />
                    </Show>
                </div>
                <Insertable columns syntax=Syntax::List>
                    <Text at=expect.at("not_null", "Not Null") entry=Entry::Words code=true hint="Each of these columns has a value in every row."/>
                </Insertable>
                <Insertable columns syntax=Syntax::List>
                    <Text at=expect.at("unique", "Unique") entry=Entry::Words code=true hint="No two rows agree in all of these columns."/>
                </Insertable>
            </Card>
        </Show>
    }
}
