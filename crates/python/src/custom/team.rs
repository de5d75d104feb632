//! The collectives of teams.

use super::frames::{Held, HeldArray, HeldDefinition, HeldIndex, HeldTeam, HeldTerm, bare};
use super::{Combined, Ordered};
use crate::errors::raise;
use custom::Term;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::rc::Rc;
use tilewright::{Error, Result};

type Team = custom::Team<'static>;
type Terms = Vec<Term<'static>>;

/// Calls a function with the list as an array, since a team's methods take the number of fields as a constant.
macro_rules! with_array {
    ($list:expr, $function:ident($($argument:expr),*)) => { with_array!($list, $function, ($($argument),*), 1 2 3 4 5 6 7 8) };
    ($list:expr, $function:ident, $arguments:tt, $($length:literal)*) => {
        match $list.len() {
            $($length => $function(std::array::from_fn::<_, $length, _>(|at| $list[at]), $arguments),)*
            length => Err(raise(Error::invalid(format!("a team cannot take {length} fields at once")).help("give 1 to 8"))),
        }
    };
}

#[pyfunction]
fn teams(
    d: HeldDefinition,
    rows: HeldIndex,
    threads: usize,
    items: usize,
) -> PyResult<(HeldTeam, HeldIndex, HeldIndex)> {
    let team = d.0.teams(rows.0, threads, items).map_err(raise)?;
    let (row, position) = (team.row(), team.position());
    Ok((Held(Rc::new(team)), Held(row), Held(position)))
}

fn store<const N: usize>(named: [(&str, Term<'static>); N], team: &Team) -> PyResult<Vec<HeldArray>> {
    Ok(team.store(named).map_err(raise)?.map(Held).into())
}

#[pyfunction]
fn team_store(team: HeldTeam, named: Vec<(String, HeldTerm)>) -> PyResult<Vec<HeldArray>> {
    let named: Vec<_> = named.iter().map(|(name, term)| (name.as_str(), term.0)).collect();
    with_array!(named, store(&*team.0))
}

fn step<const N: usize>(
    item: [Term<'static>; N],
    (team, name, argument, guide): (&Team, &str, &Bound<PyAny>, Option<Term<'static>>),
) -> PyResult<Result<Terms>> {
    let combine = || argument.extract::<Combined>().map(|combine| combine.0);
    let order = || argument.extract::<Ordered>().map(|order| order.0);
    Ok(match (name, guide) {
        ("reduce", None) => team.reduce(&combine()?, item).map(Vec::from),
        ("inclusive_scan", None) => team.inclusive_scan(&combine()?, item).map(Vec::from),
        ("exclusive_scan", None) => team.exclusive_scan(&combine()?, item).map(Vec::from),
        ("scan_segments", Some(heads)) => team.scan_segments(&combine()?, heads, item).map(Vec::from),
        ("reduce_segments", Some(heads)) => team.reduce_segments(&combine()?, heads, item).map(Vec::from),
        ("sort", None) => team.sort(&order()?, item).map(Vec::from),
        ("rank", None) => team.rank(&order()?, item).map(|rank| vec![rank]),
        ("gather", Some(from)) => team.gather(from, item).map(Vec::from),
        ("scatter", Some(to)) => team.scatter(to, item).map(Vec::from),
        ("run_length_decode", Some(lengths)) => team.run_length_decode(lengths, item).map(Vec::from),
        ("histogram", None) => team.histogram(item[0]).map(|counts| vec![counts]),
        ("adjacent_difference", None) => team.adjacent_difference(item[0]).map(|difference| vec![difference]),
        ("discontinuities", None) => team.discontinuities(item[0]).map(Vec::from),
        _ => return Err(PyValueError::new_err(format!("a team has no such step {name:?}"))),
    })
}

/// `argument` is the operator or the order, and `guide` the heads, positions or lengths, of a step that takes one.
#[pyfunction]
fn team_step(
    team: HeldTeam,
    name: &str,
    item: Vec<HeldTerm>,
    argument: &Bound<PyAny>,
    guide: Option<HeldTerm>,
) -> PyResult<Vec<HeldTerm>> {
    let (item, guide) = (bare(item), guide.map(|guide| guide.0));
    let terms = with_array!(item, step(&*team.0, name, argument, guide))?;
    Ok(terms.map_err(raise)?.into_iter().map(Held).collect())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(teams, module)?)?;
    module.add_function(wrap_pyfunction!(team_store, module)?)?;
    module.add_function(wrap_pyfunction!(team_step, module)?)
}
