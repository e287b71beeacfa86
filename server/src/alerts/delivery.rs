//! Sends one notice, by email or to a webhook. No error repeats the URL or what was answered, which may hold a secret.

mod chat;
mod mail;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use heddle_model::{Notice, Notifier, NotifierKind};
use heddle_runner::expand;
use url::Url;

pub(super) use self::chat::for_chat;

const PATIENCE: Duration = Duration::from_secs(20);

/// How far a notice has come. It is kept from one attempt to the next, so that nobody gets the notice twice.
#[derive(Default)]
pub(super) struct Progress {
    /// The recipients of a mail who have it, or who refused it for good.
    settled: Vec<String>,
    /// What was refused for good, in words.
    pub refused: Vec<String>,
    /// What the last attempt could not deliver, though other recipients or other notices may get through.
    pub put_off: Vec<String>,
}

/// An error means that the notifier as a whole does not work, so that a later notice would fare no better.
pub(super) async fn send(notifier: &Notifier, notice: &Notice, progress: &mut Progress) -> Result<()> {
    let url = expand::url(&notifier.connection())?;
    let place = format!(
        "{}{}",
        url.host_str().unwrap_or_default(),
        url.port().map(|port| format!(":{port}")).unwrap_or_default()
    );
    progress.put_off.clear();
    let sending = async {
        match notifier.kind {
            NotifierKind::Email => mail::send(notifier, &url, notice, progress).await,
            NotifierKind::Webhook => post(notifier, url, notice, progress).await,
        }
    };
    let sent = tokio::time::timeout(PATIENCE, sending).await;
    sent.unwrap_or_else(|_| Err(anyhow!("no answer in {} s", PATIENCE.as_secs()))).context(place)
}

async fn post(notifier: &Notifier, url: Url, notice: &Notice, progress: &mut Progress) -> Result<()> {
    let (url, body) = chat::request(notifier.format, url, notice);
    let mut request =
        crate::dial::client_for(&url).build()?.post(url).header("idempotency-key", &notice.id).json(&body);
    for (name, value) in &notifier.headers {
        request = request.header(name, expand::text(value)?);
    }
    let reply =
        request.send().await.map_err(|error| anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause()))?;
    let answer = format!("it answered {}", reply.status());
    match reply.status().as_u16() {
        200..300 => {}
        400 | 406 | 409 | 413 | 422 | 451 => progress.refused.push(answer),
        // It may be a wrong key, or a firewall that dislikes the SQL in this one notice.
        403 => progress.put_off.push(answer),
        _ => bail!(answer),
    }
    Ok(())
}
