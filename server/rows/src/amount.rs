//! Numbers as reports write them: with a currency or a percent sign, or in brackets for a minus.

use crate::number;

const SYMBOLS: [&str; 18] =
    ["US$", "CA$", "AU$", "NZ$", "HK$", "R$", "A$", "C$", "$", "€", "£", "¥", "₹", "₩", "₽", "₺", "₪", "%"];
/// A space sets these apart, since `EUR100` may well be a code.
const WORDS: [&str; 19] = [
    "USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD", "NZD", "SEK", "NOK", "DKK", "PLN", "CZK", "BRL",
    "kr", "zł", "Kč",
];
const MAX_BYTES: usize = 64;

/// The bytes of a symbol, filled up with zeros.
pub type Unit = [u8; 4];
/// Of a number that only has brackets.
pub const NO_UNIT: Unit = [0; 4];
pub const PERCENT: Unit = *b"%\0\0\0";

#[derive(Debug, PartialEq)]
pub struct Amount {
    pub unit: Unit,
    /// With its sign, and its marks as they were.
    pub number: String,
}

/// Accounting programs write `7.75-`. Without decimals that may be a code, or an open range.
fn before_minus(text: &str) -> Option<&str> {
    text.strip_suffix('-').filter(|rest| rest.contains(['.', ',']))
}

/// Takes one sign off, and says whether it was a minus.
fn unsigned(text: &str) -> (Option<bool>, &str) {
    let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(before_minus(text));
    match (bracketed.or(text.strip_prefix(['-', '−'])), text.strip_prefix('+')) {
        (Some(rest), _) => (Some(true), rest.trim()),
        (_, Some(rest)) => (Some(false), rest.trim()),
        _ => (None, text),
    }
}

impl Amount {
    /// Nothing for a number without a unit or brackets.
    pub fn read(text: &str) -> Option<Self> {
        let (outer, rest) = unsigned(Some(text).filter(|text| text.len() <= MAX_BYTES)?);
        let without = |unit: &'static str, is_word: bool| {
            let after = rest
                .strip_prefix(unit)
                .filter(|after| unit != "%" && (!is_word || after.starts_with(char::is_whitespace)));
            let before = rest.strip_suffix(unit).filter(|before| !is_word || before.ends_with(char::is_whitespace));
            Some((unit, after.or(before)?.trim()))
        };
        let mut units = SYMBOLS.iter().map(|unit| (unit, false)).chain(WORDS.iter().map(|unit| (unit, true)));
        let (symbol, rest) = units
            .find_map(|(unit, is_word)| without(unit, is_word))
            .or((text.starts_with('(') || before_minus(text).is_some()).then_some(("", rest)))?;
        let (inner, digits) = unsigned(rest);
        let sign = if outer.or(inner) == Some(true) { "-" } else { "" };
        let number = format!("{sign}{}{digits}", if digits.starts_with(['.', ',']) { "0" } else { "" });
        let is_number = digits.ends_with(|c: char| c.is_ascii_digit())
            && !digits.contains(['e', 'E', '+', '-', '−'])
            && ['.', ','].into_iter().any(|mark| number::read(&number, mark).is_some());
        let mut unit = NO_UNIT;
        unit[..symbol.len()].copy_from_slice(symbol.as_bytes());
        (is_number && (outer.is_none() || inner.is_none())).then_some(Self { unit, number })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_and_a_sign_may_stand_on_either_side() {
        for text in
            ["-$7.75", "$-7.75", "($7.75)", "$ (7.75)", "(7.75)", "−7.75\u{a0}€", "EUR -7.75", "-7.75%", "7.75-"]
        {
            assert_eq!(Amount::read(text).map(|amount| amount.number).as_deref(), Some("-7.75"), "{text}");
        }
        for text in ["7.75", "EUR100", "$", "$5 each", "-(5)", "$5%", "(5", "%20", "$1e5", "(030) 123", "65-"] {
            assert_eq!(Amount::read(text), None, "{text}");
        }
    }
}
