//! Numbers as text. None passes through a float unless it comes out the same.

use std::borrow::Cow;
use std::fmt::{LowerExp, Write};
use std::str::FromStr;

use crate::Kind;

const GROUP_MARKS: [char; 7] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’'];
/// So many digits always survive a 64-bit float.
const SAFE_DIGITS: usize = 15;
/// With more zeros than this, a number is easier to read with its exponent.
const MAX_SHOWN_ZEROS: i64 = 30;

fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && digits(text) == text.len()
}

/// The kind of a number that is written as programs write it. `007`, `+1` and `1E5` are codes as often as numbers.
#[inline]
pub fn plain_kind(text: &str) -> Option<Kind> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let whole = digits(unsigned);
    if whole == 0 || (whole > 1 && unsigned.starts_with('0')) {
        return None;
    }
    if whole == unsigned.len() {
        let fits = text != "-0" && (whole < 19 || text.parse::<i64>().is_ok());
        return Some(if fits { Kind::Integer } else { Kind::Decimal });
    }
    let (rest, has_fraction) = match unsigned[whole..].strip_prefix('.') {
        Some(fraction) if digits(fraction) > 0 => (&fraction[digits(fraction)..], true),
        Some(_) => return None,
        None => (&unsigned[whole..], false),
    };
    let is_exponent = |exponent: &str| match exponent.strip_prefix(['+', '-']) {
        Some(size) => is_digits(size) && size.len() <= 3,
        None => has_fraction && is_digits(exponent) && exponent.len() <= 3,
    };
    (rest.is_empty() || rest.strip_prefix(['e', 'E']).is_some_and(is_exponent)).then_some(Kind::Decimal)
}

pub fn is_finite(text: &str) -> bool {
    !matches!(text, "NaN" | "Infinity" | "-Infinity")
}

pub fn has_leading_zero(text: &str) -> bool {
    let unsigned = text.trim_start_matches(['-', '+']);
    unsigned.starts_with('0') && digits(unsigned) > 1
}

/// Reads a number that has the given decimal mark and perhaps grouped digits, and spells it plainly.
pub fn read(text: &str, mark: char) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).map_or((unsigned, None), |(m, e)| (m, Some(e)));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    if !(is_digits(fraction) || fraction.is_empty() && !whole.is_empty()) || !is_grouped_well(whole) {
        return None;
    }
    let mut plain = String::from(if text.starts_with(['-', '−']) { "-" } else { "" });
    plain.extend(whole.trim_start_matches('0').chars().filter(char::is_ascii_digit));
    if matches!(plain.as_str(), "" | "-") {
        plain.push('0');
    }
    if !fraction.is_empty() {
        plain.extend([".", fraction]);
    }
    if let Some(exponent) = exponent {
        write!(plain, "e{:+}", exponent.parse::<i16>().ok()?).ok()?;
    }
    Some(plain)
}

/// Groups of three, or of two before the last as in India, with one kind of mark between them.
fn is_grouped_well(whole: &str) -> bool {
    let Some(mark) = whole.chars().find(|c| !c.is_ascii_digit()) else { return true };
    let groups: Vec<&str> = whole.split(mark).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let all_of = |size| middle.iter().all(|group| group.len() == size);
    GROUP_MARKS.contains(&mark)
        && groups.iter().all(|group| is_digits(group))
        && (first.len() <= 3 && !first.starts_with('0') && last.len() == 3)
        && (all_of(3) || all_of(2) && first.len() <= 2 && mark == ',')
}

/// A finite number as its significant digits times a power of ten. Equal numbers have equal ones.
#[derive(Debug, PartialEq)]
struct Significant {
    negative: bool,
    digits: String,
    exponent: i64,
}

impl Significant {
    fn of(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = Some([whole, fraction].concat()).filter(|all| is_digits(all))?;
        let kept = all.trim_end_matches('0');
        let exponent =
            i64::from(exponent.parse::<i32>().ok()?) + (all.len() - kept.len()) as i64 - fraction.len() as i64;
        Some(match kept.trim_start_matches('0') {
            "" => Self { negative: false, digits: String::new(), exponent: 0 },
            digits => Self { negative: mantissa.starts_with('-'), digits: digits.to_owned(), exponent },
        })
    }
}

/// `12.0` and `1.2e1` are 12; `12.5` is no integer.
pub fn to_integer(text: &str) -> Option<i64> {
    let number = Significant::of(text)?;
    let digits: i128 = if number.digits.is_empty() { 0 } else { number.digits.parse().ok()? };
    let size = digits.checked_mul(10i128.checked_pow(number.exponent.try_into().ok()?)?)?;
    (if number.negative { -size } else { size }).try_into().ok()
}

/// How many decimal places a number needs. Negative for one that ends in zeros.
pub fn scale(text: &str) -> Option<i64> {
    Significant::of(text).filter(|number| !number.digits.is_empty()).map(|number| -number.exponent)
}

/// As people write it: `1e-5` is `0.00001`. Only for showing, since keys and cursors depend on the usual spelling.
pub fn without_exponent(text: &str) -> Cow<'_, str> {
    let number = Some(text).filter(|text| text.contains(['e', 'E'])).and_then(Significant::of);
    let Some(Significant { negative, digits, exponent }) = number else { return text.into() };
    let (sign, whole) = (if negative { "-" } else { "" }, digits.len() as i64 + exponent);
    let zeros = |count: i64| "0".repeat(count as usize);
    match exponent {
        _ if digits.is_empty() => "0".into(),
        _ if exponent.max(-whole) > MAX_SHOWN_ZEROS => text.into(),
        0.. => format!("{sign}{digits}{}", zeros(exponent)).into(),
        _ if whole <= 0 => format!("{sign}0.{}{digits}", zeros(-whole)).into(),
        _ => format!("{sign}{}.{}", &digits[..whole as usize], &digits[whole as usize..]).into(),
    }
}

/// Bytes that sort as the numbers do, however many digits those have. What is no number comes last.
pub fn sort_key(text: &str) -> Vec<u8> {
    let Some(Significant { negative, digits, exponent }) = Significant::of(text) else {
        return vec![if text == "-Infinity" { 0 } else { 4 }, u8::from(text != "Infinity")];
    };
    let size = ((digits.len() as i64 + exponent) ^ i64::MIN).to_be_bytes();
    // The 0 at the end keeps -1 after -1.5, of which it would be a prefix.
    let magnitude = size.into_iter().chain(digits.bytes()).chain([0]);
    match negative {
        _ if digits.is_empty() => vec![2],
        true => [1].into_iter().chain(magnitude.map(|byte| !byte)).collect(),
        false => [3].into_iter().chain(magnitude).collect(),
    }
}

/// The float that prints as the same number, if there is one.
pub fn exact_float<F: FromStr + LowerExp>(text: &str) -> Option<F> {
    let float: F = text.parse().ok()?;
    let is_short = size_of::<F>() == size_of::<f64>() && text.len() <= SAFE_DIGITS && !text.contains(['e', 'E']);
    let prints_the_same = || Significant::of(text).is_some_and(|n| Some(n) == Significant::of(&format!("{float:e}")));
    (is_short || !is_finite(text) || prints_the_same()).then_some(float)
}

pub fn write_float(value: f64, out: &mut String) {
    match value {
        f64::INFINITY => out.push_str("Infinity"),
        f64::NEG_INFINITY => out.push_str("-Infinity"),
        _ => _ = write!(out, "{value:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_not_numbers() {
        for code in ["00501", "+49", "1E5", "1.", ".5", "1.2.3", "1,5", "-", "", "12ab", "1e-99999"] {
            assert_eq!(plain_kind(code), None, "{code}");
        }
        assert_eq!(plain_kind("-9223372036854775808"), Some(Kind::Integer));
        for decimal in ["9223372036854775808", "0.50", "1e-05", "1.5E3"] {
            assert_eq!(plain_kind(decimal), Some(Kind::Decimal), "{decimal}");
        }
    }

    #[test]
    fn each_mark_gives_its_own_reading() {
        for (text, with_point, with_comma) in [
            ("1,234", Some("1234"), Some("1.234")),
            ("0,234", None, Some("0.234")),
            ("1.234,5", None, Some("1234.5")),
            ("−1 234.50", Some("-1234.50"), None),
            ("12,34,567", Some("1234567"), None),
            ("1,23,4", None, None),
            (".", None, None),
        ] {
            assert_eq!((read(text, '.').as_deref(), read(text, ',').as_deref()), (with_point, with_comma), "{text}");
        }
    }

    #[test]
    fn numbers_are_shown_plainly_and_sort_by_their_size() {
        let shown = ["1e-5", "-1.25e1", "1.5e16", "0e0", "1e300", "0.50"].map(without_exponent);
        assert_eq!(shown, ["0.00001", "-12.5", "15000000000000000", "0", "1e300", "0.50"]);
        let rising = ["-Infinity", "-10", "-1.5", "-1", "-1e-5", "0", "0.09", "1", "1.5", "1e1", "Infinity", "NaN"];
        assert!(rising.map(sort_key).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn only_exact_conversions_succeed() {
        assert_eq!([to_integer("1.20e1"), to_integer("12.5"), to_integer("1e19")], [Some(12), None, None]);
        assert_eq!(exact_float("0.30000000000000004"), Some(0.1 + 0.2));
        for inexact in ["9007199254740993", "0.1000000000000000055", "1e999", "1e-999"] {
            assert_eq!(exact_float::<f64>(inexact), None, "{inexact}");
        }
        assert_eq!([exact_float::<f32>("0.1"), exact_float::<f32>("16777217")], [Some(0.1), None]);
    }
}
