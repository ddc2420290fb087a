//! Data sections: the members of sets and the values of params, as lists, slices and tables.

use std::sync::Arc;

use super::{Parsed, Parser};
use crate::ampl::atom::{Atom, Tuple, Tuples, member, subscripted};
use crate::ampl::lexer::{Lexeme, Section, Token};
use crate::ampl::limits;
use crate::ampl::syntax::{Attributes, Expression, Form, Given, Kind, Role};
use crate::diagnostic::{Diagnostic, Position, count, did_you_mean};

/// `[a,*,*]`: the parts that the records after it share. `None` is a star.
struct Slice(Vec<Option<Atom>>);

impl Slice {
    fn stars(&self) -> usize {
        self.0.iter().filter(|part| part.is_none()).count()
    }

    fn filled(&self, atoms: impl IntoIterator<Item = Atom>) -> Tuple {
        let mut atoms = atoms.into_iter();
        self.0.iter().filter_map(|part| part.clone().or_else(|| atoms.next())).collect()
    }
}

impl Parser<'_> {
    pub(super) fn data(&mut self) {
        if self.take("data") {
            self.take(";");
        }
        while self.next.token != Token::End && !self.is("end") && !self.has_given_up() {
            let (start, mut subjects) = (self.next.offset, Vec::new());
            if let Err(problem) = self.block(&mut subjects) {
                self.report(*problem);
                subjects.iter().for_each(|number| self.model.statements[*number].is_broken = true);
                self.recover(start);
            }
            if self.model.size > limits::WRITTEN.most {
                break;
            }
        }
    }

    /// The paper's `set Sites := North South;`, which is data in the midst of a model.
    pub(super) fn bare_list(&mut self) -> Parsed<Vec<Expression>> {
        self.switch_to(Section::Data);
        let mut members = Vec::new();
        let mut read = || {
            while self.has_record() {
                members.push(self.datum()?);
            }
            Ok(())
        };
        let outcome: Parsed<()> = read();
        self.switch_to(Section::Model);
        outcome.map(|()| members)
    }

    fn switch_to(&mut self, section: Section) {
        (self.section, self.next) = (section, Lexeme::at(self.text, self.next.offset, section));
    }

    /// `subjects` are the statements that it gives data for.
    fn block(&mut self, subjects: &mut Vec<usize>) -> Parsed<()> {
        if self.take("set") {
            self.set_block(subjects)?;
        } else if self.take("param") {
            match self.is(":") || self.is("default") && !self.is_known("default") {
                true => self.columns_block(subjects)?,
                false => self.param_block(subjects)?,
            }
        } else if self.take("var") {
            // Starting values, of no use to a global search.
            self.skip_statement();
            return Ok(());
        } else if !self.is(";") {
            return Err(self.expected("`set`, `param` or `end` in this data section"));
        }
        self.end_statement()
    }

    /// The number of the statement that is named next, and how many parts each record's key has.
    fn subject(&mut self, keyword: &str, subjects: &mut Vec<usize>) -> Parsed<(usize, usize)> {
        if self.next.token != Token::Word {
            return Err(self.expected("a name"));
        }
        let (position, name) = (self.position(), self.advance().text);
        let fitting = |number: usize| {
            let statement = &self.model.statements[number];
            match (&statement.role, keyword) {
                (Role::Set { attributes, dimension, .. }, "set") => Some((attributes, *dimension)),
                (Role::Param { attributes, .. }, "param") => {
                    Some((attributes, statement.domain.dimension()))
                }
                _ => None,
            }
        };
        let number = self.model.numbers.get(name).copied();
        let problem = match number.and_then(|number| Some((number, fitting(number)?))) {
            Some((number, (Attributes { value: None, .. }, dimension))) => {
                subjects.push(number);
                return Ok((number, dimension));
            }
            Some(_) => {
                Diagnostic::error(format!("`{name}` has its value in the model, and takes no data"))
                    .hint("write `default` there instead of `:=`")
            }
            None => {
                let all =
                    (0..self.model.statements.len()).filter(|number| fitting(*number).is_some());
                Diagnostic::error(format!("the model declares no {keyword} `{name}`")).hint(
                    did_you_mean(
                        name,
                        all.map(|number| self.model.statements[number].name.as_str()),
                    ),
                )
            }
        };
        Err(problem.at(&position).into())
    }

    fn set_block(&mut self, subjects: &mut Vec<usize>) -> Parsed<()> {
        let position = self.position();
        let (number, dimension) = self.subject("set", subjects)?;
        let subscripts = if self.take("[") { self.list("]", Self::atom)? } else { Vec::new() };
        let (mut slice, mut members) = (Slice(vec![None; dimension]), Tuples::default());
        let mut is_transposed = false;
        while self.has_record() {
            let place = self.position();
            if self.is_at_table(&mut is_transposed) {
                self.table(&slice, is_transposed, |parser, tuple| {
                    let place = parser.position();
                    parser.grow()?;
                    match parser.take("+") {
                        true => add_member(&mut members, tuple, &place),
                        false => parser.expect("-").map_err(|_| parser.expected("`+` or `-`")),
                    }
                })?;
            } else if self.take("(") {
                let written = self.slice(")", dimension)?;
                match written.stars() {
                    0 => add_member(&mut members, written.filled([]), &place)?,
                    _ => (slice, is_transposed) = (written, false),
                }
            } else {
                let tuple = slice.filled(self.atoms(slice.stars())?);
                add_member(&mut members, tuple, &place)?;
            }
        }
        self.give_members(number, subscripts.into(), members, position)
    }

    fn param_block(&mut self, subjects: &mut Vec<usize>) -> Parsed<()> {
        let (number, dimension) = self.subject("param", subjects)?;
        if self.take("default") {
            let default = self.datum()?;
            self.give_default(number, default);
        }
        let (mut slice, mut is_transposed) = (Slice(vec![None; dimension]), false);
        while self.has_record() {
            if self.is_at_table(&mut is_transposed) {
                self.table(&slice, is_transposed, |parser, tuple| {
                    parser.give_value(number, tuple)
                })?;
            } else if self.take("[") {
                (slice, is_transposed) = (self.slice("]", dimension)?, false);
            } else {
                let tuple = slice.filled(self.atoms(slice.stars())?);
                self.give_value(number, tuple)?;
            }
        }
        Ok(())
    }

    /// `param : S : a b := …`, with a column for each param.
    fn columns_block(&mut self, subjects: &mut Vec<usize>) -> Parsed<()> {
        let default = self.take("default").then(|| self.atom()).transpose()?;
        self.expect(":")?;
        let (position, mut set) = (self.position(), None);
        if self.after(self.next).text == ":" {
            set = Some(self.subject("set", subjects)?);
            self.advance();
        }
        let mut columns = Vec::new();
        while !self.take(":=") {
            columns.push(self.subject("param", subjects)?);
            self.take(",");
        }
        let mut dimensions = columns.iter().chain(&set).map(|(_, dimension)| *dimension);
        let Some(dimension) =
            dimensions.next().filter(|first| *first > 0 && dimensions.all(|it| it == *first))
        else {
            let problem = Diagnostic::error(
                "the columns of this table must have the same subscripts, and at least one",
            );
            return Err(problem.at(&position).into());
        };
        for ((number, _), default) in columns.iter().zip(default.iter().cycle()) {
            let default =
                self.make(position.clone(), Kind::Scalar, Form::Literal(default.clone()))?;
            self.give_default(*number, default);
        }
        let mut members = Tuples::default();
        while self.has_record() {
            let (place, key) = (self.position(), self.atoms(dimension)?);
            columns.iter().try_for_each(|(number, _)| self.give_value(*number, key.clone()))?;
            if set.is_some() {
                add_member(&mut members, key, &place)?;
            }
        }
        set.map_or(Ok(()), |(number, _)| self.give_members(number, Tuple::new(), members, position))
    }

    fn has_record(&mut self) -> bool {
        while self.take(",") || self.take(":=") {}
        self.statement_goes_on()
    }

    /// Takes what opens a table. `(tr)` holds until the next slice.
    fn is_at_table(&mut self, is_transposed: &mut bool) -> bool {
        let second = self.is("(").then(|| self.after(self.next));
        let has_mark = second.is_some_and(|it| it.text == "tr" && self.after(it).text == ")");
        if has_mark {
            (0..3).for_each(|_| _ = self.advance());
        }
        *is_transposed |= has_mark;
        self.take(":") || has_mark
    }

    fn table(
        &mut self,
        slice: &Slice,
        is_transposed: bool,
        mut cell: impl FnMut(&mut Self, Tuple) -> Parsed<()>,
    ) -> Parsed<()> {
        let Some(row_parts) = slice.stars().checked_sub(1).filter(|parts| *parts > 0) else {
            let problem =
                Diagnostic::error("a table needs two subscripts, for its rows and columns");
            return Err(problem.at(&self.position()).into());
        };
        let mut columns = Vec::new();
        while !self.take(":=") {
            columns.push(self.atom()?);
        }
        while matches!(self.next.token, Token::Word | Token::Text) && !self.is_at_statement() {
            let row = self.atoms(row_parts)?;
            for column in &columns {
                let mut parts = row.clone();
                parts.insert(if is_transposed { 0 } else { row_parts }, column.clone());
                cell(self, slice.filled(parts))?;
            }
        }
        Ok(())
    }

    fn slice(&mut self, close: &str, dimension: usize) -> Parsed<Slice> {
        let position = self.position();
        let parts =
            self.list(close, |parser| (!parser.take("*")).then(|| parser.atom()).transpose())?;
        if parts.len() != dimension {
            let problem =
                format!("expected {} here, found {}", count(dimension, "part"), parts.len());
            return Err(Diagnostic::error(problem).at(&position).into());
        }
        Ok(Slice(parts))
    }

    fn atoms(&mut self, count: usize) -> Parsed<Tuple> {
        (0..count).map(|_| self.atom()).collect()
    }

    fn atom(&mut self) -> Parsed<Atom> {
        self.take(",");
        self.grow()?;
        self.within(limits::TEXT, self.next.text.len())?;
        match self.next.token {
            Token::Word => Ok(Atom::of_word(self.advance().text)),
            Token::Text => Ok(Atom::Text(self.advance().unquoted().into())),
            _ => Err(self.expected("a value").hint("does a record before it lack a part?").into()),
        }
    }

    fn datum(&mut self) -> Parsed<Expression> {
        let (position, atom) = (self.position(), self.atom()?);
        self.make(position, Kind::Scalar, Form::Literal(atom))
    }

    /// Reads the value for these subscripts. A dot stands for none.
    fn give_value(&mut self, number: usize, subscripts: Tuple) -> Parsed<()> {
        self.take(",");
        if self.take(".") {
            return Ok(());
        }
        let (position, value) = (self.position(), self.atom()?);
        let statement = &mut self.model.statements[number];
        if let Role::Param { attributes, data } = &mut statement.role {
            let value = if attributes.symbolic { value } else { with_infinity(value) };
            let (index, first) =
                data.insert_full(subscripts, Given { value, position: position.clone() });
            if let Some((first, (subscripts, _))) = first.zip(data.get_index(index)) {
                return Err(given_twice(
                    &subscripted(&statement.name, subscripts),
                    &position,
                    &first.position,
                ));
            }
        }
        Ok(())
    }

    fn give_default(&mut self, number: usize, mut default: Expression) {
        let statement = &mut self.model.statements[number];
        if let Role::Param { attributes, .. } = &mut statement.role {
            if let (Form::Literal(atom), false) = (&mut default.form, attributes.symbolic) {
                *atom = with_infinity(atom.clone());
            }
            attributes.default = Some(default.into());
        }
    }

    fn give_members(
        &mut self,
        number: usize,
        subscripts: Tuple,
        members: Tuples,
        position: Position,
    ) -> Parsed<()> {
        let statement = &mut self.model.statements[number];
        let name = subscripted(&statement.name, &subscripts);
        if subscripts.len() != statement.domain.dimension() {
            let wanted = count(statement.domain.dimension(), "subscript");
            return Err(Diagnostic::error(format!("`{}` takes {wanted}", statement.name))
                .at(&position)
                .into());
        }
        if let Role::Set { data, .. } = &mut statement.role
            && let Some(first) = data
                .insert(subscripts, Given { value: Arc::new(members), position: position.clone() })
        {
            return Err(given_twice(&name, &position, &first.position));
        }
        Ok(())
    }
}

fn add_member(members: &mut Tuples, tuple: Tuple, position: &Position) -> Parsed<()> {
    limits::MEMBERS.check(members.len() + 1).map_err(|problem| problem.at(position))?;
    match members.replace(tuple) {
        Some(twice) => Err(Diagnostic::error(format!("`{}` is in this set twice", member(&twice)))
            .at(position)
            .into()),
        None => Ok(()),
    }
}

fn with_infinity(value: Atom) -> Atom {
    match &value {
        Atom::Text(text) if &**text == "Infinity" => Atom::Number(f64::INFINITY),
        Atom::Text(text) if &**text == "-Infinity" => Atom::Number(f64::NEG_INFINITY),
        _ => value,
    }
}

fn given_twice(name: &str, position: &Position, first: &Position) -> Box<Diagnostic> {
    Diagnostic::error(format!("`{name}` is given twice"))
        .at(position)
        .hint(format!("the other is at {first}"))
        .into()
}
