//! An OpenAI-compatible `chat/completions` endpoint.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use ureq::tls::TlsConfig;
use url::{Host, Url};

use crate::problem::Problem;

const KEY_VARIABLE: &str = "OPENAI_API_KEY";
const URL_VARIABLE: &str = "OPENAI_BASE_URL";
const TRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Endpoint {
    agent: ureq::Agent,
    url: Url,
    model: String,
    key: Option<String>,
}

struct Failure {
    cause: String,
    help: String,
    /// How long to wait, if another try may succeed.
    pause: Option<Duration>,
}

impl Endpoint {
    /// There is no default address: source goes only where the user sends it.
    pub fn new(model: String, base: Option<String>) -> Result<Self, Problem> {
        let variable = |name| {
            std::env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
        };
        let help =
            format!("give --endpoint or {URL_VARIABLE} a URL such as http://localhost:8080/v1");
        let base = base.or_else(|| variable(URL_VARIABLE));
        let base = base.ok_or_else(|| Problem::new("--model needs an endpoint").help(&help))?;
        let url = Url::parse(&base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| Problem::new("the endpoint is not a URL").help(&help))?;
        let path = url.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        url.set_path(&format!("{path}/chat/completions"));

        let is_local = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let key = variable(KEY_VARIABLE);
        if key.is_some() && url.scheme() == "http" && !is_local {
            return Err(Problem::new(format!(
                "{KEY_VARIABLE} would cross the network unencrypted"
            ))
            .help("use an https endpoint, or unset the variable"));
        }
        #[expect(deprecated, reason = "the post-quantum provider is a large C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(Some(TIMEOUT));
        Ok(Self { agent: config.build().into(), url, model, key })
    }

    /// The model's next message.
    pub fn complete(&self, messages: &[Value], tools: &Value) -> Result<Value, Problem> {
        let body = json!({ "model": self.model, "messages": messages, "tools": tools }).to_string();
        let mut tries = 0;
        loop {
            let backoff = FIRST_PAUSE * 2u32.pow(tries);
            tries += 1;
            match self.post(&body, backoff) {
                Ok(message) => return Ok(message),
                Err(Failure { pause: Some(pause), .. }) if tries < TRIES => {
                    std::thread::sleep(pause.min(LONGEST_PAUSE));
                }
                Err(Failure { cause, help, .. }) => {
                    // An endpoint may quote the key that it refuses.
                    let cause = self.key.iter().fold(cause, |text, key| text.replace(key, "…"));
                    let cause: String = cause.chars().take(400).collect();
                    let origin = self.url.origin().ascii_serialization();
                    return Err(Problem::new(format!("{origin} {cause}")).help(help));
                }
            }
        }
    }

    fn post(&self, body: &str, backoff: Duration) -> Result<Value, Failure> {
        let unreachable = |error: ureq::Error| Failure {
            cause: format!("did not answer: {error}"),
            help: "check --endpoint, and that it is running".into(),
            pause: matches!(error, ureq::Error::Io(_)).then_some(backoff),
        };
        let mut request = self.agent.post(self.url.as_str()).content_type("application/json");
        if let Some(key) = &self.key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let mut response = request.send(body).map_err(unreachable)?;
        let status = response.status().as_u16();
        let asked = response.headers().get("retry-after");
        let asked = asked.and_then(|it| it.to_str().ok()?.parse().ok()).map(Duration::from_secs);
        let text = response.body_mut().read_to_string().map_err(unreachable)?;
        let reply: Value = serde_json::from_str(&text).unwrap_or_default();
        let message = &reply["choices"][0]["message"];
        if status == 200 && message.is_object() {
            return Ok(message.clone());
        }
        let is_passing = matches!(status, 408 | 429 | 500..);
        let help = match status {
            401 | 403 => format!("check {KEY_VARIABLE}"),
            _ if is_passing => format!("it was tried {TRIES} times: try again later"),
            _ => "check --model, and that --endpoint is an OpenAI-compatible base URL".into(),
        };
        let said = reply["error"]["message"].as_str().unwrap_or(&text);
        let pause = is_passing.then(|| asked.unwrap_or(backoff));
        Err(Failure { cause: format!("gave no completion (status {status}): {said}"), help, pause })
    }
}
