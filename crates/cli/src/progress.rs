//! What a build tells the user while it lasts.

use crate::text;
use indicatif::{ProgressBar, ProgressStyle};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use tilewright::Progress;

#[derive(Default)]
pub struct Reporter {
    verbose: bool,
    stage: Mutex<Option<Stage>>,
}

struct Stage {
    name: &'static str,
    start: Instant,
    /// Draws only on a terminal.
    bar: ProgressBar,
}

impl Reporter {
    /// A verbose reporter leaves a line with each stage's time.
    pub fn new(verbose: bool) -> Self {
        Self { verbose, stage: Mutex::default() }
    }

    pub fn report(&self, progress: Progress) {
        let mut stage = self.stage.lock().expect("reporting does not panic");
        self.end(stage.take_if(|stage| stage.name != progress.stage));
        let bar = &stage.get_or_insert_with(|| Self::begin(progress)).bar;
        // Each file of a download has a length of its own.
        bar.set_length(progress.total as u64);
        bar.set_position(progress.done as u64);
    }

    pub fn finish(&self) {
        self.end(self.stage.lock().expect("reporting does not panic").take());
    }

    fn begin(Progress { stage: name, total, .. }: Progress) -> Stage {
        let template = if total == 0 { "{spinner} {msg}" } else { "{spinner} {msg} {bar:40} {percent}%, {eta} left" };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = ProgressBar::new(total as u64).with_style(style).with_message(name);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Stage { name, start: Instant::now(), bar }
    }

    fn end(&self, stage: Option<Stage>) {
        let Some(Stage { name, start, bar }) = stage else { return };
        bar.finish_and_clear();
        if self.verbose {
            text::note(format!("{name}: {:.3} s", start.elapsed().as_secs_f64()));
        }
    }
}
