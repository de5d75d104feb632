//! The public calls: their refusals, their graphs in the interpreter, and their use of a card's memory.

use super::trial::{composition, list, one};
use tilewright::custom::Operator;
use tilewright::primitives::{Combine, Order, Primitive, Runner};
use tilewright::{DType, Options, Result, Tensor};

fn runner(primitive: Primitive) -> Result<(Runner, tempfile::TempDir)> {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
    options.cache_dir = Some(folder.path().into());
    Ok((Runner::new(primitive, &options)?, folder))
}

#[test]
fn a_runner_serves_several_lengths_and_says_what_it_needs() -> Result<()> {
    let (mut sort, _cache) = runner(Primitive::sort(Order::descending()))?;
    assert_eq!(sort.run(&[list([1_u8, 3, 2])])?, [list([3_u8, 2, 1])]);
    assert_eq!(sort.run(&[list([7_u8])])?, [list([7_u8])]);
    let (mut sort, _cache) = runner(Primitive::sort(Order::ascending()))?;
    let bytes = sort.workspace_bytes(&[(DType::U16, &[5 << 30])])?;
    assert!((10 << 30..11 << 30).contains(&bytes), "{bytes}");
    Ok(())
}

#[test]
fn bad_calls_are_refused() -> Result<()> {
    let (words, floats) = (|| list([1_u32, 2]), || list([1.0_f32, 2.0]));
    let cases = [
        (Primitive::reduce(Combine::sum()), vec![], "is given 0 inputs"),
        (Primitive::reduce(Combine::sum()), vec![one(1_u32)], "has the shape []"),
        (Primitive::reduce(Combine::sum()), vec![words(), words()], "takes 1 fields, but the items have 2"),
        (Primitive::reduce(composition()), vec![words(), floats()], "element types differ"),
        (
            Primitive::inclusive_scan(Combine::new([0.0], |[a], [b]| [a.lt(b)])),
            vec![words()],
            "must turn (u32, u32) into (u32)",
        ),
        (Primitive::select(|[x]| x + 1), vec![words()], "booleans"),
        (Primitive::sort(Order::by_key(|[a, b]| a + b)), vec![words()], "takes 2 fields"),
        (Primitive::sort(Order::ascending()), vec![words(), list([1_u32])], "as long as the first field"),
        (Primitive::sort_segments(Order::ascending()), vec![floats(), words()], "list of integers"),
        (Primitive::arg_min().transformed(|[_]| []), vec![words()], "have 0 fields"),
        (Primitive::histogram_even(0, 0.0, 1.0), vec![floats()], "0 bins"),
        (Primitive::histogram_even(4, 0.5, 9.0), vec![words()], "whole ones"),
        (Primitive::histogram_even(4, 0.0, f64::NAN), vec![floats()], "finite"),
        (Primitive::histogram_even(usize::MAX, 0.0, 1.0), vec![floats()], "bins"),
        (Primitive::histogram_ranged(), vec![words(), floats()], "do not fit"),
        (Primitive::sparse_product(), vec![list([0, 2]), list([0, 5]), floats(), floats()], "index 5 is out of range"),
    ];
    for (primitive, inputs, cause) in cases {
        let error = runner(primitive)?.0.run(&inputs).err().unwrap_or_else(|| panic!("no error with {cause:?}"));
        assert!(error.to_string().contains(cause) && error.remedy().is_some(), "{error}");
    }
    Ok(())
}

#[test]
fn a_teams_terms_stay_in_the_team() {
    let refusal = |threads: usize| {
        let operator = Operator::new("test", "Leak", move |d| {
            let (x, team) = (d.input("x")?, d.teams(1, threads, 1)?);
            let [sum] = team.inclusive_scan(&Combine::sum(), [x.at(&[team.position()])])?;
            d.output(d.compute("y", &[team.row(), team.position()], sum)?)
        });
        operator.interpret(&[list([1_u32, 2])], &[]).unwrap_err().to_string()
    };
    assert!(refusal(2).contains("`store`") && refusal(3).contains("power of two"));
}

/// The interpreter is the oracle that `verify --locate` trusts, and the text is what `inspect` shows.
#[test]
fn graphs_are_interpreted_and_parse_back() -> Result<()> {
    let (offsets, x) = (|| list([0, 1, 1, 4]), || list([5, 9, 7, 7]));
    let cases: [(_, Vec<Tensor>, Vec<Tensor>); 7] = [
        (Primitive::arg_max(), vec![x()], vec![one(9), one(1_i64)]),
        (Primitive::exclusive_scan(Combine::sum()), vec![x()], vec![list([0, 5, 14, 21])]),
        (Primitive::reduce_segments(Combine::product()), vec![offsets(), x()], vec![list([5, 1, 441])]),
        (Primitive::run_lengths(), vec![x()], vec![one(3_i64), list([5, 9, 7]), list([1_i64, 1, 2])]),
        (Primitive::sort_segments(Order::by(|[a], [b]| a.lt(b))), vec![offsets(), x()], vec![list([5, 7, 7, 9])]),
        (Primitive::histogram_even(2, 4.0, 9.0), vec![x()], vec![list([1_i64, 2])]),
        (Primitive::copy_ranges(), vec![list([1]), list([0]), list([2]), list([0; 3]), x()], vec![list([9, 7, 0])]),
    ];
    for (primitive, inputs, wanted) in cases {
        let graph = primitive.graph(&primitive.call(inputs.iter().map(|x| (x.dtype(), x.shape())), 0, None)?)?;
        assert_eq!(graph::interpret(&format!("{graph:#}").parse()?, &inputs)?, wanted, "{graph}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a card with 20 GB"]
fn on_card_lengths_pass_32_bits_within_the_callers_workspace() -> Result<()> {
    use cudarc::driver::{CudaContext, CudaSlice, DevicePtr};
    use tilewright::{DeviceMemory, DeviceTensor, Target};
    const LENGTH: usize = (1 << 32) + 100_003;
    const TAIL: [u8; 4] = [3, 9, 0, 2];

    let (stream, mut options) = (CudaContext::new(0).unwrap().new_stream().unwrap(), Options::default());
    options.target = Some(Target::Cuda);
    let [mut x, first, second] = [(); 3].map(|()| stream.alloc_zeros::<u8>(LENGTH).unwrap());
    stream.memcpy_htod(&TAIL, &mut x.slice_mut(LENGTH - 4..)).unwrap();
    let room = |memory: &CudaSlice<u8>| DeviceMemory::new(memory.device_ptr(&stream).0, memory.len());
    let run = |primitive: Primitive, outputs: usize| {
        let mut runner = Runner::new(primitive, &options)?;
        let workspace = stream.alloc_zeros(runner.workspace_bytes(&[(DType::U8, &[LENGTH])])?).unwrap();
        let (input, rooms) =
            ([DeviceTensor::new(room(&x).address(), DType::U8, &[LENGTH])], [&first, &second].map(room));
        // SAFETY: the memory and the stream are the primary context's, and outlive the runs.
        let mut enqueue =
            |lent| unsafe { runner.enqueue(&input, &rooms[..outputs], Some(lent), stream.cu_stream().cast()) };
        assert!(enqueue(DeviceMemory::new(room(&workspace).address(), 1)).unwrap_err().message().contains("workspace"));
        (0..3).try_for_each(|_| enqueue(room(&workspace)).map(drop))?;
        runner.synchronize()
    };
    let read = |memory: &CudaSlice<u8>, start: usize, count: usize| {
        stream.clone_dtoh(&memory.slice(start..start + count)).unwrap()
    };
    let number = |memory: &CudaSlice<u8>| u64::from_le_bytes(read(memory, 0, 8).try_into().unwrap()) as usize;

    run(Primitive::reduce(Combine::sum()).transformed(|[x]| [x.cast(DType::U64) + 1]), 1)?;
    assert_eq!(number(&first), LENGTH + 14);
    run(Primitive::arg_max(), 2)?;
    assert_eq!(number(&second), LENGTH - 3);
    run(Primitive::inclusive_scan(Combine::sum()).transformed(|[x]| [x + 1]), 1)?;
    assert_eq!(read(&first, LENGTH - 1, 1), [(LENGTH + 14) as u8]);
    run(Primitive::select(|[x]| x.lt(9)), 2)?;
    assert_eq!((number(&first), read(&second, LENGTH - 4, 3)), (LENGTH - 1, vec![3, 0, 2]));
    run(Primitive::histogram_even(2, 0.0, 10.0), 1)?;
    assert_eq!(number(&first), LENGTH - 1);
    for order in [Order::ascending(), Order::by(|[a], [b]| a.lt(b))] {
        run(Primitive::sort(order).transformed(|[x]| [x.equals(0).select(x + 5, x)]), 1)?;
        assert_eq!((read(&first, 0, 3), read(&first, LENGTH - 2, 2)), (vec![2, 3, 5], vec![5, 9]));
    }
    Ok(())
}
