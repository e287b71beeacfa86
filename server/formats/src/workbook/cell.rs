//! Spells a cell as programs spell its value.

use calamine::{Data, ExcelDateTime};
use heddle_rows::Kind;

const DAY_MILLIS: f64 = 86_400_000.0;
/// Below this, a float holds every integer.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

/// What matters of a cell's number format.
#[derive(Clone, Copy, Default)]
pub(super) enum Style {
    #[default]
    Other,
    /// Letters in it are a unit, as in `0.00 kg`, and not parts of a date.
    Number,
    /// To so many digits, as codes are.
    Padded(usize),
}

impl Style {
    pub fn of(format: &str) -> Self {
        // Such as a colour.
        let bare = format.strip_prefix('[').and_then(|rest| rest.split_once(']')).map_or(format, |(_, rest)| rest);
        match bare.len() {
            digits @ 2..=30 if bare.bytes().all(|byte| byte == b'0') => Self::Padded(digits),
            _ if bare.starts_with(['0', '#', '?']) => Self::Number,
            _ => Self::Other,
        }
    }
}

/// With its kind, unless the rest of its column is to tell that.
pub(super) fn spell(data: Data, style: Style) -> (String, Option<Kind>) {
    match (data, style) {
        (Data::DateTime(moment), Style::Number) => spell(Data::Float(moment.as_f64()), style),
        (Data::DateTime(moment), _) => (spell_moment(moment), None),
        (Data::Float(number), Style::Padded(digits)) if number >= 0.0 && number.fract() == 0.0 => {
            (format!("{:0>digits$}", shown(number)), Some(Kind::Text))
        }
        // Its point is never one that groups, whatever the cells of text show.
        (Data::Float(number), _) => {
            let text = shown(number).to_string();
            let kind = text.contains('.').then_some(Kind::Decimal);
            (text, kind)
        }
        (Data::Bool(value), _) => (value.to_string(), Some(Kind::Boolean)),
        (Data::String(text), _) => (text, None),
        (other, _) => (other.to_string(), None),
    }
}

/// Excel shows 15 digits, so that 0.1 + 0.2 is 0.3.
fn shown(number: f64) -> f64 {
    if number.fract() == 0.0 && number.abs() < EXACT_INTEGERS {
        return number + 0.0;
    }
    format!("{number:.14e}").parse().unwrap_or(number)
}

fn spell_moment(moment: ExcelDateTime) -> String {
    /// 1 January 10000 in the usual count of days.
    const END_OF_DAYS: f64 = 2_958_466.0;
    let clock = |hours: u64, minutes: u64, seconds: u64, millis: u64| {
        let fraction = format!(".{millis:03}");
        format!("{hours:02}:{minutes:02}:{seconds:02}{}", fraction.trim_end_matches(['0', '.']))
    };
    let days = moment.as_f64();
    if moment.is_duration() || (0.0..1.0).contains(&days) {
        let millis = (days.abs() * DAY_MILLIS).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        return format!("{sign}{}", clock(millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60, millis % 1000));
    }
    if !(0.0..END_OF_DAYS).contains(&days) {
        return shown(days).to_string();
    }
    match moment.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, 0) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hours, minutes, seconds, millis) => {
            let time = clock(hours.into(), minutes.into(), seconds.into(), millis.into());
            format!("{year:04}-{month:02}-{day:02} {time}")
        }
    }
}
