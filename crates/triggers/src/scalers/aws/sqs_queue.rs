//! `aws-sqs-queue`: the approximate number of messages in an SQS queue.

use serde_json::json;
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::auth::aws::{Account, AwsRequest};
use crate::clients::http::HttpClient;
use crate::clients::tls::Tls;
use crate::context::ScalerContext;
use crate::extract;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, SettingsParser};

#[derive(Hash)]
pub(crate) struct SqsQueue {
    account: Account,
    client: HttpClient,
    endpoint: String,
    queue: String,
    /// The attributes of the queue that are added up.
    attributes: Vec<&'static str>,
}

impl Scaler for SqsQueue {
    const KIND: &'static str = "aws-sqs-queue";
    const SOURCE: &'static str = "SQS";
    const KEYS: Keys = &[
        &["queueURL", "queueLength", "activationQueueLength"],
        &["scaleOnInFlight", "scaleOnDelayed", "awsEndpoint"],
        Account::KEYS,
        Tls::KEYS,
    ];
    const UNSUPPORTED_KEYS: Keys = &[Tls::UNSUPPORTED_KEYS];

    fn parse(parser: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let includes_in_progress =
            parser.literal("scaleOnInFlight", settings::boolean).unwrap_or(true);
        let mut attributes = vec!["ApproximateNumberOfMessages"];
        if includes_in_progress {
            attributes.push("ApproximateNumberOfMessagesNotVisible");
        }
        if parser.flag("scaleOnDelayed") {
            attributes.push("ApproximateNumberOfMessagesDelayed");
        }
        let account = Account::parse(parser);
        let scaler = Self {
            endpoint: account.read_endpoint(parser, "awsEndpoint", "sqs"),
            queue: parser.require("queueURL", settings::text),
            client: HttpClient::parse(parser),
            account,
            attributes,
        };
        let target = parser.target("queueLength", Some(5.0), "activationQueueLength");
        (scaler, ValidatedTrigger { target, includes_in_progress, works_at_zero: true })
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let call = AwsRequest {
            service: "sqs",
            url: &self.endpoint,
            headers: &[
                ("content-type", "application/x-amz-json-1.0"),
                ("x-amz-target", "AmazonSQS.GetQueueAttributes"),
            ],
            body: json!({"QueueUrl": self.queue, "AttributeNames": self.attributes}).to_string(),
        };
        let response = self.account.call(context, &self.client, call).await?;
        let document = extract::json(response.body()).ok_or("the answer is not JSON")?;
        let count = |name: &&str| {
            let count =
                document["Attributes"][name].as_str().and_then(|text| text.parse::<u64>().ok());
            count.map(|count| count as f64).ok_or_else(|| format!("the answer has no {name}"))
        };
        self.attributes.iter().map(count).sum::<Result<_, _>>().map(MetricValue::Value)
    }
}
