//! Makes sure that each import names a file of the repository. Any other could be the reconciler's token.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use nickel_lang_core::parser::lexer::{Lexer, NormalToken, Token};
use regex::Regex;

use crate::diagnostic::{Diagnostic, LineIndex};
use crate::repo::{Script, folder_of, resolve};

const DATA: [&str; 5] = [".json", ".toml", ".txt", ".yaml", ".yml"];

pub fn check(script: &Script) -> Result<(), Diagnostic> {
    /// The path; then a format that is not Nickel, or else what may be the start of one that is.
    static TARGET: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(
            r#"^\s*"([^"\\%/\r\n][^"\\%\r\n]*)"\s*(?:(as\s*'(?:Json|Text|Toml|Yaml)\s)|(as|#))?"#,
        )
        .ok()
    });
    let (mut open, mut seen) = (vec![(script.place(), script.text.as_str())], BTreeSet::new());
    while let Some((path, text)) = open.pop() {
        let tokens = Lexer::new(text).flatten();
        for (start, _, end) in
            tokens.filter(|it| matches!(it.1, Token::Normal(NormalToken::Import)))
        {
            let written = TARGET.as_ref().and_then(|it| it.captures(text.get(end..)?));
            let target = written.as_ref().and_then(|it| resolve(folder_of(&path), &it[1]));
            let found = target.and_then(|it| script.imports.get_key_value(&it));
            let Some(((target, content), written)) = found.zip(written) else {
                return Err(Diagnostic::error("this `import` names no text file of the repository")
                    .at(&LineIndex::new(&script.shown(&path), text).position(start))
                    .hint("write a plain path from this file's folder, such as `import \"../lib/team.ncl\"`"));
            };
            let is_data = written.get(2).is_some()
                || written.get(3).is_none()
                    && DATA.iter().any(|it| {
                        target.ends_with(it) && !target.ends_with(&format!("/{it}")) && target != it
                    });
            if !is_data && seen.insert(target) {
                open.push((target.clone(), content));
            }
        }
    }
    Ok(())
}
