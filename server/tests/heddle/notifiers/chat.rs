//! Each function named for a service checks a body by that service's documentation, and gives the text that it shows.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{fail, settles};
use crate::support::{Inbox, Server, until};

const MARKUP: &str = "<!channel> <users/all> @everyone <at>Ann</at> *b* _i_ [a](b) &lt;";

type Service = fn(&Value) -> Option<String>;

fn has_only(body: &Value, keys: &[&str]) -> bool {
    body.as_object().is_some_and(|body| body.keys().all(|key| keys.contains(&key.as_str())))
}

/// `None` if there is a tag, a link or a mention.
fn without_entities(text: &str) -> Option<String> {
    (!text.contains(['<', '>'])).then(|| text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
}

fn slack(body: &Value) -> Option<String> {
    let text = body["text"].as_str().filter(|text| text.chars().count() <= 4_000 && body["mrkdwn"] == false)?;
    without_entities(text)
}

fn teams(body: &Value) -> Option<String> {
    let (attachment, card) = (&body["attachments"][0], &body["attachments"][0]["content"]);
    let is_card = body["type"] == "message"
        && attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
        && card["type"] == "AdaptiveCard"
        && card["actions"][0]["type"] == "Action.OpenUrl";
    let plain = |block: &Value| {
        let is_plain = block["type"] == "RichTextBlock" && block["inlines"][0]["type"] == "TextRun";
        block["inlines"][0]["text"].as_str().filter(|_| is_plain).map(str::to_owned)
    };
    let text: String = card["body"].as_array()?.iter().map(plain).collect::<Option<_>>()?;
    (is_card && body.to_string().len() <= 28_000).then_some(text + card["actions"][0]["url"].as_str()?)
}

fn discord(body: &Value) -> Option<String> {
    let content = body["content"].as_str().filter(|text| text.chars().count() <= 2_000)?;
    let (mut shown, mut letters) = (String::new(), content.chars());
    while let Some(letter) = letters.next() {
        shown.push(match letter {
            '\\' => letters.next().filter(char::is_ascii_punctuation)?,
            '*' | '_' | '~' | '`' | '|' | '[' | '<' => return None,
            _ => letter,
        });
    }
    (body["allowed_mentions"] == json!({"parse": []})).then_some(shown)
}

fn google_chat(body: &Value) -> Option<String> {
    let widgets = &body["cardsV2"][0]["card"]["sections"][0]["widgets"];
    let html = widgets[0]["textParagraph"]["text"].as_str()?;
    let text = without_entities(&html.replacen("<b>", "", 1).replacen("</b>", "", 1).replace("<br>", "\n"))?;
    let link = widgets[1]["buttonList"]["buttons"][0]["onClick"]["openLink"]["url"].as_str()?;
    (has_only(body, &["cardsV2", "fallbackText"]) && body.to_string().len() <= 32_000).then_some(text + link)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_service_shows_an_error_as_it_is_and_as_much_of_a_long_one_as_fits() {
    let services: [(&str, Service); 4] =
        [("slack", slack), ("teams", teams), ("discord", discord), ("google_chat", google_chat)];
    let (server, mut inboxes) = (Server::start().await, Vec::new());
    for (format, shown) in services {
        let inbox =
            Inbox::start(move |one| shown(&one.row).is_none().then(|| StatusCode::BAD_REQUEST.into_response())).await;
        server
            .put(&format!("/notifiers/{format}"), json!({"kind": "webhook", "url": inbox.url, "format": format}))
            .await;
        inboxes.push(inbox);
    }
    for (run, words) in [(1, MARKUP.to_owned()), (2, format!("{MARKUP}{}", "<_😀".repeat(20_000)))] {
        fail(&server, &format!("my_load_{run}"), &words).await;
        for ((format, shown), inbox) in services.iter().zip(&inboxes) {
            let text = shown(&until(format, async || inbox.accepted().get(run - 1).cloned()).await.row).unwrap();
            assert!(text.contains(&format!("my_load_{run}")) && text.contains(MARKUP), "{format}: {text}");
            assert!(text.contains(&format!("{}/", server.url)), "{format}: {text}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notice_that_a_webhook_refuses_for_good_holds_up_no_other() {
    let server = Server::start().await;
    let inbox = Inbox::start(|one| (one.row["name"] == "first").then(|| StatusCode::BAD_REQUEST.into_response())).await;
    server.put("/notifiers/n", json!({"kind": "webhook", "url": inbox.url, "only": ["first", "second"]})).await;
    fail(&server, "first", "absent").await;
    settles(&server, Some("first")).await;
    fail(&server, "second", "absent").await;
    settles(&server, None).await;
    assert_eq!(Vec::from_iter(inbox.accepted().iter().map(|one| one.row["name"].clone())), ["second"]);
}
