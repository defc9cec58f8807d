//! Detects and parses HCL, and evaluates its expressions.

mod budget;
mod evaluate;
mod functions;
mod parse;
mod value;

pub(crate) use self::evaluate::Scope;
pub(crate) use self::parse::{is_hcl, parse, span};
pub(crate) use self::value::{EvalError, Value};
