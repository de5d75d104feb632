use crate::sandbox::Sandbox;
use std::fs;

const LIST: &str = "kernels --list --best 1 --target cuda --arch sm_90";

#[test]
fn kernels_are_verified_and_timed_beside_each_other() {
    let line = "kernels gemm --m 24 --n 64 --k 16 --beta -1 --best 2 --time 0.01 --buffers rotated --threads 1 --json";
    let report = Sandbox::new().run(line).prints(&[]).json();
    let [first, second] = &report["kernels"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_ne!(first["kernel"], second["kernel"]);
    assert_eq!((&first["relative_time"], &second["arguments"]["m"]), (&1.0.into(), &24.into()));
    let number = |key: &str| second[key].as_f64().unwrap();
    assert_eq!([number("flops"), number("bytes"), number("checked_elements")], [49152.0, 17920.0, 1536.0]);
    assert!((number("gflops") * number("median_us") / 49.152 - 1.0).abs() < 1e-9 && number("share_of_peak") > 0.0);
}

#[test]
fn streamed_rows_are_right_past_whole_tiles_and_chunks() {
    let line = "kernels gemm --m 263 --n 140 --k 515 --packed no,yes --kernels *_streamed --best 1 --time 0 --json";
    let arch = if cfg!(target_arch = "x86_64") { "avx2" } else { "neon" };
    let report = Sandbox::new().run(&format!("{line} --arch {arch}")).prints(&[]).json();
    let statuses: Vec<_> = report["kernels"].as_array().unwrap().iter().map(|row| &row["status"]).collect();
    assert_eq!(statuses, ["passed"; 2]);
}

#[test]
fn a_file_takes_what_its_lines_leave_out_from_the_command() {
    let sandbox = Sandbox::new();
    let text = "\u{feff}# two\r\ngemm --m 8:16:8 --count 3 # small\r\n\r\nreduce --length 9\r\ngemm --m 32 --type bf16";
    fs::write(sandbox.path("problems.txt"), text).unwrap();
    let csv = sandbox.run(&format!("{LIST} gemm --n 8 --k 8 --type f16 --problems problems.txt --format csv"));
    let csv = String::from_utf8_lossy(&csv.prints(&[]).0.stdout);
    let starts: Vec<_> = csv.lines().map(|line| line.split(',').take(3).collect::<Vec<_>>().join(",")).collect();
    let expected = [
        "operation,problem,count",
        "gemm,gemm --m 8 --n 8 --k 8 --type f16,3",
        "gemm,gemm --m 16 --n 8 --k 8 --type f16,3",
        "gemm,gemm --m 32 --n 8 --k 8 --type bf16,1",
    ];
    assert_eq!(starts, expected);
}

#[test]
fn a_name_stays_text_in_every_format() {
    let (sandbox, line) = (Sandbox::new(), format!("{LIST} gemm --m 8 --n 8 --k 8 --kernels *,<a\"&\u{1b}"));
    let junit = [
        "tests=\"2\" failures=\"0\" errors=\"0\" skipped=\"1\"",
        "name=\"&lt;a&quot;&amp;\\u{1b}\"",
        "<skipped message=",
    ];
    sandbox.run(&format!("{line} --format junit")).prints(&junit);
    sandbox.run(&format!("{line} --format csv")).prints(&["\"<a\"\"&\u{1b}\",skipped"]);
    sandbox.run(&line).prints(&["runnable", "<a\"&\\u{1b}"]);
}

#[test]
fn bad_calls_name_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.run("kernels").is_misuse(&["name an operation"]);
    sandbox.run("kernels gemm --m 0").is_misuse(&["a size from 1"]);
    sandbox.run("kernels gemm --m 1:1000 --n 1:1000").is_misuse(&["more than 100000 problems"]);
    sandbox.run("kernels gemm --precision f16").is_misuse(&["--precision is for models"]);
    sandbox.run("kernels gemm --distribution uniform:1:1").is_misuse(&["more than one value"]);
    sandbox.run("kernels gemm --type tf32").fails(&["no kernel can run", "needs an NVIDIA GPU"]);
    sandbox.run("kernels --problems missing.txt").fails(&["missing.txt"]);
    for (text, cause) in
        [("\ngemm --rows 3", "line 2 of"), ("gemm --help", "--help"), ("# nothing", "holds no problem")]
    {
        fs::write(sandbox.path("bad.txt"), text).unwrap();
        sandbox.run("kernels --problems bad.txt").fails(&[cause, "write each line"]);
    }
    sandbox.run_without_compiler("kernels reduce --outer 2").fails(&["compiler"]);
}
