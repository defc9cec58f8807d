//! The triggers that have to be asked. Each type is one file, and one line in [`TYPES`].
//!
//! This API is internal to Wakeline and may change in any release.

mod hub;
mod prometheus;
mod redis_lists;
mod redis_server;
mod redis_streams;
mod settings;

use futures_util::future::BoxFuture;
use wakeline_core::{Checked, TriggerType};

pub use self::hub::Hub;
use self::redis_server::Servers;
use self::settings::Reader;

const TYPES: &[Entry] = &[
    entry::<prometheus::Prometheus>(),
    entry::<redis_lists::RedisList>(),
    entry::<redis_streams::RedisStream>(),
];

/// What a reader of files needs to know about each type.
pub fn types() -> Vec<TriggerType> {
    TYPES.iter().map(|entry| entry.described).collect()
}

/// One type of trigger, as the question that it asks.
trait Question: std::hash::Hash + Send + Sync + Sized + 'static {
    const KIND: &'static str;
    const KEYS: &'static [&'static str];

    /// Notes each mistake in `settings` and carries on, so the result counts only if there is none.
    /// Targets go into [`Checked`], so that triggers which differ only in them ask one question.
    fn parse(settings: &mut Reader<'_>) -> (Self, Checked);

    /// `None` is no data. An error must not repeat a credential.
    fn ask(&self, connections: &Connections) -> impl Future<Output = Answer> + Send;
}

type Answer = Result<Option<f64>, String>;

/// Shared by all triggers.
#[derive(Default)]
struct Connections {
    http: wakeline_io::http::Client,
    redis: Servers,
}

/// A [`Question`] with its type erased.
struct Entry {
    described: TriggerType,
    prepare: fn(&mut Reader<'_>, &std::hash::RandomState) -> Prepared,
}

struct Prepared {
    /// Equal for equal questions. It is keyed, so nobody can choose settings that collide.
    fingerprint: u64,
    ask: Ask,
}

type Ask = Box<dyn for<'c> FnOnce(&'c Connections) -> BoxFuture<'c, Answer> + Send>;

const fn entry<Q: Question>() -> Entry {
    Entry {
        described: TriggerType {
            kind: Q::KIND,
            keys: Q::KEYS,
            check: |settings| {
                let mut reader = Reader::written(settings);
                let (_, checked) = Q::parse(&mut reader);
                reader.timeout();
                reader.finish().map(|()| checked)
            },
        },
        prepare: |reader, keys| {
            let (question, _) = Q::parse(reader);
            Prepared {
                fingerprint: std::hash::BuildHasher::hash_one(
                    keys,
                    (Q::KIND, &question, reader.timeout()),
                ),
                ask: Box::new(|connections| {
                    Box::pin(async move { question.ask(connections).await })
                }),
            }
        },
    }
}
