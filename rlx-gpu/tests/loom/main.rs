//! The host's end of the mailbox under loom, which tries the orders in which threads can meet and the
//! stale values that their loads can give.
//!
//! The protocol's own files are compiled here over another `platform`, so no `cfg` needs a second build.

mod device;
mod platform;
#[path = "../../src/resident/protocol/mod.rs"]
#[allow(dead_code, unused_imports)]
mod protocol;

use std::sync::Arc;
use std::time::Duration;

use device::{BYTES, CORES, Device, STATE};
use loom::thread::{self, JoinHandle};
use platform::{MUTATION, Memory, Mutation};
use protocol::{Client, Gate, Layout, Message, Room, Tenant};
use rlx_gpu::{Error, Result, log_failure};

/// The second ticket wraps.
const FIRST_TICKET: u32 = u32::MAX;

/// How often loom interrupts a thread that could go on.
const PREEMPTIONS: usize = 2;

/// The most words of a small message, which so decide its form.
const SMALL: usize = 2;
const LARGE: usize = 1;

/// A stream with a model of its kernel.
struct Stream {
    client: Client,
    memory: Memory,
    device: Arc<Device>,
    thread: JoinHandle<()>,
    batch: u32,
    next: u32,
    sum: u64,
}

impl Stream {
    /// Its ring holds one batch. `forms` are those of a request and of a reply.
    fn open(gate: &Arc<Gate>, forms: [usize; 2], batch: u32) -> Stream {
        let [request, reply] = forms.map(|most_words| Message::new(BYTES, most_words));
        let layout = Layout { request, reply, slots: batch as usize };
        let memory = Memory::new(layout.words());
        layout.prepare(&memory, FIRST_TICKET);
        let device = Arc::new(Device::new(memory.clone(), layout, batch));
        let thread = thread::spawn({
            let device = device.clone();
            move || device.run()
        });
        let kernel = Box::new(device.clone());
        let tenant = Arc::new(Tenant::new(memory.clone(), 1, Duration::MAX, kernel));
        assert!(gate.admit(&tenant, Room { kernels: 1, blocks: 1 }).unwrap());
        let client = Client::new(layout, FIRST_TICKET, tenant, gate.clone());
        Stream { client, memory, device, thread, batch, next: FIRST_TICKET, sum: 0 }
    }

    /// Gives the reply that each ticket should get. Both halves of each request are new.
    fn submit(&mut self) -> Vec<(u32, u64)> {
        let mut expected = Vec::new();
        for _ in 0..self.batch {
            let request = 2 * self.sum + 0x1_0000_0003;
            self.client.write(self.next, 0, &request.to_le_bytes());
            self.sum += request;
            expected.push((self.next, self.sum));
            self.next = self.next.wrapping_add(1);
        }
        self.client.publish(self.next).unwrap();
        expected
    }

    fn step(&mut self) {
        let expected = self.submit();
        self.finish(expected);
    }

    fn finish(&mut self, expected: Vec<(u32, u64)>) {
        while self.client.progress().unwrap().next != self.next {
            thread::yield_now();
        }
        for (ticket, sum) in expected {
            let mut reply = [0; BYTES];
            self.client.read(ticket, 0, &mut reply);
            assert_eq!(u64::from_le_bytes(reply), sum, "a request was lost, torn or run twice");
        }
    }

    /// Stops the kernel, and touches the state as the executor then may.
    fn stop(&mut self) -> u64 {
        while !self.client.stop().unwrap() {
            thread::yield_now();
        }
        let mut state = [0; BYTES];
        self.memory.read(STATE, 0, &mut state);
        self.memory.write(STATE, 0, &state);
        u64::from_le_bytes(state)
    }

    fn close(self) {
        self.device.shut_down();
        self.thread.join().unwrap();
    }

    /// On another thread, a call that may not overlap with a kernel. The stream must not spin until
    /// that has ended, since loom lets two threads that spin starve a third.
    fn interrupt(&self, gate: &Arc<Gate>) -> JoinHandle<()> {
        let (gate, memory) = (gate.clone(), self.memory.clone());
        thread::spawn(move || gate.alone(|| memory.write(CORES, 0, &[])).unwrap())
    }
}

fn check(model: impl Fn(&Arc<Gate>) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(PREEMPTIONS);
    builder.check(move || model(&Arc::new(Gate::new())));
}

/// Two laps of the ring.
fn check_laps(forms: [usize; 2], batch: u32) {
    check(move |gate| {
        let mut stream = Stream::open(gate, forms, batch);
        stream.step();
        stream.step();
        assert_eq!(stream.stop(), stream.sum);
        stream.close();
    });
}

fn check_interruption() {
    check(|gate| {
        let mut stream = Stream::open(gate, [LARGE, LARGE], 1);
        let other = stream.interrupt(gate);
        let expected = stream.submit();
        other.join().unwrap();
        stream.finish(expected);
        assert_eq!(stream.stop(), stream.sum);
        stream.close();
    });
}

#[test]
fn small_messages_are_served_once_however_the_kernel_leaves() {
    check_laps([SMALL, SMALL], 1);
}

#[test]
fn plain_bytes_belong_to_one_side_at_a_time() {
    for forms in [[LARGE, LARGE], [LARGE, SMALL], [SMALL, LARGE]] {
        check_laps(forms, 1);
    }
}

#[test]
fn a_batch_is_seen_whole() {
    check_laps([LARGE, LARGE], 2);
}

#[test]
fn a_stream_goes_on_after_a_stop() {
    check(|gate| {
        let mut stream = Stream::open(gate, [LARGE, LARGE], 1);
        for _ in 0..2 {
            stream.step();
            assert_eq!(stream.stop(), stream.sum);
        }
        stream.close();
    });
}

#[test]
fn a_call_for_the_whole_device_meets_no_kernel_and_loses_no_request() {
    check_interruption();
}

#[test]
fn such_a_call_does_not_launch_a_kernel_that_was_stopped_with_a_request_open() {
    check(|gate| {
        let mut stream = Stream::open(gate, [LARGE, LARGE], 1);
        let other = stream.interrupt(gate);
        stream.submit();
        let early = stream.client.stop().unwrap().then(|| stream.stop());
        other.join().unwrap();
        let last = stream.stop();
        assert!([0, stream.sum].contains(&last) && early.is_none_or(|early| early == last));
        stream.close();
    });
}

#[test]
#[should_panic = "Causality violation"]
fn the_check_catches_a_publication_that_does_not_release() {
    MUTATION.set(Some(Mutation::RelaxedStores));
    check_laps([LARGE, LARGE], 1);
}

#[test]
#[should_panic = "Causality violation"]
fn the_check_catches_a_reply_that_is_not_acquired() {
    MUTATION.set(Some(Mutation::RelaxedLoads));
    check_laps([LARGE, LARGE], 1);
}

#[test]
#[should_panic = "Causality violation"]
fn the_check_catches_a_call_that_does_not_wait_for_the_kernel() {
    MUTATION.set(Some(Mutation::Impatience));
    check_interruption();
}
