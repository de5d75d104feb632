//! Orders the lowerings of single layers by what each gains for the error that it adds. It measures nothing.

use passes::quantized::Level;

/// What is expected of each layer at one level, beside the layer as it is.
pub(super) struct Prospects {
    pub level: Level,
    pub saved_seconds: Vec<f64>,
    /// Independent errors add as their squares do.
    pub squared_errors: Vec<f64>,
}

pub(super) struct Move {
    pub layer: usize,
    pub level: Level,
    /// What it adds.
    pub squared_error: f64,
}

/// The best first. A layer may move more than once.
pub(super) fn in_order(prospects: &[Prospects]) -> Vec<Move> {
    let (mut reached, mut moves) =
        (vec![(0.0, 0.0); prospects.first().map_or(0, |first| first.saved_seconds.len())], Vec::new());
    loop {
        let steps =
            prospects.iter().flat_map(|each| reached.iter().enumerate().map(move |(layer, from)| (each, layer, *from)));
        let priced = steps.filter_map(|(each, layer, (saved, error))| {
            let (gain, added) = (each.saved_seconds[layer] - saved, (each.squared_errors[layer] - error).max(0.0));
            (gain > 0.0 && added.is_finite()).then_some((added / gain, each, layer, added))
        });
        let Some((_, each, layer, squared_error)) = priced.min_by(|a, b| a.0.total_cmp(&b.0)) else { return moves };
        reached[layer] = (each.saved_seconds[layer], each.squared_errors[layer]);
        moves.push(Move { layer, level: each.level, squared_error });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sensitive_layers_come_last_and_useless_moves_never() {
        let fine = Prospects {
            level: Level::Shorts,
            saved_seconds: vec![1.0, 1.0, -1.0],
            squared_errors: vec![0.1, 0.2, 0.0],
        };
        let coarse =
            Prospects { level: Level::Bytes, saved_seconds: vec![2.0, 2.0, -1.0], squared_errors: vec![9.0, 1.0, 0.0] };
        let order: Vec<_> = in_order(&[fine, coarse]).iter().map(|step| (step.layer, step.level)).collect();
        assert_eq!(order, [(0, Level::Shorts), (1, Level::Shorts), (1, Level::Bytes), (0, Level::Bytes)]);
    }
}
