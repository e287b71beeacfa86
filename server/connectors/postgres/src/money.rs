//! `money` is a number that the server writes and reads as its `lc_monetary` says: `$1,234.50`, or `1.234,50 €`.

use heddle_rows::{Result, excerpt, number};
use sqlx::PgConnection;

use crate::error::Classify;

#[derive(Clone)]
pub(crate) struct Money {
    places: usize,
    point: String,
}

impl Money {
    pub async fn of(connection: &mut PgConnection) -> Result<Self> {
        let sql = "SELECT scale(0::money::numeric), 0::money::text";
        let (places, zero): (i32, String) = sqlx::query_as(sql).fetch_one(connection).await.classify()?;
        let point = zero.split('0').nth(1).filter(|_| places > 0).unwrap_or(".").to_owned();
        Ok(Self { places: places.try_into().unwrap_or(0), point })
    }

    /// Spells the server's text as a plain number. That text always has all of the decimal places.
    pub fn read(&self, text: &str, out: &mut String) {
        out.extend(text.contains(['-', '(']).then_some('-'));
        out.extend(text.chars().filter(char::is_ascii_digit));
        if let Some(whole) = out.len().checked_sub(self.places).filter(|_| self.places > 0) {
            out.insert(whole, '.');
        }
    }

    /// Spells a plain number for the server, and refuses any amount that it would round.
    pub fn write(&self, text: &str) -> Result<String, String> {
        let spelled = match text.split_once('.').filter(|_| number::plain_kind(text).is_some()) {
            Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole.to_owned(),
            Some((whole, fraction)) => format!("{whole}{}{fraction}", self.point),
            None => text.to_owned(),
        };
        let is_rounded =
            |rest: &str| rest.bytes().take_while(u8::is_ascii_digit).skip(self.places).any(|digit| digit != b'0');
        if spelled.split(&self.point).skip(1).any(is_rounded) {
            return Err(format!("{} would be rounded: the column holds {} decimal places", excerpt(text), self.places));
        }
        Ok(spelled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_is_the_same_in_every_locale() {
        for (places, point, shown, plain, sent) in [
            (2, ".", "-$1,234.50", "-1234.50", "-1234.50"),
            (2, ".", "($0.05)", "-0.05", "-0.05"),
            (2, ",", "1.234,50 €", "1234.50", "1234,50"),
            (0, ".", "￥1,234", "1234", "1234"),
        ] {
            let (money, mut read) = (Money { places, point: point.to_owned() }, String::new());
            money.read(shown, &mut read);
            assert_eq!((read.as_str(), money.write(plain).unwrap().as_str()), (plain, sent));
            assert!(money.write("1.005").is_err());
        }
    }
}
