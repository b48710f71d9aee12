//! The fields of a device link's evidence that say how long it took.

/// Its wall time.
pub(crate) const SECONDS: &str = "seconds";
/// How much longer it would have taken with an empty cache.
pub(crate) const SECONDS_SAVED: &str = "seconds_saved";
/// The architecture whose code takes longest to make, as `sm_100`. Absent if nvcc did the link.
pub(crate) const SLOWEST_ARCHITECTURE: &str = "slowest_architecture";
/// How long that takes without the cache.
pub(crate) const SLOWEST_SECONDS: &str = "slowest_seconds";
