//! The calls to an Azure Storage Queue, through the official crates.

use std::{env, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use azure_core::{
    credentials::TokenCredential,
    http::{ClientOptions, RetryOptions, StatusCode, Transport, Url},
};
use azure_identity::{
    ClientAssertionCredentialOptions, ManagedIdentityCredential, ManagedIdentityCredentialOptions,
    UserAssignedId, WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use azure_storage_queue::{
    QueueClient, QueueClientOptions, models::QueueClientReceiveMessagesOptions,
};
use tokio::time::timeout;

use crate::{
    notices::signal::{Unreadable, printable},
    sources::{
        message::Report,
        queue::{Message, Queue, VISIBILITY_SECONDS},
    },
};

/// Holds a shared access signature, which belongs in a Secret and not in the chart's values.
const SAS_VARIABLE: &str = "AZURE_STORAGE_SAS_TOKEN";
const CALL_TIMEOUT: Duration = Duration::from_secs(8);

pub(in crate::sources) struct StorageQueue(QueueClient);

impl StorageQueue {
    /// Authenticates with the first that is available: a shared access signature, workload identity, managed identity.
    pub(in crate::sources) fn new(url: &str) -> anyhow::Result<Self> {
        let url = signed_url(url, env::var(SAS_VARIABLE).ok().as_deref())?;
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            http = http.tls_certs_only([]);
        }
        let client_options = ClientOptions {
            transport: Some(Transport::new(Arc::new(
                http.build().context("cannot set up TLS")?,
            ))),
            retry: RetryOptions::none(),
            ..ClientOptions::default()
        };
        let credential = if is_signed(&url) {
            None
        } else {
            Some(identity(client_options.clone())?)
        };
        let options = QueueClientOptions {
            client_options,
            ..QueueClientOptions::default()
        };
        Ok(Self(
            QueueClient::new(url, credential, Some(options))
                .map_err(explain)
                .context("queue.azure.url")?,
        ))
    }
}

fn signed_url(url: &str, signature: Option<&str>) -> anyhow::Result<Url> {
    let parsed = Url::parse(url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.path().len() > 1);
    // The error omits the URL, since it may contain a signature.
    let mut url = parsed.context(
        "queue.azure.url: expected a URL such as https://account.queue.core.windows.net/predrain",
    )?;
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(&path);
    if let Some(signature) = signature
        .map(|text| text.trim().trim_start_matches('?'))
        .filter(|text| !text.is_empty())
    {
        url.set_query(Some(signature));
        if !is_signed(&url) {
            bail!("{SAS_VARIABLE} is not a shared access signature: it has no sig=");
        }
    }
    Ok(url)
}

fn is_signed(url: &Url) -> bool {
    url.query_pairs().any(|(key, _)| key == "sig")
}

fn identity(client_options: ClientOptions) -> anyhow::Result<Arc<dyn TokenCredential>> {
    if env::var_os("AZURE_FEDERATED_TOKEN_FILE").is_some() {
        let credential_options = ClientAssertionCredentialOptions { client_options };
        let options = WorkloadIdentityCredentialOptions {
            credential_options,
            ..Default::default()
        };
        return Ok(WorkloadIdentityCredential::new(Some(options))
            .context("cannot use Azure workload identity")?);
    }
    let user_assigned_id = env::var("AZURE_CLIENT_ID")
        .ok()
        .map(UserAssignedId::ClientId);
    let options = ManagedIdentityCredentialOptions {
        user_assigned_id,
        client_options,
    };
    Ok(ManagedIdentityCredential::new(Some(options))
        .context("cannot use an Azure managed identity")?)
}

impl Queue for StorageQueue {
    const NAME: &str = "azure-queue";

    fn parse(body: &str) -> Result<Vec<Report>, Unreadable> {
        super::message::parse(body)
    }

    async fn receive(&self) -> anyhow::Result<Vec<Message>> {
        let options = QueueClientReceiveMessagesOptions {
            number_of_messages: Some(32),
            visibility_timeout: Some(VISIBILITY_SECONDS),
            ..Default::default()
        };
        let response = timeout(CALL_TIMEOUT, self.0.receive_messages(Some(options)))
            .await
            .context("no answer in time")?;
        let received = response
            .and_then(|response| response.into_model())
            .map_err(explain)?;
        let messages = received
            .items
            .unwrap_or_default()
            .into_iter()
            .map(|message| Message {
                id: message.message_id.unwrap_or_default(),
                receipt: message.pop_receipt.unwrap_or_default(),
                body: message.message_text.unwrap_or_default(),
                deliveries: message
                    .dequeue_count
                    .and_then(|count| count.try_into().ok())
                    .unwrap_or(u32::MAX),
            });
        Ok(messages.collect())
    }

    async fn delete(&self, message: &Message) -> anyhow::Result<()> {
        let deletion = self.0.delete_message(&message.id, &message.receipt, None);
        match timeout(CALL_TIMEOUT, deletion)
            .await
            .context("no answer in time")?
        {
            Err(error) if error.http_status() != Some(StatusCode::NotFound) => Err(explain(error)),
            _ => Ok(()),
        }
    }
}

/// The whole chain of causes, without any signature that a URL in it carries.
fn explain(error: azure_core::Error) -> anyhow::Error {
    anyhow!(printable(
        &without_signatures(&format!("{:#}", anyhow::Error::new(error))),
        1000
    ))
}

fn without_signatures(text: &str) -> String {
    let mut parts = text.split("sig=");
    let head = parts.next().unwrap_or_default().to_owned();
    let is_signature = |c: char| c.is_ascii_alphanumeric() || "%+/=".contains(c);
    parts.fold(head, |text, part| {
        format!(
            "{text}sig=REDACTED{}",
            part.trim_start_matches(is_signature)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: &str = "http://127.0.0.1:1/account/queue";

    #[test]
    fn a_signature_may_be_pasted_in_the_usual_ways() {
        for (url, signature) in [
            (QUEUE.to_owned(), Some("sv=1&sig=a%2Bb")),
            (format!("{QUEUE}/"), Some("?sv=1&sig=a%2Bb\n")),
            (format!("{QUEUE}?sv=1&sig=a%2Bb"), None),
        ] {
            assert_eq!(
                signed_url(&url, signature).unwrap().as_str(),
                format!("{QUEUE}?sv=1&sig=a%2Bb")
            );
        }
    }

    #[test]
    fn a_bad_url_or_signature_is_named_but_not_shown() {
        for (url, signature, named) in [
            ("http://127.0.0.1:1?sig=secret", None, "queue.azure.url"),
            ("secret", None, "queue.azure.url"),
            (QUEUE, Some("secret"), SAS_VARIABLE),
        ] {
            let error = signed_url(url, signature).unwrap_err().to_string();
            assert!(
                error.starts_with(named) && !error.contains("secret"),
                "{error}"
            );
        }
    }

    #[test]
    fn errors_lose_their_signatures() {
        assert_eq!(
            without_signatures("url (q?sig=a%2Bb=&sp=p): refused"),
            "url (q?sig=REDACTED&sp=p): refused"
        );
    }
}
