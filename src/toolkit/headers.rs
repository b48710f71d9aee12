//! What a toolkit's headers tell about its functions.

use crate::base::Version;
use crate::base::version::leading_number;
use std::collections::BTreeSet;
use std::path::Path;

/// The header with a typedef for each revision of each driver function.
pub(crate) const DRIVER_TYPEDEFS: &str = "cudaTypedefs.h";

/// The release that brought a driver function, from the typedefs in `include_dir`.
pub(crate) fn version_introducing(symbol: &[u8], include_dir: &Path) -> Option<Version> {
    version_in_typedefs(symbol, &std::fs::read(include_dir.join(DRIVER_TYPEDEFS)).ok()?)
}

/// The typedefs list one version for each revision, and `_v2` is the second.
pub(crate) fn version_in_typedefs(symbol: &[u8], header: &[u8]) -> Option<Version> {
    let name = symbol.strip_suffix(b"_ptsz").or(symbol.strip_suffix(b"_ptds")).unwrap_or(symbol);
    let (base, revision) = match name {
        [base @ .., b'_', b'v', digit @ b'2'..=b'9'] => (base, usize::from(digit - b'1')),
        _ => (name, 0),
    };
    let marker = [b"*PFN_", base, b"_v"].concat();
    let found = memchr::memmem::find_iter(header, &marker);
    let numbers: BTreeSet<_> = found.filter_map(|at| Some(leading_number(&header[at + marker.len()..])?.0)).collect();
    numbers.iter().nth(revision).or(numbers.last()).map(|&number| Version::from_header(number))
}
