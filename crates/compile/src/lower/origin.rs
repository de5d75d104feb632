//! What each launch makes, and why it is not part of the next. An engine keeps none of this.

use graph::Type;
use library::Job;
use passes::fusion::Cause;
use std::sync::Arc;

#[derive(Clone)]
pub struct Origin {
    /// The value that it stores, if it is the last launch of its template and there is only one.
    pub result: Option<Type>,
    pub cause: Cause,
    /// The kind of the operator that was not fused with it, and the model's node that this comes from.
    pub declined: Option<(&'static str, Arc<str>)>,
}

impl Origin {
    pub(super) fn of(job: &Job, is_last: bool) -> Self {
        let graph = job.graph;
        if !is_last {
            return Self { result: None, cause: Cause::Preparation, declined: None };
        }
        let result = (!graph.op(job.value).has_results()).then(|| graph.ty(job.value).clone());
        match job.fusion.boundary(job.value).filter(|_| !job.copies) {
            Some(boundary) => {
                let declined = boundary.declined.map(|next| (graph.op(next).name(), graph.node(next).source.clone()));
                Self { result, cause: boundary.cause, declined }
            }
            None => Self { result, cause: Cause::Concatenated, declined: None },
        }
    }
}
