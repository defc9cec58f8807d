//! Takes messages from a Redis list.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use wakeline_model::parse_duration;

use crate::App;

const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
#[group(id = "queue")]
pub(crate) struct Options {
    /// Work on messages from this Redis (host:port). `ID:2s` takes 2 s, and `fail` is a crash
    #[arg(long)]
    redis: Option<String>,
    /// The list there
    #[arg(long, default_value = "work")]
    list: String,
    /// Keep a message in the set LIST:all, which its sender added it to, until it is done
    #[arg(long)]
    acknowledge: bool,
    /// Exit after one message, as a job does
    #[arg(long)]
    once: bool,
    /// Exit when the list is empty
    #[arg(long)]
    no_wait: bool,
}

impl Options {
    pub(crate) fn is_set(&self) -> bool {
        self.redis.is_some()
    }
}

pub(crate) async fn work(app: &App) -> anyhow::Result<()> {
    let Options { redis, list, acknowledge, once, no_wait } = &app.options.queue;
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
            tokio::time::sleep(POLL).await;
            continue;
        };
        app.busy.fetch_add(1, Ordering::SeqCst);
        app.note("took", &message)?;
        anyhow::ensure!(message != "fail", "failed, as the message said");
        let time = message.split_once(':').and_then(|(_, time)| parse_duration(time).ok());
        tokio::time::sleep(time.unwrap_or_default()).await;
        if *acknowledge {
            redis::cmd("SREM")
                .arg(format!("{list}:all"))
                .arg(&message)
                .exec_async(&mut redis)
                .await?;
        }
        app.note("done", &message)?;
        if *once {
            break;
        }
        app.busy.fetch_sub(1, Ordering::SeqCst);
    }
    Ok(())
}
