//! The handler that streams a function's output, one JSON object on each line.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use futures_util::{Stream, StreamExt, stream};
use http::{StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use wakeline_controller::{LogQuery, Logs};
use wakeline_model::Time;
use wakeline_platform::LogLine;

use super::extract::{Scope, is_true};
use super::state::SystemState;
use crate::error::{ApiError, ApiResult};

#[derive(Deserialize)]
pub(super) struct Options {
    #[serde(default)]
    name: String,
    instance: Option<String>,
    since: Option<String>,
    tail: Option<String>,
    follow: Option<String>,
}

pub(super) async fn stream(
    State(system): SystemState,
    Query(scope): Query<Scope>,
    Query(options): Query<Options>,
) -> ApiResult<impl IntoResponse> {
    let Options { name, instance, since, tail, follow } = options;
    let since =
        parse_option::<jiff::Timestamp>(since, "`since` is not an RFC 3339 time.")?.map(Time::from);
    let tail = parse_option::<i64>(tail, "`tail` is not a whole number.")?
        .and_then(|tail| usize::try_from(tail).ok())
        .filter(|tail| *tail > 0);
    let workload = system.function_index.find_in(Some(scope.name()?), &name)?.workload();
    let follow = is_true(follow.as_deref());
    let instance = instance.filter(|instance| !instance.is_empty());
    let read = |follow| {
        let instance = instance.clone();
        lines(system.controller.logs(&workload.id, LogQuery { follow, ..LogQuery::default() }))
            .filter(move |line| {
                ready(
                    Some(line.at) >= since
                        && instance
                            .as_ref()
                            .is_none_or(|wanted| *wanted == line.instance.to_string()),
                )
            })
    };

    // An engine does not mark where the kept lines end and new ones begin, so a first reading finds
    // that.
    let (from, skipped) = match tail {
        Some(count) => start_of_last(count, read(false)).await,
        None => (None, 0),
    };
    let id = workload.id.clone();
    let json = move |LogLine { at, instance, text }| {
        let line = json!({"name": id.name, "namespace": id.namespace, "instance": instance.to_string(), "timestamp": at.timestamp(), "text": text});
        Ok::<_, Infallible>(format!("{line}\n"))
    };
    let limit = if follow { usize::MAX } else { tail.unwrap_or(usize::MAX) };
    let shown = read(follow)
        .filter(move |line| ready(Some(line.at) >= from))
        .skip(skipped)
        .take(limit)
        .take_until(system.function_index.background.closing.clone().cancelled_owned());
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(shown.map(json))))
}

fn parse_option<T: std::str::FromStr>(text: Option<String>, message: &str) -> ApiResult<Option<T>> {
    let parsed = text.filter(|text| !text.is_empty()).map(|text| text.parse()).transpose();
    parsed.map_err(|_| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message))
}

fn lines(logs: Logs) -> impl Stream<Item = LogLine> {
    stream::unfold(logs, async |mut logs| Some((logs.next().await?, logs)))
}

/// Returns the time of the first of the last `count` lines, and how many lines of that time come
/// before it.
async fn start_of_last(count: usize, lines: impl Stream<Item = LogLine>) -> (Option<Time>, usize) {
    let push = async |mut last: VecDeque<(Time, usize)>, line: LogLine| {
        let index = last.back().filter(|(at, _)| *at == line.at).map_or(0, |(_, index)| index + 1);
        last.push_back((line.at, index));
        last.drain(..last.len().saturating_sub(count));
        last
    };
    lines
        .fold(VecDeque::new(), push)
        .await
        .front()
        .map_or((None, 0), |(at, index)| (Some(*at), *index))
}
