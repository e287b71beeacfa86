//! A lane for each thread, with what it did and, faded, what the forecast expects of it.

use std::collections::BTreeMap;

use heddle_model::{Element, ElementStatus, ElementType, Run, Span, Time};
use leptos::prelude::*;

use super::followed::Followed;
use crate::components::{colour, empty};
use crate::format;
use crate::timing::every;

const MAX_LANES: usize = 64;
/// With more lanes than this they are drawn thin, without names.
const ROOMY_LANES: usize = 16;
/// In percent of the width. Neighbors that are narrower are drawn as one.
const THINNEST_BAR: f64 = 0.6;
/// The browser lays out every bar anew as time passes, so thin ones are drawn as about so many at most.
const MOST_BANDS: usize = 150;
/// In percent of the width: a label is left out when another mark is nearer than this.
const LABEL_ROOM: f64 = 12.0;

#[derive(Clone, Copy, PartialEq)]
enum Look {
    Done,
    Running,
    Failed,
    Stopped,
    Expected,
}

struct Bar<'a> {
    name: &'a str,
    source: &'a str,
    element: ElementType,
    start: Time,
    end: Time,
    look: Look,
    /// It is the expected rest of a running element.
    continues: bool,
    /// How many more bars it stands for.
    merged: u32,
}

#[derive(Clone, Copy)]
struct Axis {
    start: Time,
    length: Span,
}

impl Axis {
    fn percent(self, time: Time) -> f64 {
        100.0 * (time - self.start).0 as f64 / self.length.0 as f64
    }

    fn left(self, time: Time) -> String {
        format!("left: {:.3}%", self.percent(time))
    }

    /// A round distance that gives at most six marks.
    fn step(self) -> Span {
        let round = [1, 2, 5, 10, 20, 50, 100, 200, 500].into_iter();
        let seconds = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1_800].into_iter().map(|seconds| seconds * 1_000);
        let step = round.chain(seconds).find(|step| self.length.0 / step < 6);
        Span(step.unwrap_or(self.length.0.div_ceil(5 * Span::HOUR.0) * Span::HOUR.0))
    }
}

#[component]
pub fn Timeline(followed: Followed) -> impl IntoView {
    let tick = Trigger::new();
    every(200, move || tick.notify());
    // Only what is drawn, so that rows being counted do not redraw the lanes.
    let outline = Memo::new(move |_| {
        let run = followed.run.read();
        let sources: Vec<String> = run.limits.sources.iter().map(|plan| plan.source.clone()).collect();
        (run.created_at, run.ended_at, sources, run.elements.total <= 500)
    });
    move || {
        let (start, ended_at, sources, is_small) = outline.get();
        if ended_at.is_none() && is_small {
            tick.track();
        }
        let now = ended_at.unwrap_or_else(|| followed.live.now());
        let forecast = followed.forecast.read();
        followed.elements(|elements| {
            let mut lanes = recorded(elements, now);
            for bar in forecast.iter().flat_map(|(_, forecast)| &forecast.bars).filter(|bar| bar.end > now) {
                let continues = elements.get(&bar.name).is_some_and(|element| element.status == ElementStatus::Running);
                let (name, source, element, start) = (&bar.name, &bar.source, bar.element, bar.start.max(now));
                let expected =
                    Bar { name, source, element, start, end: bar.end, look: Look::Expected, continues, merged: 0 };
                lanes.entry(bar.lane).or_default().push(expected);
            }
            let Some(end) = lanes.values().flatten().map(|bar| bar.end.max(now)).max() else {
                return empty(if ended_at.is_some() { "No element started." } else { "No element has started yet." });
            };
            // Without a forecast the present would sit on the very edge.
            let margin = if ended_at.is_none() && end <= now { (now - start).0 / 8 } else { 0 };
            let axis = Axis { start, length: Span((end - start).0.saturating_add(margin).max(1)) };
            draw(lanes, axis, ended_at.is_none().then_some(now), &sources, &followed.run.read_untracked())
        })
    }
}

fn recorded(elements: &BTreeMap<String, Element>, now: Time) -> BTreeMap<u32, Vec<Bar<'_>>> {
    let mut lanes: BTreeMap<u32, Vec<Bar>> = BTreeMap::new();
    for element in elements.values() {
        for (at, attempt) in element.attempts.iter().enumerate() {
            let was_cancelled = element.status == ElementStatus::Cancelled && at + 1 == element.attempts.len();
            let look = match attempt.ended_at {
                None => Look::Running,
                Some(_) if attempt.interrupted || was_cancelled => Look::Stopped,
                Some(_) if attempt.error.is_some() => Look::Failed,
                Some(_) => Look::Done,
            };
            lanes.entry(attempt.lane).or_default().push(Bar {
                name: &element.name,
                source: &element.source,
                element: element.element,
                start: attempt.started_at,
                end: attempt.ended_at.unwrap_or(now),
                look,
                continues: false,
                merged: 0,
            });
        }
    }
    lanes
}

/// Joins thin bars into bands of up to `widest` percent, but not across a pause that can be seen.
fn merge_thin(mut bars: Vec<Bar<'_>>, axis: Axis, widest: f64) -> Vec<Bar<'_>> {
    let width = |from, to| axis.percent(to) - axis.percent(from);
    bars.sort_by_key(|bar| bar.start);
    bars.dedup_by(|next, kept| {
        let merges = next.look == kept.look
            && (kept.merged != 0 || width(kept.start, kept.end) < THINNEST_BAR)
            && width(kept.end, next.end) < THINNEST_BAR
            && width(kept.start, next.end) < widest;
        if merges {
            (kept.end, kept.merged) = (next.end, kept.merged + 1);
        }
        merges
    });
    bars
}

fn draw(lanes: BTreeMap<u32, Vec<Bar<'_>>>, axis: Axis, now: Option<Time>, sources: &[String], run: &Run) -> AnyView {
    let lane_count = lanes.len();
    let stages = stages(&lanes, axis);
    let is_crowded = lanes.values().map(Vec::len).sum::<usize>() > 4 * MOST_BANDS;
    let widest = if is_crowded { 100.0 * lane_count as f64 / MOST_BANDS as f64 } else { THINNEST_BAR };
    let lane = |(lane, bars): (u32, Vec<Bar>)| {
        let bars = merge_thin(bars, axis, widest).iter().map(|bar| draw_bar(bar, axis, sources)).collect_view();
        view! { <div class="lane"><span class="lane-name">"Thread "{lane.saturating_add(1)}</span>{bars}</div> }
    };
    let lanes = lanes.into_iter().take(MAX_LANES).map(lane).collect_view();
    let step = axis.step();
    let marks = (0..=axis.length.0 / step.0).map(|nth| Span(nth * step.0));
    let is_clear =
        |mark: &Span| now.is_none_or(|now| (axis.percent(now) - axis.percent(axis.start + *mark)).abs() > LABEL_ROOM);
    let marks = marks.filter(is_clear).map(|mark| {
        let label = if step < Span::SECOND { format!("{} s", mark.seconds()) } else { format::stopwatch(mark) };
        view! { <span class="mark" style=axis.left(axis.start + mark)>{label}</span> }
    });
    let marks = marks.collect_view();
    let present =
        now.map(|now| view! { <span class="present" style=axis.left(now)><span class="mark">"now"</span></span> });
    let label = format!(
        "{} on {}. The list of elements has the details.",
        format::counted(run.elements.total, "element"),
        format::counted(lane_count as u64, "thread"),
    );
    let left_out = (lane_count > MAX_LANES)
        .then(|| view! { <p class="soft">"The first "{MAX_LANES}" of "{lane_count}" threads."</p> });
    view! {
        <div class="timeline" class:dense={lane_count > ROOMY_LANES} role="img" aria-label=label>
            {stages}{lanes}{marks}{present}
        </div>
        {left_out}
    }
    .into_any()
}

/// A line where each group of elements begins, named where there is room.
fn stages(lanes: &BTreeMap<u32, Vec<Bar<'_>>>, axis: Axis) -> AnyView {
    let first_start =
        |element| lanes.values().flatten().filter(|bar| bar.element == element).map(|bar| bar.start).min();
    let mut starts: Vec<(Time, ElementType)> =
        ElementType::ALL.into_iter().filter_map(|element| Some((first_start(element)?, element))).collect();
    starts.sort();
    let stage = |(at, (start, element)): (usize, &(Time, ElementType))| {
        let end = starts.get(at + 1).map_or(100.0, |(next, _)| axis.percent(*next));
        let width = end - axis.percent(*start);
        let name = (width > 5.0).then(|| format!("{}s", format::element_type(*element)));
        view! { <span class="stage" style=format!("{}; width: {width:.3}%", axis.left(*start))>{name}</span> }
    };
    starts.iter().enumerate().map(stage).collect_view().into_any()
}

fn draw_bar(bar: &Bar<'_>, axis: Axis, sources: &[String]) -> AnyView {
    let (look, mark, outcome) = match bar.look {
        Look::Done => ("", "", ""),
        Look::Running => ("running", "", " so far"),
        Look::Failed => ("failed", "✕ ", ", failed"),
        Look::Stopped => ("stopped", "■ ", ", stopped"),
        Look::Expected => ("expected", "", ", expected"),
    };
    let nth = sources.iter().position(|source| source == bar.source).unwrap_or_default();
    let width = axis.percent(bar.end) - axis.percent(bar.start);
    let others = if bar.merged == 0 { String::new() } else { format!(" and {} more", bar.merged) };
    let tooltip = format!("{} from {}{others}: {}{outcome}", bar.name, bar.source, format::length(bar.end - bar.start));
    let name = (!bar.continues && width > 4.5).then(|| match bar.merged {
        0 => format!("{mark}{}", bar.name),
        more => format!("{mark}{}", format::counted(more + 1, "element")),
    });
    view! {
        <span
            class=format!("bar {} {look}{}", colour(nth), if bar.continues { " continues" } else { "" })
            style=format!("{}; width: {width:.3}%", axis.left(bar.start)) title=tooltip
        >{name}</span>
    }
    .into_any()
}
