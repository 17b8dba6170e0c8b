//! The peer: a tonic server that sends a message of bytes back, and a client on one thread.

use std::convert::Infallible;
use std::process::Command;

use anyhow::Result;
use rlx_remote::protocol::{FRAME_BYTES, Padded, WINDOW_BYTES};
use tonic::body::Body;
use tonic::codegen::http::Request;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::server::Server;

/// `is_tuned` gives it a worker's windows and frames, in place of tonic's own.
pub fn serve(is_tuned: bool) -> Result<()> {
    let service = service_fn(|request: Request<Body>| async {
        let echo = service_fn(|it: tonic::Request<Padded>| async {
            Ok(tonic::Response::new(it.into_inner()))
        });
        let grpc = tonic::server::Grpc::new(ProstCodec::<Padded, Padded>::default());
        Ok::<_, Infallible>(grpc.max_decoding_message_size(usize::MAX).unary(echo, request).await)
    });
    tokio::runtime::Runtime::new()?.block_on(async {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
        println!("listening on {}", incoming.local_addr()?);
        let server = tonic::transport::Server::builder()
            .initial_stream_window_size(is_tuned.then_some(WINDOW_BYTES))
            .initial_connection_window_size(is_tuned.then_some(WINDOW_BYTES))
            .max_frame_size(is_tuned.then_some(FRAME_BYTES));
        Ok(server.serve_with_incoming(service, incoming).await?)
    })
}

pub struct Echo {
    runtime: tokio::runtime::Runtime,
    channel: Channel,
    _server: Server,
}

impl Echo {
    pub fn start(is_tuned: bool) -> Result<Echo> {
        let mut command = Command::new(std::env::current_exe()?);
        let server = Server::start(command.arg("echo").args(is_tuned.then_some("--tuned")))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let channel = runtime.block_on(connect(&server.address, is_tuned))?;
        Ok(Echo { runtime, channel, _server: server })
    }

    pub fn call(&self, message: &Padded) -> Result<Padded> {
        Ok(self.runtime.block_on(call(self.channel.clone(), "/echo.Echo/Echo", message.clone()))?)
    }
}

pub async fn connect(address: &str, is_tuned: bool) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?
        .initial_stream_window_size(is_tuned.then_some(WINDOW_BYTES))
        .initial_connection_window_size(is_tuned.then_some(WINDOW_BYTES))
        .max_frame_size(is_tuned.then_some(FRAME_BYTES));
    Ok(endpoint.connect().await?)
}

pub async fn call<In: prost::Message + 'static, Out: prost::Message + Default + 'static>(
    channel: Channel,
    path: &'static str,
    message: In,
) -> tonic::Result<Out> {
    let mut grpc = tonic::client::Grpc::new(channel).max_decoding_message_size(usize::MAX);
    grpc.ready().await.map_err(|error| tonic::Status::from_error(error.into()))?;
    let path = tonic::codegen::http::uri::PathAndQuery::from_static(path);
    Ok(grpc.unary(tonic::Request::new(message), path, ProstCodec::default()).await?.into_inner())
}
