//! The body that each chat service takes. An error may quote any text, so none of it may become a mention or markup.

use heddle_model::{Notice, WebhookFormat};
use serde_json::{Value, json};
use url::Url;

/// With each character as 6 bytes of JSON, a card still fits the 28 KB of Teams and the 32,000 bytes of Google Chat.
const LONGEST_CARD_TEXT: usize = 3_000;
const LONGEST_TITLE: usize = 300;
const LONGEST_SLACK_TEXT: usize = 4_000;
const LONGEST_DISCORD_TEXT: usize = 2_000;
const DISCORD_SUPPRESS_EMBEDS: u32 = 1 << 2;
const LINK: &str = "Open in Heddle";
const TEAMS_DOMAINS: [&str; 6] = [
    "webhook.office.com",
    "logic.azure.com",
    "logic.azure.us",
    "api.powerplatform.com",
    "powerautomate.com",
    "flow.microsoft.com",
];

/// The `text` of the generic body, for services that follow Slack's rules.
pub fn for_chat(lines: &[&str]) -> String {
    lines.join("\n").chars().map(entity).collect()
}

/// Where to post a notice, and what.
pub(super) fn request(format: Option<WebhookFormat>, mut url: Url, notice: &Notice) -> (Url, Value) {
    let body = match format.unwrap_or_else(|| format_of(&url)) {
        WebhookFormat::Generic => json!(notice),
        WebhookFormat::Slack => {
            let text = lines(notice, &for_chat(&[&notice.url]), LONGEST_SLACK_TEXT, entity);
            json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
        }
        WebhookFormat::Discord => {
            // Discord's imitation of Slack has no way to turn mentions off.
            let path = url.path().trim_end_matches("/slack").to_owned();
            url.set_path(&path);
            // Without this, Discord reports success for a message that it then fails to save.
            if url.query_pairs().all(|(key, _)| key != "wait") {
                url.query_pairs_mut().append_pair("wait", "true");
            }
            let content = lines(notice, &notice.url, LONGEST_DISCORD_TEXT, backslashed);
            json!({"content": content, "allowed_mentions": {"parse": []}, "flags": DISCORD_SUPPRESS_EMBEDS})
        }
        WebhookFormat::Teams => teams(notice),
        WebhookFormat::GoogleChat => google_chat(notice),
    };
    (url, body)
}

fn format_of(url: &Url) -> WebhookFormat {
    let host = format!(".{}", url.host_str().unwrap_or_default().trim_end_matches('.'));
    let is_in = |domains: &[&str]| domains.iter().any(|domain| host.ends_with(&format!(".{domain}")));
    // Slack's workflows share the host, and take the generic body's keys as their variables.
    if is_in(&["hooks.slack.com", "hooks.slack-gov.com"]) && url.path().starts_with("/services/") {
        WebhookFormat::Slack
    } else if is_in(&TEAMS_DOMAINS) {
        WebhookFormat::Teams
    } else if is_in(&["discord.com", "discordapp.com"]) {
        WebhookFormat::Discord
    } else if is_in(&["chat.googleapis.com"]) {
        WebhookFormat::GoogleChat
    } else {
        WebhookFormat::Generic
    }
}

/// An Adaptive Card. A `TextRun`, unlike a `TextBlock`, is not read as Markdown.
fn teams(notice: &Notice) -> Value {
    let block = |text: &str, limit, weight| {
        let run = json!({"type": "TextRun", "text": fit(text, limit, String::from), "weight": weight});
        json!({"type": "RichTextBlock", "inlines": [run]})
    };
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [block(&notice.title, LONGEST_TITLE, "bolder"), block(&notice.message, LONGEST_CARD_TEXT, "default")],
        "actions": [{"type": "Action.OpenUrl", "title": LINK, "url": notice.url}],
    });
    let attachment =
        json!({"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card});
    json!({"type": "message", "attachments": [attachment]})
}

/// A card, whose text is HTML. A message's own `text` has markup and mentions that cannot be escaped.
fn google_chat(notice: &Notice) -> Value {
    let html = |letter| if letter == '\n' { "<br>".to_owned() } else { entity(letter) };
    let (title, message) = (fit(&notice.title, LONGEST_TITLE, html), fit(&notice.message, LONGEST_CARD_TEXT, html));
    let widgets = json!([
        {"textParagraph": {"text": format!("<b>{title}</b><br>{message}")}},
        {"buttonList": {"buttons": [{"text": LINK, "onClick": {"openLink": {"url": notice.url}}}]}},
    ]);
    json!({
        "fallbackText": fit(&notice.title, LONGEST_TITLE, String::from),
        "cardsV2": [{"cardId": "notice", "card": {"sections": [{"widgets": widgets}]}}],
    })
}

/// The title, as much of the message as fits, and the link.
fn lines(notice: &Notice, link: &str, limit: usize, escape: fn(char) -> String) -> String {
    let text = format!("{}\n{}", notice.title, notice.message);
    format!("{}\n{link}", fit(&text, limit.saturating_sub(link.len() + 1), escape))
}

/// Escapes a text and cuts it to `limit` units of UTF-16, the strictest way to count, never inside an escape.
fn fit(text: &str, limit: usize, escape: fn(char) -> String) -> String {
    let (mut fitted, mut length) = (String::new(), 0);
    for piece in text.chars().map(escape) {
        length += piece.encode_utf16().count();
        if length >= limit {
            return fitted + "…";
        }
        fitted += &piece;
    }
    fitted
}

fn entity(letter: char) -> String {
    match letter {
        '&' => "&amp;".to_owned(),
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        _ => letter.into(),
    }
}

fn backslashed(letter: char) -> String {
    if r"\*_~`|<>[]()#-@:".contains(letter) { format!("\\{letter}") } else { letter.into() }
}

#[cfg(test)]
mod tests {
    use WebhookFormat::*;

    use super::*;

    #[test]
    fn the_host_tells_the_service() {
        for (url, format) in [
            ("https://hooks.slack.com/services/T0/B0/x", Slack),
            ("https://hooks.slack.com/triggers/T0/1/x", Generic),
            ("https://acme.webhook.office.com/webhookb2/x", Teams),
            ("https://prod-1.westeurope.logic.azure.com:443/workflows/x", Teams),
            ("https://default1.2.environment.api.powerplatform.com/powerautomate/x", Teams),
            ("https://Discord.com/api/webhooks/1/x", Discord),
            ("https://chat.googleapis.com/v1/spaces/x/messages?key=k", GoogleChat),
            ("https://notdiscord.com/api/webhooks/1/x", Generic),
            ("https://discord.com.example.org/", Generic),
        ] {
            assert_eq!(format_of(&url.parse().unwrap()), format, "{url}");
        }
    }
}
