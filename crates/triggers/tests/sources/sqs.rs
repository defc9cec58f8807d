//! The `aws-sqs-queue` trigger, against moto.

use serde_json::json;
use wakeline_testkit::Server;
use wakeline_triggers::IdentityPolicy;

use crate::rig::{HTTP_FLOOD, Trigger};

const ROLE: &str = "arn:aws:iam::123456789012:role/reader";

/// Starts moto, and returns it with a trigger that has no keys yet, and the keys.
fn moto(arguments: &str) -> (Server, Trigger, [String; 2]) {
    let server = Server::python("aws", arguments, &[]);
    let settings = json!({"queueURL": "http://@address/123456789012/orders", "awsRegion": "eu-west-1", "awsEndpoint": "http://@address"});
    let keys = std::fs::read_to_string(server.path("keys")).unwrap();
    let trigger = Trigger::new("aws-sqs-queue", server.address(), settings);
    let (id, secret) = keys.split_once(' ').unwrap();
    (server, trigger, [id.into(), secret.into()])
}

#[test]
#[ignore = "needs its server"]
fn it_withstands_faults_and_takes_certificates() {
    let (mut server, trigger, [id, secret]) = moto("PORT");
    let trigger = trigger.with(json!({"awsAccessKeyID": id, "awsSecretAccessKey": secret}));
    let bad_settings = [
        (json!({"awsSecretAccessKey": "shut-sesame"}), "SignatureDoesNotMatch"),
        (json!({"queueURL": "http://@address/123456789012/absent"}), "does not exist"),
    ];
    trigger.withstands(&mut server, Some(HTTP_FLOOD), &bad_settings, |_| ());
    trigger.with(json!({"awsEndpoint": "https://@address"})).takes_certificates_by_proxy();
    trigger.with(json!({"scaleOnInFlight": false})).reads(4);
    trigger.with(json!({"scaleOnDelayed": true})).reads(9);
}

#[test]
#[ignore = "needs its server"]
fn wakelines_own_keys_serve_only_those_that_may_have_them() {
    let (server, trigger, [id, secret]) = moto("PORT");
    trigger
        .with_identity(IdentityPolicy::Operator, json!({}))
        .fails("neither AWS_ACCESS_KEY_ID nor AWS_WEB_IDENTITY_TOKEN_FILE");
    let variables = json!({"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": secret, "AWS_ENDPOINT_URL_STS": format!("http://{}", server.address())});
    let alone = trigger.with_identity(IdentityPolicy::Operator, variables.clone());
    alone.reads(7);
    alone.with(json!({"awsRoleArn": ROLE})).reads(7);
    alone.as_tenant().fails("lent only through this");
    alone.as_tenant().with(json!({"podIdentity": "aws"})).fails("team is not among them");
    alone
        .with(json!({"awsEndpoint": "http://127.0.0.2:@port"}))
        .fails("only to the cloud's service");

    let allowed_in = |namespace: &str| {
        trigger.with_identity(
            IdentityPolicy::Listed(vec![namespace.parse().unwrap()]),
            variables.clone(),
        )
    };
    allowed_in("team").as_tenant().with(json!({"podIdentity": "aws"})).reads(7);
    allowed_in("other").with(json!({"podIdentity": "aws"})).fails("team is not among them");
    for other_way in [
        json!({}),
        json!({"identityOwner": "operator"}),
        json!({"awsRoleArn": ROLE}),
        json!({"podIdentity": "none"}),
    ] {
        allowed_in("team").with(other_way).fails("lent only through this");
    }
}

#[test]
#[ignore = "needs its server"]
fn a_web_identity_is_exchanged_for_keys_once() {
    let (server, trigger, _) = moto("PORT unchecked");
    let variables = json!({"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": server.path("token"), "AWS_ENDPOINT_URL_STS": format!("http://{}", server.address())});
    let trigger = trigger
        .with(json!({"podIdentity": "aws"}))
        .with_identity(IdentityPolicy::Operator, variables);
    trigger.fails("cannot read AWS_WEB_IDENTITY_TOKEN_FILE");
    server.write("token", "federated-sesame");
    trigger.reads(7);
    std::fs::remove_file(server.path("token")).unwrap();
    trigger.reads(7);
}
