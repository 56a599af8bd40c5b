//! A sandbox's own disk, its memory, and its lack of a route.

use serde_json::{Value, json};
use sponge_local_cloud::Settings;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::support::{Client, JSON, settings, start};

/// Where it does not, the stand-in says so.
async fn allows_namespaces(client: Client) -> bool {
    let reply = client.call("PUT /sponge/faults", JSON, r#"{"no_route": true}"#).await;
    client.faults(json!({})).await;
    assert!(reply.status == 200 || reply.body["message"].as_str().unwrap().contains("this system refuses"));
    reply.status == 200
}

#[tokio::test]
async fn a_sandbox_writes_only_to_its_own_small_tmp_and_to_what_is_shared() {
    let shared = tempfile::tempdir().unwrap();
    let (_cloud, client) = start(Settings { share: vec![shared.path().into()], tmp_mb: 1, ..settings() }).await;
    if !allows_namespaces(client).await {
        return;
    }
    let write = async |path: &std::path::Path, bytes: usize| -> Value {
        client.answer(json!({"write": path, "bytes": bytes})).await["error"].clone()
    };
    let own = std::path::Path::new("/tmp").join(uuid::Uuid::new_v4().to_string());
    assert_eq!(write(&own, 1000).await, Value::Null);
    assert!(!own.exists());
    assert_eq!(write(&own, 2 << 20).await, "ENOSPC");
    assert_eq!(write(concat!(env!("CARGO_MANIFEST_DIR"), "/never").as_ref(), 1).await, "EROFS");
    assert_eq!(write(&shared.path().join("kept"), 2 << 20).await, Value::Null);
    assert!(shared.path().join("kept").exists());
}

#[tokio::test]
async fn a_sandbox_that_takes_too_much_memory_is_killed() {
    let (_cloud, client) = start(Settings { memory_mb: 128, ..settings() }).await;
    let reply = client.invoke(json!({"allocate": 200 << 20, "until": "/dev/null/never"})).await;
    assert_eq!(reply.function_error(), "Runtime.OutOfMemory");
}

#[tokio::test]
async fn with_no_route_a_sandbox_reaches_only_the_address_in_its_payload() {
    let (_cloud, client) = start(settings()).await;
    if !allows_namespaces(client).await {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    client.faults(json!({"no_route": true})).await;
    assert_eq!(client.answer(json!({"connect": address.port()})).await["error"], "ECONNREFUSED");

    let echoed = tokio::spawn(client.answer(json!({"address": address, "echo": 2})));
    let (mut link, _) = listener.accept().await.unwrap();
    link.write_u16(7).await.unwrap();
    assert_eq!(link.read_u16().await.unwrap(), 7);
    echoed.await.unwrap();

    client.faults(json!({})).await;
    assert_eq!(client.answer(json!({"connect": address.port()})).await["error"], Value::Null);
}
