//! The triggers that have to be asked. Each type is one file, and one line in [`TYPES`].
//!
//! This API is internal to Wakeline and may change in any release.

mod hub;
mod nomad_apm;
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
    entry::<nomad_apm::NomadApm>(),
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
    /// See [`TriggerType::lacks`].
    const LACKS: &'static [&'static str];

    /// Notes each mistake in `settings` and carries on, so the result counts only if there is none.
    /// Targets go into [`Checked`], so that triggers which differ only in them ask one question.
    fn parse(settings: &mut Reader<'_>) -> (Self, Checked);

    /// Whether no data is to count as 0.
    fn takes_empty_for_zero(&self) -> bool {
        false
    }

    /// `None` is no data. An error must not repeat a credential.
    fn ask(&self, connections: &Connections) -> impl Future<Output = Answer> + Send;
}

type Answer = Result<Option<f64>, String>;

/// Shared by all triggers.
#[derive(Default)]
struct Connections {
    http: wakeline_io::http::Client,
    redis: Servers,
    allocations: Option<std::sync::Arc<dyn wakeline_io::Allocations>>,
}

/// A [`Question`] with its type erased.
struct Entry {
    described: TriggerType,
    prepare: fn(&mut Reader<'_>, &std::hash::RandomState) -> Prepared,
}

struct Prepared {
    /// Equal for equal questions. It is keyed, so nobody can choose settings that collide.
    fingerprint: u64,
    takes_empty_for_zero: bool,
    ask: Ask,
}

type Ask = Box<dyn for<'c> FnOnce(&'c Connections) -> BoxFuture<'c, Answer> + Send>;

const fn entry<Q: Question>() -> Entry {
    Entry {
        described: TriggerType {
            kind: Q::KIND,
            keys: Q::KEYS,
            lacks: Q::LACKS,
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
                takes_empty_for_zero: question.takes_empty_for_zero(),
                ask: Box::new(|connections| {
                    Box::pin(async move { question.ask(connections).await })
                }),
            }
        },
    }
}

#[cfg(test)]
mod tests {
    use wakeline_core::Setting;

    use super::*;

    /// `key=value` pairs, where the value `?` is a secret. Errors come as their keys.
    fn check(kind: &str, settings: &str) -> Result<(f64, bool), Vec<&'static str>> {
        let setting = |(key, value): (&str, &str)| match value {
            "?" => (key.to_owned(), Setting::Secret("name".parse().unwrap())),
            _ => (key.to_owned(), Setting::Text(value.to_owned())),
        };
        let settings =
            settings.split(' ').filter_map(|pair| pair.split_once('=')).map(setting).collect();
        match (types().iter().find(|known| known.kind == kind).unwrap().check)(&settings) {
            Ok(checked) => Ok((checked.target.value.unwrap(), checked.includes_in_progress)),
            Err(errors) => Err(errors.iter().map(|error| error.key).collect()),
        }
    }

    #[test]
    fn each_type_states_its_target_and_its_kind_of_depth() {
        for (kind, settings, expected) in [
            ("redis", "address=? listName=a", (5.0, false)),
            ("redis", "host=::1 port=1 listName=a listLength=2", (2.0, false)),
            ("redis-streams", "address=a:1 stream=s streamLength=3", (3.0, true)),
            ("redis-streams", "address=a:1 stream=s consumerGroup=g", (5.0, true)),
            ("redis-streams", "address=a:1 stream=s consumerGroup=g lagCount=4", (4.0, false)),
            (
                "prometheus",
                "serverAddress=https://a/b query=up threshold=0.5 bearerToken=?",
                (0.5, true),
            ),
        ] {
            assert_eq!(check(kind, settings), Ok(expected), "{settings}");
        }
    }

    #[test]
    fn every_bad_setting_is_named() {
        for (kind, settings, expected) in [
            (
                "redis",
                "address=redis://a:1 listLength=0 timeout=500",
                &["address", "listName", "listLength", "timeout"][..],
            ),
            ("redis", "address=a:1 port=2 listName=a listLength=?", &["port", "listLength"]),
            (
                "redis-streams",
                "address=a:1 stream=s lagCount=1 streamLength=1",
                &["consumerGroup", "streamLength"],
            ),
            (
                "prometheus",
                "serverAddress=http://u:p@a query=up password=p",
                &["serverAddress", "username"],
            ),
        ] {
            assert_eq!(check(kind, settings), Err(expected.to_vec()), "{settings}");
        }
    }
}
