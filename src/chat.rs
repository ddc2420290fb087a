//! Notifications, to a webhook that takes Slack's format.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Client, redirect};
use serde_json::json;
use url::Url;

use crate::git::Token;

const TIMEOUT: Duration = Duration::from_secs(10);
const PAUSES: [u64; 2] = [1, 5];
const LONGEST_PAUSE: u64 = 60;
const LONGEST_TEXT: usize = 3_000;

#[derive(Clone)]
pub struct Chat {
    /// It is the secret, and is in no message.
    url: Token,
    client: Client,
}

impl Chat {
    pub fn new(url: Token) -> Result<Self> {
        let client =
            Client::builder().redirect(redirect::Policy::none()).timeout(TIMEOUT).build()?;
        let chat = Self { url, client };
        chat.url().map(|_| chat)
    }

    pub async fn send(&self, text: &str) -> Result<()> {
        let body = json!({"text": plain(text), "mrkdwn": false, "unfurl_links": false, "unfurl_media": false});
        let mut pauses = PAUSES.into_iter();
        loop {
            let request = self.client.post(self.url()?).header("content-type", "application/json");
            let (why, stated) = match request.body(body.to_string()).send().await {
                Ok(answer) if answer.status().is_success() => return Ok(()),
                Ok(answer) if answer.status().is_server_error() || answer.status() == 429 => {
                    let stated = answer
                        .headers()
                        .get("retry-after")
                        .and_then(|it| it.to_str().ok()?.parse().ok());
                    (format!("the webhook answers {}", answer.status()), stated)
                }
                Ok(answer) => bail!("the webhook answers {}", answer.status()),
                Err(_) => ("the webhook cannot be reached".to_owned(), None),
            };
            let pause = stated.unwrap_or(0).max(pauses.next().context(why)?);
            tokio::time::sleep(Duration::from_secs(pause.min(LONGEST_PAUSE))).await;
        }
    }

    fn url(&self) -> Result<Url> {
        let url = Url::parse(&self.url.read()?)
            .ok()
            .filter(|it| ["http", "https"].contains(&it.scheme()));
        url.context("what --notify-url-file or STOWAGE_NOTIFY_URL holds is not a URL")
    }
}

/// Slack makes links and mentions of what is in `<>`. Others that take its format also act on a bare
/// `@` and on Markdown's links, which a space without width breaks.
fn plain(text: &str) -> String {
    let text = &text[..text.floor_char_boundary(LONGEST_TEXT)];
    let escapes =
        [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@\u{200b}"), ("](", "]\u{200b}(")];
    escapes.iter().fold(text.to_owned(), |text, (mark, escaped)| text.replace(mark, escaped))
}
