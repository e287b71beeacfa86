//! Reads the `${NAME}` references of a source from the environment.

use std::borrow::Cow;

use heddle_model::Source;
use heddle_model::environment::{Part, split};
use heddle_model::secrets::user_info;

use crate::error::{Error, Result};
pub(crate) use crate::values::text::percent_encoded;

fn variable(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| Error::new(format!("the environment variable {name} is not set")))
}

/// The names of the variables that some text reads.
fn variables(text: &str) -> impl Iterator<Item = &str> {
    split(text).into_iter().flatten().filter_map(|part| match part {
        Part::Variable(name) => Some(name),
        Part::Text(_) => None,
    })
}

/// The names of the variables that may hold a source's secrets.
pub(crate) fn secret_variables(source: &Source) -> impl Iterator<Item = &str> {
    let in_auth = source.auth.iter().flat_map(|auth| auth.values()).filter(|(key, _)| *key != "scope");
    let others = source.url.iter().chain(source.headers.values()).map(String::as_str);
    others.chain(in_auth.map(|(_, text)| text)).flat_map(variables)
}

fn replace(template: &str, read: impl Fn(&str) -> Result<String>) -> Result<String> {
    let parts = split(template).map_err(|problem| Error::new(format!("a setting {problem}")))?;
    let expanded = parts.into_iter().map(|part| match part {
        Part::Text(text) => Ok(Cow::Borrowed(text)),
        Part::Variable(name) => read(name).map(Cow::Owned),
    });
    expanded.collect()
}

pub fn text(template: &str) -> Result<String> {
    replace(template, variable)
}

/// A source's `url` with its references read, but with a pasted password still as it was pasted.
pub(crate) fn url_text(template: &str, read: impl Fn(&str) -> Result<String>) -> Result<String> {
    let user = user_info(template).unwrap_or(0..0);
    Ok([
        replace(&template[..user.start], &read)?,
        replace(&template[user.clone()], |name| Ok(percent_encoded(&read(name)?)))?,
        replace(&template[user.end..], &read)?,
    ]
    .concat())
}

pub fn url(source: &Source) -> Result<url::Url> {
    parse_url(url_text(source.url.as_deref().unwrap_or_default().trim(), variable)?)
}

fn parse_url(mut text: String) -> Result<url::Url> {
    if let Some(place) = user_info(&text)
        && let Some((user, password)) = text[place.clone()].split_once(':')
        // One of these shows that the password was pasted as it is, so its `%` is no escape either.
        && password.contains(['/', '@', '?', '#', '\\', ' '])
    {
        let encoded = format!("{user}:{}", percent_encoded(password));
        text.replace_range(place, &encoded);
    }
    text.parse().map_err(|problem| Error::new(format!("the URL is not valid: {problem}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_arrives_however_it_is_written() {
        let read = |name: &str| Ok(if name == "HOST" { "db:5433" } else { "Zq9/p@ss%41+x" }.to_owned());
        for password in ["${PASSWORD}", "Zq9/p@ss%41+x", "Zq9%2Fp%40ss%2541%2Bx"] {
            let template = format!("postgres://report:{password}@${{HOST}}/sales");
            let url = parse_url(url_text(&template, read).unwrap()).unwrap();
            assert_eq!(url.as_str(), "postgres://report:Zq9%2Fp%40ss%2541%2Bx@db:5433/sales");
        }
    }
}
