//! The Azure triggers, against a stand-in for Service Bus and Storage.

use serde_json::{Value, json};
use wakeline_testkit::{Server, python_script};
use wakeline_triggers::IdentityPolicy;

use crate::relay::Relay;
use crate::rig::{Certificates, HTTP_FLOOD, Trigger, run};

/// These keys are `open-sesame` and `shut-sesame` in base64.
const KEY: &str = "b3Blbi1zZXNhbWU=";
const WRONG_KEY: &str = "c2h1dC1zZXNhbWU=";

fn stand_in() -> Server {
    let counts = json!({
        "bus": {"orders": 7, "orders-late": 3, "refunds": 100, "reorders": 50, "orders-old": 2, "news/subscriptions/mail": 4, "news/subscriptions/sms": 5},
        "storage": {"orders": [5, 2], "backlog": [40, 3], "empty": [0, 1]},
    });
    Server::python("azure_stand_in", "PORT", &[("counts.json", &counts.to_string())])
}

fn bus(key: &str, more: &str) -> Value {
    json!({"connection": format!("Endpoint=sb://@address/;SharedAccessKeyName=manage;SharedAccessKey={key};{more}")})
}

fn storage(key: &str, scheme: &str) -> Value {
    json!({"connection": format!("QueueEndpoint={scheme}://@address/shop;AccountName=shop;AccountKey={key}")})
}

const EMULATOR: &str = "UseDevelopmentEmulator=true";

fn orders(kind: &'static str, server: &Server) -> Trigger {
    Trigger::new(kind, server.address(), json!({"queueName": "orders"}))
}

#[test]
#[ignore = "needs its server"]
fn microsofts_clients_take_the_stand_in_for_the_service() {
    let server = stand_in();
    let certificates = Certificates::new();
    let front = Relay::secure(server.address(), &certificates, false);
    let address = front.address.to_string();
    let authority = certificates.path("ca.crt").display().to_string();
    let read =
        |key| run(&["wakeline-python", &python_script("azure_client"), &address, &authority, key]);
    assert_eq!(read(KEY), "7 4 7 ResourceNotFoundError 7 5 ResourceNotFoundError ");
    assert_eq!(read(WRONG_KEY), "ClientAuthenticationError ".repeat(7));
}

#[test]
#[ignore = "needs its server"]
fn service_bus_withstands_faults_and_takes_certificates() {
    let mut server = stand_in();
    let trigger = orders("azure-servicebus", &server).with(bus(KEY, EMULATOR));
    let bad_settings = [
        (bus(WRONG_KEY, EMULATOR), "401 Unauthorized: InvalidSignature"),
        (json!({"queueName": "absent"}), "no such queue"),
        (
            json!({"queueName": "", "topicName": "absent", "subscriptionName": ".*", "useRegex": true}),
            "no such queue, topic",
        ),
    ];
    trigger.withstands(&mut server, Some(HTTP_FLOOD), &bad_settings, |_| ());
    trigger.with(bus(KEY, "")).takes_certificates_by_proxy();
}

#[test]
#[ignore = "needs its server"]
fn service_bus_counts_subscriptions_and_whole_names_on_every_page() {
    let server = stand_in();
    let trigger = orders("azure-servicebus", &server).with(bus(KEY, EMULATOR));
    let matching = trigger.with(json!({"queueName": "orders.*", "useRegex": true}));
    for (operation, value) in [("sum", 12), ("max", 7), ("avg", 4)] {
        matching.with(json!({"operation": operation})).reads(value);
    }
    let subscription =
        trigger.with(json!({"queueName": "", "topicName": "news", "subscriptionName": "mail"}));
    subscription.reads(4);
    subscription.with(json!({"subscriptionName": "mail|sms", "useRegex": true})).reads(9);
}

#[test]
#[ignore = "needs its server"]
fn storage_queues_withstand_faults_and_take_certificates() {
    let mut server = stand_in();
    let trigger = orders("azure-queue", &server).with(storage(KEY, "http"));
    let bad_settings = [
        (storage(WRONG_KEY, "http"), "AuthenticationFailed"),
        (json!({"queueName": "absent"}), "QueueNotFound"),
    ];
    trigger.withstands(&mut server, Some(HTTP_FLOOD), &bad_settings, |_| ());
    trigger.with(storage(KEY, "https")).takes_certificates_by_proxy();
    for (queue, value) in [("orders", 5), ("backlog", 43), ("empty", 0)] {
        trigger
            .with(json!({"queueName": queue, "queueLengthStrategy": "visibleonly"}))
            .reads(value);
    }
}

#[test]
#[ignore = "needs its server"]
fn workload_identity_serves_only_the_namespaces_that_are_listed() {
    let server = stand_in();
    let certificates = Certificates::new();
    let front = Relay::secure(server.address(), &certificates, false);
    server.write("token", "federated-sesame\n");
    let variables = json!({
        "AZURE_AUTHORITY_HOST": format!("http://{}/", server.address()),
        "AZURE_TENANT_ID": "tenant",
        "AZURE_CLIENT_ID": "client",
        "AZURE_FEDERATED_TOKEN_FILE": server.path("token"),
    });
    for (kind, name) in [("azure-servicebus", "namespace"), ("azure-queue", "accountName")] {
        // The name and the suffix make up the loopback address.
        let settings = json!({"podIdentity": "azure-workload", name: "127", "cloud": "Private", "endpointSuffix": "0.0.1:@port", "ca": certificates.text("ca.crt")});
        let trigger = orders(kind, &server).at(front.address).with(settings);
        let allowed_in = |namespace: &str| {
            trigger.with_identity(
                IdentityPolicy::Listed(vec![namespace.parse().unwrap()]),
                variables.clone(),
            )
        };
        allowed_in("team").reads(7);
        allowed_in("other").fails("team is not among them");
        allowed_in("team")
            .with(json!({"identityId": "stranger"}))
            .fails("no federated identity matches");
        allowed_in("team")
            .with(json!({"endpointSuffix": "0.0.2:@port"}))
            .fails("only to the cloud's service");
        trigger.with_identity(IdentityPolicy::Operator, json!({})).fails("has no AZURE_CLIENT_ID");
    }
    let login = json!({"host": "127.0.0.2", "port": "@port", "userName": "app", "dbName": "shop", "sslmode": "disable"});
    Trigger::new("postgresql", server.address(), login)
        .with(json!({"podIdentity": "azure-workload", "query": "SELECT 1", "targetQueryValue": 1}))
        .with_identity(IdentityPolicy::Operator, variables)
        .fails("only to the cloud's service");
}
