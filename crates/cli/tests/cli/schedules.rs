use crate::sandbox::Sandbox;
use std::fs;

const FOR_A_CARD: &str = "inspect forks.onnx --emit plan --target cuda --arch sm_90";

fn printed(sandbox: &Sandbox, line: &str) -> String {
    String::from_utf8(sandbox.run(line).prints(&[]).0.stdout.clone()).unwrap()
}

#[test]
fn a_search_keeps_the_answer_and_its_records_give_the_same_engine() {
    let sandbox = Sandbox::new();
    let search = "build forks.onnx -o searched.engine --threads 2 --tune 600 --tune-only schedule --records found.txt";
    sandbox.run(search).prints(&[]);
    let records = fs::read_to_string(sandbox.path("found.txt")).unwrap();
    for part in ["| stage ", "| merge ", "| search ", "Microseconds of a run: sequential"] {
        assert!(records.contains(part), "{part:?} is not in:\n{records}");
    }
    assert!(!printed(&sandbox, "inspect searched.engine").contains(" 0 measurements"));
    sandbox.run("build forks.onnx -o replayed.engine --records found.txt").prints(&[]);
    assert!(fs::read(sandbox.path("searched.engine")).unwrap() == fs::read(sandbox.path("replayed.engine")).unwrap());

    sandbox.run("run searched.engine --input x.npy --output-dir searched").prints(&[]);
    sandbox.run("run forks.onnx --schedule sequential --input x.npy --output-dir plain").prints(&[]);
    let [searched, plain] = ["searched", "plain"].map(|folder| fs::read(sandbox.path(folder).join("output_0.npy")));
    assert_eq!(searched.unwrap(), plain.unwrap());
}

#[test]
fn inspect_shows_and_draws_the_stages() {
    let sandbox = Sandbox::new();
    sandbox.run("build forks.onnx -o forks.engine").prints(&[]);
    sandbox.run("inspect forks.engine").prints(&["concurrent; at most", "transitions, 0 measurements"]);
    sandbox.run("inspect forks.engine --dot").prints(&["digraph", "cluster_0", " -> ", r#"R&amp;D \"shares\""#]);
}

#[test]
fn the_switches_decide_what_merges() {
    let sandbox = Sandbox::new();
    let merges = |options| printed(&sandbox, &format!("{FOR_A_CARD} {options}")).matches("# matmul").count() == 2;
    let all = ["--schedule sequential", "--schedule greedy", "--concurrent-only", "--merge-only", "--schedule search"];
    assert_eq!(all.map(merges), [false, false, false, true, true]);
}

#[test]
fn options_of_the_search_are_refused_where_they_would_do_nothing() {
    let sandbox = Sandbox::new();
    for (options, message) in [
        ("--schedule greedy --merge-only", "--merge-only needs `--schedule search`"),
        ("--schedule sequential --tune 1 --tune-only schedule", "needs `--schedule search`"),
        ("--merge-only --stage-groups 2", "cannot be used with"),
        ("--group-kernels 0", "--group-kernels"),
        ("--tune-only kernels", "--tune"),
    ] {
        sandbox.run(&format!("{FOR_A_CARD} {options}")).is_misuse(&[message]);
    }
}
