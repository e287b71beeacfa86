//! Shows a run as it goes: bars on a terminal, and a line for each element that ends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use heddle_model::{Element, ElementStatus, Run};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{counted, note};

/// More would not fit on a screen.
const MAX_BARS: usize = 16;
const TICK: Duration = Duration::from_millis(120);

pub struct Progress {
    bars: MultiProgress,
    overall: ProgressBar,
    waiting: ProgressBar,
    running: BTreeMap<String, ProgressBar>,
    reported: BTreeSet<String>,
}

fn styled(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style.progress_chars("━╸─"))
}

impl Progress {
    pub fn new() -> Self {
        let bars = MultiProgress::new();
        let overall = bars.add(styled("{prefix:.bold} {bar:24.blue/dim} {pos}/{len} {wide_msg}"));
        let waiting = bars.add(styled("{wide_msg:.dim}"));
        Self { bars, overall, waiting, running: BTreeMap::new(), reported: BTreeSet::new() }
    }

    /// One that waits for its first start has neither a bar nor a line.
    pub fn shows(element: &Element) -> bool {
        !element.attempts.is_empty() || element.status.has_ended()
    }

    /// `elements` must have at least those that changed since the last call.
    pub fn show(&mut self, run: &Run, elements: Vec<Element>) {
        for element in elements {
            if element.status == ElementStatus::Running {
                self.show_running(&element);
            } else if let Some(bar) = self.running.remove(&element.name) {
                bar.finish_and_clear();
                self.bars.remove(&bar);
            }
            if element.status.has_ended() && self.reported.insert(element.name.clone()) {
                self.bars.suspend(|| note(ending(&element, run.verifies())));
            }
        }
        self.overall.set_prefix(format!("{} #{}", run.name(), run.id));
        self.overall.set_length(run.elements.total.into());
        self.overall.set_position(run.elements.ended().into());
        self.overall.set_message(format!("{}, {}", threads(run), counted(run.rows_read, "row")));
        let longest = run.waiting.iter().max_by_key(|queue| queue.elements);
        self.waiting.set_message(
            longest.map(|queue| format!("  {} waiting: {}", queue.elements, queue.waiting.message)).unwrap_or_default(),
        );
    }

    fn show_running(&mut self, element: &Element) {
        if !self.running.contains_key(&element.name) && self.running.len() < MAX_BARS && !self.bars.is_hidden() {
            let bar = self
                .bars
                .insert_before(&self.waiting, styled("  {spinner:.blue} {prefix:32!} {elapsed:>4} {wide_msg}"));
            bar.set_prefix(element.name.clone());
            bar.enable_steady_tick(TICK);
            self.running.insert(element.name.clone(), bar);
        }
        if let Some(bar) = self.running.get(&element.name) {
            let of = element
                .rows_expected
                .map(|expected| format!(" of {}", indicatif::HumanCount(expected)))
                .unwrap_or_default();
            bar.set_message(match element.rows_done {
                0 => format!("{} from {}", counted(element.rows_read, "row"), element.source),
                done => format!("{}{of} done, {} busy", counted(done, "row"), counted(element.busy_threads, "thread")),
            });
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.running.values().chain([&self.overall, &self.waiting]).for_each(ProgressBar::finish_and_clear);
    }
}

fn ending(element: &Element, verifies: bool) -> String {
    let (name, error) = (&element.name, element.error.as_deref().unwrap_or_default());
    let seconds = element.attempts.last().and_then(|attempt| attempt.length()).unwrap_or_default().seconds();
    let line = match element.status {
        // Each of its tables has had its line.
        _ if element.tables.is_some() => String::new(),
        ElementStatus::Succeeded if verifies => {
            format!("same      {name}: {} in {seconds:.2} s", counted(element.rows_read, "row"))
        }
        ElementStatus::Failed if verifies && element.rows_failed > 0 => format!("differs   {name}"),
        ElementStatus::Succeeded => {
            format!("ok        {name}: {} in {seconds:.2} s", counted(element.rows_written, "row"))
        }
        ElementStatus::Failed => format!("failed    {name}: {error}"),
        ElementStatus::Skipped => format!("skipped   {name}: {error}"),
        _ => format!("cancelled {name}"),
    };
    let text = element.warnings.iter().fold(line, |text, warning| format!("{text}\nwarning   {name}: {warning}"));
    printable(text.trim_start())
}

/// Blanks out control characters, so that text from a source cannot send escape sequences to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

pub fn threads(run: &Run) -> String {
    let standby = if run.limits.standby > 0 { format!(" ({} on standby)", run.limits.standby) } else { String::new() };
    format!("{} of {}{standby}", run.active_threads, counted(run.limits.total, "thread"))
}

pub fn summary(run: &Run) -> String {
    let (name, id, status, counts) = (run.name(), run.id, run.status.name(), run.elements);
    if !run.status.has_ended() {
        return format!("{name} #{id} is {status}");
    }
    let failed = if run.rows_failed > 0 {
        format!(", {} failed", indicatif::HumanCount(run.rows_failed))
    } else {
        String::new()
    };
    let changes = run.changes.map_or(String::new(), |changes| {
        let [applied, failed] = [changes.applied, changes.failed].map(indicatif::HumanCount);
        format!("; {} sent to DataIn, {applied} applied, {failed} failed", counted(changes.sent, "change"))
    });
    let (rows, verb) = if run.verifies() { (run.rows_read, "compared") } else { (run.rows_written, "written") };
    let (elements, rows) = (counted(counts.total, "element"), counted(rows, "row"));
    format!(
        "{name} #{id} {status} in {:.2} s: {} of {elements} succeeded, {rows} {verb}{failed}{changes}",
        run.seconds, counts.succeeded
    )
}
