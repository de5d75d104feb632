use super::*;
use hardware::{Cpu, Target};

/// A device whose kernels leave what the test has put in their buffers.
struct Memory(HashMap<BufferId, Vec<f32>>);

impl Halted for Memory {
    fn symbol(&mut self, _: plan::SymbolId) -> Result<i64> {
        Ok(2)
    }

    fn read(&mut self, buffer: BufferId) -> Result<Vec<u8>> {
        Ok(self.0[&buffer].iter().flat_map(|x| x.to_le_bytes()).collect())
    }
}

/// The findings if the first kernel gives `sums` for [[1, 2], [3, 4]], and the second is right for those.
fn findings_with(sums: [f32; 2]) -> Vec<(usize, bool, String)> {
    let text = "graph(%x: f32[N, 2]) { %s = reduce %x sum [1] %m = reduce %s max [0] return %m }";
    let lowered =
        crate::lower::lower_with(text.parse().unwrap(), &[], &Target::Cpu(Cpu::AVX2), &Default::default(), None, true)
            .unwrap();
    let [first, second] = &lowered.traces[..] else { panic!("expected two kernels") };
    let greatest = vec![sums[0].max(sums[1])];
    let mut memory = Memory(HashMap::from([
        (first.inputs[0].buffer, vec![1.0, 2.0, 3.0, 4.0]),
        (first.output.buffer, sums.into()),
        (second.output.buffer, greatest.clone()),
    ]));
    let mut locator = Locator::new(&lowered.plan, lowered.traces);
    for launch in 0..2 {
        locator.before(launch, &mut memory).and_then(|()| locator.after(launch, &mut memory)).unwrap();
    }
    let findings = locator.findings(&[Tensor::new(&[1, 1], greatest).unwrap()]);
    findings.into_iter().map(|finding| (finding.launch, finding.is_fault, finding.message)).collect()
}

#[test]
fn only_the_wrong_kernel_is_blamed() {
    assert_eq!(findings_with([3.0, 7.0001]), []);
    for (sums, error) in [([3.0, 8.0], "1.3e-1"), ([3.0, f32::INFINITY], "inf")] {
        let message = format!("its result differs from the interpreter's, with a relative error of {error}");
        assert_eq!(findings_with(sums), [(0, true, message)]);
    }
}
