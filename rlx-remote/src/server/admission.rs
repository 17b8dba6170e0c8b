//! Bounds the requests that a worker holds, and their bytes. What has no room is refused unread.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tonic::body::Body;

use crate::Limits;
use crate::protocol::PREFIX_BYTES;

pub(super) struct Admission {
    places: Arc<Semaphore>,
    most_requests: usize,
    held_bytes: Arc<AtomicUsize>,
    most_bytes: usize,
    largest_message: usize,
}

/// A request's place. Its run and its response hold it too, so it lasts as long as their memory.
pub(super) struct Ticket {
    _place: OwnedSemaphorePermit,
    bytes: AtomicUsize,
    held_bytes: Arc<AtomicUsize>,
}

impl Admission {
    pub fn new(limits: &Limits) -> Admission {
        let most_requests =
            limits.concurrency.get().saturating_add(limits.queue).min(u32::MAX as usize >> 3);
        Admission {
            places: Arc::new(Semaphore::new(most_requests)),
            most_requests,
            held_bytes: Arc::default(),
            most_bytes: limits.queue_bytes.max(limits.largest_message),
            largest_message: limits.largest_message,
        }
    }

    /// A ticket, and a body that fails at its first bytes if it announces more than there is room for.
    pub fn admit(&self, body: Body) -> Result<(Arc<Ticket>, Body), Status> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| full())?;
        let held_bytes = self.held_bytes.clone();
        let ticket = Arc::new(Ticket { _place: place, bytes: 0.into(), held_bytes });
        let metered = Metered {
            body,
            ticket: ticket.clone(),
            prefix: Vec::new(),
            received: 0,
            most_bytes: self.most_bytes,
            largest_message: self.largest_message,
        };
        Ok((ticket, Body::new(metered)))
    }

    pub fn open_requests(&self) -> usize {
        self.most_requests - self.places.available_permits()
    }
}

fn full() -> Status {
    Status::resource_exhausted("the worker's queue is full")
}

impl Ticket {
    /// Keeps the ticket until the last byte of a response has been written to its connection.
    pub fn hold_during(self: Arc<Ticket>, response: Body) -> Body {
        struct Held(Bytes, #[expect(dead_code)] Option<Arc<Ticket>>);
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        // The body lets go at its trailers, since a client that has those may ask again.
        let mut ticket = Some(self);
        Body::new(response.map_frame(move |frame| {
            ticket.take_if(|_| frame.is_trailers());
            frame.map_data(|data| Bytes::from_owner(Held(data, ticket.clone())))
        }))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.held_bytes.fetch_sub(*self.bytes.get_mut(), Ordering::Relaxed);
    }
}

/// The body of a unary request.
struct Metered {
    body: Body,
    ticket: Arc<Ticket>,
    prefix: Vec<u8>,
    received: usize,
    most_bytes: usize,
    largest_message: usize,
}

impl Metered {
    fn count(&mut self, data: &[u8]) -> Result<(), Status> {
        let lacking = PREFIX_BYTES - self.prefix.len();
        self.prefix.extend(data.iter().take(lacking));
        if let (1.., &[_, a, b, c, d]) = (lacking, &self.prefix[..]) {
            self.reserve(u32::from_be_bytes([a, b, c, d]) as usize)?;
        }
        self.received += data.len();
        match self.received <= PREFIX_BYTES + self.ticket.bytes.load(Ordering::Relaxed) {
            true => Ok(()),
            false => Err(Status::invalid_argument("expected one message, found more")),
        }
    }

    fn reserve(&self, bytes: usize) -> Result<(), Status> {
        if bytes > self.largest_message {
            return Err(Status::out_of_range(format!(
                "the message has {bytes} bytes, and the limit is {}\n  \
                 help: raise the worker's --max-message",
                self.largest_message
            )));
        }
        let add = |held: usize| Some(held + bytes).filter(|&sum| sum <= self.most_bytes);
        let Ticket { held_bytes, bytes: own, .. } = &*self.ticket;
        held_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, add).map_err(|_| full())?;
        own.store(bytes, Ordering::Relaxed);
        Ok(())
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(frame.map(|frame| {
            let frame = frame?;
            frame.data_ref().map_or(Ok(()), |data| self.count(data)).map(|()| frame)
        }))
    }
}
