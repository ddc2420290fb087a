//! The steps that read, check or send something, which the reconciler does for them.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Expression, Span};
use crate::diagnostic::Diagnostic;
use crate::repo::{Decoder, Located, Node, Query, schema_of};

pub const TYPES: [&str; 5] =
    ["check-metrics", "collect-service-endpoints", "notification", "read-object", "webhook"];

#[derive(Clone, Debug)]
pub enum Errand {
    /// With the places of its steps.
    Group(Vec<usize>),
    Read(Query),
    Check(MetricCheck),
    Collect(EndpointFilter),
    Send(Vec<Message>),
}

#[derive(Clone, Debug)]
pub struct MetricCheck {
    pub query: String,
    /// Of `value`.
    pub condition: Expression,
    /// For how long it must hold, and may fail to.
    pub duration: Duration,
    pub patience: Duration,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointFilter {
    /// Of the application.
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub components: Option<Vec<String>>,
    pub port: Option<u16>,
    pub port_name: Option<String>,
    pub outer: bool,
    /// KubeVela spells it so.
    #[serde(rename = "protocal", alias = "protocol")]
    pub scheme: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Message {
    /// Without a body, the Application is sent.
    Post(Confidential, Option<Value>),
    Mail(Mail),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenConfidential")]
pub enum Confidential {
    Written(String),
    /// Of the Application's namespace.
    InSecret(SecretKey),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenConfidential {
    value: Option<String>,
    secret_ref: Option<SecretKey>,
}

impl TryFrom<WrittenConfidential> for Confidential {
    type Error = &'static str;

    fn try_from(it: WrittenConfidential) -> Result<Self, Self::Error> {
        it.value
            .map(Self::Written)
            .or(it.secret_ref.map(Self::InSecret))
            .ok_or("says nothing; add `value` or `secretRef`")
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct SecretKey {
    pub name: String,
    pub key: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Mail {
    pub from: Sender,
    pub to: Vec<String>,
    pub content: Letter,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Sender {
    pub address: String,
    pub alias: Option<String>,
    pub password: Confidential,
    pub host: String,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Letter {
    pub subject: String,
    pub body: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Read {
    api_version: String,
    kind: String,
    name: String,
    namespace: Option<String>,
    cluster: Option<Located<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Check {
    query: String,
    condition: Located<String>,
    duration: Option<Span>,
    fail_duration: Option<Span>,
    #[serde(alias = "promAddress")]
    metric_endpoint: Option<Located<String>>,
}

#[derive(Deserialize)]
struct Webhook {
    url: Confidential,
    data: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct Notification {
    dingding: Option<Chat>,
    lark: Option<Chat>,
    slack: Option<Chat>,
    email: Option<Mail>,
}

#[derive(Deserialize)]
struct Chat {
    url: Confidential,
    message: Map<String, Value>,
}

/// In the order of `TYPES`.
pub fn schemas() -> [Value; 5] {
    [
        schema_of::<Check>(),
        schema_of::<EndpointFilter>(),
        schema_of::<Notification>(),
        schema_of::<Read>(),
        schema_of::<Webhook>(),
    ]
}

pub fn read(
    kind: &str,
    step: &str,
    properties: &Node,
    problems: &mut Vec<Diagnostic>,
) -> Option<Errand> {
    let path = format!("{step}.properties");
    let decoder = Decoder::new(&path, problems);
    Some(match kind {
        "read-object" => {
            let Read { api_version, kind, name, namespace, cluster } =
                decoder.decode(properties)?;
            let mut query =
                Query::named(&api_version, &kind, namespace.as_deref().unwrap_or("default"), &name);
            if let Some(cluster) = cluster.filter(|it| !it.is_empty()) {
                let problem = Diagnostic::warning(format!(
                    "this step will fail, as there is no cluster `{}`",
                    cluster.value
                ));
                let problem =
                    problem.at(&cluster.position).hint("a reconciler has one cluster, `local`");
                problems.extend((cluster.value != "local").then_some(problem));
                query.cluster = Some(cluster.value);
            }
            Errand::Read(query)
        }
        "check-metrics" => {
            let check: Check = decoder.decode(properties)?;
            problems.extend(check.metric_endpoint.map(|it| {
                let problem = Diagnostic::warning("this address is not used").at(&it.position);
                problem.hint("the query goes to the reconciler's --prometheus")
            }));
            let condition = Expression::parse(&format!("value {}", check.condition.value)).ok();
            let condition = condition
                .filter(|it| it.evaluate(&json!({"value": 1})).is_some_and(|it| it.is_boolean()));
            let problem =
                Diagnostic::error("this is no condition on a number").at(&check.condition.position);
            problems
                .extend(condition.is_none().then(|| problem.hint("write one such as \">=0.95\"")));
            Errand::Check(MetricCheck {
                query: check.query,
                condition: condition?,
                duration: check.duration.map_or(Duration::from_mins(5), |it| it.0),
                patience: check.fail_duration.map_or(Duration::from_mins(2), |it| it.0),
            })
        }
        "collect-service-endpoints" => Errand::Collect(decoder.decode(properties)?),
        "webhook" => {
            let Webhook { url, data } = decoder.decode(properties)?;
            Errand::Send(vec![Message::Post(url, data.map(Value::Object))])
        }
        _ => {
            let Notification { mut dingding, lark, slack, email } = decoder.decode(properties)?;
            dingding
                .iter_mut()
                .for_each(|it| _ = it.message.entry("msgtype").or_insert("text".into()));
            let posts = [dingding, lark, slack]
                .into_iter()
                .flatten()
                .map(|it| Message::Post(it.url, Some(it.message.into())));
            Errand::Send(posts.chain(email.map(Message::Mail)).collect())
        }
    })
}
