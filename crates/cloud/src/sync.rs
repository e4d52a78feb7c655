use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a cache, and ignores poisoning: after a panic the cache still holds valid observations.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
