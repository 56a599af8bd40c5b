//! `beam-sponge doctor`.

use anyhow::{Context, Result, ensure};
use sponge_provider::{Finding, Verdict};
use sponge_scaling::Cloud;

use crate::cloud::CloudArgs;

pub async fn doctor(args: CloudArgs) -> Result<()> {
    let connected = args.connect().await?.context("name what to check, with --lambda-function or --local-cloud")?;
    let mut errors = 0;
    for name in connected.cloud.names() {
        for Finding { verdict, text } in [connected.inspect(name).await, try_out(&connected.cloud, name).await].concat()
        {
            let word = match verdict {
                Verdict::Fine => "ok",
                Verdict::Doubtful => "warning",
                Verdict::Broken => "error",
            };
            errors += usize::from(verdict == Verdict::Broken);
            println!("{word:<8}{}", text.replace(char::is_control, " "));
        }
    }
    connected.close().await;
    ensure!(errors == 0, "offload will not work until the errors above are mended");
    Ok(())
}

/// Invokes the function as a job would.
async fn try_out(cloud: &Cloud, name: &str) -> Vec<Finding> {
    let finding = |verdict, text| Finding { verdict, text };
    let function = match cloud.describe(name).await {
        Ok(function) => function,
        Err(cause) => return vec![finding(Verdict::Broken, format!("The function {name:?} cannot be used: {cause}"))],
    };
    let (image, address) = (&function.image, cloud.gateway.address());
    let has_sdk = image.python.is_some() || image.java.is_some();
    let mut findings = vec![finding(
        if has_sdk { Verdict::Fine } else { Verdict::Doubtful },
        format!(
            "The function {name:?} has {}, and costs ${:.3} an hour.",
            image.contents(),
            3600.0 * function.dollars_per_second
        ),
    )];
    if image.sponge != env!("CARGO_PKG_VERSION") {
        let text =
            format!("It has Sponge {}, and this is {}. Rebuild its image.", image.sponge, env!("CARGO_PKG_VERSION"));
        findings.push(finding(Verdict::Doubtful, text));
    }
    findings.push(match cloud.try_dial(name).await {
        Ok(()) => finding(Verdict::Fine, format!("The function {name:?} dials {address} over TLS.")),
        Err(cause) => finding(Verdict::Broken, cause),
    });
    findings
}
