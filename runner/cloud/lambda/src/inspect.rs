//! Checks a function's configuration and its account.

use std::time::Duration;

use aws_sdk_lambda::Config;
use aws_sdk_lambda::operation::get_function_configuration::GetFunctionConfigurationOutput as Function;
use aws_sdk_lambda::types::{AccountLimit, LastUpdateStatus, State};
use sponge_aws::Transport;
use sponge_provider::Finding;
use sponge_provider::Verdict::{Broken, Doubtful, Fine};

use crate::errors::{RAISE_QUOTA, bare, explain};
use crate::{Lambda, timeouts};

const PATIENCE: Duration = Duration::from_secs(20);

/// The memory that buys one vCPU.
const VCPU_MB: i32 = 1_769;

/// An SDK cannot start in less.
const LEAST_SECONDS: i32 = 10;
const AMPLE_SECONDS: i32 = 300;
const AMPLE_STORAGE_MB: i32 = 1_024;

/// The default of `max_functions`.
const AMPLE_CONCURRENCY: i32 = 100;

impl Lambda {
    /// What Lambda's API says about `function` and the account. The function is not invoked.
    pub async fn inspect(&self, function: &str) -> Vec<Finding> {
        let brief = || Config::builder().timeout_config(timeouts(PATIENCE));
        let configuration = self.client.get_function_configuration().function_name(function).customize();
        let account = self.client.get_account_settings().customize();
        let (configuration, account) = futures_util::future::join(
            configuration.config_override(brief()).send(),
            account.config_override(brief()).send(),
        )
        .await;

        let mut findings = Vec::new();
        match configuration {
            Ok(found) => {
                findings.push(state(function, &found));
                findings.extend(last_update(&found));
                findings.extend(found.memory_size.map(memory));
                findings.extend(found.timeout.map(time_limit));
                // The stand-in's functions use this machine's disk and network.
                if self.transport == Transport::Aws {
                    findings.extend(found.ephemeral_storage().map(|tmp| storage(tmp.size)));
                    findings.push(network(&found));
                }
            }
            Err(error) => {
                findings.push(Finding::new(Broken, explain(&self.call("GetFunctionConfiguration", function), &error)));
            }
        }
        match account {
            Ok(settings) => findings.extend(settings.account_limit().map(concurrency)),
            Err(error) => {
                let why = explain(&self.call("GetAccountSettings", function), &error);
                findings.push(Finding::new(Doubtful, format!("The account's concurrency is unknown. {why}")));
            }
        }
        findings
    }
}

fn aside(reason: Option<&str>) -> String {
    reason.map(|reason| format!(" ({})", bare(reason))).unwrap_or_default()
}

fn state(name: &str, function: &Function) -> Finding {
    let (state, fix) = match function.state() {
        None | Some(State::Active) => {
            return Finding::new(Fine, format!("The function {name:?} exists and is active."));
        }
        Some(state @ State::Pending) => (state, "Wait a few minutes."),
        Some(state @ State::Inactive) => (state, "An invocation wakes it, which takes a few minutes."),
        Some(state) => (state, "Remove the cause, and deploy it again."),
    };
    Finding::new(
        Broken,
        format!("The function {name:?} is {state}, not Active{}. {fix}", aside(function.state_reason())),
    )
}

fn last_update(function: &Function) -> Option<Finding> {
    let reason = aside(function.last_update_status_reason());
    Some(match function.last_update_status()? {
        LastUpdateStatus::Successful => Finding::new(Fine, "Its last update has taken effect."),
        LastUpdateStatus::InProgress => {
            Finding::new(Doubtful, "An update is in progress, so the older code still runs. Wait for it to end.")
        }
        _ => {
            Finding::new(Doubtful, format!("Its last update failed{reason}, so the older code runs. Deploy it again."))
        }
    })
}

fn memory(megabytes: i32) -> Finding {
    let vcpus = f64::from(megabytes) / f64::from(VCPU_MB);
    let has = format!("It has {megabytes} MB of memory");
    if megabytes < VCPU_MB {
        Finding::new(Doubtful, format!("{has}, which buys less than one vCPU. Set its memory to {VCPU_MB} MB."))
    } else if vcpus > 1.5 {
        let fix = format!("Set its memory to {VCPU_MB} MB unless the job needs more.");
        Finding::new(
            Doubtful,
            format!("{has}, and pays for {vcpus:.1} vCPUs, of which a Python worker uses one. {fix}"),
        )
    } else {
        Finding::new(Fine, format!("{has}, which buys a whole vCPU."))
    }
}

fn time_limit(seconds: i32) -> Finding {
    let (verdict, effect) = match seconds {
        ..LEAST_SECONDS => (Broken, ", too short to start an SDK. Set it to 900 s"),
        LEAST_SECONDS..AMPLE_SECONDS => (Doubtful, ", so a burst must often replace its functions. Set it to 900 s"),
        _ => (Fine, ""),
    };
    Finding::new(verdict, format!("Its time-out is {seconds} s{effect}."))
}

fn storage(megabytes: i32) -> Finding {
    let has = format!("It has {megabytes} MB in /tmp");
    if megabytes < AMPLE_STORAGE_MB {
        let fix = format!("Set its ephemeral storage to {AMPLE_STORAGE_MB} MB or more.");
        Finding::new(Doubtful, format!("{has}, which must hold a job's staged files and installed packages. {fix}"))
    } else {
        Finding::new(Fine, format!("{has}."))
    }
}

fn network(function: &Function) -> Finding {
    match function.vpc_config().map(|vpc| vpc.subnet_ids()) {
        None | Some([]) => Finding::new(
            Doubtful,
            "It is in no VPC, so it can reach the service only at a public address. Attach it to the VM's subnets.",
        ),
        Some(subnets) => Finding::new(Fine, format!("It is in a VPC, in {}.", subnets.join(", "))),
    }
}

fn concurrency(limit: &AccountLimit) -> Finding {
    let total = limit.concurrent_executions;
    let free = limit.unreserved_concurrent_executions.unwrap_or(total);
    let reserved = if free < total { format!(", and {} more are reserved", total - free) } else { String::new() };
    let allows = format!("The account may run {free} functions at once{reserved}.");
    if free < AMPLE_CONCURRENCY {
        Finding::new(
            Doubtful,
            format!("{allows} New accounts often get 10. {RAISE_QUOTA}, or set max_functions to fit."),
        )
    } else {
        Finding::new(Fine, allows)
    }
}
