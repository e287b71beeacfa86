//! Reads the `${NAME}` references of a source from the environment.

use percent_encoding::percent_decode_str;
use std::borrow::Cow;

use heddle_model::connectors::{command, http};
use heddle_model::environment::{Part, split};
use heddle_model::secrets::user_info;
use heddle_model::{Pipeline, Source};
use heddle_rows::{Error, Result, percent_encoded};

fn variable(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| Error::new(format!("the environment variable {name} is not set")))
}

/// The names of the variables that some text reads.
pub fn variables(text: &str) -> impl Iterator<Item = &str> {
    split(text).into_iter().flatten().filter_map(|part| match part {
        Part::Variable(name) => Some(name),
        Part::Text(_) => None,
    })
}

/// The names of the variables that may hold a source's secrets.
pub fn secret_variables(source: &Source) -> Vec<String> {
    let http::Source { url, auth, headers, .. } = source.keys();
    let in_auth = auth.iter().flat_map(|auth| auth.values()).filter(|(key, _)| *key != "scope");
    let params = auth.iter().flat_map(|auth| auth.params.values());
    let others = [&url].into_iter().chain(headers.values()).chain(params).map(String::as_str);
    others.chain(in_auth.map(|(_, text)| text)).flat_map(variables).map(str::to_owned).collect()
}

/// The names of those that a pipeline passes on to its command.
pub fn task_variables(pipeline: &Pipeline) -> Vec<String> {
    let env = pipeline.task.as_ref().map(|task| task.keys::<command::Task>().env).unwrap_or_default();
    env.values().flat_map(|value| variables(value)).map(str::to_owned).collect()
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
    let before = replace(&template[..user.start], &read)?;
    let login = replace(&template[user.clone()], |name| Ok(percent_encoded(&read(name)?)))?;
    Ok(before + &login + &replace(&template[user.end..], &read)?)
}

pub fn url(source: &Source) -> Result<url::Url> {
    parse_url(url_text(source.url().unwrap_or_default().trim(), variable)?)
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
    let parameters = if text.starts_with("postgres") { simplify_authority(&mut text) } else { Vec::new() };
    let mut url: url::Url = text.parse().map_err(|problem| Error::new(format!("the URL is not valid: {problem}")))?;
    if !parameters.is_empty() {
        let own = Vec::from_iter(url.query_pairs().into_owned());
        url.query_pairs_mut().clear().extend_pairs(parameters).extend_pairs(own);
    }
    Ok(url)
}

/// `psql` takes several hosts, or a user without any, which no other URL may have. Returns the parameters that say the same.
fn simplify_authority(text: &mut String) -> Vec<(&'static str, String)> {
    let (Some(scheme_end), user) = (text.find("://"), user_info(text)) else { return Vec::new() };
    let start = user.as_ref().map_or(scheme_end + 3, |user| user.end + 1);
    let end = text[start..].find(['/', '?']).map_or(text.len(), |length| start + length);
    let (hosts, decoded) =
        (text[start..end].to_owned(), |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned());
    if let Some((first, _)) = hosts.split_once(',') {
        text.replace_range(start..end, first);
        let parts =
            hosts.split(',').map(|one| one.rsplit_once(':').filter(|_| !one.ends_with(']')).unwrap_or((one, "")));
        let (names, ports): (Vec<_>, Vec<_>) =
            parts.map(|(name, port)| (decoded(name.trim_matches(['[', ']'])), port)).unzip();
        return vec![("host", names.join(",")), ("port", ports.join(","))];
    }
    if !hosts.is_empty() && !hosts.starts_with(':') {
        return Vec::new();
    }
    let login = user
        .into_iter()
        .flat_map(|place| ["user", "password"].into_iter().zip(text[place].splitn(2, ':').map(decoded)));
    let parameters = login.chain(hosts.strip_prefix(':').map(|port| ("port", port.to_owned()))).collect();
    text.replace_range(scheme_end + 3..end, "");
    parameters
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

    #[test]
    fn what_only_psql_takes_becomes_parameters() {
        for (typed, read) in [
            ("postgres://me@a,[::1]:6/x?schema=s", "postgres://me@a/x?host=a%2C%3A%3A1&port=%2C6&schema=s"),
            ("postgresql://me:p%40@:6/x?host=/run", "postgresql:///x?user=me&password=p%40&port=6&host=%2Frun"),
            ("postgres:///x", "postgres:///x"),
        ] {
            assert_eq!(parse_url(typed.to_owned()).unwrap().as_str(), read);
        }
    }
}
