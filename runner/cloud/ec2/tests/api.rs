//! The client against a server that answers as it is told to.
#![allow(clippy::unwrap_used)]

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::StatusCode;
use sponge_ec2::{Ec2, Pattern};
use sponge_provider::{Boot, Machine, Machines, Verdict};

type Requests = Arc<Mutex<Vec<HashMap<String, String>>>>;

async fn serve(answers: Vec<(u16, String)>) -> (Ec2, Requests) {
    serve_in(&[], answers).await
}

async fn serve_in(subnets: &[&str], answers: Vec<(u16, String)>) -> (Ec2, Requests) {
    let (answers, requests) = (Arc::new(Mutex::new(VecDeque::from(answers))), Requests::default());
    let seen = requests.clone();
    let answer = async move |body: String| {
        seen.lock().unwrap().push(form_urlencoded::parse(body.as_bytes()).into_owned().collect());
        let (status, body) = answers.lock().unwrap().pop_front().unwrap();
        (StatusCode::from_u16(status).unwrap(), body)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, Router::new().fallback(answer)).await });
    let pattern = Pattern {
        templates: vec!["spot".into(), "lt-0123:7".into()],
        subnets: subnets.iter().map(|&it| it.into()).collect(),
        cluster: "ours".into(),
        setup: None,
    };
    (Ec2::stand_in(&url, pattern).unwrap(), requests)
}

fn refusal(status: u16, code: &str) -> (u16, String) {
    (status, format!("<Response><Errors><Error><Code>{code}</Code><Message>No.</Message></Error></Errors></Response>"))
}

fn boot() -> Boot {
    Boot { name: "vm".into(), coordinator: "127.0.0.1:1".into(), join_token: "00".into(), slots: 4 }
}

fn field(requests: &Requests, name: &str) -> Vec<String> {
    requests.lock().unwrap().iter().map(|request| request.get(name).cloned().unwrap_or_default()).collect()
}

#[tokio::test]
async fn a_launch_is_repeated_under_its_token_and_a_shortage_tries_the_next_template() {
    let started = (200, "<RunInstancesResponse></RunInstancesResponse>".into());
    let (ec2, requests) = serve(vec![refusal(400, "VcpuLimitExceeded"), refusal(503, "Unavailable"), started]).await;
    ec2.launch(&boot()).await.unwrap();
    assert_eq!(field(&requests, "ClientToken"), ["vm-0", "vm-1", "vm-1"]);
    assert_eq!(field(&requests, "LaunchTemplate.LaunchTemplateName"), ["spot", "", ""]);
    assert_eq!(field(&requests, "LaunchTemplate.LaunchTemplateId"), ["", "lt-0123", "lt-0123"]);
    assert_eq!(field(&requests, "LaunchTemplate.Version"), ["$Latest", "7", "7"]);
    assert_eq!(field(&requests, "InstanceInitiatedShutdownBehavior"), ["terminate"; 3]);
}

#[tokio::test]
async fn every_zone_is_tried_before_the_next_template() {
    let (ec2, requests) = serve_in(&["a", "b"], vec![refusal(400, "Unsupported"); 4]).await;
    assert!(ec2.launch(&boot()).await.unwrap_err().contains("\"lt-0123\" in b"));
    assert_eq!(field(&requests, "SubnetId"), ["a", "b", "a", "b"]);
    assert_eq!(field(&requests, "LaunchTemplate.LaunchTemplateName"), ["spot", "spot", "", ""]);
}

#[tokio::test]
async fn an_inspection_makes_a_dry_run_of_each_template() {
    let none = (200, "<DescribeInstancesResponse></DescribeInstancesResponse>".into());
    let (ec2, requests) =
        serve(vec![refusal(412, "DryRunOperation"), refusal(403, "UnauthorizedOperation"), none]).await;
    let verdicts = Vec::from_iter(ec2.inspect(4).await.into_iter().map(|finding| finding.verdict));
    assert_eq!(verdicts, [Verdict::Fine, Verdict::Broken, Verdict::Fine]);
    assert_eq!(field(&requests, "DryRun"), ["true", "true", ""]);
}

#[tokio::test]
async fn any_other_refusal_ends_the_launch_with_advice() {
    let (ec2, _) = serve(vec![refusal(403, "UnauthorizedOperation")]).await;
    assert!(ec2.launch(&boot()).await.unwrap_err().contains("must allow ec2:RunInstances"));
}

#[tokio::test]
async fn a_list_has_every_page_and_no_vm_of_another_cluster() {
    let page = |id: &str, cluster: &str, rest: &str| {
        let tag = |key, value| format!("<item><key>{key}</key><value>{value}</value></item>");
        let tags = tag("sponge:cluster", cluster) + &tag("Name", id);
        let instance =
            format!("<instancesSet><item><instanceId>{id}</instanceId><tagSet>{tags}</tagSet></item></instancesSet>");
        let all = format!("<reservationSet><item>{instance}</item></reservationSet>{rest}");
        (200, format!("<DescribeInstancesResponse>{all}</DescribeInstancesResponse>"))
    };
    let pages = [page("i-1", "theirs", "<nextToken>more</nextToken>"), page("i-2", "ours", "")];
    let (ec2, requests) = serve([&pages[..], &[refusal(400, "InvalidInstanceID.NotFound")]].concat()).await;
    let ours = Machine { id: "i-2".into(), name: "i-2".into() };
    assert_eq!(ec2.list().await.unwrap(), std::slice::from_ref(&ours));
    assert_eq!(field(&requests, "NextToken"), ["", "more"]);
    assert_eq!(ec2.terminate(&ours).await, Ok(()));
}
