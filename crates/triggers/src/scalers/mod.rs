//! The types of trigger, by family, and the table of them all.

mod aws;
mod azure;
mod messaging;
mod metrics;
mod operation;
mod platform;
mod sql;

use std::sync::LazyLock;

use crate::scaler::{Entry, entry};

pub(crate) static ALL: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    vec![
        entry::<aws::sqs_queue::SqsQueue>(),
        entry::<azure::storage_queue::AzureQueue>(),
        entry::<azure::service_bus::ServiceBus>(),
        entry::<metrics::external::External<false>>(),
        entry::<metrics::external::External<true>>(),
        entry::<messaging::kafka::Kafka>(),
        entry::<platform::kubernetes_workload::KubernetesWorkload>(),
        entry::<metrics::metrics_api::MetricsApi>(),
        entry::<sql::mysql::MySql>(),
        entry::<messaging::nats_jetstream::JetStream>(),
        entry::<platform::nomad_apm::NomadApm>(),
        entry::<sql::postgresql::PostgreSql>(),
        entry::<metrics::prometheus::Prometheus>(),
        entry::<messaging::rabbitmq::RabbitMq>(),
        entry::<messaging::redis_lists::RedisList>(),
        entry::<messaging::redis_streams::RedisStream>(),
    ]
});
