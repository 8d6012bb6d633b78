//! What the stack logs on this thread.

use std::cell::RefCell;

thread_local!(static LINES: RefCell<Option<Vec<String>>> = const { RefCell::new(None) });

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if LINES.with_borrow(Option::is_some) {
            let line = record.args().to_string();
            LINES.with_borrow_mut(|lines| lines.as_mut().map(|it| it.push(line)));
        }
    }

    fn flush(&self) {}
}

/// What `work` gives, and the lines that were logged meanwhile.
pub fn journal_of<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    // Only the first caller sets it.
    let _ = log::set_logger(&Logger);
    log::set_max_level(log::LevelFilter::Debug);
    LINES.set(Some(Vec::new()));
    (work(), LINES.take().unwrap())
}
