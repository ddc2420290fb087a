//! Guessing which known name a user meant.

/// The known name that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = fold(word);
    // Short words are near too many others for two edits to mean anything.
    let allowed_edits = if word.len() < 7 { 1 } else { 2 };
    known
        .into_iter()
        .map(|name| (fold(name), name))
        .filter(|(folded, _)| folded.len().abs_diff(word.len()) <= allowed_edits)
        .map(|(folded, name)| (strsim::osa_distance(&word, &folded), name))
        .filter(|(edits, _)| *edits <= allowed_edits && *edits < word.len())
        .min()
        .map(|(_, name)| name)
}

/// A hint that names the likely word, or else lists the choices.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match closest(word, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none to choose from".to_owned(),
        None => format!("choose from {}", quoted_list(known)),
    }
}

/// "`a`, `b`, `c`", cut short when there are many.
pub fn quoted_list(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    const SHOWN: usize = 12;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match names.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// A name without what people spell differently: case, `-` and `_`.
pub fn fold(word: &str) -> String {
    word.replace(['-', '_'], "").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_typos_and_nothing_else() {
        let known = ["image", "imagePullPolicy", "cpu", "env"];
        assert_eq!(closest("imagee", known), Some("image"));
        assert_eq!(closest("image_pull_policy", known), Some("imagePullPolicy"));
        assert_eq!(closest("CPU", known), Some("cpu"));
        assert_eq!(closest("healthCheck", known), None);
    }
}
