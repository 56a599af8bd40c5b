//! Checks that VMs could be started, by dry runs and by the account's quota.

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::types::MarketType;
use sponge_provider::Verdict::{Broken, Doubtful, Fine};
use sponge_provider::{Boot, Finding};

use crate::{Ec2, Placement, errors};

/// A quota on the vCPUs of the standard families: A, C, D, H, I, M, R, T and Z.
struct Quota {
    code: &'static str,
    market: &'static str,
}

const ON_DEMAND: Quota = Quota { code: "L-1216C47A", market: "On-Demand" };
const SPOT: Quota = Quota { code: "L-34B43A08", market: "Spot" };
/// The default of `max_vms`.
const AMPLE_VMS: usize = 10;

pub(crate) async fn findings(ec2: &Ec2, cores: usize) -> Vec<Finding> {
    let (placements, mut findings) = (ec2.pattern.placements(), Vec::new());
    for placement in &placements {
        findings.push(dry_run(ec2, placement).await);
    }
    findings.push(match ec2.describe().await {
        Ok(machines) => Finding::new(Fine, format!("EC2 lists {} workers of this service.", machines.len())),
        Err(cause) => Finding::new(Broken, cause),
    });
    if let Some((quotas, first)) = ec2.quotas.as_ref().zip(placements.first()) {
        let unknown = |cause| Finding::new(Doubtful, format!("The account's quota of vCPUs is unknown. {cause}"));
        findings.push(quota(ec2, quotas, first, cores).await.unwrap_or_else(unknown));
    }
    findings
}

async fn dry_run(ec2: &Ec2, placement: &Placement<'_>) -> Finding {
    let boot = Boot { name: "dry-run".into(), ..Boot::default() };
    match ec2.request(&boot, placement).client_token(&boot.name).dry_run(true).send().await {
        Err(error) if error.code() == Some("DryRunOperation") => {
            Finding::new(Fine, format!("EC2 would start a worker from {placement}."))
        }
        Err(error) => Finding::new(Broken, format!("With {placement}: {}", errors::explain("RunInstances", &error))),
        Ok(_) => Finding::new(Broken, "EC2 has started a VM in a dry run. The service ends it when it next starts."),
    }
}

async fn quota(
    ec2: &Ec2,
    quotas: &aws_sdk_servicequotas::Client,
    placement: &Placement<'_>,
    cores: usize,
) -> Result<Finding, String> {
    let versions = ec2
        .client
        .describe_launch_template_versions()
        .set_launch_template_id(placement.template_id())
        .set_launch_template_name(placement.template_name())
        .versions(placement.version);
    let versions = versions.send().await.map_err(|error| errors::explain("DescribeLaunchTemplateVersions", &error))?;
    let market = || versions.launch_template_versions().first()?.launch_template_data()?.instance_market_options();
    let is_spot = market().and_then(|options| options.market_type()) == Some(&MarketType::Spot);
    let Quota { code, market } = if is_spot { SPOT } else { ON_DEMAND };

    let answer = quotas.get_service_quota().service_code("ec2").quota_code(code).send().await.map_err(|error| {
        let cause = error.message().map_or_else(|| sponge_aws::root_cause(&error), Into::into);
        format!("servicequotas:GetServiceQuota failed: {}.", cause.trim_end_matches('.'))
    })?;
    let vcpus = answer.quota().and_then(|quota| quota.value()).ok_or("Service Quotas names no value.")? as usize;
    let room = vcpus / cores;
    let allows = format!("The account may run {vcpus} {market} vCPUs: {room} workers, less the VMs that it has.");
    let fix = format!("Ask for more of {code} under Amazon EC2 in Service Quotas");
    Ok(match room {
        0 => Finding::new(Broken, format!("{allows} {fix}.")),
        1..AMPLE_VMS => Finding::new(Doubtful, format!("{allows} {fix}, or set max_vms to fit.")),
        _ => Finding::new(Fine, allows),
    })
}
