//! Writes a problem in the CPLEX LP format, which most solvers read.

use std::fmt::{self, Write};

use super::prepare::Prepared;
use super::relax::relax;
use super::search::narrowed_root;
use super::{Goal, Linear, Problem, Program, Row, Sense, Variable};

/// Readers limit the length of lines and names.
const LINE_WIDTH: usize = 200;
const LONGEST_NAME: usize = 200;
const KEYWORDS: [&str; 26] = [
    "bin", "binaries", "binary", "bound", "bounds", "end", "free", "gen", "general", "generals",
    "integer", "integers", "max", "maximize", "maximum", "min", "minimize", "minimum", "s.t.",
    "semi", "semis", "sos", "st", "st.", "subject", "such",
];
/// Stands for the number 1, as the format has no constants. No name of a model contains `~`.
const ONE: &str = "~one";

/// What to call things. Variables and rows beyond these lists, or with an empty name, get numbers.
pub struct LpNames {
    pub goal: String,
    pub variables: Vec<String>,
    pub rows: Vec<String>,
}

/// The problem has no exact form as a mixed-integer program.
#[derive(Debug)]
pub struct NotLinear;

struct Writer {
    text: String,
    line_start: usize,
    variables: Vec<String>,
}

/// A number in as few characters as give it back exactly.
struct Short(f64);

impl fmt::Display for Short {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.0 as i32;
        if f64::from(whole) == self.0 { whole.fmt(f) } else { write!(f, "{:?}", self.0) }
    }
}

impl Problem {
    pub fn to_lp(&self, goal: &Goal, names: &LpNames) -> Result<String, NotLinear> {
        if self.definitions.is_empty() {
            return Ok(write(&self.program, goal, names));
        }
        let problem = Prepared::new(self, &[goal.loss().merged()]);
        let Some(bounds) = narrowed_root(&problem) else {
            // The bounds alone show that it has no answer, and the file must have none either.
            let mut program = self.program.clone();
            program.rows.push(Row::at_least(Linear::default(), 1.0));
            return Ok(write(&program, goal, names));
        };
        let relaxation = relax(&problem, &bounds, &[], &goal.loss());
        relaxation
            .loose
            .is_empty()
            .then(|| write(&relaxation.program, goal, names))
            .ok_or(NotLinear)
    }
}

fn write(program: &Program, goal: &Goal, names: &LpNames) -> String {
    let variables =
        (0..program.variables.len()).map(|index| legal(names.variables.get(index), 'x', index));
    let mut writer = Writer { text: String::new(), line_start: 0, variables: variables.collect() };
    writer.line(if goal.sense == Sense::Maximize { "Maximize" } else { "Minimize" });
    writer.sum(&legal(Some(&names.goal), 'z', 0), &goal.expression);
    _ = write!(
        writer.text,
        " {:+} {ONE}\n\nSubject To\n {ONE}: {ONE} = 1\n",
        goal.expression.constant + 0.0
    );
    for (index, row) in program.rows.iter().enumerate() {
        writer.row(&legal(names.rows.get(index), 'r', index), row);
    }
    writer.line("\nBounds");
    for (name, &Variable { lower, upper, integer }) in
        writer.variables.iter().zip(&program.variables)
    {
        // GLPK refuses a whole variable with other bounds.
        _ = match if integer { (lower.ceil(), upper.floor()) } else { (lower, upper) } {
            (0.0, f64::INFINITY) => continue,
            (f64::NEG_INFINITY, f64::INFINITY) => writeln!(writer.text, " {name} free"),
            (lower, f64::INFINITY) => writeln!(writer.text, " {name} >= {}", Short(lower)),
            (lower, upper) => {
                writeln!(writer.text, " {} <= {name} <= {}", Short(lower), Short(upper))
            }
        };
    }
    let whole = writer.variables.iter().zip(&program.variables).filter(|(_, it)| it.integer);
    for (index, (name, _)) in whole.enumerate() {
        writer.text.extend([if index == 0 { "\nGenerals\n " } else { " " }, name, "\n"]);
    }
    writer.text + "\nEnd\n"
}

impl Writer {
    fn line(&mut self, text: &str) {
        self.text.extend([text, "\n"]);
    }

    fn row(&mut self, name: &str, Row { expression, lower, upper }: &Row) {
        let sides = match lower == upper {
            true => [("", "=", *lower), ("", "=", f64::INFINITY)],
            false => {
                [("", ">=", *lower), (if lower.is_finite() { "~upper" } else { "" }, "<=", *upper)]
            }
        };
        for (suffix, relation, bound) in sides.into_iter().filter(|(.., bound)| bound.is_finite()) {
            self.sum(&[name, suffix].concat(), expression);
            if !expression.varies() {
                self.text.extend([" 0 ", ONE]);
            }
            _ = writeln!(self.text, " {relation} {}", Short(bound - expression.constant));
        }
    }

    fn sum(&mut self, name: &str, expression: &Linear) {
        self.line_start = self.text.len();
        self.text.extend([" ", name, ":"]);
        for (variable, factor) in expression.clone().merged().terms() {
            let name = &self.variables[variable.0];
            if self.text.len() - self.line_start + name.len() > LINE_WIDTH {
                self.text.push('\n');
                self.line_start = self.text.len();
            }
            self.text.push_str(if *factor < 0.0 { " - " } else { " + " });
            if factor.abs() != 1.0 {
                _ = write!(self.text, "{} ", Short(factor.abs()));
            }
            self.text.push_str(name);
        }
    }
}

/// `x[a,1]` becomes `x(a,1)`. A name that has to change more gets its number, to stay unique.
fn legal(name: Option<&String>, kind: char, index: usize) -> String {
    let name = name.map_or("", String::as_str);
    let mut is_changed = name.is_empty() || name.len() > LONGEST_NAME;
    let mut legal = String::with_capacity(name.len());
    // Some readers take whatever starts like this for a number.
    let starts_with = |start: &str| name.get(..3).is_some_and(|it| it.eq_ignore_ascii_case(start));
    if starts_with("inf")
        || starts_with("nan")
        || !name.ends_with(']') && KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(name))
    {
        legal.push('~');
    }
    for character in name.chars().take(LONGEST_NAME) {
        legal.push(match character {
            '[' => '(',
            ']' => ')',
            'a'..='z' | 'A'..='Z' | '0'..='9' | '_' | '.' | ',' | '\'' => character,
            _ => {
                is_changed = true;
                '_'
            }
        });
    }
    if is_changed {
        _ = write!(legal, "~{kind}{index}");
    }
    legal
}
