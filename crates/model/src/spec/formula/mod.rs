//! The numeric part of the expr language, in which KEDA's formulas are written.
//!
//! It runs inside every decision, so it has no strings, ranges or nested predicates. That keeps the
//! work small for any text, and leaves nothing that could panic.

mod parse;
mod term;

use serde::{Deserialize, Serialize};

pub use self::parse::InvalidFormula;
use self::term::{Term, Value};

const MAX_BYTES: usize = 2000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Formula {
    text: String,
    term: Term,
    variables: Vec<String>,
}

impl Formula {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the names that the formula expects triggers to have.
    pub fn variables(&self) -> &[String] {
        &self.variables
    }

    /// Evaluates the formula. A variable without a value is `nil`, and a `nil` result is `None`.
    pub fn evaluate(
        &self,
        value_of: &dyn Fn(&str) -> Option<f64>,
    ) -> Result<Option<f64>, &'static str> {
        match self.term.evaluate(value_of, &mut Vec::new())? {
            Value::Number(number) if number.is_finite() => Ok(Some(number)),
            Value::Number(f64::INFINITY) => Err("the result is infinite"),
            // An idle backlog over an idle rate is 0 / 0.
            Value::Number(_) => Ok(Some(0.0)),
            Value::Nil => Ok(None),
            Value::Bool(_) | Value::List(_) => Err("the result is not a number"),
        }
    }
}

impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl TryFrom<String> for Formula {
    type Error = InvalidFormula;

    fn try_from(text: String) -> Result<Self, InvalidFormula> {
        if text.len() > MAX_BYTES {
            return Err(InvalidFormula::Unsupported(format!("a length above {MAX_BYTES} bytes")));
        }
        let (term, variables) = parse::parse(&text)?;
        let formula = Self { text, term, variables };
        // The language has no declared types, so only an evaluation shows that a formula such as `a
        // > b` gives no number.
        match formula.term.evaluate(&|_| Some(1.0), &mut Vec::new()) {
            Ok(Value::Number(_) | Value::Nil) => Ok(formula),
            Ok(_) => Err(InvalidFormula::Malformed("the result must be a number".into())),
            Err(problem) => Err(InvalidFormula::Malformed(problem.into())),
        }
    }
}

impl From<Formula> for String {
    fn from(formula: Formula) -> Self {
        formula.text
    }
}
