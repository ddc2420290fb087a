//! Users' text in Markdown. Inside code, nothing is markup, a link, a mention or a command.

use super::printable;

pub fn code(text: &str) -> String {
    let run = longest_run(text);
    let (fence, padding) = ("`".repeat(run + 1), if run > 0 || text.is_empty() { " " } else { "" });
    format!("{fence}{padding}{}{padding}{fence}", printable(text))
}

/// A table is split into cells before code spans are looked for.
pub fn cell(text: &str) -> String {
    code(&text.replace('|', "¦"))
}

pub fn diff_block(text: &str) -> String {
    let fence = "`".repeat(longest_run(text).max(2) + 1);
    // Older GitLab misreads long fences, and would run a line that starts with `/` as a command.
    let line = |line: &str| {
        format!("{}{}\n", if line.starts_with('/') { " " } else { "" }, printable(line))
    };
    format!("{fence}diff\n{}{fence}\n", text.split_terminator('\n').map(line).collect::<String>())
}

fn longest_run(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_text() {
        assert_eq!(code("<img src=x> @all"), "`<img src=x> @all`");
        assert_eq!(code("a`` [x](y)\n# b"), r"``` a`` [x](y)\n# b ```");
        assert_eq!(cell(r"a\|b"), r"`a\¦b`");
    }
}
