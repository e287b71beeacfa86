//! One notice by SMTP. lettre's transport gives up on all recipients when one is refused, so this gives the commands.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail};
use heddle_model::{Notice, Notifier};
use lettre::Message;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{ClientId, MailParameter};
use lettre::transport::smtp::{Error, SMTP_PORT, SUBMISSION_PORT, SUBMISSIONS_PORT};
use percent_encoding::percent_decode_str;
use url::Url;

use super::Progress;

#[derive(Clone, Copy, PartialEq)]
enum Encryption {
    FromTheStart,
    Required,
    /// Where it is offered, and then with a certificate that is valid.
    Checked,
    /// Where it is offered. Most relays have a certificate of their own making, and the alternative is plain text.
    Unchecked,
}

pub(super) async fn send(notifier: &Notifier, url: &Url, notice: &Notice, progress: &mut Progress) -> Result<()> {
    let from: Mailbox = notifier.from.as_deref().unwrap_or_default().parse().context("`from`")?;
    let to: Vec<Mailbox> = notifier.to.iter().map(|one| one.parse()).collect::<Result<_, _>>().context("`to`")?;
    let message = to
        .iter()
        .cloned()
        .fold(Message::builder(), |message, to| message.to(to))
        .message_id(Some(format!("<{}@{}>", notice.id, from.email.domain())))
        .from(from.clone())
        .subject(format!("[Heddle] {}", notice.title))
        .header(ContentType::TEXT_PLAIN)
        .body(format!("{}\n\n{}\n", notice.message, notice.url))?
        .formatted();

    let mut server = connect(url).await?;
    let options = Vec::from_iter((!message.is_ascii()).then_some(MailParameter::SmtpUtfEight));
    server.command(Mail::new(Some(from.email), options)).await.map_err(|error| describe(&error, "the sender"))?;
    let mut accepted = Vec::new();
    for Mailbox { email, .. } in to {
        let address = email.to_string();
        if progress.settled.contains(&address) {
            continue;
        }
        match server.command(Rcpt::new(email, Vec::new())).await {
            Ok(_) => accepted.push(address),
            // 530 asks for a login or for TLS, which is no fault of this recipient.
            Err(error) if error.is_permanent() && error.status().map(u16::from) != Some(530) => {
                progress.refused.push(describe(&error, &address).to_string());
                progress.settled.push(address);
            }
            Err(error) if error.is_transient() => progress.put_off.push(describe(&error, &address).to_string()),
            Err(error) => return Err(describe(&error, &address)),
        }
    }
    if !accepted.is_empty() {
        match async {
            server.command(Data).await?;
            server.message(&message).await
        }
        .await
        {
            Ok(_) => {}
            Err(error) if error.is_permanent() => progress.refused.push(describe(&error, "the mail").to_string()),
            Err(error) => return Err(describe(&error, "the mail")),
        }
        progress.settled.extend(accepted);
    }
    server.abort().await;
    if progress.settled.is_empty() {
        bail!(std::mem::take(&mut progress.put_off).join("; "));
    }
    Ok(())
}

/// Greets the server, encrypts the connection and logs in.
async fn connect(url: &Url) -> Result<AsyncSmtpConnection> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let (encryption, usual_port) = encryption(url, host)?;
    heddle_runner::install_tls();
    let tls = || {
        let tls = TlsParameters::builder(host.to_owned());
        tls.dangerous_accept_invalid_certs(encryption == Encryption::Unchecked).build()
    };
    let given_name = Some(url.path().trim_matches('/').to_owned()).filter(|name| !name.is_empty());
    let name = given_name.or_else(|| sysinfo::System::host_name().ok()).map(ClientId::Domain).unwrap_or_default();
    let greet = async |tls| {
        let address = (host, url.port().unwrap_or(usual_port));
        let greeted = AsyncSmtpConnection::connect_tokio1(address, None, &name, tls, None).await;
        greeted.map_err(|error| describe(&error, "the connection"))
    };

    let mut server = greet((encryption == Encryption::FromTheStart).then(tls).transpose()?).await?;
    if encryption == Encryption::Required || server.can_starttls() {
        match server.starttls(tls()?, &name).await {
            Ok(()) => {}
            Err(_) if encryption == Encryption::Unchecked => server = greet(None).await?,
            Err(error) => return Err(describe(&error, "STARTTLS")),
        }
    }
    if let Some(password) = url.password() {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = Credentials::new(decode(url.username()), decode(password));
        server.auth(DEFAULT_MECHANISMS, &credentials).await.map_err(|error| describe(&error, "the login"))?;
    }
    Ok(server)
}

/// What a URL asks for, and the port that goes with it.
fn encryption(url: &Url, host: &str) -> Result<(Encryption, u16)> {
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    // A password never crosses a network in the clear.
    let is_submission = !is_local && (url.password().is_some() || url.port() == Some(SUBMISSION_PORT));
    Ok(match url.query_pairs().find(|(key, _)| key == "tls").map(|(_, value)| value).as_deref() {
        _ if url.scheme() == "smtps" => (Encryption::FromTheStart, SUBMISSIONS_PORT),
        asked if is_submission || asked == Some("required") => (Encryption::Required, SUBMISSION_PORT),
        Some("opportunistic") => (Encryption::Checked, SUBMISSION_PORT),
        Some(_) => bail!("`tls` in the URL must be `required` or `opportunistic`"),
        None => (Encryption::Unchecked, SMTP_PORT),
    })
}

fn describe(error: &Error, what: &str) -> anyhow::Error {
    match error.status() {
        Some(code) => anyhow!("it refused {what} with the code {code}"),
        None => anyhow!("{error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_for_another_machine_always_needs_tls() {
        for url in ["smtp://u:p@mail.test", "smtp://u:p@mail.test:25?tls=opportunistic", "smtp://mail.test:587"] {
            assert!(encryption(&url.parse().unwrap(), "mail.test").unwrap().0 == Encryption::Required, "{url}");
        }
    }
}
