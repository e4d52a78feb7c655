//! How long-running work reports its progress to the display.

pub trait Progress: Send + Sync {
    /// Starts a piece of work. `group` is the machine or area under which it is shown; a download gives its size.
    fn begin(&self, group: &str, title: &str, bytes: Option<u64>) -> Box<dyn Task>;

    /// Shows a message that the user should read.
    fn note(&self, message: &str);

    /// Takes the live lines off the screen, before a result is printed.
    fn clear(&self) {}
}

/// Work that is dropped without [`Task::finish`] has failed or was cancelled.
pub trait Task: Send + Sync {
    fn advance(&self, _bytes: u64) {}
    fn finish(self: Box<Self>) {}
}

/// Shows nothing.
pub struct Silent;

impl Task for Silent {}

impl Progress for Silent {
    fn begin(&self, _: &str, _: &str, _: Option<u64>) -> Box<dyn Task> {
        Box::new(Self)
    }

    fn note(&self, _: &str) {}
}
