//! The command on machines that lack something, and what it asks of the driver and of the cache.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use rlx_testing::driver::Trial;
use serde_json::Value;
use tempfile::TempDir;

use crate::stand_in::{self, CUDA, ROCM, UNKNOWN_TO_THE_COMPILER, Vendor};

/// Two kernels, with a host op between them.
const MODEL: &str = "rlx 1\ninput x: f32[3]\nsquares = mul(x, x)\n\
                     zero: f32[] = constant(0)\nlast, sums = scan(; zero; squares) length=3 {\n\
                     input s: f32[]\ninput x: f32[]\nnext = add(s, x)\nyield next, next\n}\n\
                     y = sub(sums, x)\noutput y";

pub fn trials() -> Vec<Trial> {
    let mut trials = stand_in::trials(&[
        ("an_old_driver_is_named", old_driver),
        ("a_driver_with_no_device_is_named", no_device),
        ("a_device_number_out_of_range_is_named", out_of_range),
        ("a_run_has_one_stream_and_waits_only_for_host_ops_and_results", calls),
        ("a_damaged_or_outdated_kernel_is_compiled_again", cache),
        ("processes_share_the_kernel_cache", shared_cache),
    ]);
    trials.push(
        CUDA.trial("an_older_card_with_a_display_gets_short_launches_and_no_bf16_library", desktop),
    );
    trials.push(ROCM.trial("products_are_kernels_where_the_library_lacks_the_gpu", other_kernels));
    // A library of the machine's own would be found in place of the one that these take away.
    let nothing = rlx_gpu::Options::default();
    let has = |names: &[&str]| rlx_gpu::Library::search(names, &nothing).next().is_some();
    let installed = [
        (&CUDA, has(&["libcuda.so.1", "libnvrtc.so.13", "libnvrtc.so.12"])),
        (&ROCM, has(&["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"])),
    ];
    let absences: [(&str, stand_in::Test); 4] = [
        ("a_missing_driver_is_named", no_driver),
        ("a_missing_compiler_is_named", no_compiler),
        ("an_architecture_that_the_compiler_lacks_is_named", unknown_architecture),
        ("products_are_kernels_where_the_library_is_missing", no_library),
    ];
    for (vendor, is_installed) in installed {
        let trial = |(name, test)| vendor.trial(name, test).with_ignored_flag(is_installed);
        trials.extend(absences.map(trial));
    }
    trials.extend(crate::auto::trials(installed.iter().any(|vendor| vendor.1)));
    trials
}

/// A folder with a model, and with some of a vendor's libraries.
pub struct Machine {
    vendor: &'static Vendor,
    pub folder: TempDir,
    variables: Vec<(&'static str, &'static str)>,
}

impl Machine {
    /// It has the first `parts` of the driver, the compiler and the library of products.
    pub fn new(vendor: &'static Vendor, parts: usize) -> Machine {
        let folder = TempDir::new().unwrap();
        for name in vendor.files[..parts].concat() {
            let file = stand_in::folder().unwrap().join(name);
            stand_in::link_to(&file, &folder.path().join(name)).unwrap();
        }
        let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (3,)}\n";
        let elements = [1f32, 2.0, 3.0].map(f32::to_le_bytes).concat();
        let npy =
            [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &elements];
        fs::write(folder.path().join("x.npy"), npy.concat()).unwrap();
        fs::write(folder.path().join("model.rlx"), MODEL).unwrap();
        Machine { vendor, folder, variables: Vec::new() }
    }

    pub fn with(mut self, variable: &'static str, value: &'static str) -> Machine {
        self.variables.push((variable, value));
        self
    }

    fn with_version(self, version: &'static str) -> Machine {
        let variable = self.pick("STAND_IN_CUDA_VERSION", "STAND_IN_HIP_VERSION");
        self.with(variable, version)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rlx"));
        command.args(line.split_whitespace()).current_dir(&self.folder).env_clear();
        command.env("PATH", "/usr/bin:/bin").env("HOME", self.folder.path());
        command.env("LD_LIBRARY_PATH", self.folder.path()).envs(self.variables.iter().copied());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn stdout(&self, line: &str) -> String {
        succeeded(self.command(line).output().unwrap()).0
    }

    /// The plan for a graph, with all of it on the device.
    fn plan(&self, text: &str) -> String {
        fs::write(self.folder.path().join("other.rlx"), text).unwrap();
        self.stdout(&format!("explain other.rlx --placement device --device {}", self.vendor.name))
    }

    fn run(&self, number: usize) -> Command {
        let device = (self.vendor.device)(number);
        self.command(&format!("run model.rlx --input x=x.npy --device {device} --placement host"))
    }

    /// Checks the result of a run, and gives what it wrote to standard error.
    fn trace(&self, number: usize) -> String {
        right(self.run(number).env("STAND_IN_TRACE", "1").output().unwrap())
    }

    pub fn failure(&self, number: usize) -> String {
        let Output { status, stdout, stderr } = self.run(number).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!((status.code(), stdout.len()), (Some(1), 0), "{stderr}");
        stderr
    }

    /// `rlx devices` and a run say the same, with this in it and with help. A plan can still be had.
    fn assert_unavailable(&self, number: usize, words: &str) {
        let device = (self.vendor.device)(number).to_string();
        let listed: Vec<Value> = serde_json::from_str(&self.stdout("devices --json")).unwrap();
        let status = listed.iter().find(|status| status["name"] == device).unwrap();
        let detail = status["detail"].as_str().unwrap();
        assert_eq!(status["available"], false);
        assert!(detail.contains(words) && detail.contains("\n  help: "), "{detail}");
        assert!(self.stdout("devices").contains(detail));
        assert_eq!(self.failure(number), format!("error: {}: {detail}\n", self.vendor.name));
        let plan = self.stdout(&format!("explain model.rlx --device {device}"));
        assert!(plan.starts_with(&format!("plan for {}", self.vendor.name)), "{plan}");
    }

    pub fn cached(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.folder.path().join(".cache/rlx/kernels")).unwrap();
        files.map(|file| file.unwrap().path()).collect()
    }

    fn pick<T>(&self, cuda: T, rocm: T) -> T {
        if self.vendor.name == CUDA.name { cuda } else { rocm }
    }
}

pub fn succeeded(Output { status, stdout, stderr }: Output) -> (String, String) {
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(status.success(), "{stderr}");
    (stdout, stderr)
}

fn right(output: Output) -> String {
    let (stdout, stderr) = succeeded(output);
    assert!(stdout.contains("[0.0, 3.0, 11.0]"), "{stdout}");
    stderr
}

fn no_driver(vendor: &'static Vendor) {
    let machine = Machine::new(vendor, 0);
    let library = machine.pick("the NVIDIA driver (libcuda)", "the HIP runtime (libamdhip64)");
    machine.assert_unavailable(0, &format!("{library} was not found"));
}

fn old_driver(vendor: &'static Vendor) {
    let machine = Machine::new(vendor, 3);
    let (version, words) = machine.pick(
        ("11040", "too old: it is for CUDA 11.4, and 12.0 is needed"),
        ("50422803", "too old: it is 5.4, and 6.0 is needed"),
    );
    machine.with_version(version).assert_unavailable(0, words);
}

fn no_device(vendor: &'static Vendor) {
    Machine::new(vendor, 3).with("STAND_IN_NO_DEVICE", "1").assert_unavailable(0, "found no GPU");
}

fn no_compiler(vendor: &'static Vendor) {
    let machine = Machine::new(vendor, 1);
    machine
        .assert_unavailable(0, machine.pick("NVRTC (libnvrtc) for CUDA 13", "hipRTC (libhiprtc"));
    if vendor.name == CUDA.name {
        let too_new = Machine::new(vendor, 2).with_version("12080");
        too_new.assert_unavailable(0, "for CUDA 12 or earlier was not found");
    }
}

fn unknown_architecture(vendor: &'static Vendor) {
    let machine = Machine::new(vendor, 3);
    let words = machine.pick("cannot compile for sm_50", "cannot compile for gfx9999");
    machine.assert_unavailable(UNKNOWN_TO_THE_COMPILER, words);
}

fn out_of_range(vendor: &'static Vendor) {
    let machine = Machine::new(vendor, 3);
    let (name, count) = (vendor.name, machine.pick(4, 6));
    let listed = machine.stdout("devices");
    assert_eq!(listed.lines().filter(|line| line.starts_with(name)).count(), count, "{listed}");
    for number in [count, usize::MAX] {
        let expected = format!("error: {name}: there is no device {number}: found {count}, ");
        assert!(machine.failure(number).starts_with(&expected));
    }
}

fn no_library(vendor: &'static Vendor) {
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plans/large_products.rlx");
    for (parts, has_library) in [(2, false), (3, true)] {
        let machine = Machine::new(vendor, parts);
        fs::copy(model, machine.folder.path().join("model.rlx")).unwrap();
        let plan = machine.stdout(&format!("explain model.rlx --device {}", vendor.name));
        assert_eq!(plan.contains("library"), has_library, "{plan}");
    }
}

/// Whether a large product of this type is a call to the library.
fn calls_library(machine: &Machine, dtype: &str) -> bool {
    let text = format!("rlx 1\ninput x: {dtype}[512,512]\ny = dot(x, x) contract=[1:0]\noutput y");
    machine.plan(&text).contains("library")
}

fn other_kernels(vendor: &'static Vendor) {
    let machine = Machine::new(vendor, 3);
    let kernels = machine.folder.path().join("rocblas/library");
    fs::create_dir_all(&kernels).unwrap();
    for (processor, is_used) in [("gfx908", false), ("gfx90a", true)] {
        fs::write(kernels.join(format!("TensileLibrary_lazy_{processor}.dat")), "").unwrap();
        assert_eq!(calls_library(&machine, "f32"), is_used, "{processor}");
    }
}

fn desktop(vendor: &'static Vendor) {
    let long_scan = "rlx 1\ninput start: f32[64]\nlast = scan(; start;) length=2000000 {\n\
                     input h: f32[64]\nnext = tanh(h)\nyield next\n}\noutput last";
    let observe = |machine: Machine| {
        let products = ["f16", "bf16"].map(|dtype| calls_library(&machine, dtype));
        (machine.plan(long_scan).contains("repeat"), products)
    };
    assert_eq!(observe(Machine::new(vendor, 3)), (false, [true, true]));
    assert_eq!(
        observe(Machine::new(vendor, 3).with("STAND_IN_DESKTOP", "1")),
        (true, [true, false])
    );
}

fn calls(vendor: &'static Vendor) {
    let trace = Machine::new(vendor, 3).trace(1);
    let count = |words: &[&str]| {
        trace.lines().filter(|call| words.iter().any(|word| call.contains(word))).count()
    };
    assert_eq!(count(&["StreamCreate"]), 1);
    assert_eq!(count(&["Alloc", "Malloc"]), count(&["Free"]));
    assert_eq!(count(&["Create", "Retain", "Load"]), count(&["Destroy", "Release", "Unload"]));

    let kinds = [("Memcpy", "copy"), ("Launch", "launch"), ("EventRecord", "wait")];
    let kind = |call: &str| kinds.iter().find(|kind| call.contains(kind.0)).map(|kind| kind.1);
    let work = trace.lines().filter_map(kind).collect::<Vec<_>>().join(" ");
    // Only the waits of the stream's end may follow.
    let rest = work.strip_prefix("copy launch copy wait copy launch copy wait").expect(&work);
    assert!(rest.split_whitespace().all(|call| call == "wait"), "{work}");
}

fn cache(vendor: &'static Vendor) {
    let machine = Machine::new(vendor, 3);
    let compiles = |machine: &Machine, number| machine.trace(number).contains("CreateProgram");
    assert!(compiles(&machine, 0) && !compiles(&machine, 0));

    let [entry] = &machine.cached()[..] else { panic!("both kernels are in one module") };
    let whole = fs::read(entry).unwrap();
    fs::write(entry, &whole[..whole.len() / 2]).unwrap();
    assert!(compiles(&machine, 0) && !compiles(&machine, 0));

    let other_architecture = machine.pick(1, 4);
    assert!(compiles(&machine, other_architecture));
    let newer = machine.pick("13010", "60400000");
    let machine = machine.with_version(newer);
    assert!(compiles(&machine, 0));
    assert_eq!(machine.cached().len(), 3);

    let machine = machine.with("RLX_KERNEL_CACHE", "");
    assert!(compiles(&machine, 0));
    // A cache that cannot be written costs only time.
    assert!(compiles(&machine.with("RLX_KERNEL_CACHE", "model.rlx"), 0));
}

fn shared_cache(vendor: &'static Vendor) {
    let machine = Machine::new(vendor, 3);
    let children: Vec<_> = (0..4).map(|_| machine.run(0).spawn().unwrap()).collect();
    children.into_iter().for_each(|child| _ = right(child.wait_with_output().unwrap()));
    assert_eq!(machine.cached().len(), 1);
    assert!(!machine.trace(0).contains("CreateProgram"));
}
