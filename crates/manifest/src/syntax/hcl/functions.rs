//! The functions of Nomad that counts, durations and tags tend to be made with. Any other function
//! gives an unknown value.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::budget::Budget;
use super::value::{EvalError, STEP, Value};

/// The longest `range` that Nomad allows.
const MAX_RANGE: usize = 1024;

/// Calls a function. One whose result can be far larger than its arguments spends from `budget`
/// first.
pub(super) fn call(name: &str, arguments: &[Value], budget: &Budget) -> Result<Value, EvalError> {
    let numbers = || arguments.iter().map(Value::number).collect::<Result<Vec<_>, _>>();
    let list = |items: &mut dyn Iterator<Item = Value>| Value::List(items.collect());
    Ok(match (name, arguments) {
        ("abs", [number]) => Value::Number(number.number()?.abs()),
        ("ceil", [number]) => Value::Number(number.number()?.ceil()),
        ("floor", [number]) => Value::Number(number.number()?.floor()),
        ("max", _) => {
            Value::Number(numbers()?.into_iter().reduce(f64::max).ok_or(EvalError::Unknown)?)
        }
        ("min", _) => {
            Value::Number(numbers()?.into_iter().reduce(f64::min).ok_or(EvalError::Unknown)?)
        }
        ("parseint", [text, Value::Number(10.0)]) => {
            Value::Number(text.text()?.parse::<i32>().map_err(|_| EvalError::Unknown)?.into())
        }
        ("lower", [text]) => text.text()?.to_lowercase().into(),
        ("upper", [text]) => text.text()?.to_uppercase().into(),
        ("trimspace", [text]) => Value::Text(text.text()?.trim().into()),
        ("chomp", [text]) => Value::Text(text.text()?.trim_end_matches(['\r', '\n']).into()),
        ("trimprefix" | "trimsuffix", [text, end]) => {
            let text = text.text()?;
            let end = end.text()?;
            let trimmed = if name == "trimprefix" {
                text.strip_prefix(&*end)
            } else {
                text.strip_suffix(&*end)
            };
            Value::Text(trimmed.unwrap_or(&text).into())
        }
        ("replace", [text, old, new]) => {
            let text = text.text()?;
            let old = old.text()?;
            let new = new.text()?;
            budget.spend(text.matches(&*old).count().saturating_mul(new.len()))?;
            text.replace(&*old, &new).into()
        }
        ("split", [separator, text]) if !separator.text()?.is_empty() => {
            let text = text.text()?;
            let separator = separator.text()?;
            budget.spend(text.matches(&*separator).count() * STEP)?;
            list(&mut text.split(&*separator).map(|piece| Value::Text(piece.into())))
        }
        ("join", [separator, lists @ ..]) => {
            let pieces =
                concatenated(lists)?.iter().map(Value::text).collect::<Result<Vec<_>, _>>()?;
            budget.spend(pieces.len().saturating_mul(separator.text()?.len()))?;
            pieces.join(&separator.text()?).into()
        }
        ("format", [pattern, rest @ ..]) => format(&pattern.text()?, rest)?.into(),
        ("length", [collection]) => Value::Number(collection.pairs()?.len() as f64),
        ("concat", lists) => Value::List(concatenated(lists)?.into()),
        ("flatten", [nested]) => Value::List(flattened(nested.list()?).into()),
        ("compact", [items]) => list(
            &mut items
                .list()?
                .iter()
                .filter(|item| item.text().is_ok_and(|text| !text.is_empty()))
                .cloned(),
        ),
        ("contains", [items, item]) => Value::Bool(items.list()?.contains(item)),
        ("element", [items, index]) if index.number()? >= 0.0 => {
            let items = items.list()?;
            items[(index.number()? as usize).checked_rem(items.len()).ok_or(EvalError::Absent)?]
                .clone()
        }
        ("coalesce", _) => {
            arguments.iter().find(|value| **value != Value::Null).ok_or(EvalError::Absent)?.clone()
        }
        ("range", [_] | [_, _]) => {
            let bounds = numbers()?;
            let (from, to) =
                if let [from, to] = bounds[..] { (from, to) } else { (0.0, bounds[0]) };
            let count = Some(to - from)
                .filter(|count| (0.0..=MAX_RANGE as f64).contains(count))
                .ok_or(EvalError::Unknown)?;
            list(&mut (0..count.ceil() as u32).map(|step| Value::Number(from + f64::from(step))))
        }
        ("keys", [map]) => list(&mut map.map()?.keys().cloned().map(Value::Text)),
        ("values", [map]) => list(&mut map.map()?.values().cloned()),
        ("lookup", [map, key, default]) => map.map()?.get(&key.text()?).unwrap_or(default).clone(),
        ("merge", maps) => {
            let mut merged = BTreeMap::new();
            for map in maps.iter().filter(|map| **map != Value::Null) {
                merged.extend(map.map()?.clone());
            }
            Value::Map(Rc::new(merged))
        }
        _ => return Err(EvalError::Unknown),
    })
}

fn concatenated(lists: &[Value]) -> Result<Vec<Value>, EvalError> {
    Ok(lists.iter().map(Value::list).collect::<Result<Vec<_>, _>>()?.concat())
}

fn flattened(items: &[Value]) -> Vec<Value> {
    items
        .iter()
        .flat_map(|item| item.list().map_or_else(|_| vec![item.clone()], flattened))
        .collect()
}

/// Formats a pattern with the verbs `%s`, `%v` and `%d`.
fn format(mut pattern: &str, arguments: &[Value]) -> Result<String, EvalError> {
    let mut text = String::new();
    let mut arguments = arguments.iter();
    while let Some((before, after)) = pattern.split_once('%') {
        let piece = match after.as_bytes().first() {
            Some(b'%') => "%".into(),
            Some(b's' | b'v' | b'd') => arguments.next().ok_or(EvalError::Unknown)?.text()?,
            _ => return Err(EvalError::Unknown),
        };
        text.extend([before, &piece]);
        pattern = &after[1..];
    }
    Ok(text + pattern)
}
