//! The part of EC2's API that Sponge calls.

mod vms;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;

use self::vms::Vm;
pub(crate) use self::vms::{VmFault, Vms};
use self::worker::Worker;
use crate::pool::Pool;

/// EC2 may give fewer than were asked for. The stand-in does, so that a client that does not page is found out.
const PAGE: usize = 5;

/// A status, a code and a message.
struct Refusal(StatusCode, &'static str, String);

fn invalid(code: &'static str, message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, code, message.into())
}

/// The fields of a request.
#[derive(Clone, PartialEq)]
struct Form(BTreeMap<String, String>);

impl Form {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn need(&self, name: &str) -> Result<&str, Refusal> {
        self.get(name)
            .ok_or_else(|| invalid("MissingParameter", format!("The request must contain the parameter {name}")))
    }

    /// The values of `prefix.1suffix`, `prefix.2suffix` and so on.
    fn list(&self, prefix: &str, suffix: &str) -> Vec<&str> {
        (1..).map_while(|index| self.get(&format!("{prefix}.{index}{suffix}"))).collect()
    }
}

/// The stand-in's VMs, and the pool whose settings, faults and processes they share.
pub(crate) struct Ec2 {
    pool: Arc<Pool>,
    pub vms: Vms,
}

impl Ec2 {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self { pool, vms: Vms::default() }
    }
}

pub(crate) fn routes(ec2: Arc<Ec2>) -> Router<Arc<Pool>> {
    Router::new().route("/", post(query)).with_state(ec2)
}

async fn query(State(ec2): State<Arc<Ec2>>, body: Bytes) -> Response {
    let form = Form(form_urlencoded::parse(&body).into_owned().collect());
    let action = form.get("Action").unwrap_or_default();
    let answer = match action {
        _ if ec2.pool.faults.lock().unavailable => {
            Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "Unavailable", "The server is overloaded".into()))
        }
        "RunInstances" if form.get("DryRun") == Some("true") => {
            let message = "Request would have succeeded, but DryRun flag is set";
            Err(Refusal(StatusCode::PRECONDITION_FAILED, "DryRunOperation", message.into()))
        }
        "RunInstances" => run(&ec2, &form),
        "DescribeInstances" => describe(&ec2.vms, &form),
        "TerminateInstances" => terminate(&ec2.vms, &form),
        _ => Err(invalid("InvalidAction", format!("The action {action} is not valid for this web service"))),
    };
    let (status, xml) = match answer {
        Ok(xml) => (StatusCode::OK, element(&format!("{action}Response"), &xml)),
        Err(Refusal(status, code, message)) => {
            let error = element("Error", &(text("Code", code) + &text("Message", &message)));
            (status, element("Response", &element("Errors", &error)))
        }
    };
    (status, [(header::CONTENT_TYPE, "text/xml")], xml).into_response()
}

fn run(ec2: &Arc<Ec2>, form: &Form) -> Result<String, Refusal> {
    if [form.need("MinCount")?, form.need("MaxCount")?] != ["1"; 2] {
        return Err(invalid("InvalidParameterValue", "The stand-in starts one instance at a time"));
    }
    let worker = Worker::of(form.need("UserData")?).map_err(|cause| invalid("InvalidParameterValue", cause))?;
    let (token, mut vms) = (form.need("ClientToken")?, ec2.vms.0.lock());
    match vms.iter().find(|vm| vm.request.get("ClientToken") == Some(token)) {
        Some(vm) if vm.request == *form => Ok(reservation(vm)),
        Some(_) => Err(invalid("IdempotentParameterMismatch", "The token was used with other parameters")),
        None if ec2.pool.faults.lock().no_capacity => {
            let message = "We currently do not have sufficient capacity in the Availability Zone you requested";
            Err(Refusal(StatusCode::INTERNAL_SERVER_ERROR, "InsufficientInstanceCapacity", message.into()))
        }
        None => {
            let vm = Vm::launch(ec2, vms.len(), form.clone(), worker);
            Ok(reservation(vms.push_mut(vm)))
        }
    }
}

fn describe(vms: &Vms, form: &Form) -> Result<String, Refusal> {
    let passes = |vm: &Vm| {
        form.list("Filter", ".Name").into_iter().zip(1..).all(|(name, index)| {
            let tag = || vm.tags().find(|(key, _)| Some(*key) == name.strip_prefix("tag:")).map(|(_, value)| value);
            let value = if name == "instance-state-name" { Some(vm.state()) } else { tag() };
            value.is_some_and(|value| form.list(&format!("Filter.{index}.Value"), "").contains(&value))
        })
    };
    let from = form.get("NextToken").map_or(Ok(0), str::parse);
    let from = from.map_err(|_| invalid("InvalidPaginationToken", "The pagination token is not valid"))?;
    let vms = vms.0.lock();
    let mut found = vms.iter().enumerate().skip(from).filter(|(_, vm)| passes(vm));
    let page: String = found.by_ref().take(PAGE).map(|(_, vm)| element("item", &reservation(vm))).collect();
    Ok(element("reservationSet", &page)
        + &found.next().map_or(String::new(), |(at, _)| text("nextToken", &at.to_string())))
}

fn terminate(vms: &Vms, form: &Form) -> Result<String, Refusal> {
    let vms = vms.0.lock();
    let find = |id| {
        let missing = || invalid("InvalidInstanceID.NotFound", format!("The instance ID '{id}' does not exist"));
        vms.iter().find(|vm| vm.id == id).ok_or_else(missing)
    };
    let found: Vec<_> = form.list("InstanceId", "").into_iter().map(find).collect::<Result<_, _>>()?;
    found.iter().for_each(|vm| vm.inject(VmFault::Kill));
    Ok(element(
        "instancesSet",
        &found.iter().map(|vm| element("item", &text("instanceId", &vm.id))).collect::<String>(),
    ))
}

fn reservation(vm: &Vm) -> String {
    let tags: String =
        vm.tags().map(|(key, value)| element("item", &(text("key", key) + &text("value", value)))).collect();
    let fields =
        text("instanceId", &vm.id) + &element("instanceState", &text("name", vm.state())) + &element("tagSet", &tags);
    element("instancesSet", &element("item", &fields))
}

fn element(name: &str, xml: &str) -> String {
    format!("<{name}>{xml}</{name}>")
}

fn text(name: &str, text: &str) -> String {
    element(name, &text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}
