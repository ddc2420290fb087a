//! Turns a NebulOuS app-creation message into an Application, a metric model and an AMPL model.

mod message;
mod metrics;
mod model;
mod names;

use self::message::Message;
use self::names::Names;
use crate::diagnostic::{Diagnostic, has_errors};
use crate::repo::{Content, Decoder, Node, TextFile, parse_yaml};

/// Gives each file by its name, or `None` after reporting why not.
pub fn nebulous(
    file: &TextFile,
    problems: &mut Vec<Diagnostic>,
) -> Option<Vec<(&'static str, String)>> {
    let mut document =
        parse_yaml(file).map_err(|problem| problems.push(problem)).ok()?.into_iter().next();
    let Some(document) = document.as_mut().filter(|it| it.text_at(&["content"]).is_some()) else {
        let problem =
            Diagnostic::error(format!("{} is no NebulOuS app-creation message", file.path));
        problems.push(problem.hint("that is JSON, with an Application in `content`"));
        return None;
    };
    if let Some(variables) =
        document.get("environmentVariables").filter(|it| !it.items().is_empty())
    {
        let problem = Diagnostic::warning("these are for NebulOuS itself, and are left out")
            .at(&variables.position);
        problems.push(problem.hint("put what the application needs into a Secret"));
    }
    message::drop_bookkeeping(document);
    let message: Message = Decoder::new("", problems).decode(document)?;
    let content = TextFile {
        path: format!("{} (its content)", file.path).into(),
        text: message.content.replace("\r\n", "\n"),
    };
    let documents = parse_yaml(&content).map_err(|problem| problems.push(problem)).ok()?;
    let nothing = Node { position: document.position.clone(), content: Content::Null };
    let application = documents
        .iter()
        .find(|it| it.text_at(&["kind"]) == Some("Application"))
        .unwrap_or(&nothing);
    let names = Names::new(&message, application, problems);
    if has_errors(problems) {
        return None;
    }

    let mut files = vec![("app.yaml", content.text.trim_end().to_owned() + "\n")];
    files.extend(metrics::write(&message, &names).map(|text| ("metrics.yaml", text)));
    files.extend(model::write(&message, &names, problems).map(|text| ("size.ampl", text)));
    (!has_errors(problems)).then_some(files)
}
