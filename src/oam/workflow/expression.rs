//! The part of CUE that `if` and `valueFrom` are written in: paths, comparisons and concatenation.

use logos::Logos;
use serde_json::Value;

use crate::diagnostic::Diagnostic;

const LONGEST: usize = 1_000;
const DEEPEST: usize = 20;
/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 4] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "=~", "!~"], &["+"]];

#[derive(Clone, Debug)]
pub enum Expression {
    Literal(Value),
    /// CUE's `_|_`, which a path equals if it leads nowhere.
    Nothing,
    Name(String),
    Part(Box<Self>, Box<Self>),
    Not(Box<Self>),
    Length(Box<Self>),
    /// A string with `\(…)` in it.
    Joined(Vec<Self>),
    Binary(Box<Self>, &'static str, Box<Self>),
}

#[derive(Logos, Clone, Copy, PartialEq)]
#[logos(skip r"\s+")]
enum Token {
    #[token("_|_")]
    Nothing,
    #[regex(r"[A-Za-z_$#][A-Za-z0-9_$]*")]
    Word,
    #[regex(r"-?[0-9]+(\.[0-9]+)?")]
    Number,
    #[regex(r#"\|\||&&|[=!<>]=|[=!]~|[<>+!.()\[\]"]"#)]
    Sign,
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

type Parsed = Result<Expression, String>;

impl Expression {
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        let mut parser = Parser { rest: text, depth: 0 };
        let parsed = match text.len() {
            ..=LONGEST => parser.binary(0).and_then(|it| {
                if parser.rest.trim().is_empty() { Ok(it) } else { Err(parser.unexpected()) }
            }),
            _ => Err(format!("an expression of over {LONGEST} characters")),
        };
        parsed.map_err(|what| {
            Diagnostic::error(format!("{what} is beyond the CUE that is supported")).hint(
                "use paths such as `status[\"my-step\"].failed`, comparisons, `&&`, `||`, `!`, `+`, `len` and `\"\\(…)\"`",
            )
        })
    }

    /// The steps of each path, as far as they are plain names.
    pub fn paths(&self) -> Vec<Vec<&str>> {
        match self {
            _ if self.path().is_some() => Vec::from_iter(self.path()),
            Self::Literal(_) | Self::Nothing | Self::Name(_) => Vec::new(),
            Self::Not(inner) | Self::Length(inner) => inner.paths(),
            Self::Joined(parts) => parts.iter().flat_map(Self::paths).collect(),
            Self::Part(left, right) | Self::Binary(left, _, right) => {
                [left.paths(), right.paths()].concat()
            }
        }
    }

    fn path(&self) -> Option<Vec<&str>> {
        match self {
            Self::Name(name) => Some(vec![name]),
            Self::Part(whole, key) => match &**key {
                Self::Literal(Value::String(key)) => Some([whole.path()?, vec![key]].concat()),
                _ => None,
            },
            _ => None,
        }
    }

    /// `None` if a path leads nowhere, or a value is of the wrong kind.
    pub fn evaluate(&self, scope: &Value) -> Option<Value> {
        let of = |inner: &Self| inner.evaluate(scope);
        Some(match self {
            Self::Literal(value) => value.clone(),
            Self::Nothing => return None,
            Self::Name(name) => scope.get(name)?.clone(),
            Self::Part(whole, key) => match of(key)? {
                Value::String(key) => of(whole)?.get_mut(key)?.take(),
                index => of(whole)?.get_mut(usize::try_from(index.as_u64()?).ok()?)?.take(),
            },
            Self::Not(inner) => (!of(inner)?.as_bool()?).into(),
            Self::Length(inner) => match of(inner)? {
                Value::String(text) => text.len().into(),
                Value::Array(items) => items.len().into(),
                other => other.as_object()?.len().into(),
            },
            Self::Joined(parts) => {
                let text = |part| match of(part)? {
                    Value::String(text) => Some(text),
                    plain @ (Value::Bool(_) | Value::Number(_)) => Some(plain.to_string()),
                    _ => None,
                };
                parts.iter().map(text).collect::<Option<String>>()?.into()
            }
            Self::Binary(left, operator, right) => match (&**left, *operator, &**right) {
                (Self::Nothing, "==" | "!=", other) | (other, "==" | "!=", Self::Nothing) => {
                    (of(other).is_none() == (*operator == "==")).into()
                }
                (_, "&&" | "||", _) => match of(left)?.as_bool()? {
                    decided if decided == (*operator == "||") => decided.into(),
                    _ => of(right)?.as_bool()?.into(),
                },
                _ => combine(&of(left)?, operator, &of(right)?)?,
            },
        })
    }
}

fn combine(left: &Value, operator: &str, right: &Value) -> Option<Value> {
    let order = match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        _ => left.as_f64().zip(right.as_f64()).and_then(|(left, right)| left.partial_cmp(&right)),
    };
    Some(match (operator, left, right) {
        ("+", Value::String(left), Value::String(right)) => format!("{left}{right}").into(),
        ("+", ..) => match left.as_i64().zip(right.as_i64()) {
            Some((left, right)) => left.checked_add(right)?.into(),
            None => (left.as_f64()? + right.as_f64()?).into(),
        },
        ("=~" | "!~", ..) => (regex::Regex::new(right.as_str()?).ok()?.is_match(left.as_str()?)
            == (operator == "=~"))
            .into(),
        ("==" | "!=", ..) => {
            (order.map_or(left == right, |it| it.is_eq()) == (operator == "==")).into()
        }
        ("<", ..) => order?.is_lt().into(),
        ("<=", ..) => order?.is_le().into(),
        (">", ..) => order?.is_gt().into(),
        _ => order?.is_ge().into(),
    })
}

impl<'a> Parser<'a> {
    /// With what comes after it.
    fn peek(&self) -> Option<(Token, &'a str, &'a str)> {
        let mut lexer = Token::lexer(self.rest);
        Some((lexer.next()?.ok()?, lexer.slice(), lexer.remainder()))
    }

    fn take(&mut self, sign: &str) -> bool {
        self.peek()
            .filter(|(_, text, _)| *text == sign)
            .map(|(.., rest)| self.rest = rest)
            .is_some()
    }

    fn expect(&mut self, sign: &str) -> Result<(), String> {
        if self.take(sign) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> String {
        match (self.peek(), self.rest.trim_start().chars().next()) {
            (Some((_, text, _)), _) => format!("`{text}` at this place"),
            (None, Some(sign)) => format!("`{sign}`"),
            (None, None) => "an expression that ends here".to_owned(),
        }
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let Some(operators) = OPERATORS.get(level) else { return self.operand() };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = operators.iter().find(|it| self.take(it)) {
            left = Expression::Binary(left.into(), operator, self.binary(level + 1)?.into());
        }
        Ok(left)
    }

    fn operand(&mut self) -> Parsed {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(format!("nesting over {DEEPEST} deep"));
        }
        let mut operand = self.start()?;
        loop {
            let key = if self.take(".") {
                let (_, name, rest) = self
                    .peek()
                    .filter(|it| it.0 == Token::Word)
                    .ok_or_else(|| self.unexpected())?;
                self.rest = rest;
                if self.take("(") {
                    return Err(format!("the function `{name}`"));
                }
                Expression::Literal(name.into())
            } else if self.take("[") {
                self.enclosed("]")?
            } else {
                self.depth -= 1;
                return Ok(operand);
            };
            operand = Expression::Part(operand.into(), key.into());
        }
    }

    fn start(&mut self) -> Parsed {
        let (token, text, rest) = self.peek().ok_or_else(|| self.unexpected())?;
        self.rest = rest;
        Ok(match (token, text) {
            (Token::Nothing, _) => Expression::Nothing,
            (Token::Number, _) | (_, "true" | "false" | "null") => Expression::Literal(
                serde_json::from_str(text).map_err(|_| format!("the number `{text}`"))?,
            ),
            (_, "for" | "if" | "import" | "let") => return Err(format!("`{text}`")),
            (_, "len") if self.take("(") => Expression::Length(self.enclosed(")")?.into()),
            (Token::Word, _) if self.take("(") => return Err(format!("the function `{text}`")),
            (Token::Word, _) => Expression::Name(text.to_owned()),
            (_, "!") => Expression::Not(self.operand()?.into()),
            (_, "(") => self.enclosed(")")?,
            (_, "\"") => self.string()?,
            _ => return Err(format!("`{text}` at this place")),
        })
    }

    fn enclosed(&mut self, end: &str) -> Parsed {
        let inner = self.binary(0)?;
        self.expect(end).map(|()| inner)
    }

    fn string(&mut self) -> Parsed {
        let (mut parts, mut text) = (Vec::new(), String::new());
        loop {
            let mut rest = self.rest.chars();
            let first = rest.next().ok_or("a string without an end")?;
            let escaped = if first == '\\' { rest.next() } else { None };
            self.rest = rest.as_str();
            match (first, escaped) {
                ('"', _) if parts.is_empty() => return Ok(Expression::Literal(text.into())),
                ('"', _) => {
                    return Ok(Expression::Joined(
                        [parts, vec![Expression::Literal(text.into())]].concat(),
                    ));
                }
                (_, Some('(')) => parts.extend([
                    Expression::Literal(std::mem::take(&mut text).into()),
                    self.enclosed(")")?,
                ]),
                (_, Some('n')) => text.push('\n'),
                (_, Some('t')) => text.push('\t'),
                (_, Some(sign @ ('"' | '\\' | '/'))) => text.push(sign),
                (_, Some(other)) => return Err(format!("`\\{other}`")),
                _ => text.push(first),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn evaluates_as_cue_does() {
        let scope = json!({"o": {"$returns": {"a-b": [1, "x"]}, "n": 2, "t": true}});
        let cases = [
            (r#"o.$returns["a-b"][1] + "y""#, Some(json!("xy"))),
            (r#""\(o.$returns["a-b"][1]):\(o.n + 1)\n""#, Some(json!("x:3\n"))),
            ("o.n == 2.0 && !(o.n < 2) && o.n >= -1", Some(json!(true))),
            ("o.t || o.n > 5 && false", Some(json!(true))),
            ("o.missing != _|_ && o.missing > 1", Some(json!(false))),
            (r#"len(o.$returns) == 1 && "abc" =~ "^a" && "abc" !~ "x""#, Some(json!(true))),
            ("o.missing == 1", None),
            (r#"o.n + "a""#, None),
        ];
        for (text, expected) in cases {
            assert_eq!(Expression::parse(text).unwrap().evaluate(&scope), expected, "{text}");
        }
    }

    #[test]
    fn names_what_is_beyond_it() {
        let deep = "(".repeat(100);
        let cases = [
            ("import \"strings\"\nx", "`import`"),
            ("strings.Join(a, b)", "the function `Join`"),
            ("status.my-step.failed", "`-`"),
            ("{a: 1}", "`{`"),
            ("a | *1", "`|`"),
            (deep.as_str(), "nesting over 20 deep"),
        ];
        for (text, what) in cases {
            assert_eq!(
                Expression::parse(text).unwrap_err().message,
                format!("{what} is beyond the CUE that is supported")
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]
        #[test]
        fn a_quoted_text_is_itself_and_nothing_panics(text in r#"[a1é_|!=+.()\[\]"\\ ]{0,12}"#) {
            let _ = Expression::parse(&text).map(|it| it.evaluate(&json!({"a": [1]})));
            prop_assert_eq!(Expression::parse(&json!(text).to_string()).unwrap().evaluate(&Value::Null), Some(json!(text)));
        }
    }
}
