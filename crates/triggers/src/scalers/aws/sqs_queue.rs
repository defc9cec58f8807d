//! `aws-sqs-queue`: the approximate number of messages in an SQS queue.

use serde_json::json;
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::aws::{Account, Call};
use crate::context::ScalerContext;
use crate::extract;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, SettingsParser};
use crate::tls::Tls;
use crate::web::Web;

#[derive(Hash)]
pub(crate) struct SqsQueue {
    account: Account,
    web: Web,
    endpoint: String,
    queue: String,
    /// Those that are added up.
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
    const LACKS: Keys = &[Tls::LACKS];

    fn parse(reader: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let includes_in_progress =
            reader.literal("scaleOnInFlight", settings::boolean).unwrap_or(true);
        let mut attributes = vec!["ApproximateNumberOfMessages"];
        attributes.extend(includes_in_progress.then_some("ApproximateNumberOfMessagesNotVisible"));
        attributes
            .extend(reader.flag("scaleOnDelayed").then_some("ApproximateNumberOfMessagesDelayed"));
        let account = Account::parse(reader);
        let scaler = Self {
            endpoint: account.read_endpoint(reader, "awsEndpoint", "sqs"),
            queue: reader.require("queueURL", settings::text),
            web: Web::parse(reader),
            account,
            attributes,
        };
        let target = reader.target("queueLength", Some(5.0), "activationQueueLength");
        (scaler, ValidatedTrigger { target, includes_in_progress, works_at_zero: true })
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let call = Call {
            service: "sqs",
            url: &self.endpoint,
            headers: &[
                ("content-type", "application/x-amz-json-1.0"),
                ("x-amz-target", "AmazonSQS.GetQueueAttributes"),
            ],
            body: json!({"QueueUrl": self.queue, "AttributeNames": self.attributes}).to_string(),
        };
        let response = self.account.call(context, &self.web, call).await?;
        let reply = extract::json(response.body()).ok_or("the answer is not JSON")?;
        let count = |name: &&str| {
            let count =
                reply["Attributes"][name].as_str().and_then(|text| text.parse::<u64>().ok());
            count.map(|count| count as f64).ok_or_else(|| format!("the answer has no {name}"))
        };
        self.attributes.iter().map(count).sum::<Result<_, _>>().map(MetricValue::Value)
    }
}
