//! Reads the values of flags. An error says what to write instead.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use url::Url;

use crate::fleet::{ClusterName, GroupKind, MetricName, ObjectKey, is_dns_label};

pub fn existing_path(text: &str) -> Result<PathBuf, String> {
    std::fs::metadata(text).map(|_| text.into()).map_err(|why| why.to_string())
}

pub fn https_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "https")
        .ok_or("write a URL such as https://127.0.0.1:8443")
}

pub fn http_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))
        .ok_or("write a URL such as http://127.0.0.1:9090")
}

pub fn inner_path(text: &str) -> Result<String, &'static str> {
    crate::repo::resolve("", text).ok_or("it must stay inside the repository")
}

pub fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_millis(1)..=Duration::from_hours(24 * 365);
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| range.contains(duration))
        .ok_or("write a time such as 30s or 5m")
}

pub fn any_duration(text: &str) -> Result<Duration, &'static str> {
    if humantime::parse_duration(text) == Ok(Duration::ZERO) {
        Ok(Duration::ZERO)
    } else {
        positive_duration(text)
    }
}

pub fn column(text: &str) -> Result<(MetricName, String), &'static str> {
    let (metric, header) = text.split_once('=').ok_or("write METRIC=HEADER")?;
    Ok((MetricName::new(metric.trim()), header.trim().to_owned()))
}

/// A comma within subscripts is part of a name.
pub fn two_names(text: &str) -> Result<[String; 2], String> {
    let is_outside =
        |(offset, _): &(usize, &str)| text[..*offset].matches(['[', ']']).count().is_multiple_of(2);
    let (offset, _) = text
        .match_indices(',')
        .find(is_outside)
        .ok_or("name two objectives, like `cost,throughput`")?;
    Ok([&text[..offset], &text[offset + 1..]].map(|name| name.trim().to_owned()))
}

pub fn assignment(text: &str) -> Result<(MetricName, f64), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty())
        .ok_or("write NAME=VALUE")?;
    let value = value.trim().parse().ok().filter(|value: &f64| value.is_finite());
    Ok((
        MetricName::new(name.trim()),
        value.ok_or("the value must be a number such as 120 or 0.5")?,
    ))
}

/// Without a host, only this machine can connect.
pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse();
    let local = port.ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    local
        .or(text.parse().ok())
        .ok_or("write a port such as 8080, or an address such as 0.0.0.0:8080")
}

pub fn lease_duration(text: &str) -> Result<Duration, &'static str> {
    positive_duration(text)
        .ok()
        .filter(|time| time.as_secs() >= 2)
        .ok_or("write a time of at least 2s")
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.to_owned()).ok_or("that cannot be the name of a namespace")
}

pub fn member(text: &str) -> Result<(ClusterName, String), &'static str> {
    let parts =
        text.split_once('=').filter(|(name, context)| is_dns_label(name) && !context.is_empty());
    let (name, context) =
        parts.ok_or("write NAME=CONTEXT, where a name has lower-case letters, digits and `-`")?;
    Ok((ClusterName::new(name), context.to_owned()))
}

pub fn member_secret(text: &str) -> Result<(ClusterName, ObjectKey), &'static str> {
    let read = |(cluster, secret): (ClusterName, String)| {
        let (namespace, name) = secret.split_once('/')?;
        let is_sound =
            !cluster.is_local() && is_dns_label(namespace) && name.split('.').all(is_dns_label);
        let kind = GroupKind::new("", "Secret");
        is_sound.then(|| {
            (cluster, ObjectKey { kind, namespace: Some(namespace.into()), name: name.into() })
        })
    };
    member(text)
        .ok()
        .and_then(read)
        .ok_or("write NAME=NAMESPACE/SECRET, such as ci=default/ci-kubeconfig")
}
