//! The places where bundles run: the worker's executors, and the functions that come and go.

mod breaker;
mod metered;
mod pool;

pub(crate) use self::breaker::CircuitBreaker;
pub(crate) use self::metered::MeteredBundle;
pub use self::metered::{Booking, Busy, MeteredExecutor};
pub use self::pool::{FunctionPool, PoolEntry};
