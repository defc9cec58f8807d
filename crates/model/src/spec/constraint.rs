//! The constraints on where in a cluster an instance may run.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A placement constraint. The platform defines what the attribute and the operator mean.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraint {
    pub attribute: String,
    pub operator: String,
    pub value: String,
}

#[derive(Debug, thiserror::Error)]
#[error("expected ATTRIBUTE OPERATOR VALUE or ATTRIBUTE=VALUE, such as `datacenter == dc1`")]
pub struct InvalidConstraint;

impl FromStr for Constraint {
    type Err = InvalidConstraint;

    fn from_str(text: &str) -> Result<Self, InvalidConstraint> {
        let words: Vec<_> = text.split_whitespace().collect();
        let (attribute, operator, value) = match words[..] {
            [attribute, operator, _, ..] => (attribute, operator, words[2..].join(" ")),
            [word] => ["!=", "==", "="]
                .into_iter()
                .find_map(|operator| {
                    let (attribute, value) = word.split_once(operator)?;
                    Some((attribute, operator, value.to_owned()))
                })
                .ok_or(InvalidConstraint)?,
            _ => return Err(InvalidConstraint),
        };
        if attribute.is_empty() || value.is_empty() {
            return Err(InvalidConstraint);
        }
        let operator = if operator == "==" { "=" } else { operator };
        Ok(Self { attribute: attribute.to_owned(), operator: operator.to_owned(), value })
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.attribute, self.operator, self.value)
    }
}
