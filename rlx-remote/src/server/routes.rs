//! Takes an HTTP request through the token, the queue and the deadline to its method.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use prost::Message;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use tonic::{Code, Status};

use super::Worker;
use super::admission::Ticket;
use super::codec::Checked;
use super::metrics::{self, Levels};
use crate::protocol::messages::{
    Answer, Empty, FILES, ModelRequest, RAW_INPUTS, RAW_OUTPUTS, RepositoryRequest,
};
use crate::protocol::splice::Splice;
use crate::protocol::{PREFIX_BYTES, SERVICE, SMALL_MESSAGE_BYTES, standing};

pub(super) type Request = http::Request<Body>;
pub(super) type Response = http::Response<Body>;

const METHODS: [&str; 9] = [
    "ModelInfer",
    "ServerLive",
    "ServerReady",
    "ServerMetadata",
    "ModelReady",
    "ModelMetadata",
    "RepositoryIndex",
    "RepositoryModelLoad",
    "RepositoryModelUnload",
];

/// Counts and logs a request when it ends, which may be by being dropped.
struct Record<'a> {
    worker: &'a Worker,
    method: &'static str,
    peer: Option<SocketAddr>,
    start: Instant,
    status: Status,
}

impl Worker {
    /// Any request but one to the health service.
    pub(super) async fn respond(self: Arc<Self>, request: Request) -> Response {
        let offered = request.headers().get(AUTHORIZATION);
        let is_let_in =
            self.token.as_ref().is_none_or(|token| offered.is_some_and(|it| token.admits(it)));
        let path = request.uri().path();
        if path == "/metrics" {
            return self.metrics_page(is_let_in);
        }
        let named = path.rsplit_once('/').filter(|parts| parts.0.get(1..) == Some(SERVICE));
        let method = METHODS.into_iter().find(|&known| Some(known) == named.map(|parts| parts.1));
        let mut record = Record {
            worker: &self,
            method: method.unwrap_or("unknown"),
            peer: peer(&request),
            start: Instant::now(),
            status: Status::cancelled(""),
        };
        let deadline = self.limits.deadline;
        let outcome = match (is_let_in, is_grpc(&request)) {
            (false, _) => Err(Status::unauthenticated("the token is missing or wrong")),
            (_, false) => {
                record.status = Status::unimplemented("the request is not gRPC");
                return plain(StatusCode::UNSUPPORTED_MEDIA_TYPE, "this is a gRPC server\n".into());
            }
            _ => tokio::time::timeout(deadline, self.dispatch(record.method, request))
                .await
                .unwrap_or_else(|_| {
                    Err(Status::deadline_exceeded(format!(
                        "it has not finished within the worker's deadline of {deadline:?}\n  \
                         help: raise the worker's --deadline"
                    )))
                }),
        };
        let mut response = outcome.unwrap_or_else(Status::into_http);
        record.status = response.extensions().get().cloned().unwrap_or_else(|| Status::ok(""));
        if is_let_in {
            let free = self.free_memory.load(Ordering::Relaxed);
            standing::tell_free_memory(response.headers_mut(), free);
        }
        response
    }

    async fn dispatch(
        self: &Arc<Self>,
        method: &str,
        request: Request,
    ) -> Result<Response, Status> {
        Ok(match method {
            "ModelInfer" => {
                let infer = async |worker: Arc<Worker>, request, ticket| {
                    let mut outputs = worker.infer(request, ticket).await?;
                    let splice = Splice::take(&mut outputs.raw_outputs, RAW_OUTPUTS);
                    let mut response = tonic::Response::new(outputs);
                    response.extensions_mut().insert(splice);
                    Ok(response)
                };
                self.queued(request, RAW_INPUTS, infer).await?
            }
            "RepositoryModelLoad" => {
                let load = async |worker: Arc<Worker>, request, ticket| {
                    worker.load(request, ticket).await.map(|()| Empty {}.into())
                };
                self.queued(request, FILES, load).await?
            }
            "ServerLive" => {
                small(skipped(request).await?, |Empty {}| Ok(Answer { yes: true })).await
            }
            "ServerReady" => {
                let yes = self.is_ready.load(Ordering::Relaxed);
                let mut response = small(request, |Empty {}| Ok(Answer { yes })).await;
                let largest = self.limits.largest_message;
                standing::describe(response.headers_mut(), &self.description, largest);
                response
            }
            "ServerMetadata" => small(request, |Empty {}| Ok(self.server_metadata())).await,
            "ModelReady" => {
                let has = |it: ModelRequest| self.model(&it.name, &it.version).is_ok();
                small(request, |request| Ok(Answer { yes: has(request) })).await
            }
            "ModelMetadata" => small(request, |request| self.model_metadata(request)).await,
            "RepositoryIndex" => small(request, |Empty {}| Ok(self.index())).await,
            "RepositoryModelUnload" => {
                let unload = |it: RepositoryRequest| self.unload(&it.model_name).map(|()| Empty {});
                small(request, unload).await
            }
            _ => return Err(Status::unimplemented("the worker has no such method")),
        })
    }

    /// A method that needs a place in the queue. `bulk` is the field that may be large.
    async fn queued<In: Message + Default + 'static, Out: Message + 'static, Work>(
        self: &Arc<Self>,
        request: Request,
        bulk: u32,
        method: impl Fn(Arc<Worker>, In, Arc<Ticket>) -> Work,
    ) -> Result<Response, Status>
    where
        Work: Future<Output = tonic::Result<tonic::Response<Out>>>,
    {
        let (parts, body) = request.into_parts();
        let (ticket, body) = self.admission.admit(body)?;
        let service = tower::service_fn(|request: tonic::Request<In>| {
            method(self.clone(), request.into_inner(), ticket.clone())
        });
        let mut grpc = Grpc::new(Checked::new(Some(bulk)))
            .max_decoding_message_size(self.limits.largest_message);
        let mut response = grpc.unary(service, Request::from_parts(parts, body)).await;
        // A refusal is headers alone, and has to stay so.
        if response.extensions().get::<Status>().is_some() {
            return Ok(response);
        }
        let splice: Splice = response.extensions_mut().remove().unwrap_or_default();
        Ok(response.map(|body| ticket.hold_during(splice.onto(body))))
    }

    fn metrics_page(&self, is_let_in: bool) -> Response {
        if !is_let_in {
            let mut refusal = plain(StatusCode::UNAUTHORIZED, "this needs the token\n".into());
            refusal.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return refusal;
        }
        let (cached_graphs, cached_bytes) = self.repository.usage();
        let open_requests = self.admission.open_requests();
        let free_memory = self.free_memory.load(Ordering::Relaxed);
        let levels = Levels { open_requests, cached_graphs, cached_bytes, free_memory };
        let mut page = plain(StatusCode::OK, self.metrics.text(levels));
        page.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(metrics::CONTENT_TYPE));
        page
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let (method, code, time) = (self.method, self.status.code(), self.start.elapsed());
        self.worker.metrics.count(method, code, time);
        let (peer, problem) = (self.peer.map(tracing::field::display), self.status.message());
        match code {
            // These come by the thousand, or are a client's way to ask.
            Code::Ok | Code::ResourceExhausted | Code::NotFound | Code::Cancelled => {
                tracing::debug!(method, ?code, ?time, peer, "request");
            }
            _ => tracing::warn!(method, ?code, ?time, peer, problem, "refused a request"),
        }
    }
}

/// A method that answers at once, and so works even while the queue is full.
async fn small<In: Message + Default + 'static, Out: Message + 'static>(
    request: Request,
    method: impl Fn(In) -> Result<Out, Status>,
) -> Response {
    let service = tower::service_fn(|request: tonic::Request<In>| {
        std::future::ready(method(request.into_inner()).map(tonic::Response::new))
    });
    let mut grpc = Grpc::new(Checked::new(None)).max_decoding_message_size(SMALL_MESSAGE_BYTES);
    grpc.unary(service, request).await
}

/// Reads a request without keeping it, and gives it with an empty message. Clients time a padded one.
async fn skipped(request: Request) -> Result<Request, Status> {
    let (parts, mut body) = request.into_parts();
    while body.frame().await.transpose()?.is_some() {}
    Ok(Request::from_parts(parts, Body::new(Full::from(vec![0; PREFIX_BYTES]))))
}

/// A web page can post other types to a loopback port, without its browser asking first.
fn is_grpc(request: &Request) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    request.version() == http::Version::HTTP_2
        && content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

fn peer(request: &Request) -> Option<SocketAddr> {
    let extensions = request.extensions();
    let under_tls = || extensions.get().map(TlsConnectInfo::<TcpConnectInfo>::get_ref);
    extensions.get::<TcpConnectInfo>().or_else(under_tls)?.remote_addr()
}

fn plain(status: StatusCode, text: String) -> Response {
    let mut response = Response::new(Body::new(Full::from(text)));
    *response.status_mut() = status;
    response
}
