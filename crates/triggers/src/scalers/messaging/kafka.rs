//! `kafka`: how far a consumer group lags, capped by the partitions that it could share out.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::address::{Address, Login};
use crate::auth::sasl;
use crate::clients::kafka::{Broker, End, MAX_NAME, Mechanism, Offsets, Partition, Security};
use crate::clients::tls::Tls;
use crate::context::ScalerContext;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, HashableF64, Parsed, SettingsParser};

#[derive(Hash)]
pub(crate) struct Kafka {
    bootstrap: Vec<Address>,
    security: Security,
    group: String,
    /// Without a topic, every topic that the group has committed in is read.
    topic: Option<String>,
    /// The ranges of partitions to read, each as its first and last number.
    partition_ranges: Option<Vec<(i32, i32)>>,
    uncommitted: Uncommitted,
    excludes_persistent_lag: bool,
    scaling: Scaling,
}

/// The lag of a partition in which the group has no commit.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum Uncommitted {
    /// A lag of one is enough to start a consumer, which will commit.
    One,
    Everything,
    Nothing,
}

#[derive(Hash)]
struct Scaling {
    threshold: HashableF64,
    activation: HashableF64,
    cap: Cap,
    is_even: bool,
}

#[derive(Clone, Copy, Hash)]
enum Cap {
    Partitions,
    LaggingPartitions,
    None,
}

#[derive(Clone, Copy)]
struct Lag {
    messages: f64,
    /// An excluded lag still keeps the workload awake, but asks for no more instances.
    is_excluded: bool,
}

impl Scaler for Kafka {
    const KIND: &'static str = "kafka";
    const SOURCE: &'static str = "Kafka";
    const KEYS: Keys = &[
        &["bootstrapServers", "consumerGroup", "topic", "lagThreshold", "activationLagThreshold"],
        &["offsetResetPolicy", "scaleToZeroOnInvalidOffset", "partitionLimitation"],
        &["excludePersistentLag", "allowIdleConsumers", "limitToPartitionsWithLag"],
        &["ensureEvenDistributionOfPartitions", "version", "fullMetadata"],
        &["tls", "sasl", "username", "password"],
        Tls::KEYS,
    ];
    const UNSUPPORTED_KEYS: Keys = &[
        &["saslTokenProvider", "oauthTokenEndpointUri", "scopes", "oauthExtensions", "awsRegion"],
        &["keytab", "realm", "kerberosConfig", "kerberosServiceName", "kerberosDisableFAST"],
        &["podIdentity"],
        Tls::UNSUPPORTED_KEYS,
    ];

    fn parse(parser: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        if !parser.has("topic") {
            parser.report_unused("partitionLimitation", "it has no effect without `topic`");
        }
        let policies = [("latest", Uncommitted::One), ("earliest", Uncommitted::Everything)];
        let policy = parser.choice("offsetResetPolicy", &policies).unwrap_or(Uncommitted::One);
        let allows_idle = parser.flag("allowIdleConsumers");
        let limits_to_lagging = parser.flag("limitToPartitionsWithLag");
        if allows_idle && limits_to_lagging {
            parser.report_invalid(
                "limitToPartitionsWithLag",
                "`allowIdleConsumers` says the opposite",
            );
        }
        let cap = if allows_idle {
            Cap::None
        } else if limits_to_lagging {
            Cap::LaggingPartitions
        } else {
            Cap::Partitions
        };
        let target = parser.target("lagThreshold", Some(10.0), "activationLagThreshold");
        let scaler = Self {
            bootstrap: parser.require("bootstrapServers", |text| {
                settings::list(text, |server| Address::parse_with_default_port(server, 9092))
            }),
            security: Security { tls: Tls::parse_if(parser, "tls"), sasl: login(parser) },
            group: parser.require("consumerGroup", name),
            topic: parser.get("topic", name),
            partition_ranges: parser.get("partitionLimitation", |text| settings::list(text, range)),
            uncommitted: if parser.flag("scaleToZeroOnInvalidOffset") {
                Uncommitted::Nothing
            } else {
                policy
            },
            excludes_persistent_lag: parser.flag("excludePersistentLag"),
            scaling: Scaling {
                threshold: HashableF64(target.value.unwrap_or_default()),
                activation: HashableF64(target.activation),
                cap,
                is_even: parser.flag("ensureEvenDistributionOfPartitions"),
            },
        };
        // A message counts until its offset is committed.
        (scaler, ValidatedTrigger { target, includes_in_progress: true, works_at_zero: true })
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let (bootstrap, coordinator) = self.find_coordinator(context).await?;
        let coordinator = self.broker(&coordinator);
        let all_commits = match self.topic {
            Some(_) => None,
            None => Some(coordinator.commits(context, &self.group, None).await?),
        };
        let committed_in = all_commits.iter().flatten().map(|((topic, _), _)| topic);
        let mut topics: Vec<_> =
            self.topic.iter().chain(committed_in).map(String::as_str).collect();
        topics.dedup();
        if topics.is_empty() {
            return Err(format!("the group {} has committed in no topic; name one", self.group));
        }

        let mut leaders = bootstrap.leaders(context, &topics).await?;
        let is_listed = |number| {
            self.partition_ranges.as_ref().is_none_or(|ranges| {
                ranges.iter().any(|&(first, last)| (first..=last).contains(&number))
            })
        };
        leaders.retain(|(_, number), _| is_listed(*number));
        if leaders.is_empty() {
            return Err("the topic has none of the partitions that are asked for".into());
        }
        let commits = match all_commits {
            Some(commits) => commits,
            None => {
                coordinator
                    .commits(context, &self.group, Some(&Vec::from_iter(leaders.keys())))
                    .await?
            }
        };
        Ok(self.scaling.metric_value(&self.lags(context, &leaders, commits).await?))
    }
}

impl Kafka {
    fn broker<'a>(&'a self, address: &'a Address) -> Broker<'a> {
        Broker { address, security: &self.security }
    }

    /// Returns the first bootstrap broker that responds, and the group's coordinator. All are asked
    /// at once, so that one which hangs costs nothing.
    async fn find_coordinator(
        &self,
        context: &ScalerContext,
    ) -> Result<(Broker<'_>, Address), String> {
        let mut attempts = Vec::new();
        for address in &self.bootstrap {
            attempts.push(Box::pin(async move {
                let broker = self.broker(address);
                broker
                    .coordinator(context, &self.group)
                    .await
                    .map(|coordinator| (broker, coordinator))
            }));
        }
        let (found, _) = futures_util::future::select_ok(attempts).await?;
        Ok(found)
    }

    async fn lags(
        &self,
        context: &ScalerContext,
        leaders: &BTreeMap<Partition, Option<Address>>,
        commits: Offsets,
    ) -> Result<Vec<Lag>, String> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (partition @ (topic, number), leader) in leaders {
            let leader = leader
                .as_ref()
                .ok_or_else(|| format!("partition {number} of {topic} has no leader"))?;
            by_leader.entry(leader).or_default().push(partition);
        }
        let mut newest = Offsets::new();
        let mut oldest = Offsets::new();
        for (leader, mut partitions) in by_leader {
            newest.extend(self.broker(leader).offsets(context, &partitions, End::Newest).await?);
            partitions.retain(|partition| !commits.contains_key(partition));
            if self.uncommitted == Uncommitted::Everything && !partitions.is_empty() {
                oldest
                    .extend(self.broker(leader).offsets(context, &partitions, End::Oldest).await?);
            }
        }

        let previous_commits = context.get_or_create::<Mutex<Offsets>>(self);
        let previous_commits = std::mem::replace(&mut *previous_commits.lock(), commits.clone());
        let lag = |partition: &Partition| {
            let end = *newest.get(partition)?;
            let commit = commits.get(partition);
            let messages = match (commit, self.uncommitted) {
                (Some(commit), _) => end.saturating_sub(*commit),
                (None, Uncommitted::Everything) => end.saturating_sub(*oldest.get(partition)?),
                (None, Uncommitted::One) => 1,
                (None, Uncommitted::Nothing) => 0,
            };
            let is_persistent = commit.is_some() && commit == previous_commits.get(partition);
            Some(Lag {
                messages: messages.max(0) as f64,
                is_excluded: self.excludes_persistent_lag && is_persistent,
            })
        };
        leaders.keys().map(lag).collect::<Option<_>>().ok_or("a leader left out a partition".into())
    }
}

impl Scaling {
    fn metric_value(&self, lags: &[Lag]) -> MetricValue {
        let HashableF64(threshold) = self.threshold;
        let partitions = lags.len();
        let counted = || lags.iter().filter(|lag| !lag.is_excluded && lag.messages > 0.0);
        let mut value = counted().fold(0.0, |sum, lag| sum + lag.messages);
        if self.is_even && value > 0.0 {
            let is_enough = |count: &usize| {
                partitions.is_multiple_of(*count) && *count as f64 * threshold >= value
            };
            value = (1..=partitions).find(is_enough).unwrap_or(partitions) as f64 * threshold;
        }
        let max_consumers = match self.cap {
            Cap::Partitions => partitions as f64,
            Cap::LaggingPartitions => counted().count() as f64,
            Cap::None => f64::INFINITY,
        };
        let active = lags.iter().map(|lag| lag.messages).sum::<f64>() > self.activation.0;
        MetricValue::WithActivity {
            value: value.min(max_consumers * threshold),
            target: None,
            active,
        }
    }
}

fn login(parser: &mut SettingsParser<'_>) -> Option<(Mechanism, Login)> {
    if parser.is_deferred("sasl") {
        return None;
    }
    if let Some(mechanism @ ("oauthbearer" | "gssapi")) = parser.peek("sasl") {
        parser.report_unsupported("sasl", format!("{mechanism} is not supported"));
        return None;
    }
    let mechanisms = [
        ("none", None),
        ("plaintext", Some(Mechanism::Plain)),
        ("scram_sha256", Some(Mechanism::Scram(sasl::Hash::Sha256))),
        ("scram_sha512", Some(Mechanism::Scram(sasl::Hash::Sha512))),
    ];
    let Some(mechanism) = parser.choice("sasl", &mechanisms).flatten() else {
        for key in ["username", "password"] {
            parser.report_unused(key, "it is not sent unless `sasl` names a mechanism");
        }
        return None;
    };
    Some((
        mechanism,
        Login {
            user: parser.require("username", settings::text),
            password: parser.require_secret("password"),
        },
    ))
}

fn name(text: &str) -> Parsed<String> {
    if text.len() > MAX_NAME {
        return Err("expected at most 255 bytes");
    }
    Ok(text.to_owned())
}

fn range(text: &str) -> Parsed<(i32, i32)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let numbers = first.trim().parse().ok().zip(last.trim().parse().ok());
    numbers
        .filter(|(first, last)| first <= last)
        .ok_or("expected numbers and ranges, such as 1,2,5-9")
}
