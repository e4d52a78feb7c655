use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a cache. What a panic has left in it is still a list of what was seen.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
