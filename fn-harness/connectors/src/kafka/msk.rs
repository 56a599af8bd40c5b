//! IAM authentication for Amazon MSK: SASL's OAUTHBEARER, with a signed request for `kafka-cluster:Connect` as the token.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rdkafka::client::OAuthToken;
use tokio::runtime::Handle;

/// The value of `sasl.mechanism` by which Java's clients ask for it.
const MECHANISM: &str = "AWS_MSK_IAM";
const LIFETIME: Duration = Duration::from_secs(900);
/// All but what RFC 3986 leaves unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Whether a JAAS login of Java's asks for IAM with the usual credentials.
pub(super) fn is_plain_login(login: &str) -> bool {
    login.trim_end_matches([';', ' ']).trim() == "software.amazon.msk.auth.iam.IAMLoginModule required"
}

/// Makes the tokens of one cluster.
#[derive(Clone)]
pub(super) struct IamLogin {
    /// From the names of the brokers. Otherwise it is the configured one.
    region: Option<String>,
    runtime: Handle,
}

impl IamLogin {
    /// `None` unless `properties` ask for IAM. Then they are turned into what librdkafka takes.
    pub fn take_from(properties: &mut BTreeMap<String, String>) -> Option<Self> {
        let mut names = ["sasl.mechanism", "sasl.mechanisms"].into_iter();
        let name = names.find(|name| properties.get(*name).is_some_and(|it| it.eq_ignore_ascii_case(MECHANISM)))?;
        properties.insert(name.into(), "OAUTHBEARER".into());
        properties.entry("security.protocol".into()).or_insert("SASL_SSL".into());
        properties.remove("sasl.client.callback.handler.class");
        let region = properties.get("bootstrap.servers").and_then(|servers| region_of(servers));
        Some(Self { region: region.map(Into::into), runtime: Handle::current() })
    }

    /// With credentials from AWS's usual places. It blocks.
    pub fn token(&self) -> Result<OAuthToken> {
        self.runtime.block_on(async {
            let config = sponge_aws::environment(self.region.as_deref()).await.map_err(anyhow::Error::msg)?;
            let (region, provider) = config.region().zip(config.credentials_provider()).context("it is not set up")?;
            let credentials = provider.provide_credentials().await;
            let credentials = credentials.map_err(|error| anyhow!("no AWS credentials are found: {error}"))?;
            signed(credentials, region.as_ref(), SystemTime::now())
        })
    }
}

/// A broker is called `….kafka.REGION.amazonaws.com`, or `….kafka-serverless.REGION.amazonaws.com`.
fn region_of(servers: &str) -> Option<&str> {
    let (rest, region) = servers.split_once(".amazonaws.com")?.0.rsplit_once('.')?;
    (rest.ends_with(".kafka") || rest.ends_with(".kafka-serverless")).then_some(region)
}

fn signed(credentials: Credentials, region: &str, now: SystemTime) -> Result<OAuthToken> {
    let expires = credentials.expiry().map_or(now + LIFETIME, |expiry| expiry.min(now + LIFETIME));
    let (principal_name, identity) = (credentials.access_key_id().to_owned(), credentials.into());
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(LIFETIME);
    let parameters = v4::SigningParams::builder().identity(&identity).region(region).name("kafka-cluster");
    let parameters = parameters.time(now).settings(settings).build()?.into();

    let mut url = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let request = SignableRequest::new("GET", &url, std::iter::empty(), SignableBody::empty())?;
    let (instructions, _) = sign(request, &parameters)?.into_parts();
    for (name, value) in instructions.params() {
        url += &format!("&{name}={}", utf8_percent_encode(value, ESCAPED));
    }
    url += concat!("&User-Agent=beam-sponge%2F", env!("CARGO_PKG_VERSION"));
    let lifetime_ms = expires.duration_since(UNIX_EPOCH)?.as_millis() as i64;
    Ok(OAuthToken { token: BASE64_URL_SAFE_NO_PAD.encode(url), principal_name, lifetime_ms })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_that_of_the_brokers() {
        let provisioned =
            "b-1.demo.x1.c2.kafka.eu-west-1.amazonaws.com:9098,b-2.demo.x1.c2.kafka.eu-west-1.amazonaws.com:9098";
        assert_eq!(region_of(provisioned), Some("eu-west-1"));
        assert_eq!(region_of("boot-x1.c1.kafka-serverless.us-east-2.amazonaws.com:9098"), Some("us-east-2"));
        assert_eq!([region_of("kafka.example:9098"), region_of("ec2-1.compute-1.amazonaws.com:9098")], [None; 2]);
    }

    #[test]
    fn a_token_ends_no_later_than_its_credentials() {
        let (now, left) = (UNIX_EPOCH + Duration::from_secs(1_000), Duration::from_secs(60));
        let lifetime = |expiry| signed(Credentials::new("id", "key", None, expiry, "test"), "eu-west-1", now);
        assert_eq!(lifetime(None).unwrap().lifetime_ms, 1_900_000);
        assert_eq!(lifetime(Some(now + left)).unwrap().lifetime_ms, 1_060_000);
    }
}
