//! Takes messages from a Redis list.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use wakeline_model::parse_duration;

use crate::app::App;
use crate::options::QueueOptions;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) async fn consume(app: &App) -> anyhow::Result<()> {
    let QueueOptions { redis, list, acknowledge, once, no_wait } = &app.options.queue;
    let client = redis::Client::open(format!("redis://{}", redis.as_deref().unwrap_or_default()))?;
    let config =
        redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let mut redis = client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .context("cannot reach Redis")?;
    while !app.stopping.is_cancelled() {
        let Some(message) =
            redis::cmd("LPOP").arg(list).query_async::<Option<String>>(&mut redis).await?
        else {
            if *no_wait {
                break;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            continue;
        };
        app.messages_in_progress.fetch_add(1, Ordering::SeqCst);
        app.record("took", &message)?;
        anyhow::ensure!(message != "fail", "failed, as the message said");
        let work_time = message.split_once(':').and_then(|(_, text)| parse_duration(text).ok());
        tokio::time::sleep(work_time.unwrap_or_default()).await;
        if *acknowledge {
            redis::cmd("SREM")
                .arg(format!("{list}:all"))
                .arg(&message)
                .exec_async(&mut redis)
                .await?;
        }
        app.record("done", &message)?;
        if *once {
            break;
        }
        app.messages_in_progress.fetch_sub(1, Ordering::SeqCst);
    }
    Ok(())
}
