//! Puts EC2's errors into sentences that name the cause and the fix.

use std::error::Error;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

/// Whether nothing was started, and another type, zone or market might have room.
pub(crate) fn is_shortage(code: Option<&str>) -> bool {
    code.is_some_and(|code| is_capacity(code) || is_quota(code))
}

fn is_capacity(code: &str) -> bool {
    code.starts_with("Insufficient") || ["Unsupported", "SpotMaxPriceTooLow", "UnfulfillableCapacity"].contains(&code)
}

fn is_quota(code: &str) -> bool {
    ["InstanceLimitExceeded", "VcpuLimitExceeded", "MaxSpotInstanceCountExceeded"].contains(&code)
}

pub(crate) fn explain<E: Error + ProvideErrorMetadata + 'static>(action: &str, error: &SdkError<E>) -> String {
    let Some(code) = error.code() else {
        return format!("EC2 gave no answer to {action}: {}.", sponge_aws::root_cause(error));
    };
    let advice = match code {
        _ if is_capacity(code) => " Name another instance type with --ec2-template, or zone with --ec2-subnet.".into(),
        _ if is_quota(code) => " Ask for more vCPUs under Amazon EC2 in Service Quotas, or lower max_vms.".into(),
        _ if code.starts_with("InvalidLaunchTemplate") => " Check --ec2-template and the region.".into(),
        "UnauthorizedOperation" => format!(" The service's role must allow ec2:{action}, as deploy/stack.yaml does."),
        "AuthFailure" | "RequestExpired" => " Check the service's AWS credentials and its clock.".into(),
        _ => String::new(),
    };
    format!("EC2 refused {action} ({code}): {}.{advice}", error.message().unwrap_or_default().trim_end_matches('.'))
}
