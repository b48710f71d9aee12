//! What nvlink says of a device link that failed.

use crate::base::text::{os, show};
use crate::plan::{DeviceJob, DeviceLinkFailure, Origin};

/// Reads nvlink's complaints, which name symbols and files between single quotes.
pub(super) fn failure(job: &DeviceJob, messages: &[u8]) -> DeviceLinkFailure {
    let module_of = |name: &str| {
        match job.origin {
            Origin::Injected(_) => job.modules.get(name.strip_prefix('m')?.strip_suffix(".o")?.parse::<usize>().ok()?),
            // nvlink calls a member `archive:member`.
            Origin::Requested(_) => job.modules.iter().find(|module| {
                module.source.label() == name
                    || module.source.label().strip_suffix(')') == Some(&name.replacen(':', "(", 1))
            }),
        }
    };
    let mut failure = DeviceLinkFailure {
        modules: job.modules.iter().map(|module| module.id.to_vec()).collect(),
        ..DeviceLinkFailure::default()
    };
    for line in messages.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
        let line = show(os(line));
        let parts: Vec<_> = line.split('\'').collect();
        match parts[..] {
            [start, symbol, _, file, ..] if start.ends_with("Undefined reference to ") => {
                let user = module_of(file).map(|module| module.id.to_vec());
                failure.undefined.push((symbol.into(), user));
            }
            [start, symbol, ..] if start.ends_with("Multiple definition of ") => {
                failure.duplicates.push(symbol.into());
            }
            _ => {}
        }
        let real = |part: &&str| module_of(part).map_or(part.to_string(), |module| module.label());
        let line = parts.iter().map(real).collect::<Vec<_>>().join("'");
        if !failure.output.contains(&line) {
            failure.output.push(line);
        }
    }
    failure
}
