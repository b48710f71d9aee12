//! `cudald cache`

use crate::base::settings::Settings;
use crate::base::text::{show, size};
use crate::execute::cache::Cache;
use crate::report;
use crate::rules;
use anyhow::Result;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::Subcommand)]
pub(super) enum Action {
    /// Show its size, hits, misses and the time saved (the default)
    #[default]
    Stats,
    /// Remove every entry that no link is using
    Clear,
}

pub(super) fn run(action: Action, settings: &Settings) -> Result<()> {
    settings.mistakes(&rules::names()).iter().for_each(report::emit);
    let cache = Cache::open(settings)?;
    if action == Action::Clear {
        cache.clear();
    }
    let stats = cache.statistics();
    report::print(format!(
        "directory  {}\nentries    {}\nsize       {} of {}\nhits       {}\nmisses     {}\nsaved      {:.1} s\n",
        show(settings.cache_dir.clone().unwrap_or_default()),
        stats.entries,
        size(stats.bytes),
        size(stats.limit),
        stats.hits,
        stats.misses,
        stats.saved.as_secs_f64(),
    ));
    Ok(())
}
