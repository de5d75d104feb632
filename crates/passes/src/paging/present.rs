//! Recognises how a decoder joins its new keys and values to the past ones.

use super::{Role, Sizes, refusal};
use crate::pattern::float_cast;
use graph::{Coordinate, Graph, Op, Port, Value};
use tensor::{Result, shape};

/// The axis of the tokens, in `[B, heads, tokens, width]`.
const TOKENS: usize = 2;

/// Where the model expects the padding of a row that is shorter than the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Padding {
    /// It appends the new tokens to the whole past.
    Before,
    /// It puts them after each row's own length, as GroupQueryAttention does.
    After,
}

#[derive(Clone, Copy)]
pub(super) struct Present {
    pub value: Value,
    pub new: Value,
    pub padding: Padding,
}

/// One for each past, of which there is at least one.
pub(super) fn find_all(g: &Graph, roles: &[Role], sizes: &Sizes) -> Result<Vec<Present>> {
    let joins: Vec<_> = g.outputs().iter().filter_map(|port| join(g, before_casts(g, port.value))).collect();
    let find = |past: &Port| {
        let found = joins.iter().find(|(earlier, _)| *earlier == past.value).map(|(_, present)| present);
        let fits = |present: &&Present| {
            g.shape(present.value)[TOKENS] == sizes.total() && g.shape(present.new)[TOKENS] == sizes.steps
        };
        let present = found.filter(fits).copied();
        present.ok_or_else(|| refusal(format!("no output is input {:?} followed by the new tokens", past.name)))
    };
    let pasts = g.inputs().iter().zip(roles).filter(|(_, role)| **role == Role::Past);
    let presents = pasts.map(|(past, _)| find(past)).collect::<Result<Vec<_>>>()?;
    match presents.first() {
        None => Err(refusal("the model takes no past keys and values".into())),
        Some(first) if presents.iter().any(|other| other.padding != first.padding) => {
            Err(refusal("the model's layers lay out their caches in different ways".into()))
        }
        Some(_) => Ok(presents),
    }
}

fn before_casts(g: &Graph, value: Value) -> Value {
    float_cast(g, value).map_or(value, |earlier| before_casts(g, earlier))
}

/// With the past that it continues.
fn join(g: &Graph, value: Value) -> Option<(Value, Present)> {
    let (earlier, new, padding) = match (g.op(value), g.operands(value)) {
        _ if g.rank(value) != 4 => return None,
        (Op::Concat(TOKENS), &[earlier, new]) => (earlier, new, Padding::Before),
        (Op::Scatter { coordinates, combine: None }, &[data, new, _]) => {
            let mut along_tokens: Vec<_> = shape::axes(g.shape(new)).into_iter().map(Coordinate::Computed).collect();
            *along_tokens.get_mut(TOKENS)? = Coordinate::Loaded;
            let (Op::Select, &[_, padded, _]) = (g.op(data), g.operands(data)) else { return None };
            let is_padded = matches!(g.op(padded), Op::Pad(_)) && *coordinates == along_tokens;
            (is_padded.then(|| g.operands(padded)[0])?, new, Padding::After)
        }
        _ => return None,
    };
    Some((before_casts(g, earlier), Present { value, new, padding }))
}
