//! What a caller of Lambda's API sees.

use serde_json::json;
use sponge_local_cloud::{LocalCloud, Settings};

use crate::support::*;

#[tokio::test]
async fn bad_settings_are_refused() {
    for (listen, settings, cause) in [
        ("0.0.0.0:0", settings(), "only on loopback"),
        ("127.0.0.1", settings(), "HOST:PORT"),
        ("127.0.0.1:0", Settings { memory_mb: 1, ..settings() }, "--memory-mb"),
        ("127.0.0.1:0", Settings { time_limit: 0.0, ..settings() }, "--time-limit"),
        ("127.0.0.1:0", Settings { cold_start: f64::NAN, ..settings() }, "--cold-start"),
        ("127.0.0.1:0", Settings { idle_reclaim: f64::INFINITY, ..settings() }, "--idle-reclaim"),
        ("127.0.0.1:0", Settings { bandwidth_mbps: -1.0, ..settings() }, "--bandwidth-mbps"),
        ("127.0.0.1:0", Settings { bootstrap: Some("/".into()), ..settings() }, "not an executable file"),
    ] {
        let error = LocalCloud::start(listen, settings).await.err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn the_function_and_the_account_are_described() {
    let (_cloud, client) = start(Settings { memory_mb: 512, time_limit: 7.0, concurrency: 9, ..settings() }).await;
    let function = client.call("GET /2015-03-31/functions/sponge/configuration", JSON, "").await.body;
    assert_eq!(json!([function["MemorySize"], function["Timeout"], function["State"]]), json!([512, 7, "Active"]));
    let account = client.call("GET /2016-08-19/account-settings", JSON, "").await.body;
    assert_eq!(account["AccountLimit"]["ConcurrentExecutions"], 9);
    for route in ["GET /2015-03-31/functions/other/configuration", "POST /2015-03-31/functions/other/invocations"] {
        assert_eq!(client.call(route, JSON, "").await.refusal(), (404, "ResourceNotFoundException"));
    }
}

#[tokio::test]
async fn errors_and_oversized_payloads_leave_the_sandbox_alive() {
    let (_cloud, client) = start(settings()).await;
    assert_eq!(client.invoke(json!({"fail": "no"})).await.function_error(), "Asked");
    assert_eq!(client.invoke(json!({"padding": 7 << 20})).await.function_error(), "Function.ResponseSizeTooLarge");
    assert_eq!(client.invoke(json!("x".repeat(7 << 20))).await.refusal(), (413, "RequestTooLargeException"));
    assert_eq!(client.call(INVOKE, JSON, "{").await.refusal(), (400, "InvalidRequestContentException"));
    let large = json!({"large": "x".repeat(5 << 20)});
    assert!(client.answer(large.clone()).await["order"] == large);
    assert_eq!(client.column("invocations", "outcome").await, ["error", "error", "ok"]);
    assert_eq!(client.column("invocations", "sandbox").await, [1, 1, 1]);
}

#[tokio::test]
async fn an_event_runs_once_and_a_dry_run_never() {
    let (_cloud, client) = start(settings()).await;
    for (kind, status) in [("DryRun", 204), ("Other", 400), ("Event", 202)] {
        let headers = format!("{JSON}\r\nX-Amz-Invocation-Type: {kind}");
        assert_eq!(client.call(INVOKE, &headers, "{}").await.status, status);
    }
    until(async || client.column("invocations", "outcome").await == ["ok"]).await;
}

#[tokio::test]
async fn an_invocation_outlives_its_caller_and_holds_its_concurrency() {
    let (_cloud, client) = start(Settings { concurrency: 1, ..settings() }).await;
    let gate = tempfile::tempdir().unwrap();
    let gate = gate.path().join("open");
    client.begin(json!({"until": gate})).await.abort();

    let reply = client.invoke(json!({})).await;
    assert_eq!(reply.refusal(), (429, "TooManyRequestsException"));
    assert_eq!(reply.body["Reason"], "ConcurrentInvocationLimitExceeded");
    assert_eq!(reply.header("retry-after"), Some("1"));

    std::fs::write(gate, "").unwrap();
    until(async || client.column("invocations", "outcome").await == ["ok"]).await;
    client.answer(json!({})).await;
}
