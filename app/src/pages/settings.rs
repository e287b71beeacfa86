//! The server's settings.

use heddle_model::{CHUNK_SIZE, Kind, WAREHOUSE};
use leptos::prelude::*;
use serde_json::json;

use super::gateways::PoolSettings;
use super::sources::sql_sources;
use crate::components::Card;
use crate::form::{Editor, EditorFrame, Entry, Select, Text};
use crate::live::Live;

#[component]
pub fn SettingsPage() -> impl IntoView {
    let live = Live::get();
    Editor::open(Kind::Settings, String::new(), json!({}), |_, _| ()).map(|editor| {
        let draft = editor.draft;
        let per_trigger_hint = Signal::derive(move || match draft.text("warehouse").as_str() {
            "" | WAREHOUSE => "How many elements of one run may query it at once. Blank means 1.".to_owned(),
            source => format!("Not in use: the setting of `{source}` applies instead."),
        });
        view! {
            <EditorFrame editor>
                <div class="columns halves">
                    <div class="stack">
                        <PoolSettings editor/>
                        <Card title="Warehouse">
                            <Select
                                at=draft.at("warehouse", "Collect Into") blank="The embedded SQLite file" default=WAREHOUSE
                                choices=move || sql_sources(live)
                                hint="Choose a SQL source to let BI tools reach the data. \
                                      What is collected already is not moved."
                            />
                            <Text
                                at=draft.at("warehouse_threads_per_trigger", "Threads per Trigger execution")
                                entry=Entry::NumberOrWord placeholder="1" hint=per_trigger_hint
                            />
                        </Card>
                    </div>
                    <div class="stack">
                        <Card title="Pipelines">
                            <Text
                                at=draft.at("row_threads", "Row Threads") entry=Entry::NumberOrWord placeholder="1"
                                hint="For each pipeline that has no number of its own and is not ordered. \
                                      Blank means 1, and `auto` finds the number."
                            />
                        </Card>
                        <Card title="Edge Data Collectors">
                            <Text
                                at=draft.at("collector_timeout", "Collector Timeout") placeholder="30s"
                                hint="A collector that is silent for so long is offline, and its failover jobs move."
                            />
                            <Text
                                at=draft.at("queue_age_limit", "Queue Age Limit") placeholder="10m"
                                hint="Queued jobs are drawn at random, but one that has waited longer goes first. \
                                      `off` leaves it all to chance."
                            />
                        </Card>
                        <Card title="Topology">
                            <Text
                                at=draft.at(CHUNK_SIZE, "Chunk Size") entry=Entry::Number placeholder="20,000"
                                hint="`enrichment.model.changes.chunk.size`: how many CIs and relationships an \
                                      enrichment puts into one bulk. Blank means 20,000, which is also the most."
                            />
                        </Card>
                        <Card title="History">
                            <Text
                                at=draft.at("keep_runs", "Runs to Keep") entry=Entry::Number placeholder="1,000"
                                hint="Ended runs of each trigger and of each pipeline. Blank means 1,000."
                            />
                            <Text
                                at=draft.at("keep_days", "Days to Keep") entry=Entry::Number placeholder="400"
                                hint="Older runs and entries of the audit log are deleted. Blank means 400."
                            />
                        </Card>
                    </div>
                </div>
            </EditorFrame>
        }
    })
}
