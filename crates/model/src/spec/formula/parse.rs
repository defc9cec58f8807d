//! The parser of formulas, which works by precedence climbing.

use self::InvalidFormula::{Malformed, Unsupported};
use super::term::{Function, Operator, Term, Value};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidFormula {
    #[error("{0}")]
    Malformed(String),
    /// The formula may be valid expr, but uses a part that is not implemented.
    #[error("{0} is not supported in a formula")]
    Unsupported(String),
}

const MAX_DEPTH: usize = 64;
/// The operators and punctuation, with the longer ones first.
const SYMBOLS: [&str; 29] = [
    "??", "**", "==", "!=", "<=", ">=", "&&", "||", "+", "-", "*", "/", "%", "^", "<", ">", "!",
    "?", ":", ";", ",", "=", "#", "(", ")", "[", "]", "{", "}",
];
/// The precedences of the unary operators, which have no entry in [`Operator::from_name`].
const NOT_PRECEDENCE: u8 = 50;
const SIGN_PRECEDENCE: u8 = 90;

type Parsed<T> = Result<T, InvalidFormula>;

/// Parses a formula, and returns its term and the variables that are free in it.
pub(super) fn parse(text: &str) -> Parsed<(Term, Vec<String>)> {
    let mut tokens = tokens(text)?;
    tokens.reverse();
    let mut parser = Parser { tokens, bound: Vec::new(), free: Vec::new(), depth: 0 };
    let term = parser.expression()?;
    match parser.tokens.pop() {
        None => Ok((term, parser.free)),
        found => Err(unexpected(found)),
    }
}

fn tokens(text: &str) -> Parsed<Vec<&str>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let comments = [("//", "\n"), ("/*", "*/")];
        if let Some((_, end)) = comments.iter().find(|(start, _)| rest.starts_with(start)) {
            rest = rest.split_once(end).map_or("", |(_, after)| after.trim_start());
            continue;
        }
        let is_number = rest.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit());
        let mut previous = ' ';
        let continues = |c: char| {
            let is_exponent = "eE".contains(previous) && "+-".contains(c);
            previous = c;
            c.is_alphanumeric() || c == '_' || (is_number && (c == '.' || is_exponent))
        };
        let word = rest.len() - rest.trim_start_matches(continues).len();
        let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol));
        let length = symbol.map_or(word, |symbol| symbol.len());
        if length == 0 {
            return Err(Unsupported(format!("`{first}`")));
        }
        if rest[..length].contains("..") {
            return Err(Unsupported("`..`".into()));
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
    /// The remaining tokens in reverse, so that the next one is last.
    tokens: Vec<&'t str>,
    bound: Vec<&'t str>,
    free: Vec<String>,
    depth: usize,
}

impl<'t> Parser<'t> {
    fn eat(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| *next == token).is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(unexpected(self.tokens.pop())) }
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<Term>) -> Parsed<Term> {
        self.depth += 1;
        if self.depth > 2 * MAX_DEPTH {
            return Err(Unsupported(format!("nesting beyond {MAX_DEPTH} levels")));
        }
        let term = parse(self);
        self.depth -= 1;
        term
    }

    fn expression_with_binding(&mut self, name: &'t str) -> Parsed<Term> {
        self.bound.push(name);
        let term = self.expression();
        self.bound.pop();
        term
    }

    fn expression(&mut self) -> Parsed<Term> {
        self.nested(|parser| {
            if parser.eat("let") {
                let name = parser.tokens.pop().ok_or_else(|| unexpected(None))?;
                parser.expect("=")?;
                let value = parser.expression()?;
                parser.expect(";")?;
                return Ok(Term::Let([value, parser.expression_with_binding(name)?].into()));
            }
            if parser.eat("if") {
                let condition = parser.operation(0)?;
                let then = parser.braced()?;
                parser.expect("else")?;
                let is_chained = parser.tokens.last() == Some(&"if");
                let otherwise = if is_chained { parser.expression() } else { parser.braced() }?;
                return Ok(Term::Conditional([condition, then, otherwise].into()));
            }
            let first = parser.operation(0)?;
            if !parser.eat("?") {
                return Ok(first);
            }
            let then = parser.expression()?;
            parser.expect(":")?;
            Ok(Term::Conditional([first, then, parser.expression()?].into()))
        })
    }

    fn braced(&mut self) -> Parsed<Term> {
        self.expect("{")?;
        let term = self.expression()?;
        self.expect("}")?;
        Ok(term)
    }

    /// Parses a chain of operators whose precedence is at least `min_precedence`.
    fn operation(&mut self, min_precedence: u8) -> Parsed<Term> {
        self.nested(|parser| {
            let mut left = parser.operand()?;
            // `a < b < c` is `a < b and b < c`.
            let mut compared = None::<Term>;
            let mut was_ordering = false;
            while let Some((operator, precedence)) =
                parser.tokens.last().and_then(|token| Operator::from_name(token))
                && precedence >= min_precedence
            {
                parser.tokens.pop();
                let right = parser.operation(precedence + u8::from(operator != Operator::Power))?;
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
            "true" | "false" => Term::Constant(Value::Bool(token == "true")),
            "nil" => Term::Constant(Value::Nil),
            "!" | "not" => Term::Not(self.operation(NOT_PRECEDENCE)?.into()),
            "+" => self.operation(SIGN_PRECEDENCE)?,
            "-" => {
                let zero = Term::Constant(Value::Number(0.0));
                Term::Binary(Operator::Subtract, [zero, self.operation(SIGN_PRECEDENCE)?].into())
            }
            "(" => {
                let term = self.expression()?;
                self.expect(")")?;
                term
            }
            "[" => Term::List(self.terms("]")?),
            _ => self.number_or_name(token)?,
        })
    }

    fn number_or_name(&mut self, token: &str) -> Parsed<Term> {
        if token.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            let number = token.replace('_', "").parse().map_err(|_| unexpected(Some(token)))?;
            return Ok(Term::Constant(Value::Number(number)));
        }
        if SYMBOLS.contains(&token) || Operator::from_name(token).is_some() {
            return Err(unexpected(Some(token)));
        }
        if self.eat("(") {
            return self.call(token);
        }
        self.free.push(token.to_owned());
        Ok(Term::Variable(token.to_owned()))
    }

    fn call(&mut self, name: &str) -> Parsed<Term> {
        let function =
            Function::from_name(name).ok_or_else(|| Unsupported(format!("`{name}()`")))?;
        if !function.takes_predicate() {
            return Ok(Term::Call(function, self.terms(")")?));
        }
        let mut arguments = vec![self.expression()?];
        if self.eat(",") {
            if self.bound.contains(&"#") {
                return Err(Unsupported("a predicate within a predicate".into()));
            }
            let is_braced = self.eat("{");
            arguments.push(self.expression_with_binding("#")?);
            if is_braced {
                self.expect("}")?;
            }
        }
        self.expect(")")?;
        Ok(Term::Call(function, arguments))
    }

    fn terms(&mut self, end: &str) -> Parsed<Vec<Term>> {
        let mut terms = Vec::new();
        while !self.eat(end) {
            terms.push(self.expression()?);
            if self.tokens.last() != Some(&end) {
                self.expect(",")?;
            }
        }
        Ok(terms)
    }
}
