//! Calls a function on its schedules, as OpenFaaS's cron-connector does: once, with no retry.
//!
//! The time of the next call is stored. If that passes while Wakeline is away or has no leader, one
//! call is made late, however many were missed.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use wakeline_model::Function;
use wakeline_platform::clock;

use crate::call::{CallId, Message};
use crate::function_index::{Background, IndexedFunction};

/// The calendar can jump, as when a laptop resumes.
const CALENDAR_CHECK: Duration = Duration::from_mins(1);
const LEAD_CHECK: Duration = Duration::from_secs(1);
/// For a function that takes longer than its interval.
const MAX_AT_ONCE: usize = 32;

/// Until the token is cancelled. A call that is under way by then goes on.
pub(crate) fn start(
    function: &Arc<IndexedFunction>,
    settings: &Arc<Function>,
    background: &Background,
) -> CancellationToken {
    let token = background.closing.child_token();
    let schedules = keep(Arc::clone(function), Arc::clone(settings), background.clone());
    background.spawn(token.clone().run_until_cancelled_owned(schedules));
    token
}

async fn keep(function: Arc<IndexedFunction>, settings: Arc<Function>, background: Background) {
    let room = Arc::new(Semaphore::new(MAX_AT_ONCE));
    let id = function.workload().id.clone();
    let reconciler = &function.reconciler;
    let next =
        || settings.schedules.iter().filter_map(|schedule| schedule.next(clock::wall())).min();
    loop {
        while !reconciler.leads() {
            tokio::time::sleep(LEAD_CHECK).await;
        }
        let missed = reconciler.persisted().await.next_call.filter(|due| *due <= clock::wall());
        if let Some(due) = missed {
            tracing::info!("{id} makes its call of {} late", due.timestamp());
        } else {
            let Some(due) = next() else { return };
            reconciler.set_next_call(Some(due)).await;
            while clock::wall() < due {
                tokio::time::sleep(due.since(clock::wall()).min(CALENDAR_CHECK)).await;
            }
        }
        // Another replica may have led meanwhile, and made the call.
        if !reconciler.leads() || reconciler.persisted().await.next_call > Some(clock::wall()) {
            continue;
        }
        let Ok(place) = Arc::clone(&room).try_acquire_owned() else {
            tracing::warn!("{id} skips a scheduled call, since {MAX_AT_ONCE} have not ended");
            reconciler.set_next_call(next()).await;
            continue;
        };
        let function = Arc::clone(&function);
        let id = id.clone();
        let due = next();
        let (stored, is_stored) = oneshot::channel();
        // One task does both, so that a shutdown cannot come between them.
        background.spawn(async move {
            function.reconciler.set_next_call(due).await;
            let _ = stored.send(());
            match function.deliver(message(), 0).await.map(|answer| answer.status()) {
                Ok(status) if status.as_u16() < 400 => {}
                Ok(status) => tracing::warn!("{id} answered a scheduled call with {status}"),
                Err(rejection) => {
                    tracing::warn!("{id} failed a scheduled call: {}", rejection.code())
                }
            }
            drop(place);
        });
        let _ = is_stored.await;
    }
}

fn message() -> Message {
    let mut message = Message::default();
    CallId::on(&mut message.headers);
    message.headers.insert("x-topic", HeaderValue::from_static("cron-function"));
    message.headers.insert("x-connector", HeaderValue::from_static("cron-connector"));
    message
}
