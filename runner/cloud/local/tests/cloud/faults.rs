//! Standing faults and strikes.

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn standing_faults_replace_each_other() {
    let (_cloud, client) = start(settings()).await;
    client.faults(json!({"unavailable": true})).await;
    assert_eq!(client.invoke(json!({})).await.refusal(), (503, "ServiceException"));
    client.faults(json!({"throttle": true})).await;
    assert_eq!(client.invoke(json!({})).await.refusal(), (429, "TooManyRequestsException"));
    client.faults(json!({"duplicate": true})).await;
    assert_eq!(client.answer(json!({"n": 1})).await["order"], json!({"n": 1}));
    until(async || client.column("invocations", "outcome").await == ["ok", "ok"]).await;
    assert_eq!(client.column("sandboxes", "id").await, [1, 2]);
}

#[tokio::test]
async fn a_delay_comes_before_the_bill() {
    let (_cloud, client) = start(settings()).await;
    client.faults(json!({"invoke_delay": 0.3})).await;
    let sent = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    client.answer(json!({})).await;
    // Only a lower bound, which no load can break.
    assert!(client.column("invocations", "start").await[0].as_f64().unwrap() > sent + 0.29);
}

#[tokio::test]
async fn kill_and_timeout_end_the_whole_tree() {
    let (_cloud, client) = start(settings()).await;
    for (id, kind, error) in [(1, "kill", "Runtime.ExitError"), (2, "timeout", "Sandbox.Timedout")] {
        let family = client.answer(json!({"family": "session"})).await;
        assert_eq!(client.strike(json!({"kind": kind})).await, Value::Null);
        let reply = client.begin(forever()).await;
        assert_eq!(client.strike(json!({"kind": kind})).await, id);
        assert_eq!(reply.await.unwrap().function_error(), error);
        until_family(&family, Process::Dead).await;
    }
    assert_eq!(client.column("invocations", "outcome").await, ["ok", "crashed", "ok", "timeout"]);
}

#[tokio::test]
async fn only_kill_hits_a_frozen_sandbox() {
    let (_cloud, client) = start(settings()).await;
    let family = client.answer(json!({"family": "group"})).await;
    assert_eq!(client.strike(json!({"kind": "slow", "sandbox": 1})).await, Value::Null);
    assert_eq!(client.strike(json!({"kind": "kill", "sandbox": 7})).await, Value::Null);
    assert_eq!(client.strike(json!({"kind": "kill", "sandbox": 1})).await, 1);
    until_family(&family, Process::Dead).await;
    assert_ne!(client.answer(json!({})).await["pid"], family["pid"]);
}

#[tokio::test]
async fn freeze_and_slow_stop_a_busy_sandbox() {
    let (_cloud, client) = start(settings()).await;
    let family = client.answer(json!({"family": "group"})).await;
    let gate = folder(&family).join("open");
    let reply = client.begin(json!({"until": gate})).await;

    assert_eq!(client.strike(json!({"kind": "freeze", "seconds": 600})).await, 1);
    until_family(&family, Process::Stopped).await;
    client.strike(json!({"kind": "freeze", "seconds": 0.05})).await;
    until_family(&family, Process::Running).await;

    assert_eq!(client.strike(json!({"kind": "slow", "seconds": 600})).await, 1);
    for state in [Process::Stopped, Process::Running, Process::Stopped] {
        until_family(&family, state).await;
    }
    std::fs::write(gate, "").unwrap();
    assert_eq!(reply.await.unwrap().body["pid"], family["pid"]);
}

#[tokio::test]
async fn bad_requests_are_told_why() {
    let (_cloud, client) = start(settings()).await;
    let (faults, strike) = ("PUT /sponge/faults", "POST /sponge/strike");
    for (route, headers, body, cause) in [
        (faults, JSON, "{", "JSON object"),
        (faults, JSON, "[true]", "JSON object"),
        (faults, JSON, r#"{"throtle": true}"#, "throtle"),
        (faults, JSON, r#"{"throttle": 1}"#, "throttle"),
        (faults, JSON, r#"{"invoke_delay": -1}"#, "invoke_delay"),
        (strike, JSON, "{}", "kind"),
        (strike, JSON, r#"{"kind": "melt"}"#, "melt"),
        (strike, JSON, r#"{"kind": "slow", "seconds": 1e300}"#, "seconds"),
        (strike, "Host: localhost\r\nContent-Type: text/plain", r#"{"kind": "kill"}"#, "Content-Type"),
        (faults, "Host: page.invalid\r\nContent-Type: application/json", "{}", "Host"),
        (INVOKE, "Host: localhost\r\nOrigin: null", "{}", "Origin"),
    ] {
        let reply = client.call(route, headers, body).await;
        assert!(reply.status == 400 && reply.body["message"].as_str().unwrap().contains(cause), "{body}: {reply:?}");
    }
}
