//! `--remote`, against servers on loopback.

use crate::sandbox::{Finished, SEVEN, Sandbox};
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

const TOKEN: (&str, &str) = ("TILEWRIGHT_REMOTE_TOKEN", "0123456789abcdef");

const PAGE: &str = include_str!("../../../../docs/remote.md");

struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        command.args(["--listen", "127.0.0.1:0"]).env(TOKEN.0, TOKEN.1);
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let first = log.next().unwrap();
        std::thread::spawn(|| log.for_each(|line| eprintln!("{line}")));
        Self { process, address: first.strip_prefix("listening on ").expect(&first).into() }
    }

    fn plain(sandbox: &Sandbox, options: &[&str]) -> Self {
        Self::start(sandbox.command("remote serve").args(options))
    }

    /// Its workers add a line to the file `name`, and the one of that `number` first does `mischief`. The first two
    /// workers of a command only greet it and name their architecture.
    fn faulty(sandbox: &Sandbox, name: &str, number: usize, mischief: &str) -> Self {
        let script = format!("echo >>{name}; if [ $(wc -l <{name}) -eq {number} ]; then {mischief}; fi; exec \"$@\"");
        fs::write(sandbox.path(&format!("{name}.sh")), script).unwrap();
        Self::plain(sandbox, &["--wrapper", &format!("sh {name}.sh")])
    }

    fn run(&self, sandbox: &Sandbox, line: &str) -> Finished {
        let mut command = sandbox.command(&format!("{line} --remote {}", self.address));
        Finished(command.env(TOKEN.0, TOKEN.1).output().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn workers(sandbox: &Sandbox, name: &str) -> usize {
    fs::read_to_string(sandbox.path(name)).unwrap().lines().count()
}

fn warnings(finished: &Finished) -> String {
    String::from_utf8_lossy(&finished.prints(&[]).0.stderr).into()
}

#[test]
fn runs_times_and_profiles_elsewhere() {
    let sandbox = Sandbox::new();
    let server = Server::faulty(&sandbox, "log", 0, ":");
    server.run(&sandbox, "run model.onnx --input seven.npy").prints(&[SEVEN]);
    assert_eq!(workers(&sandbox, "log"), 3);
    // Its data sets differ, so the worker must be fed again.
    server.run(&sandbox, "verify .").prints(&[]);
    let bench = server.run(&sandbox, "bench model.onnx --iterations 25 --threads 3 --json").prints(&[]).json();
    assert_eq!((bench["iterations"].as_u64(), bench["threads"].as_u64()), (Some(25), Some(3)));
    let profile = server.run(&sandbox, "profile model.onnx --iterations 3 --threads 1 --json").prints(&[]).json();
    assert_eq!(profile["launches"].as_array().unwrap().len() as u64, bench["kernels"].as_u64().unwrap());
    assert!(profile["peak_gflops"].as_f64().unwrap() > 0.0 && profile["total"]["median_us"].as_f64().unwrap() > 0.0);
    server.run(&sandbox, "run lookup.onnx --input x=x.npy --input rows=axis_2.npy").fails(&["its shape has 3 axes"]);
    server.run(&sandbox, "verify overflow --locate").fails(&["leave out `--remote`"]);
}

#[test]
fn does_what_the_docs_show() {
    let sandbox = Sandbox::new();
    let server = Server::plain(&sandbox, &[]);
    let lines =
        PAGE.lines().filter_map(|line| line.strip_prefix("tilewright ")?.split_once(" --remote 127.0.0.1:7510"));
    let lines: Vec<_> = lines.map(|(before, after)| before.to_string() + after).collect();
    assert_eq!(lines.len(), 4);
    lines.iter().for_each(|line| _ = server.run(&sandbox, line).prints(&[]));

    let decoder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/decoder");
    let line = "generate --chunk 1 --no-variants --prompt hi --max-tokens 9 --ignore-end --json";
    let tokens = |line: &str| {
        let output = sandbox.command(line).arg(decoder).env(TOKEN.0, TOKEN.1).output().unwrap();
        Finished(output).prints(&[]).json()[0]["tokens"].clone()
    };
    assert_eq!(tokens(&format!("{line} --remote {}", server.address)), tokens(line));
}

#[test]
fn carries_tensors_of_many_pieces() {
    let sandbox = Sandbox::new();
    let server = Server::plain(&sandbox, &[]);
    let x = tensor::Tensor::new(&[70_001, 3, 4], (0..840_012).map(|at| at as f32).collect()).unwrap();
    onnx::write_tensor(&sandbox.path("large.pb"), "x", &x).unwrap();
    let line = "run add.onnx --input x=large.pb --input y=xy.npz --output-dir";
    sandbox.run(&format!("{line} here")).prints(&[]);
    server.run(&sandbox, &format!("{line} there")).prints(&[]);
    assert!(
        fs::read(sandbox.path("here/output_0.npy")).unwrap() == fs::read(sandbox.path("there/output_0.npy")).unwrap()
    );
}

#[test]
fn needs_the_token() {
    let sandbox = Sandbox::new();
    let without = sandbox.command("remote serve --listen 127.0.0.1:0").env_remove(TOKEN.0).output().unwrap();
    Finished(without).fails(&[TOKEN.0, "openssl rand"]);
    let server = Server::faulty(&sandbox, "log", 1, "test -z \"$TILEWRIGHT_REMOTE_TOKEN\" || exit");
    let mut wrong = sandbox.command(&format!("bench model.onnx --remote {}", server.address));
    Finished(wrong.env(TOKEN.0, "0123456789abcdeF").output().unwrap()).fails(&["the token is wrong"]);
    assert!(!sandbox.path("log").exists() && !sandbox.path("cache").exists());
    server.run(&sandbox, "run apart.onnx").prints(&["9.0000"]);
}

#[test]
fn an_engine_that_crashes_or_hangs_costs_only_itself() {
    let sandbox = Sandbox::new();
    let server = Server::plain(&sandbox, &["--time-limit", "3"]);
    for (fault, complaint) in [("__builtin_trap()", "has ended (signal"), ("for(;;)__asm__(\"\")", "more than 3 s")] {
        let mut build = sandbox.command("build add.onnx -o bad.engine");
        Finished(build.env("CC", format!("cc -Dreturn={fault};return")).output().unwrap()).prints(&[]);
        server.run(&sandbox, "run bad.engine --input xy.npz").fails(&[complaint]);
        server.run(&sandbox, "run add.onnx --input xy.npz").prints(&["100"]);
    }
}

/// The records keep what they held, and give the tuned engine again.
fn tune(sandbox: &Sandbox, first: &Server, options: &str) -> String {
    const EARLIER: &str = "sm_90 | another problem | its choice | 1.00 | a card\n";
    fs::write(sandbox.path("records"), EARLIER).unwrap();
    // With the kernels in the cache, the budget is not spent before the first trial.
    sandbox.run("build model.onnx -o tuned.engine").prints(&[]);
    let tuned =
        first.run(sandbox, &format!("build model.onnx -o tuned.engine --records records --threads 1 {options}"));
    let warnings = warnings(&tuned);
    assert!(fs::read_to_string(sandbox.path("records")).unwrap().starts_with(EARLIER));
    sandbox.run("build model.onnx -o again.engine --records records").prints(&[]);
    assert!(fs::read(sandbox.path("tuned.engine")).unwrap() == fs::read(sandbox.path("again.engine")).unwrap());
    sandbox.run("run tuned.engine --input seven.npy").prints(&[SEVEN]);
    warnings
}

#[test]
fn tuning_goes_on_when_one_of_two_machines_is_killed() {
    let sandbox = Sandbox::new();
    // It dies at its second trial, after the baseline and the first.
    let (doomed, other) = (Server::faulty(&sandbox, "a", 5, "kill -9 $PPID"), Server::faulty(&sandbox, "b", 0, ":"));
    let warnings = tune(&sandbox, &doomed, &format!("--tune 15 --tune-only kernels --remote {}", other.address));
    assert!(warnings.contains(&format!("goes on without a machine: remote {}", doomed.address)), "{warnings}");
    assert_eq!(warnings.lines().count(), 1);
    // It has timed its own two trials, and the one that was lost.
    assert!(workers(&sandbox, "a") == 5 && workers(&sandbox, "b") >= 6);
}

#[test]
fn the_search_for_a_schedule_moves_to_the_next_machine() {
    let sandbox = Sandbox::new();
    let (doomed, other) = (Server::faulty(&sandbox, "a", 3, "kill -9 $PPID"), Server::plain(&sandbox, &[]));
    let line = "build forks.onnx -o forks.engine --tune 60 --tune-only schedule --threads 2 --remote";
    // The last address is the second machine.
    let warnings = warnings(&other.run(&sandbox, &format!("{line} {}", doomed.address)));
    assert!(warnings.contains("goes on without a machine"), "{warnings}");
    let records = fs::read_to_string(sandbox.path("cache/records.txt")).unwrap();
    assert!(records.contains("| stage ") && records.contains("A search of"), "{records}");
}

#[test]
fn tuning_passes_over_a_crash_but_needs_a_machine() {
    let sandbox = Sandbox::new();
    let server = Server::faulty(&sandbox, "a", 4, "kill -SEGV $$");
    assert!(tune(&sandbox, &server, "--tune 8 --tune-only kernels").contains("passes over a candidate"));
    let doomed = Server::faulty(&sandbox, "b", 3, "kill -9 $PPID");
    doomed.run(&sandbox, "build model.onnx -o lost.engine --tune 9").fails(&["the connection is lost"]);
    assert!(!sandbox.path("lost.engine").exists());
}

#[test]
#[ignore = "needs openssl"]
fn speaks_tls_as_the_docs_say() {
    let sandbox = Sandbox::new();
    let script = &PAGE[PAGE.find("openssl req").unwrap()..];
    let script = script[..script.find("\ntilewright").unwrap()].replace("board.lan", "localhost");
    for script in [script.replace("board.", "other."), script] {
        assert!(
            Command::new("sh").args(["-c", &script]).current_dir(sandbox.path("")).output().unwrap().status.success()
        );
    }
    let mut server = Server::plain(&sandbox, &["--tls-cert", "board.pem", "--tls-key", "board.key"]);
    server.run(&sandbox, "run apart.onnx --remote-ca board.pem").fails(&["not valid for name"]);
    server.address = server.address.replace("127.0.0.1", "localhost");
    server.run(&sandbox, "run apart.onnx --remote-ca board.pem").prints(&["9.0000"]);
    server.run(&sandbox, "run apart.onnx --remote-ca other.pem").fails(&["invalid peer certificate"]);
    server.run(&sandbox, "run apart.onnx").fails(&["both sides use TLS"]);
}

#[test]
#[ignore = "needs qemu-aarch64, its C compiler, and a tilewright-remote for AArch64 in TILEWRIGHT_ARM_REMOTE"]
fn an_arm_runtime_serves_under_qemu() {
    const QEMU: &str = "qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu";
    let (sandbox, words) = (Sandbox::new(), Vec::from_iter(QEMU.split(' ')));
    let program = std::env::var_os("TILEWRIGHT_ARM_REMOTE").expect("TILEWRIGHT_ARM_REMOTE is set");
    let server =
        Server::start(Command::new(words[0]).args(&words[1..]).arg(program).args(["serve", "--wrapper", QEMU]));
    server.run(&sandbox, "run model.onnx --input seven.npy").prints(&[SEVEN]);
    server.run(&sandbox, "inspect model.onnx").prints(&["for neon\n"]);
    server.run(&sandbox, "verify .").prints(&[]);
    if cfg!(target_arch = "x86_64") {
        sandbox.run("build model.onnx -o native.engine").prints(&[]);
        server.run(&sandbox, "bench native.engine").fails(&["aarch64"]);
        let native = Server::plain(&sandbox, &[]);
        server.run(&sandbox, &format!("bench model.onnx --remote {}", native.address)).fails(&["is neon"]);
    }
}
