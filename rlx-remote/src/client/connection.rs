//! Requests to one worker, and what each way to fail means for the call.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, ConnectError, Status};
use tonic_prost::ProstCodec;
use tower::util::MapRequest;

use crate::Token;
use crate::error::root_cause;
use crate::protocol::SERVICE;
use crate::protocol::splice::Splice;

/// How a problem starts if the worker had accepted the connection.
const BROKEN: &str = "the connection has broken";

/// It connects when it is first used, and again after the worker has closed it.
#[derive(Clone)]
pub(super) struct Connection {
    pub channel: Channel,
    pub token: Option<Token>,
}

/// Why a request has not succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Setback {
    /// The graph or its inputs are wrong, so no other worker is asked.
    Invalid(String),
    /// The worker's deadline has passed. The work may be endless, so no other is asked.
    Late(String),
    /// The worker does not have the graph, or no longer.
    NotLoaded,
    /// Its queue is full.
    Busy,
    /// It is well, but cannot take this graph.
    Unfit(String),
    /// It is down, or of no use to this client.
    Failed(String),
}

impl Connection {
    /// The response to a method, with its metadata. It may have at most `limit` bytes.
    pub async fn ask<Out: Message + Default + 'static>(
        &self,
        method: &str,
        message: impl Message + 'static,
        limit: usize,
    ) -> Result<(Out, HeaderMap), Setback> {
        self.ask_with(method, message, Splice::default(), limit).await
    }

    /// As [`ask`](Connection::ask), for a message whose raw contents have been taken out.
    pub async fn ask_with<Out: Message + Default + 'static>(
        &self,
        method: &str,
        message: impl Message + 'static,
        splice: Splice,
        limit: usize,
    ) -> Result<(Out, HeaderMap), Setback> {
        let whole =
            move |request: http::Request<Body>| request.map(|body| splice.clone().onto(body));
        let mut grpc = tonic::client::Grpc::new(MapRequest::new(self.channel.clone(), whole));
        grpc.ready().await.map_err(|error| Setback::Failed(root_cause(&error)))?;
        let token = self.token.iter().map(|token| (AUTHORIZATION, token.header().clone()));
        let mut request = tonic::Request::new(message);
        *request.metadata_mut() = MetadataMap::from_headers(token.collect());
        let path = PathAndQuery::try_from(format!("/{SERVICE}/{method}"));
        let path = path.expect("the name of a method is a word");
        let mut grpc = grpc.max_decoding_message_size(limit);
        let (metadata, message, _) =
            grpc.unary(request, path, ProstCodec::default()).await?.into_parts();
        Ok((message, metadata.into_headers()))
    }
}

impl From<Status> for Setback {
    fn from(status: Status) -> Setback {
        if let Some(cause) = std::error::Error::source(&status) {
            let mut causes = std::iter::successors(Some(cause), |cause| cause.source());
            return Setback::Failed(match causes.any(|cause| cause.is::<ConnectError>()) {
                true => root_cause(cause),
                false => format!("{BROKEN}: {}", root_cause(cause)),
            });
        }
        let message = status.message().to_owned();
        match status.code() {
            Code::InvalidArgument | Code::Aborted => Setback::Invalid(message),
            Code::DeadlineExceeded => Setback::Late(message),
            Code::NotFound => Setback::NotLoaded,
            Code::ResourceExhausted => Setback::Busy,
            Code::FailedPrecondition | Code::OutOfRange => Setback::Unfit(message),
            code if message.is_empty() => Setback::Failed(code.description().into()),
            _ => Setback::Failed(message),
        }
    }
}

impl Setback {
    pub fn problem(&self) -> &str {
        match self {
            Setback::NotLoaded => "it keeps dropping the graph from its cache",
            Setback::Busy => "its queue is full",
            Setback::Invalid(problem)
            | Setback::Late(problem)
            | Setback::Unfit(problem)
            | Setback::Failed(problem) => problem,
        }
    }
}

/// Why a probe has failed, with the likely mistake in the setup of TLS, which rustls does not name.
pub(super) fn with_tls_hint(problem: &str, has_tls: bool) -> String {
    let hint = if !has_tls && problem.starts_with(BROKEN) {
        "if it uses TLS, name its certificate in RLX_WORKER_CA"
    } else if problem.contains("InvalidContentType") {
        "it does not seem to use TLS"
    } else if problem.contains("CaUsedAsEndEntity") {
        "make its certificate with basicConstraints=CA:FALSE"
    } else {
        return problem.into();
    };
    format!("{problem} ({hint})")
}
