use heddle_model::{ConnectionTest, NotifierStatus};
use serde_json::{Value, json};

use super::smtp::{Smtp, Tls};
use super::{fail, settles};
use crate::support::{Server, StoreKind, until};

fn notifier(url: String) -> Value {
    json!({"kind": "email", "url": url, "from": "heddle@example.com", "to": ["ann@example.com", "bob@example.com"]})
}

async fn mailing() -> (Server, Smtp) {
    let (server, smtp) = (Server::start().await, Smtp::start(Tls::None).await);
    let mut notifier = notifier(format!("smtp://127.0.0.1:{}", smtp.port));
    notifier["only"] = json!(["first", "second"]);
    server.put("/notifiers/n", notifier).await;
    (server, smtp)
}

fn recipients(smtp: &Smtp) -> Vec<String> {
    smtp.mails().iter().map(|mail| mail.to.join(" ").replace("@example.com", "")).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn mail_is_encrypted_wherever_it_can_be_and_greets_with_the_hosts_name() {
    let host = String::from_utf8(std::process::Command::new("uname").arg("-n").output().unwrap().stdout).unwrap();
    // Whether the mail arrives encrypted, or `None` if it must not be sent.
    for (tls, is_trusted, scheme, query, expected) in [
        (Tls::Offered, false, "smtp", "", Some(true)),
        (Tls::Broken, false, "smtp", "", Some(false)),
        (Tls::Offered, true, "smtp", "?tls=required", Some(true)),
        (Tls::Offered, false, "smtp", "?tls=required", None),
        (Tls::None, true, "smtp", "?tls=required", None),
        (Tls::FromTheStart, true, "smtps", "", Some(true)),
        (Tls::FromTheStart, false, "smtps", "", None),
    ] {
        let (mut server, smtp) = (Server::prepare(StoreKind::Sqlite, &[]).await, Smtp::start(tls).await);
        if is_trusted {
            server.write("trusted.pem", &smtp.certificate);
            server.environment.push(("SSL_CERT_FILE", "trusted.pem".to_owned()));
        }
        let url = format!("{scheme}://me:p%40ss@127.0.0.1:{}{query}", smtp.port);
        let test: ConnectionTest = server.started().await.post("/notifiers/n/test", notifier(url.clone())).await;
        let mail = smtp.mails().pop();
        let outcome = (test.ok, mail.as_ref().map(|mail| mail.is_encrypted));
        assert_eq!(outcome, (expected.is_some(), expected), "{url}: {}", test.message);
        if let Some(mail) = mail {
            // The login is "\0me\0p@ss" in Base64.
            assert_eq!((mail.greeting.as_str(), mail.login.as_str()), (host.trim(), "PLAIN AG1lAHBAc3M="));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_recipient_keeps_the_mail_from_no_other_and_is_named_until_a_notice_arrives_whole() {
    let (server, smtp) = mailing().await;
    smtp.refuse(Some(("ann@", "550 no such user")));
    fail(&server, "first", "absent").await;
    settles(&server, Some("ann@example.com with the code 550")).await;
    let test: ConnectionTest = server.post("/notifiers/n/test", Value::Null).await;
    assert!(!test.ok && test.message.contains("ann@example.com"), "{}", test.message);
    settles(&server, Some("ann@example.com")).await;

    smtp.refuse(None);
    fail(&server, "second", "absent").await;
    settles(&server, None).await;
    assert_eq!(recipients(&smtp), ["bob", "bob", "ann bob"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recipient_who_is_put_off_gets_the_mail_later_and_nobody_gets_it_twice() {
    let (server, smtp) = mailing().await;
    smtp.refuse(Some(("ann@", "450 greylisted")));
    fail(&server, "first", "absent").await;
    until("the refusal", async || server.get::<NotifierStatus>("/notifiers/n/status").await.error).await;
    smtp.refuse(None);
    settles(&server, None).await;
    assert_eq!(recipients(&smtp), ["bob", "ann"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mail_that_is_refused_for_good_holds_up_no_other() {
    let (server, smtp) = mailing().await;
    smtp.refuse(Some(("lottery", "554 spam")));
    fail(&server, "first", "lottery").await;
    settles(&server, Some("first")).await;
    fail(&server, "second", "absent").await;
    settles(&server, None).await;
    assert!(matches!(&smtp.mails()[..], [mail] if mail.text.contains("second")), "{:?}", smtp.mails());
}
