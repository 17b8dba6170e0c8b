//! The streams on a real GPU, and the measurement of a round trip that `xtask/check_gpu.py` judges.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rlx::{Compiler, Options, Placement};
use rlx_testing::driver::Trial;

use crate::gpu_streams::{self, ALL, RNN, Run, STEPS};

/// Several leases of a resident kernel, so that its launches are in the figures.
const TIMED: Duration = Duration::from_secs(1);

/// A device has room for few resident kernels.
static TURN: Mutex<()> = Mutex::new(());

pub fn trials(options: &Options) -> Vec<Trial> {
    let trial = |name: String, test: Box<dyn FnOnce(&Compiler) + Send>| {
        let options = Options { placement: Placement::Device, ..options.clone() };
        Trial::test(name, move || {
            let _turn = TURN.lock();
            test(&Compiler::new(&options)?);
            Ok(())
        })
    };
    let (device, mut trials) = (options.device, Vec::new());
    for step in ALL {
        for (form, resident) in [("resident", true), ("launched", false)] {
            let test = move |compiler: &_| {
                gpu_streams::check(compiler, &mut Run::new(step, STEPS), resident)
            };
            trials.push(trial(format!("{device}_streams::{form}::{}", step.name), Box::new(test)));
        }
    }
    trials.push(trial(format!("{device}_streams::side_by_side"), Box::new(side_by_side)));
    let timed = trial(format!("round_trip::{device}"), Box::new(round_trip));
    trials.push(timed.with_ignored_flag(true));
    trials
}

/// Streams open and close while another is in use.
fn side_by_side(compiler: &Compiler) {
    let run = Run::new(&RNN, STEPS);
    let mut stream = run.open(compiler).unwrap();
    std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            ALL[..3]
                .iter()
                .for_each(|step| gpu_streams::check(compiler, &mut Run::new(step, STEPS), true))
        });
        while !other.is_finished() {
            run.check(&mut stream);
            stream.reset().unwrap();
        }
    });
}

/// Prints the median and the 99th percentile of `Stream::step` in each form.
fn round_trip(compiler: &Compiler) {
    for (form, resident) in [("resident", true), ("launched", false)] {
        let mut run = Run::new(&RNN, STEPS);
        run.options.resident = resident;
        let mut stream = run.open(compiler).unwrap();
        assert_eq!(stream.is_resident(), resident);
        run.check(&mut stream);
        let (inputs, end, mut times) = (run.inputs(0), Instant::now() + TIMED, Vec::new());
        while Instant::now() < end {
            let start = Instant::now();
            stream.step(&inputs).unwrap();
            times.push(start.elapsed());
        }
        times.sort_unstable();
        let [median, tail] =
            [50, 99].map(|share| 1e6 * times[times.len() * share / 100].as_secs_f64());
        println!(
            "\n{form}: median {median:.2} us, 99th percentile {tail:.2} us, {} steps",
            times.len()
        );
    }
}
