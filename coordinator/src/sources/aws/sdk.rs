//! The calls to SQS and Auto Scaling, through the official SDK.

use std::{env, time::Duration};

use anyhow::{Context, anyhow, ensure};
use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::MessageSystemAttributeName::ApproximateReceiveCount;
use prometheus::{IntCounterVec, Registry};
use reqwest::Url;

use crate::{
    notices::lifecycle::{HookAction, Timeouts},
    notices::signal::Unreadable,
    sources::{
        message::Report,
        options::AwsQueue,
        queue::{Message, Queue, VISIBILITY_SECONDS},
    },
    telemetry::counters,
};

/// Less than the 20 s allowed, because a dead leader's open request can still receive a message and hide it.
const LONG_POLL_SECONDS: u16 = 5;
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";

pub(in crate::sources) fn check(options: &AwsQueue) -> anyhow::Result<()> {
    for (key, url) in [("url", &options.url), ("endpoint", &options.endpoint)] {
        let is_http =
            |url: &str| Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        ensure!(
            url.as_deref().is_none_or(is_http),
            "queue.aws.{key}: {:?} is not a URL such as https://sqs.eu-west-1.amazonaws.com/111122223333/predrain",
            url.as_deref().unwrap_or_default()
        );
    }
    Ok(())
}

pub(in crate::sources) async fn configure(options: &AwsQueue) -> SdkConfig {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(3))
        .operation_timeout(CALL_TIMEOUT);
    // Few SDK retries: every caller retries by itself, with fresh state.
    let loader = aws_config::defaults(BehaviorVersion::latest())
        .retry_config(RetryConfig::standard().with_max_attempts(2))
        .timeout_config(timeouts.build());
    match options
        .region
        .clone()
        .or_else(|| region_in(options.url.as_deref()?))
    {
        Some(region) => loader.region(Region::new(region)).load().await,
        None => loader.load().await,
    }
}

fn region_in(queue_url: &str) -> Option<String> {
    let url = Url::parse(queue_url).ok()?;
    let mut labels = url
        .host_str()?
        .split('.')
        .skip_while(|label| !matches!(*label, "sqs" | "sqs-fips"));
    labels
        .nth(1)
        .filter(|region| region.matches('-').count() >= 2)
        .map(str::to_owned)
}

pub(in crate::sources) struct Sqs {
    client: aws_sdk_sqs::Client,
    url: String,
}

impl Sqs {
    pub(in crate::sources) fn new(sdk: &SdkConfig, url: &str, endpoint: Option<&str>) -> Self {
        let timeout = CALL_TIMEOUT + Duration::from_secs(LONG_POLL_SECONDS.into());
        let mut config = aws_sdk_sqs::config::Builder::from(sdk)
            .timeout_config(TimeoutConfig::builder().operation_timeout(timeout).build());
        if let Some(endpoint) = endpoint {
            config = config.endpoint_url(endpoint);
        }
        Self {
            client: aws_sdk_sqs::Client::from_conf(config.build()),
            url: url.to_owned(),
        }
    }
}

impl Queue for Sqs {
    const NAME: &str = "aws-queue";

    fn parse(body: &str) -> Result<Vec<Report>, Unreadable> {
        super::message::parse(body)
    }

    async fn receive(&self) -> anyhow::Result<Vec<Message>> {
        let request = self
            .client
            .receive_message()
            .queue_url(&self.url)
            .max_number_of_messages(10)
            .wait_time_seconds(LONG_POLL_SECONDS.into())
            .visibility_timeout(VISIBILITY_SECONDS)
            .message_system_attribute_names(ApproximateReceiveCount);
        let received = request
            .send()
            .await
            .map_err(explain)
            .context("sqs:ReceiveMessage")?;
        let messages = received
            .messages
            .unwrap_or_default()
            .into_iter()
            .map(|message| Message {
                deliveries: message
                    .attributes()
                    .and_then(|all| all.get(&ApproximateReceiveCount)?.parse().ok())
                    .unwrap_or(u32::MAX),
                id: message.message_id.unwrap_or_default(),
                receipt: message.receipt_handle.unwrap_or_default(),
                body: message.body.unwrap_or_default(),
            });
        Ok(messages.collect())
    }

    async fn delete(&self, message: &Message) -> anyhow::Result<()> {
        let request = self
            .client
            .delete_message()
            .queue_url(&self.url)
            .receipt_handle(&message.receipt);
        request
            .send()
            .await
            .map(drop)
            .map_err(explain)
            .context("sqs:DeleteMessage")
    }
}

pub(in crate::sources) struct AutoScaling {
    client: aws_sdk_autoscaling::Client,
    calls: Calls,
}

/// Counts the answers to hooks.
#[derive(Clone)]
pub(in crate::sources) struct Calls(IntCounterVec);

impl Calls {
    pub(in crate::sources) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let name = "predrain_lifecycle_calls_total";
        let help = "Heartbeats and completions sent to lifecycle hooks.";
        let calls = counters(registry, name, help, &["call", "outcome"])?;
        // An alert on an increase misses the first failure of a series that starts at 1.
        for call in ["heartbeat", "complete"] {
            for outcome in ["ok", "not_waiting", "failed"] {
                calls.with_label_values(&[call, outcome]).inc_by(0);
            }
        }
        Ok(Self(calls))
    }

    fn count(
        &self,
        call: &str,
        receipt: anyhow::Result<HookCallResult>,
    ) -> anyhow::Result<HookCallResult> {
        let outcome = match receipt {
            Ok(HookCallResult::Accepted) => "ok",
            Ok(HookCallResult::NotWaiting) => "not_waiting",
            Err(_) => "failed",
        };
        self.0.with_label_values(&[call, outcome]).inc();
        receipt
    }
}

/// Whether the instance was waiting at the hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HookCallResult {
    Accepted,
    NotWaiting,
}

impl AutoScaling {
    pub(in crate::sources) fn new(sdk: &SdkConfig, endpoint: Option<&str>, calls: Calls) -> Self {
        let mut config = aws_sdk_autoscaling::config::Builder::from(sdk);
        // A VPC endpoint serves only one service, so the SDK's variable for Auto Scaling takes precedence.
        if let Some(endpoint) =
            endpoint.filter(|_| env::var_os("AWS_ENDPOINT_URL_AUTO_SCALING").is_none())
        {
            config = config.endpoint_url(endpoint);
        }
        Self {
            client: aws_sdk_autoscaling::Client::from_conf(config.build()),
            calls,
        }
    }

    pub(super) async fn group_of(&self, instance_id: &str) -> anyhow::Result<Option<String>> {
        let described = self
            .client
            .describe_auto_scaling_instances()
            .instance_ids(instance_id)
            .send()
            .await
            .map_err(explain)
            .context("autoscaling:DescribeAutoScalingInstances")?;
        Ok(described
            .auto_scaling_instances()
            .first()
            .and_then(|instance| instance.auto_scaling_group_name.clone()))
    }

    pub(super) async fn termination_hooks(
        &self,
        group: &str,
    ) -> anyhow::Result<Vec<(String, Timeouts)>> {
        let described = self
            .client
            .describe_lifecycle_hooks()
            .auto_scaling_group_name(group)
            .send()
            .await
            .map_err(explain)
            .context("autoscaling:DescribeLifecycleHooks")?;
        let hooks = described
            .lifecycle_hooks()
            .iter()
            .filter(|hook| hook.lifecycle_transition() == Some(TERMINATING));
        let timed = hooks.filter_map(|hook| {
            Some((
                hook.lifecycle_hook_name.clone()?,
                Timeouts::new(hook.heartbeat_timeout?, hook.global_timeout),
            ))
        });
        Ok(timed.collect())
    }

    pub(super) async fn heartbeat(&self, action: &HookAction) -> anyhow::Result<HookCallResult> {
        let request = self
            .client
            .record_lifecycle_action_heartbeat()
            .auto_scaling_group_name(&action.group)
            .lifecycle_hook_name(&action.hook)
            .instance_id(&action.instance_id)
            .set_lifecycle_action_token(action.token.clone());
        self.calls
            .count("heartbeat", receipt(request.send().await))
            .context("autoscaling:RecordLifecycleActionHeartbeat")
    }

    pub(super) async fn complete(&self, action: &HookAction) -> anyhow::Result<HookCallResult> {
        let request = self
            .client
            .complete_lifecycle_action()
            .auto_scaling_group_name(&action.group)
            .lifecycle_hook_name(&action.hook)
            .instance_id(&action.instance_id)
            .set_lifecycle_action_token(action.token.clone())
            .lifecycle_action_result("CONTINUE");
        self.calls
            .count("complete", receipt(request.send().await))
            .context("autoscaling:CompleteLifecycleAction")
    }
}

/// The SDK has no error variant for a missing lifecycle action, so match on the message.
fn receipt<T, E>(outcome: Result<T, SdkError<E>>) -> anyhow::Result<HookCallResult>
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    match outcome {
        Ok(_) => Ok(HookCallResult::Accepted),
        Err(error)
            if error
                .message()
                .is_some_and(|text| text.starts_with("No active Lifecycle Action found")) =>
        {
            Ok(HookCallResult::NotWaiting)
        }
        Err(error) => Err(explain(error)),
    }
}

fn explain<E>(error: SdkError<E>) -> anyhow::Error
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    match error.code() {
        Some(code) => anyhow!("{code}: {}", error.message().unwrap_or_default()),
        None => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_s_url_gives_its_region() {
        for (url, region) in [
            ("https://sqs.eu-west-1.amazonaws.com/1/q", Some("eu-west-1")),
            (
                "https://sqs-fips.us-gov-west-1.amazonaws.com/1/q",
                Some("us-gov-west-1"),
            ),
            (
                "https://vpce-1.sqs.cn-north-1.vpce.amazonaws.com.cn/1/q",
                Some("cn-north-1"),
            ),
            ("http://127.0.0.1:5000/1/q", None),
            ("http://sqs.test.svc/1/q", None),
        ] {
            assert_eq!(region_in(url).as_deref(), region, "{url}");
        }
    }

    #[test]
    fn an_arn_in_place_of_the_url_is_refused() {
        let options = AwsQueue {
            url: Some("arn:aws:sqs:eu-west-1:1:q".into()),
            ..AwsQueue::default()
        };
        assert!(
            check(&options)
                .unwrap_err()
                .to_string()
                .starts_with("queue.aws.url")
        );
    }
}
