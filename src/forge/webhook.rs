//! Webhooks. A valid one only says what to look at again; nothing in it is taken as true.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use serde_json::Value;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::fleet::Moment;

/// Each has an HMAC of the body, in hexadecimal.
const SIGNATURES: [&str; 3] = ["x-hub-signature-256", "x-gitea-signature", "x-forgejo-signature"];
const GITLAB_TOKEN: &str = "x-gitlab-token";
const GITLAB_SIGNATURE: &str = "webhook-signature";
const EVENTS: [&str; 4] = ["x-github-event", "x-gitlab-event", "x-gitea-event", "x-forgejo-event"];
/// How far the time in a signature may be from ours.
const TOLERANCE: Duration = Duration::from_mins(5);

#[derive(Debug, PartialEq, Eq)]
pub enum Prompt {
    Fetch,
    Pulls,
    Nothing,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("it is not signed with the webhook's secret")]
    Unsigned,
    #[error("it lacks {0}")]
    Lacks(&'static str),
}

/// Whether the body is worth reading.
pub fn claims_signature(headers: &HeaderMap) -> bool {
    SIGNATURES
        .iter()
        .chain(&[GITLAB_TOKEN, GITLAB_SIGNATURE])
        .any(|name| headers.contains_key(*name))
}

pub fn read(
    headers: &HeaderMap,
    body: &[u8],
    secret: &str,
    now: Moment,
) -> Result<Prompt, Rejection> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let in_form = url::form_urlencoded::parse(body).find(|(name, _)| name == "payload");
    let payload = in_form
        .as_ref()
        .filter(|_| body.starts_with(b"payload="))
        .map_or(body, |(_, it)| it.as_bytes());

    let signatures = SIGNATURES.into_iter().filter_map(header);
    let mut signatures =
        signatures.filter_map(|it| hex::decode(it.trim_start_matches("sha256=")).ok());
    // Of a form, GitHub signs all, and Gitea the JSON in it.
    let is_signed = signatures
        .any(|it| [body, payload].iter().any(|text| signs(secret.as_bytes(), &[text], &it)))
        || header(GITLAB_TOKEN)
            .is_some_and(|token| token.as_bytes().ct_eq(secret.as_bytes()).into())
        || has_timely_signature(header, body, secret, now).unwrap_or(false);
    if !is_signed || secret.is_empty() {
        return Err(Rejection::Unsigned);
    }

    let event = EVENTS
        .into_iter()
        .find_map(header)
        .ok_or(Rejection::Lacks("the header that names its event"))?;
    let payload = serde_json::from_slice(payload).ok().filter(Value::is_object);
    let payload = payload.ok_or(Rejection::Lacks("a JSON object as its body"))?;
    let has_repository = payload["repository"].is_object() || payload["project"].is_object();
    let (prompt, is_whole, field) = match event {
        "push" | "Push Hook" | "Tag Push Hook" => {
            (Prompt::Fetch, payload["ref"].is_string(), "`ref`")
        }
        "pull_request" => {
            (Prompt::Pulls, payload["pull_request"]["number"].is_u64(), "`pull_request.number`")
        }
        "Merge Request Hook" => {
            (Prompt::Pulls, payload["object_attributes"]["iid"].is_u64(), "`object_attributes.iid`")
        }
        _ => return Ok(Prompt::Nothing),
    };
    match (is_whole, has_repository) {
        (false, _) => Err(Rejection::Lacks(field)),
        (_, false) => Err(Rejection::Lacks("its repository")),
        _ => Ok(prompt),
    }
}

/// GitLab's signing token, which follows Standard Webhooks.
fn has_timely_signature<'a>(
    header: impl Fn(&str) -> Option<&'a str>,
    body: &[u8],
    secret: &str,
    now: Moment,
) -> Option<bool> {
    let key =
        BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok().filter(|it| !it.is_empty())?;
    let (id, time) = (header("webhook-id")?, header("webhook-timestamp")?);
    let sent = Moment::from_seconds(time.parse().ok()?);
    let signatures = header(GITLAB_SIGNATURE)?.split(' ').take(4);
    let mut signatures =
        signatures.filter_map(|it| BASE64_STANDARD.decode(it.strip_prefix("v1,")?).ok());
    let signed = [id.as_bytes(), b".", time.as_bytes(), b".", body];
    Some(
        now.since(sent).max(sent.since(now)) <= TOLERANCE
            && signatures.any(|it| signs(&key, &signed, &it)),
    )
}

fn signs(key: &[u8], parts: &[&[u8]], signature: &[u8]) -> bool {
    Hmac::<Sha256>::new_from_slice(key).is_ok_and(|mac| {
        parts.iter().fold(mac, |mac, part| mac.chain_update(part)).verify_slice(signature).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    // Both signatures were computed with `openssl dgst -sha256 -hmac`.
    const PUSH: &[u8] = br#"{"ref":"refs/heads/main","repository":{}}"#;

    #[test]
    fn a_signature_holds_for_its_body_and_secret_alone() {
        let signed = headers(&[
            ("x-github-event", "push"),
            (
                "x-hub-signature-256",
                "sha256=7ea7787d6617715ae6b1fa92600002c11bc8d437be3fded90967921342ce631a",
            ),
        ]);
        let read = |body, secret| read(&signed, body, secret, Moment::default());
        assert_eq!(read(PUSH, "secret"), Ok(Prompt::Fetch));
        assert_eq!(read(PUSH, "other"), Err(Rejection::Unsigned));
        assert_eq!(read(&PUSH[1..], "secret"), Err(Rejection::Unsigned));
    }

    #[test]
    fn a_signature_with_a_time_is_not_replayed() {
        let signed = headers(&[
            ("x-gitlab-event", "Push Hook"),
            ("webhook-id", "a"),
            ("webhook-timestamp", "1000"),
            ("webhook-signature", "v1,AAAA v1,/VC9nudRvFPvlpeXTS46Mn18h6sr/bBhc/MOB2In+C4="),
        ]);
        let at = |seconds| read(&signed, PUSH, "whsec_c2VjcmV0", Moment::from_seconds(seconds));
        assert_eq!(at(1100), Ok(Prompt::Fetch));
        assert_eq!(at(1400), Err(Rejection::Unsigned));
    }

    #[test]
    fn an_empty_secret_admits_nobody() {
        let blank = headers(&[("x-gitlab-event", "Push Hook"), ("x-gitlab-token", "")]);
        assert_eq!(read(&blank, PUSH, "", Moment::default()), Err(Rejection::Unsigned));
    }
}
