//! Ending a text before the first of some strings.

use std::sync::Arc;

pub struct Stops {
    strings: Arc<[String]>,
    /// The end of the text so far, which may turn out to start one of them.
    held: String,
}

impl Stops {
    pub fn new(strings: Arc<[String]>) -> Self {
        Self { strings, held: String::new() }
    }

    /// Gives the text that is now certain, and whether it has met one of the strings.
    pub fn advance(&mut self, more: &str, is_last: bool) -> (String, bool) {
        self.held += more;
        if let Some(start) = self.strings.iter().filter_map(|stop| self.held.find(stop)).min() {
            return (self.held[..start].into(), true);
        }
        let may_stop = |&start: &usize| self.strings.iter().any(|stop| stop.starts_with(&self.held[start..]));
        let doubtful = self.held.char_indices().map(|(start, _)| start).find(may_stop).filter(|_| !is_last);
        (self.held.drain(..doubtful.unwrap_or(self.held.len())).collect(), false)
    }
}
