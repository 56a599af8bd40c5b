//! Invocations, and what their failures are called.

mod mock;

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use mock::{Mock, assert_mentions, refusal};
use sponge_lambda::Lambda;
use sponge_provider::{InvokeError, Provider};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Barrier;

/// The error of an invocation, which must have made exactly one request.
async fn error(answer: impl Fn() -> Response + Clone + Send + Sync + 'static) -> InvokeError {
    let mock = Mock::start(move |_| answer()).await;
    let error = Lambda::stand_in(&mock.url).invoke("worker", b"{}".into()).await.expect_err("it fails");
    assert_eq!(mock.take_requests().len(), 1, "{error}");
    error
}

#[tokio::test]
async fn an_invocation_is_one_signed_synchronous_request() {
    let mock = Mock::start(|_| "[2]".into_response()).await;
    assert_eq!(Lambda::stand_in(&mock.url).invoke("worker", b"[1]".into()).await, Ok(b"[2]".into()));
    let [(head, body)] = &mock.take_requests()[..] else { panic!("not one request") };
    assert_eq!((head.method.as_str(), head.uri.path()), ("POST", "/2015-03-31/functions/worker/invocations"));
    assert_eq!(head.headers["x-amz-invocation-type"], "RequestResponse");
    assert_mentions(head.headers["authorization"].to_str().unwrap(), &["Credential=stand-in/", "/us-east-1/lambda/"]);
    assert_eq!(body, "[1]");
}

#[tokio::test]
async fn hundreds_of_invocations_are_open_at_once() {
    const COUNT: usize = 300;
    let all_open = Arc::new(Barrier::new(COUNT));
    let echo = async move |body: Bytes| {
        all_open.wait().await;
        body
    };
    let lambda = Lambda::stand_in(&mock::serve(Router::new().fallback(echo)).await);
    let payloads: Vec<Vec<u8>> = (0..COUNT).map(|number| number.to_string().into()).collect();
    let answers = join_all(payloads.iter().map(|payload| lambda.invoke("worker", payload.clone()))).await;
    assert_eq!(answers.into_iter().collect::<Result<Vec<_>, _>>(), Ok(payloads));
}

#[tokio::test]
async fn throttles_name_their_reason() {
    for (reason, advice) in [
        ("ConcurrentInvocationLimitExceeded", "Service Quotas"),
        ("ReservedFunctionConcurrentInvocationLimitExceeded", "reserved concurrency"),
        ("CallerRateLimitExceeded", "faster than"),
    ] {
        let error = error(move || refusal(429, "TooManyRequestsException", &format!(r#"{{"Reason":"{reason}"}}"#)));
        let InvokeError::Throttled(text) = error.await else { panic!("{reason} is no throttle") };
        assert_mentions(&text, &[reason, advice]);
    }
    for (status, code) in [(429, ""), (502, "EC2ThrottledException")] {
        assert!(matches!(error(move || refusal(status, code, "{}")).await, InvokeError::Throttled(_)), "{status}");
    }
}

#[tokio::test]
async fn refusals_name_their_fix() {
    for (status, code, advice) in [
        (404, "ResourceNotFoundException", "no function \"worker\" in us-east-1"),
        (403, "AccessDeniedException", "Allow lambda:InvokeFunction"),
        (403, "UnrecognizedClientException", "Renew them"),
        (409, "ResourceConflictException", "is not active"),
        (502, "ResourceNotReadyException", "is not active"),
        (409, "CodeArtifactUserPendingException", "ECR"),
        (502, "SubnetIPAddressLimitReachedException", "no free address"),
        (502, "ENILimitReachedException", "network interface"),
        (502, "InvalidSecurityGroupIDException", "VPC configuration"),
        (502, "EC2AccessDeniedException", "AWSLambdaVPCAccessExecutionRole"),
        (502, "KMSDisabledException", "KMS key"),
        (500, "ServiceException", "usually pass"),
        (413, "RequestTooLargeException", "refused InvokeFunction"),
    ] {
        let error = error(move || refusal(status, code, r#"{"message":"The detail."}"#)).await;
        let InvokeError::Unavailable(text) = error else { panic!("{code}: {error:?}") };
        assert_mentions(&text, &[code, advice, "The detail"]);
    }
}

#[tokio::test]
async fn another_kind_of_server_is_noticed() {
    let error = error(|| refusal(404, "", "<html>")).await;
    assert_mentions(&error.to_string(), &["does not serve InvokeFunction", "HTTP 404"]);
}

#[tokio::test]
async fn a_function_s_error_is_quoted() {
    for (body, expected) in [
        (r#"{"errorMessage":"No such order."}"#, "failed: No such order."),
        (r#"{"errorType":"Runtime.OutOfMemory","errorMessage":"killed"}"#, "OutOfMemory): killed. Give it more memory"),
        ("plain text", "failed: plain text."),
    ] {
        let error = error(move || ([("x-amz-function-error", "Unhandled")], body).into_response()).await;
        let InvokeError::Failed(text) = error else { panic!("{error:?}") };
        assert_mentions(&text, &[expected]);
    }
}

#[tokio::test]
async fn an_endpoint_that_is_down_is_unavailable() {
    // Whatever is bound but does not listen refuses connections.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let lambda = Lambda::stand_in(&format!("http://{}", closed.local_addr().unwrap()));
    let Err(InvokeError::Unavailable(text)) = lambda.invoke("worker", b"{}".into()).await else { panic!() };
    assert_mentions(&text, &["did not answer InvokeFunction", "refused"]);
}

#[tokio::test]
async fn a_lost_connection_is_not_tried_again() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let lambda = Lambda::stand_in(&format!("http://{}", listener.local_addr().unwrap()));
    let hang_up = async {
        listener.accept().await.unwrap().0.read_u8().await.unwrap();
        listener.accept().await
    };
    tokio::select! {
        answer = lambda.invoke("worker", b"{}".into()) => assert!(matches!(answer, Err(InvokeError::Unavailable(_)))),
        _ = hang_up => panic!("it connected again"),
    }
}
