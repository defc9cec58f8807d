//! Extracts one sample from a page in Prometheus's text format.

use crate::settings::Parsed;

/// A metric's name and labels, from a selector or from the start of a line.
#[derive(Default, Hash)]
pub(crate) struct Series {
    name: String,
    /// The values are left escaped.
    labels: Vec<(String, String)>,
}

impl Series {
    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        let whole = Self::split(text).filter(|(_, rest)| rest.is_empty());
        whole.map(|(series, _)| series).ok_or(r#"expected name or name{label="value"}"#)
    }

    /// Returns the value of the first sample that has this name and at least these labels.
    pub(crate) fn number_in(&self, page: &str) -> Parsed<f64> {
        let mut samples =
            page.lines().filter(|line| line.starts_with(&self.name)).filter_map(Self::split);
        let found = samples.find(|(series, _)| {
            series.name == self.name
                && self.labels.iter().all(|label| series.labels.contains(label))
        });
        let (_, values) = found.ok_or("the answer has no such series as `valueLocation` names")?;
        let value = values.split_whitespace().next().and_then(|value| value.parse().ok());
        value.ok_or("the value of the series is not a number")
    }

    fn split(text: &str) -> Option<(Self, &str)> {
        let (name, mut rest) = word(text)?;
        let mut labels = Vec::new();
        if let Some(inner) = rest.strip_prefix('{') {
            rest = inner;
            while let Some((label, after)) = word(rest.trim_start_matches([',', ' '])) {
                let quoted = after.strip_prefix('=')?.trim_start().strip_prefix('"')?;
                let mut is_escaped = false;
                let (value, after) = quoted.split_once(|character| {
                    let is_end = character == '"' && !is_escaped;
                    is_escaped = character == '\\' && !is_escaped;
                    is_end
                })?;
                labels.push((label.to_owned(), value.to_owned()));
                rest = after;
            }
            rest = rest.trim_start_matches([',', ' ']).strip_prefix('}')?;
        }
        Some((Self { name: name.to_owned(), labels }, rest))
    }
}

fn word(text: &str) -> Option<(&str, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_' || c == ':');
    (rest.len() < text.len()).then(|| (&text[..text.len() - rest.len()], rest.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::Series;

    #[test]
    fn a_selector_finds_the_first_sample_that_has_its_labels() {
        let page = "# TYPE depth gauge\ndepth_total 9\ndepth{q=\"a\\\"}\",z=\"1\"} 2 1700\ndepth{q=\"b\",z=\"1\",} 3\n";
        let read = |selector| Series::parse(selector)?.number_in(page);
        assert_eq!(
            ["depth", r#"depth{z="1", q="b"}"#, r#"depth{q="a\"}"}"#].map(read),
            [2.0, 3.0, 2.0].map(Ok)
        );
        assert!(
            [r#"depth{q="c"}"#, "dep", r#"depth{q=~"b"}"#].map(read).iter().all(Result::is_err)
        );
    }
}
