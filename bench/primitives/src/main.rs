//! Times the parallel primitives beside their peers, and checks every answer.

mod card;
mod cpu;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [device] if device == "cpu" => cpu::compare(),
        [device, peer] if device == "cuda" => card::compare(peer, ""),
        [device, peer, word] if device == "cuda" => card::compare(peer, word),
        _ => Err("usage: primitives-bench cpu | primitives-bench cuda PROGRAM_BUILT_FROM_CUB_CU [WORD]".into()),
    }
}

/// Evenly spread bits. `cub.cu` makes the same.
fn scrambled(position: usize) -> u32 {
    let bits = (position as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    ((bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32) as u32
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
