//! Reads `variable`, `variables` and `locals`, with the values that are given for them.

use std::collections::BTreeMap;

use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body};
use wakeline_model::Diagnostic;

use crate::diagnostics::Diagnostics;
use crate::syntax::hcl::{self, EvalError, Scope, Value, span};
use crate::syntax::yaml;

pub(super) fn scope<'b>(file: &'b Body, diagnostics: &Diagnostics<'b>) -> Scope<'b> {
    let mut scope = Scope::new(&diagnostics.source.text);
    let from_files = from_files(file, diagnostics);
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
        let context = diagnostics.options.context;
        let from_text = |text: &String| match kind {
            Kind::Other => scope.evaluate(&text.parse().map_err(|_| EvalError::Unknown)?),
            _ => Ok(text.clone().into()),
        };
        let given = (context.vars.get(name).map(from_text))
            .or_else(|| from_files.get(name).cloned())
            .or_else(|| context.environment.get(&format!("NOMAD_VAR_{name}")).map(from_text));
        if let Some(Ok(given)) = &given {
            *diagnostics.given_variables.borrow_mut() += &format!("{name} = {given}\n");
        }
        let value = given.or(default);
        if value.is_none() {
            let message =
                format!("the variable {name} has no value, so what depends on it is not checked");
            diagnostics.add(
                at,
                Diagnostic::note("unset-variable", "", message)
                    .help(format!("give it one with --var {name}=VALUE")),
            );
        }
        let mut value = value.unwrap_or(Err(EvalError::Unknown));
        if let Ok(unconverted) = value {
            value = kind.convert(unconverted);
            if value.is_err() {
                let message = format!("the value of {name} is not of its type");
                diagnostics.add(at, Diagnostic::error("invalid-value", "", message));
            }
        }
        scope.declare_variable(
            name,
            value.and_then(|value| written.map_or(Ok(value.clone()), |kind| conform(value, kind))),
        );
    }
    for local in attributes("locals") {
        scope.declare_local(local.key.as_str(), &local.value);
    }
    // Evaluating them in the order of the file keeps a long chain of locals within the depth limit.
    for local in attributes("locals") {
        scope.local(local.key.as_str());
    }
    scope
}

/// Converts the elements of a collection to its declared type, as Nomad does.
fn conform(value: Value, kind: &Expression) -> Result<Value, EvalError> {
    let Some((call, inner)) = kind.as_func_call().and_then(|call| Some((call, call.args.get(0)?)))
    else {
        return Kind::written(kind).convert(value);
    };
    if value == Value::Null {
        return Ok(value);
    }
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

/// Returns whether `file` has a variable of this name.
pub(super) fn declares(file: &Body, name: &str) -> bool {
    file.get_blocks("variable").any(|block| block.has_labels(&[name]))
        || file.get_blocks("variables").any(|block| block.body.has_attribute(name))
}

fn from_files(
    file: &Body,
    diagnostics: &Diagnostics<'_>,
) -> BTreeMap<String, Result<Value, EvalError>> {
    let mut values = BTreeMap::new();
    for (name, text) in &diagnostics.options.context.var_files {
        diagnostics.with_side_file(name, text, |diagnostics| {
            if text.trim_start().starts_with('{') {
                let sink = |span, diagnostic| diagnostics.add(span, diagnostic);
                let documents = yaml::parse(text, &sink).unwrap_or_default();
                let entries = documents.iter().flat_map(|document| document.entries());
                values.extend(
                    entries.map(|entry| {
                        (entry.key.to_string(), Ok(Value::from_node(&entry.node, text)))
                    }),
                );
            } else if let Some(body) = hcl::parse(diagnostics) {
                for unknown in body.attributes().filter(|attribute| !declares(file, &attribute.key))
                {
                    diagnostics.add(
                        span(&unknown.key),
                        Diagnostic::note(
                            "unknown-variable",
                            "",
                            format!("a job does not declare {}", unknown.key.as_str()),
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
    Bool,
    /// Any other type, for which a value on the command line is an expression.
    Other,
}

impl Kind {
    fn written(expression: &Expression) -> Self {
        match expression.as_variable().map(|name| name.as_str()) {
            Some("string") => Self::Text,
            Some("number") => Self::Number,
            Some("bool") => Self::Bool,
            _ => Self::Other,
        }
    }

    fn of(default: &Result<Value, EvalError>) -> Self {
        match default {
            Ok(Value::Text(_)) => Self::Text,
            Ok(Value::Number(_)) => Self::Number,
            Ok(Value::Bool(_)) => Self::Bool,
            _ => Self::Other,
        }
    }

    fn convert(self, value: Value) -> Result<Value, EvalError> {
        if value == Value::Null {
            return Ok(value);
        }
        match self {
            Self::Text => value.text().map(Value::Text),
            Self::Number => value.number().map(Value::Number),
            Self::Bool => value.boolean().map(Value::Bool),
            Self::Other => Ok(value),
        }
    }
}
