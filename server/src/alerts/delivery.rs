//! Sends one notice, by email or to a webhook. No error repeats the URL or what was answered, which may hold a secret.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use heddle_model::{Notice, Notifier, NotifierKind};
use heddle_pipeline::expand;
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use url::Url;

const PATIENCE: Duration = Duration::from_secs(20);
const SUBMISSION_PORT: u16 = 587;

pub(super) async fn send(notifier: &Notifier, notice: &Notice) -> Result<()> {
    let url = expand::url(&notifier.connection())?;
    let place = format!(
        "{}{}",
        url.host_str().unwrap_or_default(),
        url.port().map(|port| format!(":{port}")).unwrap_or_default()
    );
    let sending = async {
        match notifier.kind {
            NotifierKind::Email => mail(notifier, url, notice).await,
            NotifierKind::Webhook => post(notifier, url, notice).await,
        }
    };
    let sent = tokio::time::timeout(PATIENCE, sending).await;
    sent.unwrap_or_else(|_| Err(anyhow!("no answer in {} s", PATIENCE.as_secs()))).context(place)
}

/// In chat services these three characters make links and mentions, and an error may quote anybody's text.
pub(super) fn for_chat(lines: &[&str]) -> String {
    lines.join("\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

async fn post(notifier: &Notifier, url: Url, notice: &Notice) -> Result<()> {
    let mut request =
        crate::dial::client_for(&url).build()?.post(url).header("idempotency-key", &notice.id).json(notice);
    for (name, value) in &notifier.headers {
        request = request.header(name, expand::text(value)?);
    }
    let reply =
        request.send().await.map_err(|error| anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause()))?;
    ensure!(reply.status().is_success(), "it answered {}", reply.status());
    Ok(())
}

async fn mail(notifier: &Notifier, mut url: Url, notice: &Notice) -> Result<()> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    // A password never crosses a network in the clear.
    if url.scheme() == "smtp" && !is_local && (url.password().is_some() || url.port() == Some(SUBMISSION_PORT)) {
        url.set_query(Some("tls=required"));
    }
    let from: lettre::message::Mailbox = notifier.from.as_deref().unwrap_or_default().parse().context("`from`")?;
    let mut message =
        Message::builder().message_id(Some(format!("<{}@{}>", notice.id, from.email.domain()))).from(from);
    for address in &notifier.to {
        message = message.to(address.parse().context("`to`")?);
    }
    let message = message.subject(format!("[Heddle] {}", notice.title)).header(ContentType::TEXT_PLAIN);
    let message = message.body(format!("{}\n\n{}\n", notice.message, notice.url))?;
    heddle_pipeline::install_tls();
    let server = AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str())?.build::<Tokio1Executor>();
    server.send(message).await.map(drop).map_err(|error| match error.status() {
        Some(code) => anyhow!("it refused the mail with the code {code}"),
        None => anyhow!("{error}"),
    })
}
