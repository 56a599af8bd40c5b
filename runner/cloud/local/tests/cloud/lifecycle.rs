//! Sandboxes start, freeze, thaw and end.

use std::process::Stdio;

use serde_json::{Value, json};
use sponge_local_cloud::Settings;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn invocations_in_a_row_reuse_one_sandbox() {
    let (_cloud, client) = start(settings()).await;
    let first = client.answer(json!({})).await;
    for _ in 0..50 {
        assert_eq!(client.answer(json!({})).await["pid"], first["pid"]);
    }
    assert_eq!(client.column("invocations", "cold").await[..2], [true, false]);
    assert_eq!(client.column("sandboxes", "state").await, ["frozen"]);
    let start = client.column("invocations", "start").await[0].as_f64().unwrap();
    assert!(first["deadline"].as_f64().unwrap() / 1000.0 > start + 899.0);
}

#[tokio::test]
async fn the_sandbox_used_last_is_taken_first() {
    let (_cloud, client) = start(settings()).await;
    let gate = tempfile::tempdir().unwrap();
    let gate = gate.path().join("open");
    let last = client.begin(json!({"until": gate})).await;
    let other = client.answer(json!({})).await;
    std::fs::write(gate, "").unwrap();
    let last = last.await.unwrap().body;
    assert_ne!(last["folder"], other["folder"]);
    assert_eq!(client.answer(json!({})).await["pid"], last["pid"]);
}

#[tokio::test]
async fn descendants_freeze_thaw_and_end_with_the_stand_in() {
    let (cloud, client) = start(settings()).await;
    let families = [client.answer(json!({"family": "group"})).await, client.answer(json!({"family": "session"})).await];
    let all = async |state| {
        for family in &families {
            until_family(family, state).await;
        }
    };
    all(Process::Stopped).await;
    let open = client.begin(forever()).await;
    all(Process::Running).await;
    cloud.stop().await;
    assert!(!folder(&families[0]).parent().unwrap().exists());
    assert_eq!(open.await.unwrap().refusal(), (503, "ServiceException"));
    all(Process::Dead).await;
}

#[tokio::test]
async fn dropping_the_stand_in_ends_frozen_sandboxes() {
    let (cloud, client) = start(settings()).await;
    let answer = client.answer(json!({"family": "group"})).await;
    drop(cloud);
    assert!(!folder(&answer).exists());
    until_family(&answer, Process::Dead).await;
}

/// Runs itself a second time, as the process to be killed.
#[tokio::test]
async fn killing_the_stand_in_leaves_nothing() {
    if std::env::var_os("SPONGE_TEST_VICTIM").is_some() {
        let (_cloud, client) = start(settings()).await;
        client.invoke(json!({"exit": 1})).await;
        println!("\n{}", client.answer(json!({"family": "session"})).await);
        tokio::io::stdin().read_to_end(&mut Vec::new()).await.unwrap();
        return;
    }
    let mut victim = tokio::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "lifecycle::killing_the_stand_in_leaves_nothing", "--nocapture"])
        .envs([("SPONGE_TEST_VICTIM", "1"), ("AWS_SECRET_ACCESS_KEY", "made-up")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    let answer: Value = loop {
        if let Ok(answer) = serde_json::from_str(&lines.next_line().await.unwrap().unwrap()) {
            break answer;
        }
    };
    let environment = answer["environment"].to_string();
    assert!(environment.contains("AWS_LAMBDA_FUNCTION_NAME") && !environment.contains("SECRET"), "{environment}");

    until_family(&answer, Process::Stopped).await;
    victim.kill().await.unwrap();
    until_family(&answer, Process::Dead).await;
    until(async || !folder(&answer).parent().unwrap().exists()).await;
}

#[tokio::test]
async fn a_crash_kills_the_orphans_and_keeps_the_folder() {
    let (_cloud, client) = start(settings()).await;
    let before = client.answer(json!({"family": "group", "touch": "kept"})).await;
    let crash = client.invoke(json!({"exit": 3})).await;
    assert_eq!(crash.function_error(), "Runtime.ExitError");
    assert!(crash.body["errorMessage"].as_str().unwrap().ends_with("exit status 3"));
    until_family(&before, Process::Dead).await;
    assert_eq!(client.answer(json!({})).await["files"], json!(["kept"]));
    assert_eq!(client.column("invocations", "outcome").await, ["ok", "crashed", "ok"]);
    assert_eq!(client.column("invocations", "cold").await, [true, false, true]);
    assert_eq!(client.column("sandboxes", "id").await, [2]);
}

#[tokio::test]
async fn the_time_limit_ends_an_invocation() {
    let (_cloud, client) = start(Settings { time_limit: 0.3, ..settings() }).await;
    let reply = client.invoke(forever()).await;
    assert_eq!(reply.function_error(), "Sandbox.Timedout");
    assert!(reply.body["errorMessage"].as_str().unwrap().ends_with("Task timed out after 0.30 seconds"));
    assert_eq!(client.column("invocations", "outcome").await, ["timeout"]);
    assert!(client.column("sandboxes", "id").await.is_empty());
}

#[tokio::test]
async fn a_runtime_that_answers_and_asks_for_no_more_stays_busy() {
    let (_cloud, client) = start(settings()).await;
    client.answer(json!({"linger": true})).await;
    assert_eq!(client.column("sandboxes", "state").await, ["busy"]);
}

#[tokio::test]
async fn a_cold_start_waits() {
    let (_cloud, client) = start(Settings { cold_start: 600.0, ..settings() }).await;
    let _caller = client.send(INVOKE, JSON, "{}").await;
    until(async || client.column("sandboxes", "state").await == ["starting"]).await;
    until_family(&json!({"family": client.column("sandboxes", "pid").await}), Process::Stopped).await;
    assert_eq!(client.column("invocations", "end").await, [Value::Null]);
}

#[tokio::test]
async fn an_idle_sandbox_is_reclaimed() {
    let (_cloud, client) = start(Settings { idle_reclaim: 0.1, ..settings() }).await;
    let answer = client.answer(json!({"family": "group"})).await;
    until_family(&answer, Process::Dead).await;
    until(async || !folder(&answer).exists()).await;
    assert!(client.column("sandboxes", "id").await.is_empty());
}
