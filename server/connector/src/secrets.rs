//! Keeps a source's secrets out of messages, in each form in which a library or a server may repeat them.

use std::cmp::Reverse;
use std::sync::{PoisonError, RwLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use heddle_model::connectors::http;
use heddle_model::secrets::{Hiding, MARKER, user_info};
use heddle_model::{Config, Pipeline, Source};
use heddle_rows::percent_encoded;
use percent_encoding::percent_decode_str;

use crate::expand;

/// A shorter secret is hidden only where it stands alone, or it would be cut out of ordinary words.
const DISTINCTIVE_BYTES: usize = 6;

/// Tokens replace one another, so only this many of the latest are hidden.
const MAX_TOKENS: usize = 32;

pub struct Secrets {
    /// The longest first, since one may contain another.
    configured: Vec<String>,
    /// Words in the paths of URLs that may be secrets. They are hidden only after a slash.
    segments: Vec<String>,
    /// Obtained on the way, the latest last.
    tokens: RwLock<Vec<String>>,
}

impl Secrets {
    pub fn of<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Self {
        let (mut found, mut segments) = (Vec::new(), Vec::new());
        for source in sources {
            let expanded = expanded(source);
            let possible = expanded.path_secrets(Hiding::Possible).into_iter();
            let is_segment = |text: &String| expanded.url().is_some_and(|url| url.contains(&format!("/{text}")));
            let (in_path, in_query): (Vec<_>, Vec<_>) = possible.partition(is_segment);
            segments.extend(in_path);
            found.extend(secrets(source, &expanded).into_iter().chain(in_query));
        }
        Self { configured: Vec::new(), segments, tokens: RwLock::default() }.with(found)
    }

    /// Adds those in a pipeline's paths, and those that it passes on to a command.
    pub fn with_those_of(self, pipeline: &Pipeline) -> Self {
        let passed_on = expand::task_variables(pipeline).into_iter().filter_map(|name| std::env::var(name).ok());
        let all = Vec::from_iter(passed_on.chain(pipeline.secrets().into_iter().map(str::to_owned)));
        // A command's output is masked line by line, and may have only the password of a URL.
        let password = |text: &'_ String| Some(text[user_info(text)?].split_once(':')?.1.to_owned());
        let lines = all.iter().flat_map(|text| text.lines()).filter(|line| line.trim().len() >= DISTINCTIVE_BYTES);
        let parts = Vec::from_iter(lines.map(str::to_owned).chain(all.iter().filter_map(password)));
        self.with([all, parts].concat())
    }

    fn with(mut self, secrets: Vec<impl AsRef<str>>) -> Self {
        let all = &mut self.configured;
        all.extend(secrets.iter().flat_map(|secret| forms(secret.as_ref())).filter(|form| !form.is_empty()));
        all.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
        all.dedup();
        self
    }

    pub fn of_named(config: &Config, names: &[&str]) -> Self {
        Self::of(names.iter().filter_map(|name| config.sources.get(config.resolve(name))))
    }

    pub fn scrub(&self, text: &str) -> String {
        let tokens = self.tokens.read().unwrap_or_else(PoisonError::into_inner);
        let tokens: Vec<String> = tokens.iter().flat_map(|token| forms(token)).collect();
        let text = tokens.iter().chain(&self.configured).fold(text.to_owned(), |text, secret| hide(&text, secret));
        self.segments.iter().fold(text, |text, segment| text.replace(&format!("/{segment}"), &format!("/{MARKER}")))
    }

    pub fn add_token(&self, token: &str) {
        let mut tokens = self.tokens.write().unwrap_or_else(PoisonError::into_inner);
        if !token.trim().is_empty() && !tokens.iter().any(|known| known == token) {
            let surplus = (tokens.len() + 1).saturating_sub(MAX_TOKENS);
            tokens.drain(..surplus);
            tokens.push(token.to_owned());
        }
    }
}

fn hide(text: &str, secret: &str) -> String {
    let mut shown = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let in_word = text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= DISTINCTIVE_BYTES || !in_word {
            shown.extend([&text[copied..start], MARKER]);
            copied = end;
        }
    }
    shown + &text[copied..]
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Its URL alone, with its variables read: one may hold a whole URL, with a secret inside it.
fn expanded(source: &Source) -> Source {
    let read = |name: &str| Ok(std::env::var(name).unwrap_or_default());
    let url = source.url().and_then(|url| expand::url_text(url, read).ok()).unwrap_or_default();
    Source::new(source.kind).with_keys(&http::Source { url, ..Default::default() })
}

fn secrets(source: &Source, expanded: &Source) -> Vec<String> {
    let mut found: Vec<String> =
        expand::secret_variables(source).iter().filter_map(|name| std::env::var(name).ok()).collect();
    found.extend(source.secrets());
    found.extend(expanded.secrets());

    if let Ok(url) = expand::url(source)
        && !url.username().is_empty()
    {
        let password = url.password().unwrap_or_default();
        found.push(BASE64_STANDARD.encode(format!("{}:{}", decoded(url.username()), decoded(password))));
    }
    if let Some(auth) = source.keys::<http::Source>().auth {
        let read = |text: &Option<String>| expand::text(text.as_deref()?).ok();
        let (user, password) = (read(&auth.user), read(&auth.password).unwrap_or_default());
        found.extend(user.map(|user| BASE64_STANDARD.encode(format!("{user}:{password}"))));
        let client = [&auth.client_id, &auth.client_secret].map(|text| Some(percent_encoded(&read(text)?)));
        if let [Some(id), Some(secret)] = client {
            found.push(BASE64_STANDARD.encode(format!("{id}:{secret}")));
        }
    }
    // The token of `Bearer TOKEN`.
    let tokens: Vec<String> = found.iter().filter_map(|text| Some(text.split_once(' ')?.1.to_owned())).collect();
    [found, tokens].concat()
}

fn forms(secret: &str) -> Vec<String> {
    let forms_of = |plain: String| {
        let json = serde_json::Value::from(plain.as_str()).to_string();
        let json = json[1..json.len() - 1].to_owned();
        let form_encoded = url::form_urlencoded::byte_serialize(plain.as_bytes()).collect();
        [percent_encoded(&plain), form_encoded, json.replace('/', "\\/"), json, plain]
    };
    [secret.trim().to_owned(), decoded(secret.trim())].into_iter().flat_map(forms_of).collect()
}

#[cfg(test)]
mod tests {
    use heddle_model::SourceKind;

    use super::*;

    #[test]
    fn every_form_of_a_secret_is_hidden_and_ordinary_words_stay() {
        let headers = [("Authorization", "Bearer t0ken/value"), ("X-Pin", "on")];
        let source = Source::new(SourceKind::Http).with_keys(&http::Source {
            url: "https://ann:Zq9/p@ss%41+x@api.example/v1".to_owned(),
            headers: headers.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            ..Default::default()
        });
        let secrets = Secrets::of([&source]);
        let basic = BASE64_STANDARD.encode("ann:Zq9/p@ss%41+x");
        for form in ["Zq9/p@ss%41+x", "Zq9%2Fp%40ss%2541%2Bx", "Zq9/p@ssA+x", "t0ken\\/value", "on", &basic] {
            assert_eq!(secrets.scrub(&format!("connection with {form}.")), "connection with ********.");
        }
    }
}
