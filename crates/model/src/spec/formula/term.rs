//! The syntax tree of a formula, and how it is evaluated.

use std::sync::Arc;

type Evaluated<T = Value> = Result<T, &'static str>;

#[derive(Clone, Debug)]
pub(super) enum Term {
    Constant(Value),
    Variable(String),
    /// The value that is bound by the enclosing `let` or predicate at this depth.
    Bound(usize),
    List(Vec<Term>),
    Not(Box<Term>),
    Binary(Operator, Box<[Term; 2]>),
    Conditional(Box<[Term; 3]>),
    Let(Box<[Term; 2]>),
    Call(Function, Vec<Term>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Nil,
    Bool(bool),
    Number(f64),
    /// A list, which never holds another list.
    List(Arc<[Value]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Coalesce,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Function {
    /// A function of one number.
    Unary(fn(f64) -> f64),
    /// A function of all the numbers in its arguments.
    Aggregate(fn(&mut [f64]) -> f64),
    Length,
    /// A function of a list's items, each paired with the predicate's result for it.
    Each(fn(&[(Value, Value)]) -> Evaluated),
}

impl Operator {
    /// Returns the operator that `token` names, and its precedence.
    pub(super) fn from_name(token: &str) -> Option<(Self, u8)> {
        Some(match token {
            "||" | "or" => (Self::Or, 10),
            "&&" | "and" => (Self::And, 15),
            "==" => (Self::Equal, 20),
            "!=" => (Self::NotEqual, 20),
            "<" => (Self::Less, 20),
            "<=" => (Self::LessOrEqual, 20),
            ">" => (Self::Greater, 20),
            ">=" => (Self::GreaterOrEqual, 20),
            "in" => (Self::In, 20),
            "+" => (Self::Add, 30),
            "-" => (Self::Subtract, 30),
            "*" => (Self::Multiply, 60),
            "/" => (Self::Divide, 60),
            "%" => (Self::Remainder, 60),
            "**" | "^" => (Self::Power, 100),
            "??" => (Self::Coalesce, 200),
            _ => return None,
        })
    }

    pub(super) fn is_ordering(self) -> bool {
        matches!(self, Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual)
    }

    fn apply(self, left: Value, right: impl FnOnce() -> Evaluated) -> Evaluated {
        use Value::{Bool, Number};
        Ok(match self {
            Self::Coalesce if left == Value::Nil => right()?,
            Self::Coalesce => left,
            Self::Or => Bool(left.boolean()? || right()?.boolean()?),
            Self::And => Bool(left.boolean()? && right()?.boolean()?),
            Self::Equal => Bool(left == right()?),
            Self::NotEqual => Bool(left != right()?),
            Self::In => Bool(right()?.list()?.contains(&left)),
            Self::Less => Bool(left.number()? < right()?.number()?),
            Self::LessOrEqual => Bool(left.number()? <= right()?.number()?),
            Self::Greater => Bool(left.number()? > right()?.number()?),
            Self::GreaterOrEqual => Bool(left.number()? >= right()?.number()?),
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
    pub(super) fn from_name(name: &str) -> Option<Self> {
        fn count_true(pairs: &[(Value, Value)]) -> Evaluated<usize> {
            pairs.iter().map(|(_, result)| result.boolean().map(usize::from)).sum()
        }
        fn median(numbers: &mut [f64]) -> f64 {
            numbers.sort_by(f64::total_cmp);
            let middle = |index: usize| numbers.get(index).copied().unwrap_or(0.0);
            f64::midpoint(middle(numbers.len().saturating_sub(1) / 2), middle(numbers.len() / 2))
        }
        Some(match name {
            "abs" => Self::Unary(f64::abs),
            "ceil" => Self::Unary(f64::ceil),
            "floor" => Self::Unary(f64::floor),
            "round" => Self::Unary(f64::round),
            "int" => Self::Unary(f64::trunc),
            "float" => Self::Unary(|number| number),
            "max" => Self::Aggregate(|all| all.iter().copied().fold(f64::NAN, f64::max)),
            "min" => Self::Aggregate(|all| all.iter().copied().fold(f64::NAN, f64::min)),
            "mean" => Self::Aggregate(|all| all.iter().sum::<f64>() / all.len().max(1) as f64),
            "median" => Self::Aggregate(median),
            "len" => Self::Length,
            "count" => Self::Each(|pairs| Ok(Value::Number(count_true(pairs)? as f64))),
            "all" => Self::Each(|pairs| Ok(Value::Bool(count_true(pairs)? == pairs.len()))),
            "any" => Self::Each(|pairs| Ok(Value::Bool(count_true(pairs)? > 0))),
            "one" => Self::Each(|pairs| Ok(Value::Bool(count_true(pairs)? == 1))),
            "none" => Self::Each(|pairs| Ok(Value::Bool(count_true(pairs)? == 0))),
            "sum" => Self::Each(|pairs| {
                pairs
                    .iter()
                    .map(|(_, result)| result.number())
                    .sum::<Evaluated<_>>()
                    .map(Value::Number)
            }),
            "map" => {
                Self::Each(|pairs| flat_list(pairs.iter().map(|(_, result)| Ok(result.clone()))))
            }
            "filter" => Self::Each(|pairs| {
                let kept = pairs.iter().filter(|(_, result)| *result == Value::Bool(true));
                count_true(pairs).and(flat_list(kept.map(|(item, _)| Ok(item.clone()))))
            }),
            _ => return None,
        })
    }

    pub(super) fn takes_predicate(self) -> bool {
        matches!(self, Self::Each(_))
    }
}

impl Term {
    /// Evaluates the term. `bound` has the values of the enclosing `let`s and predicate, outermost
    /// first.
    pub(super) fn evaluate(
        &self,
        value_of: &dyn Fn(&str) -> Option<f64>,
        bound: &mut Vec<Value>,
    ) -> Evaluated {
        let mut eval = |term: &Self, binding: Option<Value>| {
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
            Self::List(items) => flat_list(items.iter().map(|item| eval(item, None)))?,
            Self::Not(term) => Value::Bool(!eval(term, None)?.boolean()?),
            Self::Binary(operator, terms) => {
                operator.apply(eval(&terms[0], None)?, || eval(&terms[1], None))?
            }
            Self::Conditional(terms) => {
                let chosen = if eval(&terms[0], None)?.boolean()? { &terms[1] } else { &terms[2] };
                eval(chosen, None)?
            }
            Self::Let(terms) => {
                let value = eval(&terms[0], None)?;
                eval(&terms[1], Some(value))?
            }
            Self::Call(function, arguments) => match (function, &arguments[..]) {
                (Function::Unary(apply), [argument]) => {
                    Value::Number(apply(eval(argument, None)?.number()?))
                }
                (Function::Length, [argument]) => {
                    Value::Number(eval(argument, None)?.list()?.len() as f64)
                }
                (Function::Aggregate(apply), [_, ..]) => {
                    let mut numbers = Vec::new();
                    for argument in arguments {
                        let value = eval(argument, None)?;
                        for item in value.list().unwrap_or(std::slice::from_ref(&value)) {
                            numbers.push(item.number()?);
                        }
                    }
                    Value::Number(apply(&mut numbers))
                }
                (Function::Each(apply), [list, predicate @ ..]) => {
                    let list = eval(list, None)?;
                    let pair = |item: &Value| match predicate.first() {
                        Some(predicate) => Ok((item.clone(), eval(predicate, Some(item.clone()))?)),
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

    fn boolean(&self) -> Evaluated<bool> {
        if let Self::Bool(boolean) = self {
            Ok(*boolean)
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
