//! What the ranks of a sharded model do together. Engine files store these types.

use serde::{Deserialize, Serialize};

/// One of the parts that a model is split into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shard {
    /// From 0.
    pub rank: usize,
    /// How many ranks there are.
    pub count: usize,
}

/// What becomes of the ranks' inputs. Each rank gets the same output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Collective {
    /// Their sum.
    AllReduce,
    /// One after another, in order of rank.
    AllGather,
}

/// A collective on one dense input with one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange {
    /// What it computes.
    pub collective: Collective,
    /// Who calls it.
    pub shard: Shard,
    /// The same in the calls that meet. It also tells models apart.
    pub tag: u64,
}
