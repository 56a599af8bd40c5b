//! The findings about a function and its account.

mod mock;

use axum::response::IntoResponse;
use mock::{Mock, assert_complains, assert_mentions, refusal};
use serde_json::json;
use sponge_lambda::Lambda;
use sponge_provider::Verdict::{Broken, Doubtful, Fine};

#[tokio::test]
async fn the_stand_in_needs_no_vpc() {
    let mock = Mock::configured(json!({"VpcConfig": null})).await;
    let findings = Lambda::stand_in(&mock.url).inspect("worker").await;
    assert_eq!(findings.iter().map(|finding| finding.verdict).collect::<Vec<_>>(), [Fine; 5]);
    let mut paths: Vec<_> = mock.take_requests().iter().map(|(head, _)| head.uri.path().to_owned()).collect();
    paths.sort();
    assert_eq!(paths, ["/2015-03-31/functions/worker/configuration", "/2016-08-19/account-settings"]);
}

#[tokio::test]
async fn each_fault_is_found_alone_with_its_fix() {
    let limit =
        |all, free| json!({"AccountLimit": {"ConcurrentExecutions": all, "UnreservedConcurrentExecutions": free}});
    for (changes, verdict, parts) in [
        (json!({"State": "Pending"}), Broken, ["is Pending", "Wait"]),
        (json!({"State": "Inactive"}), Broken, ["is Inactive", "wakes it"]),
        (json!({"State": "Failed", "StateReason": "No image."}), Broken, ["(No image)", "deploy it again"]),
        (json!({"LastUpdateStatus": "InProgress"}), Doubtful, ["older code", "Wait"]),
        (json!({"LastUpdateStatus": "Failed", "LastUpdateStatusReason": "Why"}), Doubtful, ["failed (Why)", "Deploy"]),
        (json!({"MemorySize": 1768}), Doubtful, ["less than one vCPU", "to 1769 MB"]),
        (json!({"MemorySize": 3538}), Doubtful, ["2.0 vCPUs", "to 1769 MB"]),
        (json!({"Timeout": 3}), Broken, ["is 3 s", "to 900 s"]),
        (json!({"Timeout": 60}), Doubtful, ["is 60 s", "to 900 s"]),
        (limit(10, 10), Doubtful, ["run 10 functions at once.", "Service Quotas"]),
        (limit(1000, 50), Doubtful, ["run 50 functions", "950 more are reserved"]),
    ] {
        let mock = Mock::configured(changes).await;
        assert_complains(&Lambda::stand_in(&mock.url).inspect("worker").await, verdict, &parts);
    }
}

#[tokio::test]
async fn the_account_is_checked_though_the_function_is_missing() {
    let mock = Mock::start(|path| match path.ends_with("/configuration") {
        true => refusal(404, "ResourceNotFoundException", "{}"),
        false => r#"{"AccountLimit":{"ConcurrentExecutions":1000}}"#.into_response(),
    });
    let findings = Lambda::stand_in(&mock.await.url).inspect("worker").await;
    assert_complains(&findings, Broken, &["no function \"worker\""]);
    assert_mentions(&findings[1].text, &["1000 functions"]);
}

#[tokio::test]
async fn missing_permissions_are_named() {
    let mock = Mock::start(|_| refusal(403, "AccessDeniedException", "{}")).await;
    let findings = Lambda::stand_in(&mock.url).inspect("worker").await;
    assert_complains(&findings[..1], Broken, &["lambda:GetFunctionConfiguration"]);
    assert_complains(&findings[1..], Doubtful, &["lambda:GetAccountSettings"]);
}
