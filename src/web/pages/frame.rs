//! What surrounds each page, on the dashboard or in a file.

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{LOGO, STYLE};
use crate::diagnostic::printable;
use crate::reconcile::Record;
use crate::web::Dashboard;

const TABS: [(Tab, &str, &str); 4] = [
    (Tab::Overview, "/", "Overview"),
    (Tab::Applications, "/applications", "Applications"),
    (Tab::Previews, "/previews", "Previews"),
    (Tab::History, "/history", "History"),
];

pub struct Page {
    pub title: String,
    pub tab: Tab,
    /// Elements that each have an id, by which the script replaces those that change.
    pub body: Markup,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    None,
    Overview,
    Applications,
    Previews,
    History,
}

pub fn live(dashboard: &Dashboard, record: Option<&Record>, page: &Page) -> String {
    let head = html! {
        link rel="stylesheet" href="/assets/style.css";
        link rel="icon" href="/assets/logo.svg";
        script type="module" src="/assets/live.js" {}
    };
    let troubles = dashboard.feeds.troubles.borrow().clone();
    let banner = html! {
        a.brand href="/" { (PreEscaped(LOGO)) "Stowage" span.muted { (dashboard.settings.name) } }
        nav {
            @for (tab, path, label) in TABS {
                a href=(path) aria-current=[(tab == page.tab).then_some("page")] { (label) }
            }
        }
        span.state {
            span #revision {
                @if let Some(revision) = record.and_then(|it| it.status.revision.as_ref()) {
                    code title="The newest commit that was read" { (revision.short()) }
                }
            }
            span #connection role="status" {}
        }
    };
    let body = html! {
        div #troubles { @for trouble in troubles.values() { p.trouble role="alert" { (trouble) } } }
        (page.body)
    };
    document(&page.title, &head, &banner, &body)
}

/// It needs nothing else, and can load nothing.
pub fn file(title: &str, body: &Markup) -> String {
    let head = html! {
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
        style { (PreEscaped(STYLE)) }
    };
    let banner = html! { span.brand { (PreEscaped(LOGO)) "Stowage" span.muted { (title) } } };
    document(title, &head, &banner, body) + "\n"
}

fn document(title: &str, head: &Markup, banner: &Markup, body: &Markup) -> String {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Stowage" }
                (head)
            }
            body { header { div { (banner) } } main { (body) } }
        }
    };
    // Escaping leaves control characters, and the marks that reorder text.
    document.into_string().split('\n').map(printable).join("\n")
}
