//! The syntax tree of a formula, and how it is evaluated.

use std::sync::Arc;

type Evaluated<T = Value> = Result<T, &'static str>;

#[derive(Clone, Debug)]
pub(super) enum Term {
    Constant(Value),
    Variable(String),
    /// The value of the `let` or the predicate that stands so many deep.
    Bound(usize),
    List(Vec<Term>),
    Not(Box<Term>),
    Binary(Operator, Box<[Term; 2]>),
    Choice(Box<[Term; 3]>),
    Let(Box<[Term; 2]>),
    Call(Function, Vec<Term>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Nil,
    Truth(bool),
    Number(f64),
    /// It holds no lists.
    List(Arc<[Value]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    UnlessNil,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Function {
    /// Of one number.
    Plain(fn(f64) -> f64),
    /// Of all the numbers in its arguments.
    Aggregate(fn(&mut [f64]) -> f64),
    Length,
    /// Of a list's items, each with what the predicate made of it.
    Each(fn(&[(Value, Value)]) -> Evaluated),
}

impl Operator {
    /// With how strongly it binds.
    pub(super) fn named(token: &str) -> Option<(Self, u8)> {
        Some(match token {
            "||" | "or" => (Self::Or, 10),
            "&&" | "and" => (Self::And, 15),
            "==" => (Self::Equal, 20),
            "!=" => (Self::Unequal, 20),
            "<" => (Self::Less, 20),
            "<=" => (Self::AtMost, 20),
            ">" => (Self::Greater, 20),
            ">=" => (Self::AtLeast, 20),
            "in" => (Self::In, 20),
            "+" => (Self::Add, 30),
            "-" => (Self::Subtract, 30),
            "*" => (Self::Multiply, 60),
            "/" => (Self::Divide, 60),
            "%" => (Self::Remainder, 60),
            "**" | "^" => (Self::Power, 100),
            "??" => (Self::UnlessNil, 200),
            _ => return None,
        })
    }

    pub(super) fn is_ordering(self) -> bool {
        matches!(self, Self::Less | Self::AtMost | Self::Greater | Self::AtLeast)
    }

    fn apply(self, left: Value, right: impl FnOnce() -> Evaluated) -> Evaluated {
        use Value::{Number, Truth};
        Ok(match self {
            Self::UnlessNil if left == Value::Nil => right()?,
            Self::UnlessNil => left,
            Self::Or => Truth(left.truth()? || right()?.truth()?),
            Self::And => Truth(left.truth()? && right()?.truth()?),
            Self::Equal => Truth(left == right()?),
            Self::Unequal => Truth(left != right()?),
            Self::In => Truth(right()?.list()?.contains(&left)),
            Self::Less => Truth(left.number()? < right()?.number()?),
            Self::AtMost => Truth(left.number()? <= right()?.number()?),
            Self::Greater => Truth(left.number()? > right()?.number()?),
            Self::AtLeast => Truth(left.number()? >= right()?.number()?),
            Self::Add => Number(left.number()? + right()?.number()?),
            Self::Subtract => Number(left.number()? - right()?.number()?),
            Self::Multiply => Number(left.number()? * right()?.number()?),
            Self::Divide => Number(left.number()? / right()?.number()?),
            Self::Remainder => Number(left.number()? % right()?.number()?),
            Self::Power => Number(left.number()?.powf(right()?.number()?)),
        })
    }
}

impl Function {
    pub(super) fn named(name: &str) -> Option<Self> {
        fn passed(pairs: &[(Value, Value)]) -> Evaluated<usize> {
            pairs.iter().map(|(_, verdict)| verdict.truth().map(usize::from)).sum()
        }
        fn median(numbers: &mut [f64]) -> f64 {
            numbers.sort_by(f64::total_cmp);
            let middle = |index: usize| numbers.get(index).copied().unwrap_or(0.0);
            f64::midpoint(middle(numbers.len().saturating_sub(1) / 2), middle(numbers.len() / 2))
        }
        Some(match name {
            "abs" => Self::Plain(f64::abs),
            "ceil" => Self::Plain(f64::ceil),
            "floor" => Self::Plain(f64::floor),
            "round" => Self::Plain(f64::round),
            "int" => Self::Plain(f64::trunc),
            "float" => Self::Plain(|number| number),
            "max" => Self::Aggregate(|all| all.iter().copied().fold(f64::NAN, f64::max)),
            "min" => Self::Aggregate(|all| all.iter().copied().fold(f64::NAN, f64::min)),
            "mean" => Self::Aggregate(|all| all.iter().sum::<f64>() / all.len().max(1) as f64),
            "median" => Self::Aggregate(median),
            "len" => Self::Length,
            "count" => Self::Each(|pairs| Ok(Value::Number(passed(pairs)? as f64))),
            "all" => Self::Each(|pairs| Ok(Value::Truth(passed(pairs)? == pairs.len()))),
            "any" => Self::Each(|pairs| Ok(Value::Truth(passed(pairs)? > 0))),
            "one" => Self::Each(|pairs| Ok(Value::Truth(passed(pairs)? == 1))),
            "none" => Self::Each(|pairs| Ok(Value::Truth(passed(pairs)? == 0))),
            "sum" => Self::Each(|pairs| {
                pairs.iter().map(|(_, made)| made.number()).sum::<Evaluated<_>>().map(Value::Number)
            }),
            "map" => Self::Each(|pairs| flat_list(pairs.iter().map(|(_, made)| Ok(made.clone())))),
            "filter" => Self::Each(|pairs| {
                let kept = pairs.iter().filter(|(_, verdict)| *verdict == Value::Truth(true));
                passed(pairs).and(flat_list(kept.map(|(item, _)| Ok(item.clone()))))
            }),
            _ => return None,
        })
    }

    pub(super) fn takes_predicate(self) -> bool {
        matches!(self, Self::Each(_))
    }
}

impl Term {
    /// `bound` has the values of the enclosing `let`s and predicate, outermost first.
    pub(super) fn evaluate(
        &self,
        value_of: &dyn Fn(&str) -> Option<f64>,
        bound: &mut Vec<Value>,
    ) -> Evaluated {
        let mut with = |term: &Self, binding: Option<Value>| {
            let depth = bound.len();
            bound.extend(binding);
            let value = term.evaluate(value_of, bound);
            bound.truncate(depth);
            value
        };
        Ok(match self {
            Self::Constant(value) => value.clone(),
            Self::Variable(name) => value_of(name).map_or(Value::Nil, Value::Number),
            Self::Bound(depth) => bound.get(*depth).cloned().unwrap_or(Value::Nil),
            Self::List(items) => flat_list(items.iter().map(|item| with(item, None)))?,
            Self::Not(term) => Value::Truth(!with(term, None)?.truth()?),
            Self::Binary(operator, terms) => {
                operator.apply(with(&terms[0], None)?, || with(&terms[1], None))?
            }
            Self::Choice(terms) => {
                let chosen = if with(&terms[0], None)?.truth()? { &terms[1] } else { &terms[2] };
                with(chosen, None)?
            }
            Self::Let(terms) => {
                let value = with(&terms[0], None)?;
                with(&terms[1], Some(value))?
            }
            Self::Call(function, arguments) => match (function, &arguments[..]) {
                (Function::Plain(apply), [only]) => {
                    Value::Number(apply(with(only, None)?.number()?))
                }
                (Function::Length, [only]) => Value::Number(with(only, None)?.list()?.len() as f64),
                (Function::Aggregate(apply), [_, ..]) => {
                    let mut numbers = Vec::new();
                    for argument in arguments {
                        let value = with(argument, None)?;
                        for item in value.list().unwrap_or(std::slice::from_ref(&value)) {
                            numbers.push(item.number()?);
                        }
                    }
                    Value::Number(apply(&mut numbers))
                }
                (Function::Each(apply), [list, predicate @ ..]) => {
                    let list = with(list, None)?;
                    let pair = |item: &Value| match predicate.first() {
                        Some(predicate) => Ok((item.clone(), with(predicate, Some(item.clone()))?)),
                        None => Ok((item.clone(), item.clone())),
                    };
                    apply(&list.list()?.iter().map(pair).collect::<Evaluated<Vec<_>>>()?)?
                }
                _ => return Err("a function has the wrong number of arguments"),
            },
        })
    }
}

fn flat_list(items: impl Iterator<Item = Evaluated>) -> Evaluated {
    let flat = items.map(|item| match item? {
        Value::List(_) => Err("a list cannot hold a list"),
        item => Ok(item),
    });
    flat.collect::<Evaluated<_>>().map(Value::List)
}

impl Value {
    fn number(&self) -> Evaluated<f64> {
        if let Self::Number(number) = self {
            Ok(*number)
        } else {
            Err("a number is needed, and something else is given")
        }
    }

    fn truth(&self) -> Evaluated<bool> {
        if let Self::Truth(truth) = self {
            Ok(*truth)
        } else {
            Err("a condition is not true or false")
        }
    }

    fn list(&self) -> Evaluated<&[Self]> {
        if let Self::List(items) = self {
            Ok(items)
        } else {
            Err("a list is needed, and something else is given")
        }
    }
}
