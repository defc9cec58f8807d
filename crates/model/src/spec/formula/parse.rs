//! Text to terms, by precedence climbing.

use self::InvalidFormula::{Malformed, Unsupported};
use super::term::{Function, Operator, Term, Value};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidFormula {
    #[error("{0}")]
    Malformed(String),
    /// It may well be valid expr.
    #[error("{0} is not supported in a formula")]
    Unsupported(String),
}

const DEEPEST: usize = 64;
/// Longer ones first.
const SYMBOLS: [&str; 29] = [
    "??", "**", "==", "!=", "<=", ">=", "&&", "||", "+", "-", "*", "/", "%", "^", "<", ">", "!",
    "?", ":", ";", ",", "=", "#", "(", ")", "[", "]", "{", "}",
];
/// Binding strengths that have no entry in [`Operator::named`].
const NOT: u8 = 50;
const SIGN: u8 = 90;

type Parsed<T> = Result<T, InvalidFormula>;

/// The term, and the variables that are free in it.
pub(super) fn parse(text: &str) -> Parsed<(Term, Vec<String>)> {
    let mut tokens = tokens(text)?;
    tokens.reverse();
    let mut parser = Parser { tokens, bound: Vec::new(), free: Vec::new(), depth: 0 };
    let term = parser.whole()?;
    match parser.tokens.pop() {
        None => Ok((term, parser.free)),
        found => Err(unexpected(found)),
    }
}

fn tokens(text: &str) -> Parsed<Vec<&str>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        if let Some(end) = [("//", "\n"), ("/*", "*/")]
            .iter()
            .find_map(|(start, end)| rest.starts_with(start).then_some(end))
        {
            rest = rest.split_once(end).map_or("", |(_, after)| after.trim_start());
            continue;
        }
        let is_number = rest.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit());
        let mut previous = ' ';
        let continues = |c: char| {
            let is_exponent =
                "eE".contains(std::mem::replace(&mut previous, c)) && "+-".contains(c);
            c.is_alphanumeric() || c == '_' || (is_number && (c == '.' || is_exponent))
        };
        let word = rest.len() - rest.trim_start_matches(continues).len();
        let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol));
        let length = symbol.map_or(word, |symbol| symbol.len());
        if length == 0 || rest[..length].contains("..") {
            return Err(Unsupported(format!(
                "`{}`",
                if length == 0 { first.into() } else { "..".to_owned() }
            )));
        }
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

fn unexpected(token: Option<&str>) -> InvalidFormula {
    match token {
        None => Malformed("the formula ends too soon".into()),
        // In expr, these may begin an index, `not in` and the second half of `?:`.
        Some(token @ ("[" | "not" | ":")) => Unsupported(format!("`{token}` in this place")),
        Some(token) => Malformed(format!("unexpected `{token}`")),
    }
}

struct Parser<'t> {
    /// The next is last.
    tokens: Vec<&'t str>,
    bound: Vec<&'t str>,
    free: Vec<String>,
    depth: usize,
}

impl<'t> Parser<'t> {
    fn takes(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| *next == token).is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.takes(token) { Ok(()) } else { Err(unexpected(self.tokens.pop())) }
    }

    fn deeper(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<Term>) -> Parsed<Term> {
        self.depth += 1;
        if self.depth > 2 * DEEPEST {
            return Err(Unsupported(format!("nesting beyond {DEEPEST} levels")));
        }
        let term = parse(self);
        self.depth -= 1;
        term
    }

    fn binding(&mut self, name: &'t str) -> Parsed<Term> {
        self.bound.push(name);
        let term = self.whole();
        self.bound.pop();
        term
    }

    fn whole(&mut self) -> Parsed<Term> {
        self.deeper(|parser| {
            if parser.takes("let") {
                let name = parser.tokens.pop().ok_or_else(|| unexpected(None))?;
                parser.expect("=")?;
                let value = parser.whole()?;
                parser.expect(";")?;
                return Ok(Term::Let([value, parser.binding(name)?].into()));
            }
            if parser.takes("if") {
                let condition = parser.operation(0)?;
                let then = parser.braced()?;
                parser.expect("else")?;
                let is_chained = parser.tokens.last() == Some(&"if");
                let otherwise = if is_chained { parser.whole() } else { parser.braced() }?;
                return Ok(Term::Choice([condition, then, otherwise].into()));
            }
            let first = parser.operation(0)?;
            if !parser.takes("?") {
                return Ok(first);
            }
            let then = parser.whole()?;
            parser.expect(":")?;
            Ok(Term::Choice([first, then, parser.whole()?].into()))
        })
    }

    fn braced(&mut self) -> Parsed<Term> {
        self.expect("{")?;
        let term = self.whole()?;
        self.expect("}").map(|()| term)
    }

    /// Takes operators that bind at least as strongly as `weakest`.
    fn operation(&mut self, weakest: u8) -> Parsed<Term> {
        self.deeper(|parser| {
            let mut left = parser.operand()?;
            // `a < b < c` is `a < b and b < c`.
            let mut compared = None::<Term>;
            let mut was_ordering = false;
            while let Some((operator, strength)) =
                parser.tokens.last().and_then(|t| Operator::named(t))
                && strength >= weakest
            {
                parser.tokens.pop();
                let right = parser.operation(strength + u8::from(operator != Operator::Power))?;
                let is_plain =
                    matches!(right, Term::Constant(_) | Term::Variable(_) | Term::Bound(_));
                let next = (operator.is_ordering() && is_plain).then(|| right.clone());
                left = match std::mem::replace(&mut compared, next) {
                    Some(middle) if operator.is_ordering() => {
                        let second = Term::Binary(operator, [middle, right].into());
                        Term::Binary(Operator::And, [left, second].into())
                    }
                    None if operator.is_ordering() && was_ordering => {
                        return Err(Unsupported(
                            "a chain of comparisons around more than a name or a number".into(),
                        ));
                    }
                    _ => Term::Binary(operator, [left, right].into()),
                };
                was_ordering = operator.is_ordering();
            }
            Ok(left)
        })
    }

    fn operand(&mut self) -> Parsed<Term> {
        let token = self.tokens.pop().ok_or_else(|| unexpected(None))?;
        if let Some(depth) = self.bound.iter().rposition(|name| *name == token) {
            return Ok(Term::Bound(depth));
        }
        Ok(match token {
            "true" | "false" => Term::Constant(Value::Truth(token == "true")),
            "nil" => Term::Constant(Value::Nil),
            "!" | "not" => Term::Not(self.operation(NOT)?.into()),
            "+" => self.operation(SIGN)?,
            "-" => {
                let zero = Term::Constant(Value::Number(0.0));
                Term::Binary(Operator::Subtract, [zero, self.operation(SIGN)?].into())
            }
            "(" => {
                let term = self.whole()?;
                self.expect(")").map(|()| term)?
            }
            "[" => Term::List(self.terms("]")?),
            _ if token.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
                let number = token.replace('_', "").parse().map_err(|_| unexpected(Some(token)))?;
                Term::Constant(Value::Number(number))
            }
            _ if SYMBOLS.contains(&token) || Operator::named(token).is_some() => {
                return Err(unexpected(Some(token)));
            }
            _ if self.takes("(") => self.call(token)?,
            _ => {
                self.free.push(token.to_owned());
                Term::Variable(token.to_owned())
            }
        })
    }

    fn call(&mut self, name: &str) -> Parsed<Term> {
        let function = Function::named(name).ok_or_else(|| Unsupported(format!("`{name}()`")))?;
        if !function.takes_predicate() {
            return Ok(Term::Call(function, self.terms(")")?));
        }
        let mut arguments = vec![self.whole()?];
        if self.takes(",") {
            if self.bound.contains(&"#") {
                return Err(Unsupported("a predicate within a predicate".into()));
            }
            let is_braced = self.takes("{");
            arguments.push(self.binding("#")?);
            if is_braced {
                self.expect("}")?;
            }
        }
        self.expect(")").map(|()| Term::Call(function, arguments))
    }

    fn terms(&mut self, end: &str) -> Parsed<Vec<Term>> {
        let mut terms = Vec::new();
        while !self.takes(end) {
            terms.push(self.whole()?);
            if self.tokens.last() != Some(&end) {
                self.expect(",")?;
            }
        }
        Ok(terms)
    }
}
