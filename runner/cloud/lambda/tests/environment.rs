//! The client that is configured from the environment. This program has one test, since it sets variables.

mod mock;

use mock::{Mock, assert_complains, assert_mentions, refusal};
use serde_json::json;
use sponge_lambda::Lambda;
use sponge_provider::Verdict::{Doubtful, Fine};
use sponge_provider::{InvokeError, Provider};

/// Runs `test` with these variables, and with no other way to a region, to credentials or off this machine.
fn with_variables(variables: &[(&str, &str)], test: impl Future<Output = ()>) {
    let isolation = [
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ];
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("AWS_") || upper.ends_with("_PROXY") {
            // SAFETY: No other test runs, and the last runtime has ended with its threads.
            unsafe { std::env::remove_var(name) };
        }
    }
    for (name, value) in isolation.iter().chain(variables) {
        // SAFETY: As above.
        unsafe { std::env::set_var(name, value) };
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime").block_on(test);
}

async fn client(mock: &Mock) -> Lambda {
    Lambda::from_environment(Some(&mock.url)).await.expect("a client")
}

#[test]
fn the_environment_configures_the_client() {
    let region = ("AWS_REGION", "eu-west-1");
    with_variables(&[], async {
        let mock = Mock::configured(json!({})).await;
        assert_mentions(&Lambda::from_environment(Some(&mock.url)).await.unwrap_err(), &["Set AWS_REGION"]);
        assert_mentions(&Lambda::from_environment(Some("127.0.0.1:1")).await.unwrap_err(), &["must start with http"]);
    });

    with_variables(&[region], async {
        let mock = Mock::configured(json!({})).await;
        let Err(InvokeError::Unavailable(text)) = client(&mock).await.invoke("worker", b"{}".into()).await else {
            panic!("it needs no credentials")
        };
        assert_mentions(&text, &["No AWS credentials", "instance role"]);
        assert!(mock.take_requests().is_empty());
    });

    let keys = [("AWS_ACCESS_KEY_ID", "key"), ("AWS_SECRET_ACCESS_KEY", "secret")];
    with_variables(&[region, keys[0], keys[1], ("AWS_MAX_ATTEMPTS", "5")], async {
        let mock = Mock::start(|_| refusal(500, "ServiceException", "{}")).await;
        assert!(client(&mock).await.invoke("worker", b"{}".into()).await.is_err());
        let [(head, _)] = &mock.take_requests()[..] else { panic!("not one request") };
        assert_mentions(head.headers["authorization"].to_str().unwrap(), &["Credential=key/", "/eu-west-1/lambda/"]);

        let inspect = async |changes| client(&Mock::configured(changes).await).await.inspect("worker").await;
        assert_eq!(inspect(json!({})).await.iter().map(|finding| finding.verdict).collect::<Vec<_>>(), [Fine; 7]);
        assert_complains(&inspect(json!({"VpcConfig": {"SubnetIds": []}})).await, Doubtful, &["no VPC", "Attach"]);
        let small = inspect(json!({"EphemeralStorage": {"Size": 512}})).await;
        assert_complains(&small, Doubtful, &["512 MB in /tmp", "ephemeral storage"]);
    });
}
