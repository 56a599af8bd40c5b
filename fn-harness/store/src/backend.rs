//! Opens the folder or the bucket that a location names.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;

/// The objects under a location, which is a folder or `s3://BUCKET/PREFIX`.
pub(crate) fn open(location: &str) -> Result<Arc<dyn ObjectStore>, String> {
    match location.split_once("://") {
        None => folder(location),
        Some(("s3", rest)) => {
            let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            Ok(Arc::new(PrefixStore::new(bucket("s3", name)?, prefix)))
        }
        Some((scheme, _)) => Err(format!("a store is a folder or s3://BUCKET/PREFIX, not {scheme}://")),
    }
}

/// The objects of a bucket, whose `root` is `s3://BUCKET`, `gs://BUCKET` or `az://CONTAINER`.
pub fn open_bucket(root: &str) -> Result<Arc<dyn ObjectStore>, String> {
    let (scheme, name) = root.split_once("://").unwrap_or_default();
    if !matches!(scheme, "s3" | "gs" | "az") {
        return Err(format!(
            "a path is local, s3://BUCKET/KEY, gs://BUCKET/KEY or az://CONTAINER/KEY, not {scheme}://"
        ));
    }
    bucket(scheme, name)
}

fn folder(path: &str) -> Result<Arc<dyn ObjectStore>, String> {
    let mut builder = std::fs::DirBuilder::new();
    // Job records hold pipeline options, which may be secrets.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).map_err(|error| error.to_string())?;
    let folder = LocalFileSystem::new_with_prefix(path).map_err(|error| error.to_string())?;
    Ok(Arc::new(folder.with_fsync(true).with_automatic_cleanup(true)))
}

/// Endpoints and credentials come from each cloud's usual variables.
#[cfg(feature = "s3")]
fn bucket(scheme: &str, name: &str) -> Result<Arc<dyn ObjectStore>, String> {
    use object_store::RetryConfig;
    use object_store::aws::AmazonS3Builder;
    use object_store::azure::MicrosoftAzureBuilder;
    use object_store::gcp::GoogleCloudStorageBuilder;

    fn shared(built: object_store::Result<impl ObjectStore>) -> Result<Arc<dyn ObjectStore>, String> {
        Ok(Arc::new(built.map_err(|error| error.to_string())?))
    }

    if name.is_empty() {
        return Err("it names no bucket".into());
    }
    #[allow(deprecated, reason = "the provider with post-quantum key exchange is a large C library")]
    let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
    // Longer waits are the caller's, who tells the user about them.
    let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
    match scheme {
        "gs" => shared(GoogleCloudStorageBuilder::from_env().with_bucket_name(name).with_retry(retry).build()),
        "az" => shared(MicrosoftAzureBuilder::from_env().with_container_name(name).with_retry(retry).build()),
        _ => {
            check_aws_credentials()?;
            shared(AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry).build())
        }
    }
}

#[cfg(feature = "s3")]
fn check_aws_credentials() -> Result<(), String> {
    // `object_store` would ask the instance for credentials even where AWS's own tools are told not to.
    let has = |name| std::env::var_os(name).is_some();
    let has_credentials = [
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ];
    if std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"))
        && !has_credentials.into_iter().any(has)
    {
        return Err("there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".into());
    }
    Ok(())
}

#[cfg(not(feature = "s3"))]
fn bucket(_: &str, _: &str) -> Result<Arc<dyn ObjectStore>, String> {
    Err("this program was built without the feature `s3`; `make build` includes it".into())
}
