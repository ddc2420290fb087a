//! Nickel files, each with all that it imports. The evaluator sees a copy of those alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::path::{extension, file_name, folder_of, join, resolve, shown};
use super::{TextFile, Tree};
use crate::diagnostic::Diagnostic;

const MOST_IMPORTS: usize = 1_000;
const LARGEST_SCRIPT: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Script {
    /// From the watched folder.
    pub path: Arc<str>,
    pub text: String,
    /// The watched folder, from the repository's top.
    pub root: String,
    /// By their paths from the repository's top.
    pub imports: BTreeMap<String, Arc<str>>,
}

/// The user's own types, by name.
pub type Definitions = BTreeMap<String, Arc<Script>>;

#[derive(Clone, Debug, Default)]
pub struct Scripts {
    pub policies: Vec<Script>,
    pub definitions: Definitions,
    /// Those that may give objects.
    pub documents: Vec<Arc<Script>>,
}

impl Script {
    /// From the repository's top.
    pub fn place(&self) -> String {
        join(&self.root, &self.path)
    }

    pub fn is_application(&self) -> bool {
        format!(".{}", file_name(&self.path)).ends_with(".app.ncl")
    }

    /// A path from the repository's top, as messages have it.
    pub fn shown(&self, path: &str) -> Arc<str> {
        shown(&self.root, path)
    }

    fn read(
        file: TextFile,
        root: &str,
        read: &mut impl FnMut(&str) -> Option<Arc<str>>,
    ) -> Result<Self, Diagnostic> {
        let TextFile { path, text } = file;
        let mut script = Self { path, text, root: root.to_owned(), imports: BTreeMap::new() };
        let (mut open, mut bytes) = (imported_by(&script.place(), &script.text), 0);
        while let Some(path) = open.pop() {
            // The evaluator reports one that is missing, if it is a real import.
            let Some(text) = read(&path).filter(|_| !script.imports.contains_key(&path)) else {
                continue;
            };
            bytes += text.len();
            if script.imports.len() >= MOST_IMPORTS || bytes > LARGEST_SCRIPT {
                let limit = format!("{MOST_IMPORTS} files or {} MiB", LARGEST_SCRIPT >> 20);
                return Err(Diagnostic::error(format!("it imports over {limit}")).hint("split it"));
            }
            open.extend(imported_by(&path, &text));
            script.imports.insert(path, text);
        }
        Ok(script)
    }
}

/// Nickel's own lexer works out numbers such as `1e999999999`, so it runs only in a worker.
fn imported_by(path: &str, text: &str) -> Vec<String> {
    static IMPORT: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?m)^\s*#.*$|\bimport\s*"([^"\\\n]+)""#).ok());
    let found = IMPORT.iter().flat_map(|it| it.captures_iter(text));
    found.filter_map(|it| resolve(folder_of(path), it.get(1)?.as_str())).collect()
}

/// `imported_by`, without what stands in a string or a comment. It may miss some.
fn surely_imported_by(path: &str, text: &str) -> Vec<String> {
    static IMPORT: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"#.*|\bimport\s*"([^"\\\n]+)"|(?s:m%+".*?"%|"(?:[^"\\]|\\.)*")"#).ok()
    });
    let found = IMPORT.iter().flat_map(|it| it.captures_iter(text));
    found.filter_map(|it| resolve(folder_of(path), it.get(1)?.as_str())).collect()
}

/// Takes the Nickel files out of the tree. `read` takes a path from the repository's top.
pub fn gather(tree: &mut Tree, read: impl Fn(&str) -> Option<Vec<u8>>) {
    let mut known: BTreeMap<String, Option<Arc<str>>> = BTreeMap::new();
    let mut read = |path: &str| {
        let text = || Some(TextFile::decode(&path.into(), &read(path)?).ok()?.text.into());
        known.entry(path.to_owned()).or_insert_with(text).clone()
    };
    let (mut scripts, mut imported) = (Scripts::default(), BTreeSet::new());
    for (path, bytes) in tree.files.extract_if(.., |path, _| extension(path) == "ncl") {
        let script =
            TextFile::decode(&path, &bytes).and_then(|it| Script::read(it, &tree.root, &mut read));
        imported.extend(script.iter().flat_map(|it| surely_imported_by(&it.place(), &it.text)));
        let script = script.and_then(|script| scripts.add(script));
        tree.unreadable.extend(script.err().map(|it| (path.clone(), it.or_in(&path))));
    }
    scripts.documents.retain(|script| {
        let mut texts = script.imports.values().map(|it| &**it).chain([script.text.as_str()]);
        script.is_application()
            || !imported.contains(&script.place())
                && (texts.any(|it| it.contains("apiVersion")) || script.text.contains("import"))
    });
    tree.scripts = scripts;
}

impl Scripts {
    fn add(&mut self, script: Script) -> Result<(), Diagnostic> {
        match script.path.split_once('/') {
            Some(("policies", _)) => self.policies.push(script),
            Some(("definitions", rest)) => {
                let name = file_name(rest).rsplit_once('.').unwrap_or_default().0.to_owned();
                if let Some(other) = self.definitions.insert(name, Arc::new(script)) {
                    let problem = Diagnostic::error(format!("{} has the same name", other.path));
                    return Err(problem.hint("a type is called like its file, so rename one"));
                }
            }
            _ => self.documents.push(Arc::new(script)),
        }
        Ok(())
    }
}
