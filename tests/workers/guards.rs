//! What a worker refuses or stops, and that it serves the next request.

use std::thread;

use rlx::remote::{Access, Token, Workers};
use rlx::{Cancel, Graph, Options, Tensor, compile};

use crate::harness::*;

const TOKEN: &str = "correct-horse-battery";

fn serves(options: &Options) {
    assert_eq!(compile(&adding(1), options).unwrap().run(&scalar(1)).unwrap(), scalar(2));
}

fn refusal(graph: &Graph, options: &Options) -> String {
    compile(graph, options).unwrap_err().to_string()
}

#[test]
fn a_client_needs_the_token_and_has_to_trust_the_certificate() {
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let files = [own.cert.pem(), own.signing_key.serialize_pem(), format!("\u{feff}{TOKEN}\r\n")];
    let files = files.map(|contents| file("", &contents));
    let [chain, key, token] = files.each_ref().map(|file| file.path().display());
    let worker = Process::start(&format!(
        "--tls-cert {chain} --tls-key {key} --token-file {token} --log trace"
    ));
    let client = |token: Option<&str>, trusted: Option<String>| {
        let token = token.map(|text| Token::new(text).unwrap());
        let access = Access { token, trusted: trusted.map(Into::into), insecure: false };
        Options { workers: Workers::new(&worker.address, access).unwrap(), ..remote(&[]) }
    };

    let mut said = String::new();
    for (options, problem) in [
        (
            client(Some("correct-horse-batterY"), Some(own.cert.pem())),
            "the token is missing or wrong",
        ),
        (client(None, Some(own.cert.pem())), "the token is missing or wrong"),
        (client(Some(TOKEN), Some(other.cert.pem())), "invalid peer certificate"),
        (client(Some(TOKEN), None), "if it uses TLS"),
    ] {
        let error = refusal(&adding(1), &options);
        assert!(error.contains(problem), "{error}");
        said += &format!("{error} {options:?}");
        serves(&client(Some(TOKEN), Some(own.cert.pem())));
    }
    let (plain, trusted) = (Process::start(""), Some(own.cert.pem().into()));
    let workers = Workers::new(&plain.address, Access { trusted, ..Access::default() }).unwrap();
    let error = refusal(&adding(1), &Options { workers, ..remote(&[]) });
    assert!(error.contains("does not seem to use TLS"), "{error}");

    let model = file(".rlx", HEAVY);
    let mut command = rlx(&format!("run {} --device remote", model.path().display()));
    command.env("RLX_WORKERS", &worker.address).env("RLX_WORKER_TOKEN", TOKEN);
    assert_eq!(finish(command.env("RLX_WORKER_CA", files[0].path())).0, 0);
    assert!(worker.log().contains("code=Unauthenticated"));
    assert!(!(said + &worker.log()).contains("correct-horse"));
}

#[test]
fn a_token_may_be_saved_as_utf16() {
    let (path, text) = (file("", "").into_temp_path(), format!("\u{feff}{TOKEN}\r\n"));
    std::fs::write(&path, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    assert_eq!(rlx::remote::token(Some(&path)).unwrap(), Some(Token::new(TOKEN).unwrap()));
}

#[test]
fn metrics_need_the_token_too() {
    let token = file("", TOKEN);
    let worker = Process::start(&format!("--token-file {}", token.path().display()));
    let page = metrics_page(&worker.address);
    assert!(page.contains(" 401 ") && !page.contains("rlx_"), "{page}");
}

#[test]
fn a_worker_with_a_bad_setup_does_not_start() {
    let (short, model) = (file("", "short"), file(".rlx", HEAVY));
    let (short, model) = (short.path().display(), model.path().display());
    let running = Process::start("");
    for (arguments, problem) in [
        (format!("--listen 127.0.0.1:0 --token-file {short}"), "expected a token of 16"),
        (format!("--listen 127.0.0.1:0 --tls-cert {short} --tls-key {short}"), "TLS: "),
        (format!("--listen 127.0.0.1:0 {model} {model}"), "two models are named"),
        ("--listen 127.0.0.1:0 --device remote".into(), "a device of its own"),
        (format!("--listen {}", running.address), "cannot listen on"),
        // The missing model would stop it before it took the port, if the address did not.
        ("--listen 0.0.0.0:0 missing.rlx".into(), "needs a token and TLS"),
    ] {
        let (status, _, error) = finish(&mut rlx(&format!("serve {arguments}")));
        assert!(status == 1 && error.contains(problem), "{error}");
    }
}

#[test]
fn a_graph_that_asks_for_too_much_is_refused() {
    let worker = Process::start("--max-message 1MiB --memory-budget 1MiB --max-lines 100");
    let options = remote(&[&worker.address]);
    let chain: String = (0..100).map(|n| format!("x{} = tanh(x{n})\n", n + 1)).collect();
    let weights = vec!["1"; 300_000].join(",");
    let sorted = "s = sort(x) axis=0\ny = slice(s) ranges=[0:1]";
    for (text, problem) in [
        ("y: i32[100000000000] = iota() axis=0".into(), "the outputs have 372.5 GiB"),
        ("input x: f32[1000000]\ny = reduce(x) op=sum axes=[0]".into(), "the inputs do not fit"),
        (
            format!("w: f32[300000] = constant({weights})\ny = reduce(w) op=sum axes=[0]"),
            "the message has",
        ),
        (format!("input a: f32[]\nx: f32[100000000] = broadcast(a)\n{sorted}"), "memory budget"),
        (format!("input x0: f32[]\n{chain}y = neg(x100)"), "more than 100 lines"),
    ] {
        let error = refusal(&format!("rlx 1\n{text}\noutput y").parse().unwrap(), &options);
        assert!(error.contains(problem), "{error}");
        serves(&options);
    }
}

#[test]
fn an_endless_loop_is_stopped_at_the_deadline_and_on_one_worker_only() {
    let workers = [(); 2].map(|()| Process::start("--deadline 2s --concurrency 1"));
    let program =
        compile(&endless(), &remote(&[&workers[0].address, &workers[1].address])).unwrap();
    let error = program.run(&[Tensor::new([4], &[2f32; 4]).unwrap()]).unwrap_err().to_string();
    assert!(error.contains("the worker's deadline of 2s"), "{error}");
    let stopped = workers.iter().map(|worker| runs(&worker.address, "deadline_exceeded"));
    assert_eq!(stopped.sum::<u64>(), 1);
    workers.iter().for_each(|worker| serves(&remote(&[&worker.address])));
}

#[test]
fn a_client_that_cancels_ends_its_run_on_the_worker() {
    let worker = Process::start("--deadline 1h --concurrency 1");
    let (options, cancel) = (remote(&[&worker.address]), Cancel::new());
    let program = compile(&endless(), &options).unwrap();
    thread::scope(|scope| {
        let call = scope.spawn(|| program.until(&cancel).run(&[Tensor::new([4], &[2f32; 4])?]));
        wait_until("it runs", || metric(&worker.address, "open_requests") == 1);
        cancel.cancel();
        assert!(matches!(call.join().unwrap(), Err(rlx::runtime::Error::Cancelled)));
    });
    wait_until("it has ended", || metric(&worker.address, "open_requests") == 0);
    serves(&options);
}
