//! Outside libraries as rows beside the catalogue's own kernels.

use crate::entries::Entry;
use crate::instance::Instance;
use compile::{Choices, Libraries};
use tensor::Result;

impl Instance {
    /// An entry for each of the choices' libraries that claims a part of the problem, or if none does, for each that
    /// does not. Where Tilewright's kernels do the rest, the entry's name says so.
    pub(crate) fn library_entries(&self, base: &Choices, are_run: bool) -> Result<Vec<Entry>> {
        let (mut claiming, mut others) = (Vec::new(), Vec::new());
        for library in &base.libraries.list {
            let libraries = Libraries { list: vec![library.clone()], are_forced: true };
            let (choices, provider) = (Choices { libraries, ..base.clone() }, library.name());
            let entry = |name, choices| Entry { provider: provider.into(), name, cycles: None, choices };
            let plan = self.lower(&choices)?.plan;
            if plan.libraries().is_empty() {
                others.push(entry(String::new(), Err(format!("{provider} claims no part of the problem"))));
                continue;
            }
            let is_helped = plan.launches().any(|launch| launch.external().is_none());
            let name = if is_helped { format!("{provider}+own") } else { String::new() };
            let opened = if are_run { library.open() } else { Ok(()) };
            let lack =
                |error: tensor::Error| format!("{}; {}", error.message(), error.remedy().unwrap_or("install it"));
            claiming.push(entry(name, opened.map(|()| choices).map_err(lack)));
        }
        Ok(if claiming.is_empty() { others } else { claiming })
    }
}
