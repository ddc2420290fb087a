//! Paths inside a repository: relative, with `/` between the parts, and empty for the top.

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// In lower case, and empty if there is none.
pub fn extension(path: &str) -> String {
    file_name(path).rsplit_once('.').map_or("", |(_, extension)| extension).to_lowercase()
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

/// The folders that hold `path`, from the nearest up to the top.
pub fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(folder_of(path)), |f| (!f.is_empty()).then(|| folder_of(f)))
}

/// Where `relative` leads from `folder`; `None` if that is above the top.
pub fn resolve(folder: &str, relative: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(relative.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

/// A path from the repository's top, as it is from the watched folder `root`.
pub fn shown(root: &str, path: &str) -> std::sync::Arc<str> {
    let up = || "../".repeat(root.split('/').count()) + path;
    path.strip_prefix(&join(root, "")).map_or_else(up, str::to_owned).into()
}
