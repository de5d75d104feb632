use tilewright::{Blas, DType, Gemm, Tensor};

fn matrix(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values.to_vec()).unwrap()
}

#[test]
fn one_kernel_serves_all_factors() {
    let folder = tempfile::tempdir().unwrap();
    let mut blas = Blas::new(&super::options(folder.path())).unwrap();
    let (a, b) =
        (matrix(&[2, 1, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), matrix(&[2, 3], &[1.0, 0.0, 1.0, 0.0, 2.0, 0.0]));
    let mut run = |alpha, beta, c: [f32; 2]| {
        blas.gemm(&Gemm::new(a.clone(), b.clone()).transposed(false, true).scaled(alpha).plus(beta, matrix(&[2], &c)))
    };
    assert_eq!(run(2.0, 10.0, [1.0, 2.0]).unwrap(), matrix(&[2, 1, 2], &[18.0, 28.0, 30.0, 40.0]));
    std::fs::remove_dir_all(folder.path()).unwrap();
    assert_eq!(run(-1.0, 0.0, [f32::NAN; 2]).unwrap(), matrix(&[2, 1, 2], &[-4.0, -4.0, -10.0, -10.0]));
    assert!(!folder.path().exists(), "the second call opened the cache to compile");
}

#[test]
fn bytes_are_summed_in_32_bits_and_an_empty_depth_gives_zeros() {
    let folder = tempfile::tempdir().unwrap();
    let mut blas = Blas::new(&super::options(folder.path())).unwrap();
    let a = Tensor::new(&[3, 1], vec![-128_i8; 3]).unwrap();
    let product = blas.gemm(&Gemm::new(a.clone(), a).transposed(true, false)).unwrap();
    assert_eq!(product, Tensor::new(&[1, 1], vec![3 * 128 * 128]).unwrap());
    let product = blas.gemm(&Gemm::new(matrix(&[2, 0], &[]), matrix(&[0, 1], &[]))).unwrap();
    assert_eq!(product, matrix(&[2, 1], &[0.0; 2]));
}

#[test]
fn bad_products_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut blas = Blas::new(&super::options(folder.path())).unwrap();
    let (wide, one, byte) =
        (matrix(&[1, 2], &[1.0; 2]), matrix(&[1, 1], &[1.0]), Tensor::new(&[1, 1], vec![1_i8]).unwrap());
    let words = Tensor::new(&[1, 1], vec![1_u64]).unwrap();
    for (gemm, cause) in [
        (Gemm::new(wide.clone(), wide.clone()), "cannot multiply"),
        (Gemm::new(one.clone(), matrix(&[], &[1.0])).transposed(true, true), "no matrix"),
        (Gemm::new(one.clone(), byte.clone()), "B holds i8"),
        (Gemm::new(one.clone(), one.clone()).plus(1.0, wide), "cannot broadcast"),
        (Gemm::new(one.clone(), one).giving(DType::F16), "not f16"),
        (Gemm::new(byte.clone(), byte).scaled(0.5), "0.5"),
        (Gemm::new(words.clone(), words), "no kernels for u64"),
    ] {
        let error = blas.gemm(&gemm).unwrap_err();
        assert!(error.message().contains(cause) && error.remedy().is_some(), "{error}");
    }
}
