//! Puts Lambda's errors into sentences that name the cause and the fix.

use std::error::Error;

use aws_sdk_lambda::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_lambda::operation::invoke::InvokeError as ApiError;
use aws_sdk_lambda::types::ThrottleReason;
use sponge_provider::InvokeError;

pub(crate) const RAISE_QUOTA: &str = "Ask for more \"Concurrent executions\" under AWS Lambda in Service Quotas";

/// How much is quoted of a function's error that is not in Lambda's format.
const MOST_QUOTED: usize = 500;

/// The request that failed.
pub(crate) struct Call<'a> {
    /// Its name in IAM, without `lambda:`.
    pub action: &'a str,
    pub function: &'a str,
    pub region: &'a str,
}

/// Why Lambda did not run a function.
pub(crate) fn of_invoke(call: &Call, error: &SdkError<ApiError>) -> InvokeError {
    let Call { function, region, .. } = call;
    let reason = match error.as_service_error() {
        Some(ApiError::TooManyRequestsException(throttle)) => throttle.reason(),
        Some(ApiError::Ec2ThrottledException(_)) => None,
        _ if status(error) == Some(429) => None,
        _ => return InvokeError::Unavailable(explain(call, error)),
    };
    let advice = match reason {
        Some(ThrottleReason::ConcurrentInvocationLimitExceeded) => {
            format!("The account's concurrency in {region} is used up. {RAISE_QUOTA}, or lower max_functions.")
        }
        Some(
            ThrottleReason::ReservedFunctionConcurrentInvocationLimitExceeded
            | ThrottleReason::ReservedFunctionInvocationRateLimitExceeded,
        ) => "The function's reserved concurrency is used up. Raise or remove it, or lower max_functions.".into(),
        _ => "Invocations come faster than it accepts them. If that lasts, lower max_functions.".into(),
    };
    let reason = reason.map(ThrottleReason::as_str).or(error.code()).unwrap_or("HTTP 429");
    InvokeError::Throttled(format!("Lambda throttled {function:?} ({reason}). {advice}"))
}

/// What a function that ran has reported in `answer`.
pub(crate) fn of_function(function: &str, answer: &[u8]) -> InvokeError {
    let report: serde_json::Value = serde_json::from_slice(answer).unwrap_or_default();
    let message = match report["errorMessage"].as_str() {
        Some(message) => message.to_owned(),
        None => String::from_utf8_lossy(answer).chars().take(MOST_QUOTED).collect(),
    };
    let kind = report["errorType"].as_str().unwrap_or_default();
    let advice = match kind {
        "Runtime.OutOfMemory" => " Give it more memory.",
        "Sandbox.Timedout" => " Raise its time-out.",
        "Runtime.InvalidEntrypoint" => " Build its image for the function's architecture.",
        "Runtime.ExitError" => " Its log in CloudWatch may say why.",
        _ => "",
    };
    let kind = if kind.is_empty() { String::new() } else { format!(" ({kind})") };
    InvokeError::Failed(format!("The function {function:?} failed{kind}: {}.{advice}", bare(&message)))
}

/// Why any request failed.
pub(crate) fn explain<E: Error + ProvideErrorMetadata + 'static>(call: &Call, error: &SdkError<E>) -> String {
    let Call { action, function, region } = call;
    let Some(status) = status(error) else { return unanswered(call, error) };
    let code = error.code().unwrap_or_default();
    let advice = match (code, status) {
        ("ResourceNotFoundException", _) => {
            format!("There is no function {function:?} in {region}. Check --lambda-function and the region.")
        }
        ("UnrecognizedClientException" | "InvalidSignatureException" | "ExpiredTokenException", _) => {
            "AWS does not accept the credentials. Renew them, and check this machine's clock.".into()
        }
        ("AccessDeniedException", _) | ("", 403) => {
            format!("Access is denied. Allow lambda:{action} to the role or user that runs the service.")
        }
        ("ResourceNotReadyException" | "ResourceConflictException" | "ENINotReadyException", _) => {
            format!("The function {function:?} is not active: it is new, or has long been idle. Wait a few minutes.")
        }
        _ if code.starts_with("CodeArtifactUser") => {
            format!("Lambda cannot load the image of {function:?}. Check that it is in ECR, and wait a few minutes.")
        }
        ("SubnetIPAddressLimitReachedException", _) => {
            format!("The subnets of {function:?} have no free address. Give it larger ones.")
        }
        ("ENILimitReachedException", _) => {
            "The VPC has no room for a network interface. Delete unused ones, or raise that quota.".into()
        }
        ("InvalidSubnetIDException" | "InvalidSecurityGroupIDException", _) => {
            format!("A subnet or security group of {function:?} is gone. Correct its VPC configuration.")
        }
        ("EC2AccessDeniedException" | "EC2UnexpectedException", _) => format!(
            "Lambda cannot attach {function:?} to its VPC. Allow its role what AWSLambdaVPCAccessExecutionRole allows."
        ),
        _ if code.starts_with("KMS") => {
            format!("Lambda cannot decrypt the variables of {function:?}. Check its KMS key and its role.")
        }
        (_, 500..) => format!("Lambda failed to serve {action}. Such faults usually pass."),
        ("", _) => format!("The endpoint does not serve {action}. Check that it is Lambda's."),
        _ => format!("Lambda refused {action} for {function:?}."),
    };
    let code = if code.is_empty() { format!("HTTP {status}") } else { code.into() };
    match error.message() {
        Some(message) => format!("{advice} ({code}: {})", bare(message)),
        None => format!("{advice} ({code})"),
    }
}

fn unanswered<E: Error + 'static>(call: &Call, error: &SdkError<E>) -> String {
    let Call { action, region, .. } = call;
    let mut causes: Vec<_> =
        std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string).collect();
    causes.dedup();
    let causes = causes.join(": ").split_whitespace().collect::<Vec<_>>().join(" ");
    // The SDK does not export the type of a credential provider's error.
    let advice = if causes.contains("credential") {
        "No AWS credentials were found. Give the VM an instance role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and \
         AWS_SECRET_ACCESS_KEY."
            .into()
    } else if matches!(error, SdkError::ConstructionFailure(_)) {
        format!("The request for {action} is not valid. Check --lambda-function.")
    } else {
        format!(
            "Lambda in {region} did not answer {action}. Check the endpoint, and that this machine has a route to it."
        )
    };
    format!("{advice} ({causes})")
}

/// The status of a complete answer.
fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.as_service_error().and(error.raw_response()).map(|response| response.status().as_u16())
}

/// A message without its full stop.
pub(crate) fn bare(message: &str) -> &str {
    message.trim().trim_end_matches('.')
}
