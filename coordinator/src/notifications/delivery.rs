//! Sends one message to one receiver. Errors never include the URL, which is a secret, or the response body.

use std::{io, path::Path, time::Duration};

use anyhow::{Context, anyhow, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use reqwest::{Certificate, Client, Proxy, RequestBuilder, Url, redirect};

use super::{message::Message, payload, receiver::Receiver};

/// The chart mounts each receiver's Secret in a directory of its name here.
pub const SECRETS: &str = "/etc/predrain-receivers";
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0:#}")]
    Setup(anyhow::Error),
    #[error("{0:#}")]
    Unreachable(anyhow::Error),
    #[error("the receiver answered {status}")]
    Refused {
        status: StatusCode,
        retry_after: Option<Duration>,
    },
}

impl Failure {
    /// The delay before a retry, or `None` if the failure is permanent.
    fn pause(&self, backoff: Duration) -> Option<Duration> {
        match self {
            Self::Setup(_) => None,
            Self::Unreachable(_) => Some(backoff),
            Self::Refused {
                status,
                retry_after,
            } => {
                let is_transient = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
                is_transient.then(|| retry_after.unwrap_or(backoff))
            }
        }
    }
}

pub async fn deliver(
    receiver: &Receiver,
    message: &Message,
    secrets: &Path,
) -> Result<(), Failure> {
    let body = payload::render(receiver, message).map_err(Failure::Setup)?;
    let endpoint =
        Endpoint::load(receiver, &secrets.join(&receiver.name)).map_err(Failure::Setup)?;
    let mut backoffs = (0..receiver.retries).map(|retry| FIRST_PAUSE * 2u32.pow(retry));
    loop {
        let request = endpoint.client.post(endpoint.url.clone());
        let Err(failure) = send(request.body(body.clone())).await else {
            return Ok(());
        };
        let Some(pause) = backoffs.next().and_then(|backoff| failure.pause(backoff)) else {
            return Err(failure);
        };
        tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
    }
}

async fn send(request: RequestBuilder) -> Result<(), Failure> {
    let response = request
        .send()
        .await
        .map_err(|error| Failure::Unreachable(error.without_url().into()))?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let seconds = response
        .headers()
        .get(header::RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    Err(Failure::Refused {
        status,
        retry_after: seconds.map(Duration::from_secs),
    })
}

struct Endpoint {
    client: Client,
    url: Url,
}

impl Endpoint {
    /// Reads the Secret for each message, so that changing it needs no restart.
    fn load(receiver: &Receiver, directory: &Path) -> anyhow::Result<Self> {
        let key_name = |key: &str| format!("key `{key}` of Secret {}", receiver.secret);
        let read = |key: &str| match std::fs::read_to_string(directory.join(key)) {
            Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(anyhow!("cannot read {}: {error}", key_name(key))),
        };

        let url_key = &receiver.url_key;
        let url = read(url_key)?.with_context(|| format!("there is no {}", key_name(url_key)))?;
        let url = Url::parse(&url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.with_context(|| format!("{} is not an http or https URL", key_name(url_key)))?;

        let mut headers =
            HeaderMap::from_iter([(header::CONTENT_TYPE, receiver.content_type.header())]);
        for (name, value) in &receiver.headers {
            headers.insert(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
        }
        for line in read("headers")?
            .unwrap_or_default()
            .lines()
            .filter(|line| !line.trim().is_empty())
        {
            let (name, value) = parse_header(line).with_context(|| {
                format!("each line of {} must be `Name: value`", key_name("headers"))
            })?;
            headers.insert(name, value);
        }

        let mut client = Client::builder()
            .user_agent(concat!("predrain/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .timeout(receiver.timeout.0)
            // A redirect would carry the secret headers elsewhere.
            .redirect(redirect::Policy::none());
        if let Some(proxy) = read("proxy")?.or(receiver.proxy.clone()) {
            client = client.proxy(
                Proxy::all(proxy).map_err(|_| anyhow!("{} is not a URL", key_name("proxy")))?,
            );
        }
        if let Some(pem) = read("ca.crt")? {
            let authorities = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            ensure!(
                !authorities.is_empty(),
                "{} holds no PEM certificate",
                key_name("ca.crt")
            );
            client = client.tls_certs_merge(authorities);
        }
        Ok(Self {
            client: client.build()?,
            url,
        })
    }
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let mut value = HeaderValue::try_from(value.trim()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use axum::{Router, extract::Request};
    use hyper::{server::conn::http1, service::service_fn};
    use hyper_util::rt::TokioIo;
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::{super::milestone::Milestone, *};
    use crate::time::HumanDuration;

    type Seen = Arc<Mutex<Vec<http::request::Parts>>>;

    /// A server that responds with these statuses in order, and then hangs.
    async fn stand_in(answers: &'static [u16]) -> (String, Seen) {
        let seen = Seen::default();
        let requests = seen.clone();
        let answer = move |request: Request| async move {
            let turn = requests.lock().unwrap().len();
            requests.lock().unwrap().push(request.into_parts().0);
            let Some(&status) = answers.get(turn) else {
                return std::future::pending().await;
            };
            (
                StatusCode::from_u16(status).unwrap(),
                [("retry-after", "0"), ("location", "/moved")],
                "no TOKEN here",
            )
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        (address, seen)
    }

    async fn deliver_with(receiver: Receiver, secret: &[(&str, &str)]) -> Result<(), String> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let directory = tempfile::tempdir().unwrap();
        for (key, value) in secret {
            std::fs::write(directory.path().join(key), value).unwrap();
        }
        let receiver = Receiver {
            secret: "chat".into(),
            ..receiver
        };
        let message = Message::sample(Milestone::Noticed, "text");
        deliver(&receiver, &message, directory.path())
            .await
            .map_err(|failure| failure.to_string())
    }

    #[tokio::test]
    async fn passing_failures_are_retried_with_the_secrets_headers() {
        let (address, seen) = stand_in(&[503, 429, 204]).await;
        let secret = [
            ("url", &*format!("{address}/TOKEN\r\n")),
            ("headers", "Authorization: Bearer a:b\r\n\r\n"),
        ];
        assert_eq!(deliver_with(Receiver::default(), &secret).await, Ok(()));
        let seen = seen.lock().unwrap();
        assert_eq!(seen.len(), 3);
        assert_eq!(seen[2].uri, "/TOKEN");
        assert_eq!(seen[2].headers["authorization"], "Bearer a:b");
        assert_eq!(seen[2].headers["content-type"], "application/json");
    }

    #[tokio::test]
    async fn retries_are_bounded_and_a_refusal_or_a_redirect_is_final() {
        for (answers, tries) in [(&[500u16; 9][..], 3), (&[404, 200], 1), (&[307, 200], 1)] {
            let (address, seen) = stand_in(answers).await;
            let failure = deliver_with(
                Receiver {
                    retries: 2,
                    ..Receiver::default()
                },
                &[("url", &address)],
            )
            .await;
            assert_eq!(
                failure,
                Err(format!(
                    "the receiver answered {}",
                    StatusCode::from_u16(answers[0]).unwrap()
                ))
            );
            assert_eq!(seen.lock().unwrap().len(), tries);
        }
    }

    #[tokio::test]
    async fn a_proxy_carries_the_request() {
        let ((proxy, proxied), (target, direct)) = (stand_in(&[200]).await, stand_in(&[200]).await);
        let url = format!("{target}/hook");
        assert_eq!(
            deliver_with(
                Receiver {
                    proxy: Some(proxy),
                    ..Receiver::default()
                },
                &[("url", &url)]
            )
            .await,
            Ok(())
        );
        assert_eq!(proxied.lock().unwrap()[0].uri, *url);
        assert!(direct.lock().unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_certificate_is_checked_against_the_secrets_authority() {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key);
        let (tls, listener) = (
            TlsAcceptor::from(Arc::new(tls.unwrap())),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let url = format!("https://{}/TOKEN", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(stream) = tls.accept(stream).await else {
                    continue;
                };
                let accept =
                    service_fn(async |_| Ok::<_, io::Error>(http::Response::new(String::new())));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), accept));
            }
        });
        let once = || Receiver {
            retries: 0,
            ..Receiver::default()
        };
        let failure = deliver_with(once(), &[("url", &url)]).await.unwrap_err();
        assert!(
            failure.contains("certificate") && !failure.contains("TOKEN"),
            "{failure}"
        );
        assert_eq!(
            deliver_with(once(), &[("url", &url), ("ca.crt", &identity.cert.pem())]).await,
            Ok(())
        );
    }

    #[tokio::test]
    async fn a_failure_gives_its_cause_and_no_secret() {
        let hanging = format!("{}/TOKEN", stand_in(&[]).await.0);
        let url = ("url", hanging.as_str());
        for (secret, cause) in [
            (vec![], "there is no key `url` of Secret chat"),
            (vec![("url", "hooks/TOKEN")], "not an http or https URL"),
            (vec![url, ("headers", "TOKEN")], "must be `Name: value`"),
            (
                vec![url, ("proxy", "http://TOKEN@")],
                "key `proxy` of Secret chat is not a URL",
            ),
            (vec![url, ("ca.crt", "TOKEN")], "holds no PEM certificate"),
            (vec![url], "timed out"),
        ] {
            let timeout = HumanDuration(Duration::from_millis(100));
            let failure = deliver_with(
                Receiver {
                    retries: 0,
                    timeout,
                    ..Receiver::default()
                },
                &secret,
            )
            .await;
            assert!(
                failure
                    .as_ref()
                    .is_err_and(|text| text.contains(cause) && !text.contains("TOKEN")),
                "{failure:?}"
            );
        }
    }
}
