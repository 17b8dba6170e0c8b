//! Workers in processes and in threads, and the graphs that the tests send them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rlx::custom::CustomOp;
use rlx::remote::{Access, Limits, Settings, Workers};
use rlx::{Device, Graph, Options, Registry, Tensor};
use tempfile::NamedTempFile;

/// How long a test waits for what should come at once.
const PATIENCE: Duration = Duration::from_secs(60);

/// The command, with none of the user's workers.
pub fn rlx(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rlx"));
    for variable in ["RLX_WORKERS", "RLX_WORKER_TOKEN", "RLX_WORKER_CA", "RLX_WORKER_INSECURE"] {
        command.env_remove(variable);
    }
    command.env("RLX_KERNEL_CACHE", "").args(arguments.split_whitespace());
    command
}

/// The status, standard output and standard error.
pub fn finish(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

pub fn file(suffix: &str, contents: &str) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(suffix).unwrap();
    file.write_all(contents.as_bytes()).unwrap();
    file
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "still waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// `rlx serve`.
pub struct Process {
    child: Child,
    pub address: String,
    log: NamedTempFile,
}

impl Process {
    pub fn start(arguments: &str) -> Process {
        Process::start_at("127.0.0.1:0", arguments)
    }

    pub fn start_at(address: &str, arguments: &str) -> Process {
        let log = NamedTempFile::new().unwrap();
        let mut command = rlx(&format!("serve --listen {address} {arguments}"));
        let child = command.stdout(Stdio::piped()).stderr(log.reopen().unwrap()).spawn().unwrap();
        let (mut process, mut line) =
            (Process { child, address: String::new(), log }, String::new());
        BufReader::new(process.child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("listening on ");
        process.address = address.unwrap_or_else(|| panic!("{}", process.log())).into();
        process
    }

    pub fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the worker has ended", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A worker in this process, which can have a test's custom ops.
pub struct InProcess {
    pub address: String,
    running: Option<(tokio::sync::oneshot::Sender<()>, JoinHandle<()>)>,
}

impl InProcess {
    pub fn start(options: Options, limits: Limits) -> InProcess {
        let settings =
            Settings { listen: ([127, 0, 0, 1], 0).into(), limits, ..Settings::default() };
        let server = rlx::remote::bind(Vec::new(), &options, settings).unwrap();
        let (address, (stop, stopped)) = (server.address(), tokio::sync::oneshot::channel());
        let thread = thread::spawn(|| server.serve_until(async { _ = stopped.await }).unwrap());
        InProcess { address: address.to_string(), running: Some((stop, thread)) }
    }
}

impl Drop for InProcess {
    fn drop(&mut self) {
        let (stop, thread) = self.running.take().unwrap();
        drop(stop);
        thread.join().unwrap();
    }
}

pub fn metrics_page(address: &str) -> String {
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    page
}

/// The sum of the series that start with `name`.
pub fn metric(address: &str, name: &str) -> u64 {
    let page = metrics_page(address);
    assert!(page.ends_with("# EOF\n"), "{page}");
    let lines = page.lines().filter(|line| line.starts_with(&format!("rlx_{name}")));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

/// The runs that have ended with this status.
pub fn runs(address: &str, code: &str) -> u64 {
    metric(address, &format!("requests_total{{method=\"ModelInfer\",code=\"{code}\""))
}

pub fn remote(addresses: &[&str]) -> Options {
    let workers = Workers::new(&addresses.join(","), Access::default()).unwrap();
    Options { device: Device::Remote, workers, ..Options::default() }
}

/// `y = x + n`
pub fn adding(n: i32) -> Graph {
    let text = format!("rlx 1\ninput x: i32[]\nn: i32[] = constant({n})\ny = add(x, n)\noutput y");
    text.parse().unwrap()
}

pub fn scalar(n: i32) -> [Tensor; 1] {
    [Tensor::scalar(n)]
}

/// Runs for ever if its input starts with a positive number.
pub fn endless() -> Graph {
    include_str!("../endless.rlx").parse().unwrap()
}

/// Much work for many threads, with no inputs and one small output.
pub const HEAVY: &str = "rlx 1
start: u32[16384] = iota() axis=0
last = scan(; start;) length=500 {
  input h: u32[16384]
  square = mul(h, h)
  seven: u32[] = constant(7)
  shifted = shift_right(h, seven)
  next = xor(square, shifted)
  yield next
}
sum = reduce(last) op=sum axes=[0]
output sum";

/// The op `gated`, which copies an i32 once it is let through, and fails on a negative one.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<GateState>, Condvar)>);

#[derive(Default)]
struct GateState {
    is_shut: bool,
    arrivals: usize,
}

impl Gate {
    pub fn options(&self) -> Options {
        let (gate, mut registry) = (self.0.clone(), Registry::new());
        let op =
            CustomOp::new("gated", |operands, _| Ok(operands.to_vec())).function(move |call| {
                let mut state = gate.0.lock().unwrap();
                state.arrivals += 1;
                drop(gate.1.wait_timeout_while(state, PATIENCE, |state| state.is_shut).unwrap());
                let value = call.operand::<i32>(0)?[0];
                call.result::<i32>(0)?[0] = value;
                if value < 0 { Err("it is negative".into()) } else { Ok(()) }
            });
        registry.register(op).unwrap();
        Options { registry, ..Options::default() }
    }

    pub fn graph(&self) -> Graph {
        self.options()
            .registry
            .parse("rlx 1\ninput x: i32[]\ny = custom gated(x)\noutput y")
            .unwrap()
    }

    pub fn set_shut(&self, is_shut: bool) {
        self.0.0.lock().unwrap().is_shut = is_shut;
        self.0.1.notify_all();
    }

    pub fn arrivals(&self) -> usize {
        self.0.0.lock().unwrap().arrivals
    }
}
