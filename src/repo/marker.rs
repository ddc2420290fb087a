//! NebulOuS's markers, such as `cpu: {api.cpu in {0.5..2.0} }`, which hand a field to a model.
//!
//! They are not valid YAML. Their brackets are therefore hidden from the YAML parser, which then
//! reads each as text, and put back in every text afterwards.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Content, Node, TextFile};

const BRACKETS: [char; 5] = ['{', '}', '[', ']', ','];
/// Unicode sets these aside for a program's own use.
const STAND_INS: [char; 5] = ['\u{fdd0}', '\u{fdd1}', '\u{fdd2}', '\u{fdd3}', '\u{fdd4}'];

static MARKER: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = r"\{ ~ (?<variable>[A-Za-z_][A-Za-z0-9_.]*) [\ \t]+ in ~ [\{\[] ~
        (?<least>END) ~ (?:\.\.|,) ~ (?<most>END) ~ [\}\]] ~ \}";
    let pattern =
        pattern.replace('~', r"[\ \t]*").replace("END", r"(?:[0-9]+|[0-9]*\.[0-9]+)[A-Za-z]*");
    Regex::new(&format!("(?x){pattern}")).ok()
});

/// A marker as it is written.
pub struct MarkerText<'a> {
    pub variable: &'a str,
    pub range: Option<[&'a str; 2]>,
}

impl<'a> MarkerText<'a> {
    pub fn of(node: &'a Node) -> Option<Self> {
        // Without a range it is valid YAML: a map with one key and no value.
        if let [(variable, value)] = node.fields() {
            let is_name =
                variable.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it));
            return (is_name && value.is_null()).then_some(Self { variable, range: None });
        }
        let text = node.text().filter(|text| text.starts_with('{'))?;
        let found = MARKER.as_ref()?.captures(text).filter(|found| found[0].len() == text.len())?;
        let part = |name| found.name(name).map(|part| part.as_str());
        Some(Self { variable: part("variable")?, range: Some([part("least")?, part("most")?]) })
    }
}

/// `None` if the file has no marker.
pub(super) fn disguised(file: &TextFile) -> Option<TextFile> {
    let may_have_any = file.text.contains("core.oam.dev") && !file.text.contains(STAND_INS);
    let marker = may_have_any.then(|| MARKER.as_ref())?.filter(|it| it.is_match(&file.text))?;
    let text =
        marker.replace_all(&file.text, |found: &Captures| swapped(&found[0], BRACKETS, STAND_INS));
    Some(TextFile { path: file.path.clone(), text: text.into_owned() })
}

pub(super) fn reveal(node: &mut Node) {
    match &mut node.content {
        Content::Text(text) => *text = swapped(text, STAND_INS, BRACKETS),
        Content::List(items) => items.iter_mut().for_each(reveal),
        Content::Map(fields) => {
            for (key, value) in fields {
                *key = swapped(key, STAND_INS, BRACKETS);
                reveal(value);
            }
        }
        _ => {}
    }
}

fn swapped(text: &str, from: [char; 5], to: [char; 5]) -> String {
    let swap = |character| {
        from.iter().position(|it| *it == character).map_or(character, |index| to[index])
    };
    text.chars().map(swap).collect()
}
