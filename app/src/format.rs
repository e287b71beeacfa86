//! Numbers, lengths of time and instants as people read them. Instants are in the browser's time zone.

use heddle_model::{ElementType, Span, Time};
pub use heddle_model::{count, counted};
use js_sys::{Array, Date, Function, JSON, Reflect};
use wasm_bindgen::{JsCast, JsValue};

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// A measurement, with as many decimals as its size calls for.
pub fn measure(value: f64) -> String {
    let size = value.abs();
    if size >= 1e15 || (size > 0.0 && size < 1e-4) {
        format!("{value:.2e}")
    } else if size >= 1000.0 {
        format!("{}{}", if value < 0.0 { "-" } else { "" }, count(size.round() as u64))
    } else {
        let decimals = if size >= 1.0 { 2 } else { 5 };
        format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}

/// So many a second: `0.25`, `7.9`, `1,204`
pub fn rate(per_second: f64) -> String {
    let steps = if per_second >= 10.0 {
        1.0
    } else if per_second >= 1.0 {
        10.0
    } else {
        100.0
    };
    measure((per_second * steps).round() / steps)
}

/// `250 ms`, `4.2 s`, `1 min 5 s`
pub fn length(span: Span) -> String {
    match span.0 {
        millis @ ..1_000 => format!("{millis} ms"),
        ..9_950 => format!("{:.1} s", span.seconds()).replace(".0", ""),
        _ => rough_length(span),
    }
}

/// In whole seconds at best, and never zero: for what is guessed or ticks.
pub fn rough_length(span: Span) -> String {
    let seconds = (span.0.saturating_add(500) / 1000).max(1);
    let two_units = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large} {large_unit}"),
        _ => format!("{large} {large_unit} {small} {small_unit}"),
    };
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3_600 => two_units(seconds / 60, "min", seconds % 60, "s"),
        3_600..86_400 => two_units(seconds / 3_600, "h", seconds / 60 % 60, "min"),
        _ => two_units(seconds / 86_400, "d", seconds / 3_600 % 24, "h"),
    }
}

/// `2:31`, `1:02:31`
pub fn stopwatch(span: Span) -> String {
    match span.0.saturating_add(500) / 1000 {
        seconds @ ..3_600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => format!("{}:{:02}:{:02}", seconds / 3_600, seconds / 60 % 60, seconds % 60),
    }
}

/// `5 min ago`, `in 2 h`
pub fn relative(time: Time, now: Time) -> String {
    let distance = (time - now).max(now - time);
    let unit = [Span::DAY, Span::HOUR, Span::MINUTE].into_iter().find(|unit| distance.0 >= 2 * unit.0);
    let rounded = rough_length(unit.map_or(distance, |unit| Span((distance.0 + unit.0 / 2) / unit.0 * unit.0)));
    match (distance < Span::SECOND, time > now) {
        (true, _) => "now".to_owned(),
        (false, true) => format!("in {rounded}"),
        (false, false) => format!("{rounded} ago"),
    }
}

fn date(time: Time) -> Date {
    Date::new(&JsValue::from_f64(time.0 as f64))
}

/// `02:00:07`
pub fn time_of_day(time: Time) -> String {
    let date = date(time);
    format!("{:02}:{:02}:{:02}", date.get_hours(), date.get_minutes(), date.get_seconds())
}

/// `25 Dec 2026`
pub fn day(time: Time) -> String {
    let date = date(time);
    format!("{} {} {}", date.get_date(), MONTHS[date.get_month() as usize % 12], date.get_full_year())
}

/// The time of day, after the day unless that is today.
pub fn instant(time: Time) -> String {
    let today = day(Time(Date::now() as i64));
    if day(time) == today { time_of_day(time) } else { format!("{} {}", day(time), time_of_day(time)) }
}

/// `Sat 26 Dec 02:00` in a named time zone, or in the browser's own if it does not know that one.
pub fn in_zone(time: Time, zone: &str) -> String {
    let mut options = serde_json::json!({
        "timeZone": zone, "weekday": "short", "day": "numeric", "month": "short",
        "hour": "2-digit", "minute": "2-digit",
    });
    if time.0 % 60_000 != 0 {
        options["second"] = "2-digit".into();
    }
    // Called by reflection, since it throws on an unknown zone.
    let write = || {
        let date = date(time);
        let method: Function = Reflect::get(&date, &"toLocaleString".into()).ok()?.dyn_into().ok()?;
        method.call2(&date, &"en-GB".into(), &JSON::parse(&options.to_string()).ok()?).ok()?.as_string()
    };
    write().map_or_else(|| instant(time), |text| text.replace(',', ""))
}

/// The names of the time zones that the browser knows.
pub fn time_zones() -> Vec<String> {
    let list = || {
        let intl = Reflect::get(&js_sys::global(), &"Intl".into()).ok()?;
        let method: Function = Reflect::get(&intl, &"supportedValuesOf".into()).ok()?.dyn_into().ok()?;
        method.call1(&intl, &"timeZone".into()).ok()?.dyn_into::<Array>().ok()
    };
    list().map(|zones| zones.iter().filter_map(|zone| zone.as_string()).collect()).unwrap_or_default()
}

pub fn threads(threads: heddle_model::Threads) -> String {
    threads.fixed().map_or_else(|| threads.to_string(), count)
}

pub fn bytes(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} kB", bytes.div_ceil(1_000)),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

/// Text that begins with what must be a name, such as `a.csv` or `sales_db`, stays as it is.
pub fn capitalised(text: &str) -> String {
    let first_word = text.split(' ').next().unwrap_or_default().trim_end_matches([',', '.']);
    if !first_word.chars().all(|c| c.is_alphabetic() || c == '\'') {
        return text.to_owned();
    }
    let mut letters = text.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}

pub fn pipeline_type(pipeline: &heddle_model::Pipeline) -> String {
    if pipeline.task.is_some() { "Task".to_owned() } else { element_type(pipeline.element) }
}

pub fn element_type(element: ElementType) -> String {
    capitalised(element.name())
}
