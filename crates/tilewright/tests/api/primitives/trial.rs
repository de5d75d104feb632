//! Runs a primitive on a device at the lengths where its tiles end.

use compile::{Choices, Lowered};
use fastrand::Rng;
use graph::Graph;
use hardware::{Api, Gpu};
use std::collections::BTreeSet;
use tilewright::compiler::Goal;
use tilewright::primitives::Primitive;
use tilewright::{Element, Options, Result, Target, Tensor};

#[derive(Clone, Copy, Debug)]
pub enum Device {
    Real(Target),
    Simulated(Gpu),
}

pub struct Trial {
    device: Device,
    /// The kernels are those for this length.
    most: usize,
    /// Which configuration each problem takes.
    rank: usize,
    seed: u64,
    is_brief: bool,
}

/// One array's worth of seeded items.
pub struct Items {
    pub length: usize,
    /// How many different keys there are, at most.
    variety: u64,
    pub rng: Rng,
}

/// Inputs, and the outputs that they must give.
pub type Case = (Vec<Tensor>, Vec<Tensor>);

pub enum Built {
    Real(runtime::Engine, Box<runtime::Context>),
    Simulated(Box<Lowered>, Gpu),
}

pub fn list<T: Element>(elements: impl IntoIterator<Item = T>) -> Tensor {
    let elements: Vec<_> = elements.into_iter().collect();
    Tensor::new(&[elements.len()], elements).unwrap()
}

pub fn one<T: Element>(element: T) -> Tensor {
    Tensor::new(&[], vec![element]).unwrap()
}

/// The pair `[a, b]` stands for `x ↦ a x + b`. Applying such functions in turn does not commute.
pub const UNCHANGED: [u32; 2] = [1, 0];

pub fn compose([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

pub fn composition() -> tilewright::primitives::Combine {
    tilewright::primitives::Combine::new([1.0, 0.0], |[a, b], [c, d]| [a * c, b * c + d])
}

pub fn fields(pairs: &[[u32; 2]]) -> Vec<Tensor> {
    [0, 1].map(|field| list(pairs.iter().map(|pair| pair[field]))).into()
}

/// The zeros are equal, and NaN is the greatest.
pub fn by_value(a: f64, b: f64) -> std::cmp::Ordering {
    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

impl Items {
    pub fn each<T>(&mut self, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
        (0..self.length).map(|_| make(&mut self.rng)).collect()
    }

    /// All bits vary between keys, however few there are.
    pub fn keys(&mut self) -> Vec<u64> {
        let (variety, salt) = (self.variety, self.rng.u64(..));
        self.each(|rng| Rng::with_seed(salt.wrapping_add(rng.u64(..variety))).u64(..))
    }

    pub fn words(&mut self) -> Vec<u32> {
        self.keys().into_iter().map(|key| key as u32).collect()
    }

    /// With both zeros, infinities, denormals and NaNs of many kinds.
    pub fn floats(&mut self) -> Vec<f32> {
        let special = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::from_bits(0xffc0_1234), 1e-42];
        self.keys()
            .into_iter()
            .map(|key| *special.get((key >> 59) as usize).unwrap_or(&f32::from_bits(key as u32)))
            .collect()
    }

    pub fn functions(&mut self) -> Vec<[u32; 2]> {
        self.each(|rng| [rng.u32(..) | 1, rng.u32(..)])
    }

    /// Of one segment, of many short and empty ones, or of lengths of every scale.
    pub fn offsets(&mut self) -> Vec<usize> {
        let mut offsets = vec![0];
        while offsets[offsets.len() - 1] < self.length || self.rng.u8(..3) == 0 {
            let length = match self.variety {
                1 => self.length,
                u64::MAX => self.rng.usize(..6),
                _ => self.rng.usize(..=self.length) >> self.rng.u32(..14),
            };
            offsets.push((offsets[offsets.len() - 1] + length).min(self.length));
        }
        offsets
    }

    /// Keys that are equal in runs, and the runs' bounds.
    pub fn runs(&mut self) -> (Vec<u32>, Vec<usize>) {
        let mut offsets = self.offsets();
        offsets.dedup();
        let keys = offsets.windows(2).enumerate().flat_map(|(run, ends)| vec![run as u32 % 3; ends[1] - ends[0]]);
        (keys.collect(), offsets)
    }
}

impl Built {
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        match self {
            Self::Real(_, context) => context.run(inputs),
            Self::Simulated(lowered, gpu) => {
                let kernels: Vec<_> = lowered.kernels.iter().map(|kernel| &kernel.ir).collect();
                simulator::run(&lowered.plan, &kernels, &lowered.packed_weights()?, inputs, (&*gpu).into())
            }
        }
    }

    fn titles(&self) -> BTreeSet<&str> {
        let plan = match self {
            Self::Real(engine, _) => engine.plan(),
            Self::Simulated(lowered, _) => &lowered.plan,
        };
        plan.launches().map(|launch| &*launch.about.title).collect()
    }

    /// The items in each configuration's tile, from names such as `onesweep_t384_i20`.
    fn tiles(&self) -> BTreeSet<usize> {
        let tile = |title: &str| {
            let [_, threads, each, ..] =
                title.rsplit(' ').next()?.split(':').next()?.split('_').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let [threads, count] = [threads, each].map(|word| word[1..].parse::<usize>().ok());
            Some(
                count?
                    * [("c", 4 * threads?), ("i", threads?), ("n", 1)].iter().find(|kind| each.starts_with(kind.0))?.1,
            )
        };
        self.titles().into_iter().filter_map(tile).collect()
    }
}

impl Trial {
    /// The first attempt takes the configurations that a build would.
    pub fn new(device: Device, most: usize, attempt: u64) -> Self {
        let base: u64 = std::env::var("TILEWRIGHT_SEED").map_or(0, |seed| seed.parse().expect("a seed is a number"));
        let seed = base << 8 | attempt;
        Self {
            device,
            most,
            rank: if attempt == 0 { 0 } else { Rng::with_seed(seed).usize(1..1000) },
            seed,
            is_brief: false,
        }
    }

    pub fn briefly(self) -> Self {
        Self { is_brief: true, ..self }
    }

    /// Whether it is the one trial of a family in which to test what has no configurations.
    pub fn is_first(&self) -> bool {
        self.most <= 1 << 10
    }

    pub fn has_f64(&self) -> bool {
        self.target().gpu().is_none_or(|gpu| gpu.has_f64)
    }

    pub fn options(target: Target) -> Options {
        let mut options = Options::default();
        options.target = Some(target);
        options.cache_dir = Some(std::env::temp_dir().join("tilewright-primitive-tests"));
        options
    }

    pub fn target(&self) -> hardware::Target {
        match self.device {
            Device::Real(target) => Goal::new(&Self::options(target)).unwrap_or_else(|error| panic!("{error}")).target,
            Device::Simulated(gpu) => match Api::ALL.into_iter().find(|api| api.architectures().contains(&gpu)) {
                Some(api) => hardware::Target::Portable(api, gpu),
                None => hardware::Target::Cuda(gpu),
            },
        }
    }

    pub fn build(&self, graph: Graph) -> Result<Built> {
        let (target, choices) = (self.target(), Choices { rank: self.rank, ..Choices::default() });
        match self.device {
            Device::Real(kind) => {
                let options = Self::options(kind);
                let engine = Goal { choices, ..Goal::new(&options)? }.load(&graph, &options)?;
                Ok(Built::Real(engine.clone(), engine.context().into()))
            }
            Device::Simulated(gpu) => {
                let lowered = compile::lower_choosing(compile::optimize(graph, &target, None)?, &target, &choices)?;
                Ok(Built::Simulated(lowered.into(), gpu))
            }
        }
    }

    pub fn items(&self, length: usize, variety: u64) -> Items {
        Items { length, variety, rng: Rng::with_seed(self.seed ^ (length as u64) << 24 ^ variety << 56) }
    }

    /// For inputs like these.
    pub fn prepare(&self, primitive: &Primitive, inputs: &[Tensor]) -> Built {
        let call = primitive.call(inputs.iter().map(|x| (x.dtype(), x.shape())), self.most, None);
        call.and_then(|call| self.build(primitive.graph(&call)?)).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Lengths, each with how many different keys there are.
    fn lengths(&self, built: &Built) -> Vec<(usize, u64)> {
        let (tiles, mut rng) = (built.tiles(), Rng::with_seed(self.seed));
        let (tile, is_real) = (tiles.last().map_or(1024, |&tile| tile.max(64)), matches!(self.device, Device::Real(_)));
        if self.is_brief {
            return vec![(0, 1), (3 * tile + 1, 500)];
        }
        let mut lengths = vec![0, 1, 2, 2 * tile];
        lengths.extend(tiles.iter().flat_map(|tile| [tile - 1, *tile, tile + 1]));
        let mut lengths: Vec<_> = lengths.into_iter().zip([u64::MAX, 9, 300].into_iter().cycle()).collect();
        // Past 64 tiles a look-back needs a second window.
        let longest = if is_real { 300_000 } else { (70 * tile).min(20_000).max(2 * tile) };
        lengths.extend([1, 9, u64::MAX].map(|variety| (rng.usize(longest..longest + tile), variety)));
        lengths.iter_mut().for_each(|(length, _)| *length = (*length).min(self.most - rng.usize(..20).max(8)));
        lengths
    }

    /// Every bit of the outputs must agree.
    #[track_caller]
    pub fn check(&self, primitive: Primitive, case: impl Fn(&mut Items) -> Case) {
        self.check_with(primitive, Tensor::eq, case);
    }

    /// For outputs that are computed, where one NaN is as good as another.
    #[track_caller]
    pub fn check_values(&self, primitive: Primitive, case: impl Fn(&mut Items) -> Case) {
        let values = |x: &Tensor| x.scalars().map(|element| element.as_f64()).collect::<Vec<_>>();
        let agree = |a: &Tensor, b: &Tensor| {
            (a.dtype(), a.shape()) == (b.dtype(), b.shape())
                && values(a).into_iter().zip(values(b)).all(|(a, b)| by_value(a, b).is_eq())
        };
        self.check_with(primitive, agree, case);
    }

    #[track_caller]
    fn check_with(
        &self,
        primitive: Primitive,
        agree: impl Fn(&Tensor, &Tensor) -> bool,
        case: impl Fn(&mut Items) -> Case,
    ) {
        let mut built = self.prepare(&primitive, &case(&mut self.items(1, 1)).0);
        for (length, variety) in self.lengths(&built) {
            let (inputs, wanted) = case(&mut self.items(length, variety));
            if inputs.iter().any(|input| input.shape()[0] > self.most) {
                continue;
            }
            let fault = match built.run(&inputs) {
                Ok(got) => fault(&got, &wanted, &agree),
                Err(error) => Some(error.to_string()),
            };
            if let Some(fault) = fault {
                panic!(
                    "{primitive:?} of {length} items with {variety} keys, rank {}: {fault}\n{:#?}",
                    self.rank,
                    built.titles()
                );
            }
        }
    }
}

pub fn fault(got: &[Tensor], wanted: &[Tensor], agree: impl Fn(&Tensor, &Tensor) -> bool) -> Option<String> {
    assert_eq!(got.len(), wanted.len());
    let (output, (got, wanted)) = got.iter().zip(wanted).enumerate().find(|(_, (got, wanted))| !agree(got, wanted))?;
    let difference = got.scalars().zip(wanted.scalars()).enumerate().find(|(_, (a, b))| a != b);
    let types = [got, wanted].map(|x| format!("{}{:?}", x.dtype(), x.shape()));
    Some(format!("output {output} is {} for {}, and first differs in {difference:?}", types[0], types[1]))
}
