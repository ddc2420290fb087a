//! A replay as one SVG: a panel for each metric and each kind of size, and one for the cost.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use indexmap::IndexMap;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::diagnostic::{figure, printable};
use crate::fleet::{AppName, Moment};

/// At the end of each chart, so that one can be told from a file that must not be overwritten.
pub const MARK: &str = "<!-- stowage replay -->\n";
const WIDTH: u32 = 1_100;
const PANEL_HEIGHT: u32 = 190;
const MOST_PANELS: usize = 24;
/// Time is cut into so many slices, of which each shows its highest value.
const SLICES: f64 = 1_000.0;
/// Okabe and Ito's, which people who are colour-blind can tell apart.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];
const VIOLATION: RGBColor = RGBColor(213, 94, 0);

type Lines = IndexMap<String, BTreeMap<u32, f64>>;

pub struct Chart {
    start: Moment,
    end: Moment,
    panels: IndexMap<(Option<AppName>, String), Lines>,
    violations: BTreeMap<AppName, BTreeSet<u32>>,
}

impl Chart {
    pub(super) fn new(start: Moment, end: Moment) -> Self {
        Self { start, end, panels: IndexMap::new(), violations: BTreeMap::new() }
    }

    pub(super) fn add(
        &mut self,
        application: Option<&AppName>,
        panel: &str,
        line: &str,
        time: Moment,
        value: f64,
    ) {
        let slice = self.slice(time);
        let lines = self.panels.entry((application.cloned(), panel.to_owned())).or_default();
        let highest = lines.entry(line.to_owned()).or_default().entry(slice).or_insert(value);
        *highest = highest.max(value);
    }

    pub(super) fn shade(&mut self, application: &AppName, from: Moment, to: Moment) {
        let (first, end) = (self.slice(from), self.slice(to));
        self.violations.entry(application.clone()).or_default().extend(first..end.max(first + 1));
    }

    pub fn to_svg(&self) -> Result<String> {
        let (of_applications, of_all): (Vec<_>, Vec<_>) =
            self.panels.iter().partition(|((owner, _), _)| owner.is_some());
        let panels: Vec<_> = of_applications.into_iter().take(MOST_PANELS).chain(of_all).collect();
        let mut svg = String::new();
        let page = SVGBackend::with_string(&mut svg, (WIDTH, PANEL_HEIGHT * panels.len() as u32))
            .into_drawing_area();
        page.fill(&WHITE)?;
        for (area, ((application, title), lines)) in
            page.split_evenly((panels.len(), 1)).iter().zip(panels)
        {
            self.draw(area, application.as_ref(), title, lines)?;
        }
        page.present()?;
        drop(page);
        Ok(svg + MARK)
    }

    fn draw(
        &self,
        area: &DrawingArea<SVGBackend, Shift>,
        application: Option<&AppName>,
        title: &str,
        lines: &Lines,
    ) -> Result<()> {
        // The library's axes overflow on the largest numbers.
        let bounded = |value: &f64| value.clamp(-1e30, 1e30);
        let values = || lines.values().flat_map(BTreeMap::values).map(bounded);
        let (least, most) = (values().fold(0.0, f64::min), values().fold(0.0, f64::max));
        let most = if most - least > 1e-9 { most + 0.35 * (most - least) } else { 1.0 };
        let title =
            application.map_or(title.to_owned(), |application| format!("{title} of {application}"));
        let mut chart = ChartBuilder::on(area)
            .caption(printable(&title), ("sans-serif", 17))
            .margin(8)
            .margin_right(40)
            .x_label_area_size(24)
            .y_label_area_size(60)
            .build_cartesian_2d(0.0..SLICES, least..most)?;
        let length = self.end.since(self.start);
        let pattern = if length.as_secs() > 86_400 { "%b %d %H:%M" } else { "%H:%M:%S" };
        chart
            .configure_mesh()
            .label_style(("sans-serif", 14))
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .y_labels(5)
            .x_label_formatter(&|slice| {
                (self.start + length.mul_f64(slice.max(0.0) / SLICES)).format(pattern)
            })
            .y_label_formatter(&|value| figure(*value))
            .draw()?;
        if let Some(slices) = application.and_then(|application| self.violations.get(application)) {
            let shade = VIOLATION.mix(0.25).filled();
            let bands = slices.iter().map(|slice| {
                Rectangle::new([(f64::from(*slice), least), (f64::from(slice + 1), most)], shade)
            });
            chart
                .draw_series(bands)?
                .label("SLO violated")
                .legend(move |(x, y)| Rectangle::new([(x, y - 4), (x + 16, y + 4)], shade));
        }
        // The first line is drawn last, and so lies on top.
        for (index, (name, points)) in lines.iter().enumerate().rev() {
            let colour = COLOURS[index % COLOURS.len()];
            let ends = points.keys().skip(1).map(|slice| f64::from(*slice)).chain([SLICES]);
            let steps = points.iter().zip(ends).flat_map(|((slice, value), end)| {
                [f64::from(*slice), end].map(|x| (x, bounded(value)))
            });
            let line = chart.draw_series(LineSeries::new(steps, colour))?;
            line.label(printable(name))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .margin(4)
            .label_font(("sans-serif", 14))
            .background_style(WHITE.mix(0.7))
            .draw()?;
        Ok(())
    }

    fn slice(&self, time: Moment) -> u32 {
        (time.since(self.start).div_duration_f64(self.end.since(self.start)) * SLICES) as u32
    }
}
