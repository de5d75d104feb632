//! Kernels for the ends of a dimension's range.

use crate::{DIGITS, options};
use tilewright::{DimRange, Options, Tensor};

fn build(options: &Options) -> runtime::Engine {
    let path = options.cache_dir.as_ref().unwrap().join("digits.engine");
    tilewright::build(format!("{DIGITS}/model.onnx"), &path, options).unwrap();
    options.load(runtime::map_engine(&std::fs::File::open(path).unwrap()).unwrap()).unwrap()
}

#[test]
fn each_size_runs_one_variant_and_gets_the_stored_answer() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = options(folder.path());
    options.dims.insert("batch".into(), DimRange { min: 0, usual: 8, max: 72 });
    let engine = build(&options);
    let read = |name| onnx::read_tensor(format!("{DIGITS}/test_data_set_0/{name}_0.pb").as_ref()).unwrap();
    let [image, answer] = ["input", "output"].map(|name| read(name).elements::<f32>().unwrap().to_vec());
    let mut context = engine.context();
    let mut first_launch = |batch: usize| {
        let feed = [("image".to_string(), Tensor::new(&[batch, 1, 8, 8], image.repeat(batch)).unwrap())];
        let mut timings = Vec::new();
        let outputs = context.run_named(&feed, Some(&mut timings)).unwrap();
        assert_eq!(outputs[0].shape(), [batch, 10]);
        let got = outputs[0].elements::<f32>().unwrap();
        assert!(got.iter().zip(answer.iter().cycle()).all(|(a, b)| (a - b).abs() < 1e-5), "batch {batch}");
        timings[0].launch
    };
    let [small, large, usual] = [1, 72, 8].map(&mut first_launch);
    assert!(small < large && large < usual);
    assert_eq!([25, 0, 3, 2, 24].map(first_launch), [large, small, usual, small, usual]);

    // The usual variant is what a build without any would be.
    options.without_variants = true;
    let titles = |engine: &runtime::Engine| -> Vec<_> {
        engine.plan().launches().map(|launch| launch.about.title.clone()).collect()
    };
    assert_eq!(titles(&build(&options)), titles(&engine)[usual..]);
    assert_ne!(titles(&engine)[small], titles(&engine)[large]);
}
