//! The relay that limits bandwidth.

use serde_json::json;
use sponge_local_cloud::Settings;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::support::*;

#[tokio::test]
async fn a_relay_forwards_both_ways_and_closes_with_its_invocation() {
    let (_cloud, client) = start(Settings { bandwidth_mbps: 16.0, ..settings() }).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let sent: Vec<u8> = (0..200_000u32).map(|n| (n % 251) as u8).collect();
    let answer = tokio::spawn(client.answer(json!({"address": address, "echo": sent.len(), "token": u64::MAX})));

    let (mut link, _) = listener.accept().await.unwrap();
    link.write_all(&sent).await.unwrap();
    // The function keeps its end open, and answers while its last bytes are still on their way.
    let mut echoed = Vec::new();
    link.read_to_end(&mut echoed).await.unwrap();
    assert!(echoed == sent, "{} bytes came back", echoed.len());

    let order = &answer.await.unwrap()["order"];
    assert_ne!(order["address"], address);
    assert_eq!(order["token"], u64::MAX);
    // Each way takes 0.1 s less a burst: a lower bound, which no load can break.
    let start = client.column("invocations", "start").await[0].as_f64().unwrap();
    assert!(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() > start + 0.17);
}

#[tokio::test]
async fn other_payloads_are_left_alone() {
    let (_cloud, client) = start(settings()).await;
    // The function dials only when told to echo.
    for payload in [json!({"address": "vm.invalid:8098"}), json!({"address": 1}), json!(["address"])] {
        assert_eq!(client.answer(payload.clone()).await["order"], payload);
    }
    let (_cloud, client) = start(Settings { bandwidth_mbps: 0.0, ..settings() }).await;
    let payload = json!({"address": client.0.to_string()});
    assert_eq!(client.answer(payload.clone()).await["order"], payload);
}
