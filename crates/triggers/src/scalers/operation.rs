//! The `operation` setting, of the triggers that match several queues by a pattern.

use crate::settings::SettingsParser;

/// The way in which the values of several queues are combined.
#[derive(Clone, Copy, Default, Hash)]
pub(crate) enum Operation {
    #[default]
    Sum,
    Mean,
    Max,
}

impl Operation {
    pub(crate) fn parse(parser: &mut SettingsParser<'_>) -> Self {
        let choices = [("sum", Self::Sum), ("avg", Self::Mean), ("max", Self::Max)];
        if !parser.has("useRegex") {
            parser.report_unused("operation", "it has no effect without `useRegex`");
        }
        parser.choice("operation", &choices).unwrap_or_default()
    }

    /// Combines the values. As in KEDA, the result for no queues is 0, since such queues come and
    /// go.
    pub(crate) fn apply(self, values: impl ExactSizeIterator<Item = f64>) -> f64 {
        let count = values.len().max(1) as f64;
        match self {
            Self::Sum => values.fold(0.0, |sum, value| sum + value),
            Self::Mean => Self::Sum.apply(values) / count,
            Self::Max => values.fold(0.0, f64::max),
        }
    }
}
