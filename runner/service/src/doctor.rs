//! `beam-sponge doctor`.

use anyhow::{Result, ensure};
use sponge_provider::Finding;
use sponge_provider::Verdict::{self, Broken, Doubtful, Fine};
use sponge_scaling::Cloud;
use sponge_store::Store;

use crate::build_name::BUILD;
use crate::serve::ServeArgs;

#[derive(Debug, clap::Args)]
pub struct DoctorArgs {
    /// An address that functions must be able to connect to, such as that of a database
    #[arg(long, value_name = "HOST:PORT")]
    reach: Vec<String>,
    #[command(flatten)]
    serve: ServeArgs,
}

/// An address that a function is asked to connect to.
struct Destination {
    address: String,
    if_unreachable: Verdict,
    advice: &'static str,
}

/// Prints findings as they come.
#[derive(Default)]
struct Report {
    findings: usize,
    errors: usize,
}

impl Report {
    fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for Finding { verdict, text } in findings {
            let word = match verdict {
                Fine => "ok",
                Doubtful => "warning",
                Broken => "error",
            };
            self.findings += 1;
            self.errors += usize::from(verdict == Broken);
            println!("{word:<8}{}", text.replace(char::is_control, " "));
        }
    }
}

pub async fn doctor(DoctorArgs { reach, serve }: DoctorArgs) -> Result<()> {
    let mut report = Report::default();
    if let Some(location) = &serve.store {
        report.add([try_store(location).await]);
    }
    let connected = serve.cloud.connect().await?;
    ensure!(connected.is_some() || reach.is_empty(), "--reach needs --lambda-function or --local-cloud");
    report.add(serve.cluster.inspect(connected.as_ref().and_then(|it| it.stand_in_url.as_deref())).await?);
    if let Some(connected) = connected {
        let destinations = destinations(reach, connected.region.as_deref());
        for name in connected.cloud.names() {
            report.add(connected.inspect(name).await);
            report.add(try_function(&connected.cloud, name, &destinations).await);
        }
        connected.close().await;
    }
    ensure!(
        report.findings > 0,
        "name what to check, with --lambda-function, --local-cloud, --ec2-template, --store or --config"
    );
    ensure!(report.errors == 0, "the service will not work as it should until the errors above are mended");
    Ok(())
}

async fn try_store(location: &str) -> Finding {
    match async { Store::open(location)?.try_out().await }.await {
        Ok(()) => Finding::new(Fine, format!("The store at {location} writes, fences, reads, lists and removes.")),
        Err(error) => Finding::new(Broken, error.to_string()),
    }
}

/// The user's addresses and, in a `region` of AWS, one of S3 and one that stands for its other APIs.
fn destinations(required: Vec<String>, region: Option<&str>) -> Vec<Destination> {
    let advice = "Check the routes of its subnets, and the security groups at both ends.";
    let mut all =
        Vec::from_iter(required.into_iter().map(|address| Destination { address, if_unreachable: Broken, advice }));
    let Some(region) = region else { return all };
    for (api, advice) in [
        ("s3", "Code that uses S3 would hang there. Give its subnets a gateway endpoint for S3."),
        ("sts", "Code that uses the internet or AWS's APIs would hang there. Add NAT, or give it the hint keep_on_vm."),
    ] {
        all.push(Destination {
            address: format!("{api}.{region}.amazonaws.com:443"),
            if_unreachable: Doubtful,
            advice,
        });
    }
    all
}

/// Invokes the function as a job would.
async fn try_function(cloud: &Cloud, name: &str, destinations: &[Destination]) -> Vec<Finding> {
    let function = match cloud.describe(name).await {
        Ok(function) => function,
        Err(cause) => return vec![Finding::new(Broken, format!("The function {name:?} cannot be used: {cause}"))],
    };
    let (image, address) = (&function.image, cloud.gateway.address());
    let has_sdk = image.python.is_some() || image.java.is_some();
    let mut findings = vec![Finding::new(
        if has_sdk { Fine } else { Doubtful },
        format!(
            "The function {name:?} has {}, and costs ${:.3} an hour.",
            image.contents(),
            3600.0 * function.dollars_per_second
        ),
    )];
    if image.sponge != BUILD {
        let text = format!("It has Sponge {}, and this is {BUILD}. Rebuild its image.", image.sponge);
        findings.push(Finding::new(Doubtful, text));
    }
    findings.push(match cloud.try_dial(name).await {
        Ok(()) => Finding::new(Fine, format!("The function {name:?} dials {address} over TLS.")),
        Err(cause) => Finding::new(Broken, cause),
    });
    if !destinations.is_empty() {
        findings.extend(try_destinations(cloud, name, destinations).await);
    }
    findings
}

async fn try_destinations(cloud: &Cloud, name: &str, destinations: &[Destination]) -> Vec<Finding> {
    let failures = match cloud.try_reach(name, destinations.iter().map(|it| it.address.clone()).collect()).await {
        Ok(failures) => failures,
        Err(cause) => return vec![Finding::new(Broken, format!("What it can reach is unknown: {cause}"))],
    };
    let judge = |(Destination { address, if_unreachable, advice }, failure): (&Destination, _)| match failure {
        None => Finding::new(Fine, format!("It reaches {address}.")),
        Some(cause) => Finding::new(*if_unreachable, format!("It cannot reach {address}: {cause}. {advice}")),
    };
    destinations.iter().zip(failures).map(judge).collect()
}
