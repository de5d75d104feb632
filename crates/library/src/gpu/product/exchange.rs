//! Adds up the sums of a cluster's blocks, which each took a part of one tile's depth.
//!
//! A parcel is one run of each of a warp's lanes. Each block owns an equal range of the parcels, receives them from
//! every block, and finishes them. A store then goes to one stretch of one block's memory, which is what the network
//! between the multiprocessors carries fastest.

use super::{Place, Tiling};
use crate::gpu::fragments::Sums;
use crate::gpu::stage::CHUNK_BYTES;
use hardware::Gpu;
use kernel::{Array, Instruction, Val};
use tensor::{DType, Expr, shape};

pub(super) struct Exchange<'a> {
    tiling: &'a Tiling<'a>,
    /// `[rank, parcel, piece of the run, lane]`.
    inbox: Array,
    arrived: Array,
    thread: Expr,
    rank: Expr,
}

impl<'a> Exchange<'a> {
    /// Every thread must go on to `ClusterArrive`.
    pub fn prepare(tiling: &'a Tiling<'a>, thread: &Expr, rank: &Expr) -> Self {
        let (k, summed, length) =
            (tiling.device.k, tiling.problem.summed(), tiling.config.rows * tiling.config.columns);
        let (inbox, arrived) = (k.shared(summed, length), k.shared(DType::U64, 1));
        k.when(Val::index_below(thread, 1), || {
            k.issue(Instruction::InitBarrier { barrier: arrived.at(0), arrivals: 1 });
            k.issue(Instruction::Arrive { barrier: arrived.at(0), bytes: length * summed.size() });
            k.issue(Instruction::FenceAsync);
        });
        Self { tiling, inbox, arrived, thread: thread.clone(), rank: rank.clone() }
    }

    /// The parcels by warp, band, half and run.
    fn parcels(&self) -> [Expr; 4] {
        let config = &self.tiling.config;
        let runs = config.warp_columns() / 4 / self.tiling.run();
        [config.team_warps(), config.bands(), 2, runs].map(Expr::from)
    }

    fn owned(&self) -> i64 {
        shape::element_count(&self.parcels()).constant() / self.tiling.config.split as i64
    }

    /// The sums in each store.
    fn piece(&self) -> usize {
        self.tiling.run().min(CHUNK_BYTES / self.inbox.dtype.size())
    }

    /// Where the piece that starts with the run's sum number `first` lies.
    fn slot(&self, rank: &Expr, parcel: &Expr, first: usize) -> Expr {
        ((rank * self.owned() + parcel) * self.tiling.run() + first) * Gpu::WARP
            + self.thread.modulo(Gpu::WARP) * self.piece()
    }

    pub fn send(&self, sums: &Sums, warp: &Expr) {
        let (k, run) = (self.tiling.device.k, self.tiling.run());
        k.issue(Instruction::ClusterWait);
        for (band, half) in sums.rows() {
            for (number, sums) in sums.runs(band, half, run).enumerate() {
                let parcel = shape::flatten(&[warp.clone(), band.into(), half.into(), number.into()], &self.parcels());
                let (sums, rank, own) = (k.keep(sums), parcel.floor_div(self.owned()), parcel.modulo(self.owned()));
                for first in (0..run).step_by(self.piece()) {
                    let to = self.inbox.at(self.slot(&self.rank, &own, first));
                    let value = k.keep(sums.shuffle(&sums, first..first + self.piece()));
                    k.issue(Instruction::StoreRemote { rank: rank.clone(), to, value, barrier: self.arrived.at(0) });
                }
            }
        }
    }

    pub fn finish(&self, place: &Place, warp: &Expr) {
        let (tiling, k, lane) = (self.tiling, self.tiling.device.k, self.thread.modulo(Gpu::WARP));
        let (parcels, owned) = (self.parcels(), self.owned());
        k.issue(Instruction::AwaitPhase { barrier: self.arrived.at(0), parity: Expr::ZERO });
        for first in (0..owned).step_by(parcels[0].constant() as usize) {
            let own = k.keep_index((warp + first).at_most(owned - 1));
            let at = shape::unflatten(&(&self.rank * owned + &own), &parcels);
            let mut row = tiling.row(&place.batch, &place.row + tiling.sum_row(&at[0], &at[1], &at[2], &lane));
            row.exists = row.exists & Val::index_below(warp + first, owned);
            let part = |rank: usize| {
                let starts = (0..tiling.run()).step_by(self.piece());
                let pieces = starts.map(|first| k.load(self.inbox, self.slot(&rank.into(), &own, first), self.piece()));
                Val::pack(pieces.flat_map(|piece| (0..self.piece()).map(move |lane| piece.lane(lane))).collect())
            };
            let column = &place.column + tiling.run_column(&at[0], &at[3], &lane);
            tiling.store_sum(&row, &column, (0..tiling.config.split).map(part));
        }
    }
}
