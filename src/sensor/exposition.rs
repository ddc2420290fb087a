//! One line of Prometheus's text format.
//!
//! The crates for it either take a whole document or none, or misread a label with `,` or `}` in it.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::metric::Labels;

const LABEL: &str = r#"([a-zA-Z_][a-zA-Z0-9_]*)\s*=\s*"((?:[^"\\]|\\.)*)""#;

pub struct Line<'a> {
    pub name: &'a str,
    pub labels: Labels,
    pub value: f64,
}

/// A timestamp or an exemplar after the value is left out.
pub fn parse(line: &str) -> Option<Line<'_>> {
    static LINE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let labels = format!(r"\s*\{{(?<labels>(?:\s*{LABEL}\s*,?)*)\s*\}}");
        Regex::new(&format!(
            r"^\s*(?<name>[\w:.-]+)(?:{labels}|\s)\s*(?<value>\S+)(?:\s+-?[0-9.]+)?(?:\s+#.*)?\s*$"
        ))
        .ok()
    });
    let found = LINE.as_ref()?.captures(line)?;
    let labels = labels_in(found.name("labels").map_or("", |it| it.as_str()));
    Some(Line {
        name: found.name("name")?.as_str(),
        labels,
        value: found.name("value")?.as_str().parse().ok()?,
    })
}

/// Each `name="value"` in the text.
pub fn labels_in(text: &str) -> Labels {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(LABEL).ok());
    let unescaped = |text: &str| {
        text.split(r"\\").map(|part| part.replace(r"\n", "\n").replace("\\\"", "\"")).join("\\")
    };
    let labels = PATTERN.iter().flat_map(|pattern| pattern.captures_iter(text));
    labels.map(|label| (label[1].to_owned(), unescaped(&label[2]))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_client_libraries_write() {
        let line =
            parse(r#"http_total{path="/a/{id},b", say="\"hi\\n\"",} 1.5e3 1395066363000"#).unwrap();
        assert_eq!((line.name, line.value), ("http_total", 1500.0));
        assert_eq!(line.labels.iter().collect_vec(), [("path", "/a/{id},b"), ("say", r#""hi\n""#)]);
        assert_eq!(parse("up +Inf\r").unwrap().value, f64::INFINITY);
        assert!(
            ["up", "up1", "up 1,5", "up{a=1} 1", "up 1 ms"]
                .iter()
                .all(|line| parse(line).is_none())
        );
    }
}
