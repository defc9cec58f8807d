//! `variable`, `variables` and `locals`, with the values that are given for them.

use std::collections::BTreeMap;

use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body};
use wakeline_model::Diagnostic;

use crate::hcl::{self, EvalError, Scope, Value, span};
use crate::report::Diagnostics;
use crate::yaml;

pub(super) fn scope<'b>(file: &'b Body, report: &Diagnostics<'b>) -> Scope<'b> {
    let mut scope = Scope::new(&report.source.text);
    let from_files = from_files(file, report);
    let attributes = |kind| file.get_blocks(kind).flat_map(|block| block.body.attributes());
    let short = attributes("variables").map(|attribute| {
        (attribute.key.as_str(), None, Some(&attribute.value), span(&attribute.key))
    });
    let declared = |block: &'b Block| {
        let attribute = |key| block.body.get_attribute(key).map(|attribute| &attribute.value);
        let label = block.labels.first()?;
        Some((label.as_str(), attribute("type"), attribute("default"), span(label)))
    };
    for (name, kind, default, at) in short.chain(file.get_blocks("variable").filter_map(declared)) {
        let default = default.map(|expression| scope.evaluate(expression));
        let written = kind;
        let kind = kind.map(Kind::written).or(default.as_ref().map(Kind::of)).unwrap_or(Kind::Text);
        let context = report.options.context;
        let from_text = |text: &String| match kind {
            Kind::Other => scope.evaluate(&text.parse().map_err(|_| EvalError::Unknown)?),
            _ => Ok(text.clone().into()),
        };
        let given = (context.vars.get(name).map(from_text))
            .or_else(|| from_files.get(name).cloned())
            .or_else(|| context.environment.get(&format!("NOMAD_VAR_{name}")).map(from_text));
        if let Some(Ok(given)) = &given {
            *report.given_variables.borrow_mut() += &format!("{name} = {given}\n");
        }
        let value = given.or(default);
        if value.is_none() {
            let message =
                format!("the variable {name} has no value, so what depends on it is not checked");
            report.add(
                at,
                Diagnostic::note("unset-variable", "", message)
                    .help(format!("give it one with --var {name}=VALUE")),
            );
        }
        let value = value.unwrap_or(Err(EvalError::Unknown)).and_then(|value| {
            kind.convert(value).inspect_err(|_| {
                report.add(
                    at,
                    Diagnostic::error(
                        "invalid-value",
                        "",
                        format!("the value of {name} is not of its type"),
                    ),
                );
            })
        });
        scope.declare_variable(
            name,
            value.and_then(|value| written.map_or(Ok(value.clone()), |kind| conform(value, kind))),
        );
    }
    attributes("locals").for_each(|local| scope.declare_local(local.key.as_str(), &local.value));
    // In the order of the file, a long chain of locals is a row of short steps.
    attributes("locals").for_each(|local| drop(scope.local(local.key.as_str())));
    scope
}

/// Converts the insides of a collection, as its type has Nomad do.
fn conform(value: Value, kind: &Expression) -> Result<Value, EvalError> {
    let Some((call, inner)) = kind.as_func_call().and_then(|call| Some((call, call.args.get(0)?)))
    else {
        return Kind::written(kind).convert(value);
    };
    let items = || {
        value
            .pairs()?
            .into_iter()
            .map(|(_, item)| conform(item, inner))
            .collect::<Result<Vec<_>, _>>()
    };
    let entry = |(key, item): (Value, Value)| {
        let key = key.text()?;
        let own = inner.as_object().and_then(|all| {
            all.iter()
                .find(|(name, _)| name.as_ident().is_some_and(|ident| ident.as_str() == &*key))
        });
        Ok((key, conform(item, own.map_or(inner, |(_, kind)| kind.expr()))?))
    };
    Ok(match call.name.name.as_str() {
        _ if value == Value::Null => value,
        "list" => Value::List(items()?.into()),
        "set" => {
            let texts = items()?
                .iter()
                .map(|item| Ok((item.text()?, item.clone())))
                .collect::<Result<BTreeMap<_, _>, _>>()?;
            Value::List(texts.into_values().collect())
        }
        "map" | "object" => Value::Map(
            value.pairs()?.into_iter().map(entry).collect::<Result<BTreeMap<_, _>, _>>()?.into(),
        ),
        _ => return Err(EvalError::Unknown),
    })
}

/// Whether `file` has a variable of this name.
pub(super) fn declares(file: &Body, name: &str) -> bool {
    file.get_blocks("variable").any(|block| block.has_labels(&[name]))
        || file.get_blocks("variables").any(|block| block.body.has_attribute(name))
}

fn from_files(file: &Body, report: &Diagnostics<'_>) -> BTreeMap<String, Result<Value, EvalError>> {
    let mut values = BTreeMap::new();
    for (name, text) in &report.options.context.var_files {
        report.beside(name, text, |report| {
            if text.trim_start().starts_with('{') {
                let documents = yaml::parse(text, report).unwrap_or_default();
                let entries = documents.iter().flat_map(|document| document.entries());
                values.extend(
                    entries.map(|entry| {
                        (entry.key.to_string(), Ok(Value::from_node(&entry.node, text)))
                    }),
                );
            } else if let Some(body) = hcl::parse(report) {
                for stray in body.attributes().filter(|attribute| !declares(file, &attribute.key)) {
                    report.add(
                        span(&stray.key),
                        Diagnostic::note(
                            "unknown-variable",
                            "",
                            format!("a job does not declare {}", stray.key.as_str()),
                        ),
                    );
                }
                let scope = Scope::new(text);
                values.extend(body.attributes().map(|attribute| {
                    (attribute.key.to_string(), scope.evaluate(&attribute.value))
                }));
            }
        });
    }
    values
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Number,
    Truth,
    /// A value on the command line is then an expression.
    Other,
}

impl Kind {
    fn written(expression: &Expression) -> Self {
        match expression.as_variable().map(|name| name.as_str()) {
            Some("string") => Self::Text,
            Some("number") => Self::Number,
            Some("bool") => Self::Truth,
            _ => Self::Other,
        }
    }

    fn of(default: &Result<Value, EvalError>) -> Self {
        match default {
            Ok(Value::Text(_)) => Self::Text,
            Ok(Value::Number(_)) => Self::Number,
            Ok(Value::Truth(_)) => Self::Truth,
            _ => Self::Other,
        }
    }

    fn convert(self, value: Value) -> Result<Value, EvalError> {
        match self {
            _ if value == Value::Null => Ok(value),
            Self::Text => value.text().map(Value::Text),
            Self::Number => value.number().map(Value::Number),
            Self::Truth => value.truth().map(Value::Truth),
            Self::Other => Ok(value),
        }
    }
}
