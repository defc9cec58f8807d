//! The types of trigger.

mod aws_sqs_queue;
mod azure_queue;
mod azure_servicebus;
mod external;
mod kafka;
mod kubernetes_workload;
mod metrics_api;
mod mysql;
mod nats_jetstream;
mod nomad_apm;
mod postgresql;
mod prometheus;
mod rabbitmq;
mod redis_lists;
mod redis_streams;

use std::sync::LazyLock;

use crate::scaler::{Entry, entry};

pub(crate) static ALL: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    vec![
        entry::<aws_sqs_queue::SqsQueue>(),
        entry::<azure_queue::AzureQueue>(),
        entry::<azure_servicebus::ServiceBus>(),
        entry::<external::External<false>>(),
        entry::<external::External<true>>(),
        entry::<kafka::Kafka>(),
        entry::<kubernetes_workload::KubernetesWorkload>(),
        entry::<metrics_api::MetricsApi>(),
        entry::<mysql::MySql>(),
        entry::<nats_jetstream::JetStream>(),
        entry::<nomad_apm::NomadApm>(),
        entry::<postgresql::PostgreSql>(),
        entry::<prometheus::Prometheus>(),
        entry::<rabbitmq::RabbitMq>(),
        entry::<redis_lists::RedisList>(),
        entry::<redis_streams::RedisStream>(),
    ]
});
