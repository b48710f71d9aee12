//! `CUDALD_TRACE`: decisions and commands on stderr. Unset, no subscriber exists, and each event
//! costs one comparison.

use crate::base::settings::Settings;
use tracing_subscriber::fmt::time::uptime;
use tracing_subscriber::prelude::*;

/// Starts tracing, if that is asked for.
pub(crate) fn start(settings: &Settings) {
    let Some(filter) = settings.trace.clone() else { return };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_timer(uptime());
    let _ = tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(filter).try_init();
}
