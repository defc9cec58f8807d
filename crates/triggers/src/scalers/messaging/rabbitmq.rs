//! `rabbitmq`: the length or the rates of a queue, by AMQP or by the management API.

use serde::Deserialize;
use url::Url;
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::address::{self, Address, Login, escape};
use crate::amqp::{Broker, MAX_NAME};
use crate::context::ScalerContext;
use crate::pool;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, HashableF64, Operation, Parsed, SettingsParser};
use crate::tls::Tls;
use crate::web::{self, Web};

const ONLY_HTTP: &str = "it needs the management API, at an http:// or https:// `host`";

#[derive(Hash)]
pub(crate) enum RabbitMq {
    Amqp {
        broker: Broker,
        queue: String,
    },
    Http(Management),
    /// The host is not known yet.
    Undecided,
}

#[derive(Hash)]
pub(crate) struct Management {
    web: Web,
    url: String,
    /// Set if the answer is a list of queues.
    operation: Option<Operation>,
    counts_unacknowledged: bool,
    mode: Mode,
    activation: HashableF64,
}

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum Mode {
    Length,
    Published,
    Delivered,
    PublishedOverDelivered,
    TimeToEmpty,
}

#[derive(Deserialize)]
struct Page {
    items: Vec<Queue>,
    page_count: u32,
}

/// The counts are missing until the first statistics are in, and the rates until there is traffic.
#[derive(Deserialize)]
struct Queue {
    messages: Option<f64>,
    messages_ready: Option<f64>,
    #[serde(default)]
    message_stats: Traffic,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Traffic {
    publish_details: Rate,
    deliver_get_details: Rate,
}

#[derive(Default, Deserialize)]
struct Rate {
    rate: f64,
}

impl Scaler for RabbitMq {
    const KIND: &'static str = "rabbitmq";
    const SOURCE: &'static str = "RabbitMQ";
    const KEYS: Keys = &[
        &["host", "protocol", "vhostName", "queueName", "username", "password", "tls"],
        &["mode", "value", "queueLength", "activationValue"],
        &["excludeUnacknowledged", "useRegex", "operation", "pageSize"],
        Tls::KEYS,
    ];
    const LACKS: Keys = &[&["workloadIdentityResource", "podIdentity"], Tls::LACKS];

    fn parse(reader: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let modes = [
            ("QueueLength", Mode::Length),
            ("MessageRate", Mode::Published),
            ("DeliverGetRate", Mode::Delivered),
            ("PublishedToDeliveredRatio", Mode::PublishedOverDelivered),
            ("ExpectedQueueConsumptionTime", Mode::TimeToEmpty),
        ];
        reader.literal("mode", settings::text);
        let mode = reader.choice("mode", &modes).unwrap_or(Mode::Length);
        let key = reader.spelling(&["value", "queueLength"]);
        let target = reader.target(key, (mode == Mode::Length).then_some(20.0), "activationValue");
        let is_pattern = reader.flag("useRegex");
        let excludes = reader.flag("excludeUnacknowledged");

        let said = reader
            .choice("protocol", &[("auto", None), ("amqp", Some(false)), ("http", Some(true))])
            .flatten();
        let seen = reader.peek("host").map(|host| host.starts_with("http"));
        let is_http = seen.or(said).unwrap_or(is_pattern || mode != Mode::Length);
        let url = reader.require("host", |text| host(text).map(Some));
        if url.is_some() && said.is_some_and(|said| said != is_http) {
            reader.object("protocol", "`host` has the scheme of the other one");
        }
        if url.is_some() && !is_http && (is_pattern || mode != Mode::Length) {
            reader.object(if is_pattern { "useRegex" } else { "mode" }, ONLY_HTTP);
        }

        let queue = reader.require("queueName", name);
        let vhost = reader.get("vhostName", name);
        if url.as_ref().is_some_and(|url| !url.scheme().ends_with('s')) {
            Tls::refuse(reader, "the scheme of `host`");
            if reader.peek("tls") == Some("enable") {
                reader.surplus("tls", "only the scheme of `host` turns TLS on");
            }
        }
        let tls = Tls::parse(reader);
        let operation = Operation::parse(reader);
        let page = reader.get("pageSize", |text| {
            text.parse().ok().filter(|size| (1..=500).contains(size)).ok_or("expected 1 to 500")
        });
        let login = Login::parse(reader).or_else(|| Login::in_url(url.as_ref()?, reader));
        let scaler = url.map_or(Self::Undecided, |url| {
            let split =
                if is_http { url.path().rsplit_once('/') } else { url.path().split_once('/') };
            let (base, last) = split.unwrap_or_default();
            let vhost = vhost.unwrap_or_else(|| {
                if last.is_empty() { "/".into() } else { address::unescape(last) }
            });
            if !is_http {
                return Self::Amqp { broker: broker(&url, tls, login, vhost), queue };
            }
            let base = format!(
                "{}{}/api/queues/{}",
                url.origin().ascii_serialization(),
                base.trim_end_matches('/'),
                escape(&vhost)
            );
            let url = if is_pattern {
                format!(
                    "{base}?page=1&use_regex=true&name={}&page_size={}",
                    escape(&queue),
                    page.unwrap_or(100)
                )
            } else {
                format!("{base}/{}", escape(&queue))
            };
            let web =
                Web { tls, headers: Vec::from_iter(login.map(|login| web::basic(&login, reader))) };
            let operation = is_pattern.then_some(operation);
            let activation = HashableF64(target.activation);
            Self::Http(Management {
                web,
                url,
                operation,
                counts_unacknowledged: !excludes,
                mode,
                activation,
            })
        });
        let includes_in_progress = is_http && (!excludes || mode != Mode::Length);
        (
            scaler,
            ValidatedTrigger {
                target,
                includes_in_progress,
                works_at_zero: mode != Mode::Delivered,
            },
        )
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        match self {
            Self::Http(management) => management.read(context).await,
            Self::Amqp { broker, queue } => {
                pool::with(context, broker, |mut channel| async move {
                    let count = channel.ready_messages(queue).await?;
                    Ok((channel, MetricValue::Value(count.into())))
                })
                .await
            }
            Self::Undecided => Err("it has no host".into()),
        }
    }
}

impl Management {
    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let response = self.web.get(context, &self.url).await?;
        let response = web::accepted(response, |response| match response.status() {
            http::StatusCode::NOT_FOUND => Some("there is no such queue or virtual host".into()),
            _ => web::json_text(response, &["/reason"]),
        })?;
        let queues = match self.operation {
            None => vec![web::json::<Queue>(&response, "a queue")?],
            Some(_) => match web::json(&response, "a list of queues")? {
                Page { page_count: 2.., .. } => {
                    return Err("more queues match than `pageSize`".into());
                }
                Page { items, .. } => items,
            },
        };
        let length = |queue: &Queue| {
            if self.counts_unacknowledged { queue.messages } else { queue.messages_ready }
        };
        let Some(lengths) = queues.iter().map(length).collect::<Option<Vec<_>>>() else {
            return Ok(MetricValue::NoData);
        };
        let operation = self.operation.unwrap_or_default();
        let rate = |of: fn(&Traffic) -> f64| {
            operation.apply(queues.iter().map(|queue| of(&queue.message_stats)))
        };
        let length = operation.apply(lengths.into_iter());
        Ok(self.mode.judge(
            length,
            rate(|traffic| traffic.publish_details.rate),
            rate(|traffic| traffic.deliver_get_details.rate),
            self.activation.0,
        ))
    }
}

impl Mode {
    fn judge(self, length: f64, published: f64, delivered: f64, activation: f64) -> MetricValue {
        let stated = |value, active| MetricValue::WithActivity { value, target: None, active };
        // With work and no consumer, the quotient has no value, and one consumer is needed to find out.
        let quotient = |work: f64, dividend: f64| match (work > 0.0, delivered > 0.0) {
            (false, _) => MetricValue::Value(0.0),
            (true, false) => stated(activation, true),
            (true, true) => MetricValue::Value(dividend / delivered),
        };
        match self {
            Self::Length => MetricValue::Value(length),
            Self::Published => stated(published, published.max(length) > activation),
            Self::Delivered => MetricValue::Value(delivered),
            Self::PublishedOverDelivered => quotient(published, published),
            Self::TimeToEmpty => quotient(length, published - delivered + length),
        }
    }
}

fn broker(url: &Url, tls: Tls, login: Option<Login>, vhost: String) -> Broker {
    let is_secure = url.scheme() == "amqps";
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let tls = is_secure.then_some(tls);
    let has_certificate = tls.as_ref().is_some_and(|tls| tls.identity.is_some());
    let login = match login {
        Some(login) if !has_certificate || !login.password.is_empty() => Some(login),
        _ if has_certificate => None,
        _ => Some(Login { user: "guest".into(), password: "guest".into() }),
    };
    Broker {
        address: Address { host, port: url.port().unwrap_or(if is_secure { 5671 } else { 5672 }) },
        tls,
        login,
        vhost,
    }
}

fn host(text: &str) -> Parsed<Url> {
    let is_fit = |url: &Url| {
        matches!(url.scheme(), "amqp" | "amqps" | "http" | "https")
            && url.has_host()
            && url.path().len() <= MAX_NAME
    };
    Url::parse(text)
        .ok()
        .filter(is_fit)
        .ok_or("expected an amqp://, amqps://, http:// or https:// address")
}

fn name(text: &str) -> Parsed<String> {
    (text.len() <= MAX_NAME).then(|| text.to_owned()).ok_or("expected at most 255 bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_give_kedas_values_and_wake_a_queue_that_nobody_reads() {
        let woken = |value| MetricValue::WithActivity { value, target: None, active: true };
        for (mode, [length, published, delivered], expected) in [
            (Mode::Published, [5.0, 0.0, 0.0], woken(0.0)),
            (Mode::Delivered, [5.0, 8.0, 4.0], MetricValue::Value(4.0)),
            (Mode::PublishedOverDelivered, [5.0, 8.0, 4.0], MetricValue::Value(2.0)),
            (Mode::PublishedOverDelivered, [5.0, 8.0, 0.0], woken(1.0)),
            (Mode::TimeToEmpty, [12.0, 8.0, 4.0], MetricValue::Value(4.0)),
            (Mode::TimeToEmpty, [12.0, 0.0, 0.0], woken(1.0)),
            (Mode::TimeToEmpty, [0.0, 8.0, 4.0], MetricValue::Value(0.0)),
        ] {
            assert_eq!(mode.judge(length, published, delivered, 1.0), expected);
        }
    }
}
