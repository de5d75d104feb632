//! Random legal schedules: steps are proposed blindly, and those that are refused are dropped.

use super::definitions::Subject;
use custom::{Operator, Schedule, Unit};
use fastrand::Rng;
use hardware::Target;
use onnx::Call;
use tensor::ErrorKind;

const PROPOSALS: usize = 14;

pub struct Scheduler<'a> {
    rng: &'a mut Rng,
    subject: &'a Subject,
    call: &'a Call,
    target: Target,
    operator: Operator,
    loops: Vec<String>,
    names_used: usize,
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

impl<'a> Scheduler<'a> {
    pub fn schedule(rng: &'a mut Rng, subject: &'a Subject, call: &'a Call, target: Target) -> Operator {
        let loops = [subject.kept, subject.reduced].concat().into_iter().map(String::from).collect();
        let mut this = Self { rng, subject, call, target, operator: subject.operator(), loops, names_used: 0 };
        assert!(this.try_steps(|s| s));
        if this.rng.bool() {
            this.tensorize();
        }
        (0..PROPOSALS).for_each(|_| this.propose());
        this.operator
    }

    fn try_steps(&mut self, steps: impl Fn(&mut Schedule) -> &mut Schedule + Send + Sync + 'static) -> bool {
        let longer = match self.target {
            Target::Cpu(_) => self.operator.clone().on_cpu("y", move |s| _ = steps(s)),
            Target::Cuda(_) | Target::Portable(..) => self.operator.clone().on_gpu("y", move |s| _ = steps(s)),
        };
        match longer.instantiate(self.call, Some(self.target)) {
            Ok(_) => self.operator = longer,
            Err(error) if error.kind() == ErrorKind::Invalid => return false,
            Err(error) => panic!("{error}"),
        }
        true
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn any_loop(&mut self) -> String {
        self.pick(&self.loops.clone())
    }

    fn new_name(&mut self) -> String {
        self.names_used += 1;
        format!("l{}", self.names_used)
    }

    fn replace(&mut self, old: &[String], new: &[String]) {
        self.loops.retain(|name| !old.contains(name));
        self.loops.extend_from_slice(new);
    }

    /// Gives the outer and the inner loop.
    fn split(&mut self, whole: String, factor: i64) -> Option<[String; 2]> {
        let new = [self.new_name(), self.new_name()];
        let (name, [outer, inner]) = (whole.clone(), new.clone());
        self.try_steps(move |s| s.split(&name, factor, [&outer, &inner])).then(|| self.replace(&[whole], &new))?;
        Some(new)
    }

    /// Blind steps would seldom meet all that a tile needs.
    fn tensorize(&mut self) -> Option<()> {
        let mut depth = self.subject.reduced.first()?.to_string();
        if self.subject.reduced.len() > 1 {
            let (parts, whole) = (self.subject.reduced, self.new_name());
            depth = whole.clone();
            self.try_steps(move |s| s.fuse(parts, &whole));
            self.replace(&parts.iter().map(|name| name.to_string()).collect::<Vec<_>>(), std::slice::from_ref(&depth));
        }
        let (rows, steps) = match self.target {
            Target::Cpu(_) => (self.rng.i64(1..4), self.rng.i64(1..12)),
            Target::Cuda(_) | Target::Portable(..) => (16 * self.rng.i64(1..3), 16 * self.rng.i64(1..3)),
        };
        let columns = 16 * self.rng.i64(1..3);
        let ([io, i], [jo, j]) = (self.split("i".into(), rows)?, self.split("j".into(), columns)?);
        let ([ko, k], caches) = (self.split(depth, steps)?, self.subject.inputs);
        let (at, caches) = (ko.clone(), if self.rng.bool() { caches } else { &[] });
        self.try_steps(move |s| s.reorder(&[&io, &jo, &ko, &i, &j, &k]).tensorize(&i, &j, &k));
        self.try_steps(move |s| caches.iter().fold(s, |s, input| s.cache(input, &*at)));
        Some(())
    }

    fn propose(&mut self) {
        let (name, other, input) = (self.any_loop(), self.any_loop(), self.pick(self.subject.inputs));
        let (at, size) = (Some(other.clone()).filter(|_| self.rng.u8(..5) > 0), self.pick(&[1, 2, 3, 4, 5, 8, 16]));
        match self.rng.u8(..12) {
            0 | 1 => drop(self.split(name, size)),
            2 => {
                let (parts, whole) = ([name, other], self.new_name());
                let (old, new) = (parts.clone(), whole.clone());
                if self.try_steps(move |s| s.fuse(&borrowed(&old), &new)) {
                    self.replace(&parts, &[whole]);
                }
            }
            3 => {
                let mut order = self.loops.clone();
                self.rng.shuffle(&mut order);
                order.truncate(self.rng.usize(..=order.len()));
                self.try_steps(move |s| s.reorder(&borrowed(&order)));
            }
            4 => {
                let lanes = self.pick(&[2, 4, 8, 16]);
                self.independently(name, move |s, name| s.vectorize(name, lanes));
            }
            5 => drop(self.split(name, size.min(3)).map(|[_, inner]| self.try_steps(move |s| s.unroll(&inner)))),
            6 | 7 => self.spread(name, size),
            8 => drop(self.try_steps(move |s| s.factor(&name))),
            9 => drop(self.try_steps(move |s| s.cache(input, at.as_deref()))),
            10 if !self.subject.stages.is_empty() => {
                for &stage in self.subject.stages {
                    let at = at.clone().filter(|_| self.rng.u8(..4) > 0);
                    self.try_steps(move |s| s.compute_at(stage, at.as_deref()));
                }
            }
            _ if self.rng.bool() => drop(self.try_steps(move |s| s.reorder_layout(input, &[1, 0]))),
            _ => {
                let axis = self.rng.usize(..2);
                self.try_steps(move |s| s.split_layout(input, axis, size));
            }
        }
    }

    /// Takes a step that needs independent rounds, after factoring the loop if it has none.
    fn independently<F>(&mut self, name: String, step: F) -> bool
    where
        F: for<'s> Fn(&'s mut Schedule, &str) -> &'s mut Schedule + Clone + Send + Sync + 'static,
    {
        let (same, again) = (name.clone(), step.clone());
        self.try_steps(move |s| step(s, &name)) || self.try_steps(move |s| again(s.factor(&same), &same))
    }

    fn spread(&mut self, name: String, size: i64) {
        if matches!(self.target, Target::Cuda(_)) && self.rng.bool() {
            let Some([_, inner]) = self.split(name, size) else { return };
            if !self.independently(inner.clone(), |s, name| s.bind(name, Unit::Threads)) {
                self.try_steps(move |s| s.bind(&inner, Unit::Warps));
            }
            return;
        }
        let (is_cpu, others) = (matches!(self.target, Target::Cpu(_)), self.loops.clone());
        // Trading places with the outermost loop makes it legal, and only the schedule knows which that is.
        others.into_iter().any(|other| {
            self.independently(name.clone(), move |s, name| {
                let s = if other == name { s } else { s.reorder(&[name, &other]) };
                if is_cpu { s.parallel(name) } else { s.bind(name, Unit::Blocks) }
            })
        });
    }
}
