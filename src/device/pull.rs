//! Which spare modules a device link must take, to define the device symbols that it lacks.

use super::symbols::DeviceSymbols;
use crate::base::graph::closure;
use crate::formats::Source;
use foldhash::HashMap;

/// A module that the host link does not take.
pub(crate) struct Spare<'s> {
    pub symbols: &'s DeviceSymbols,
    pub needs: Vec<&'s Vec<u8>>,
    /// Its file, if the modules of that can only be taken together.
    pub together: Option<Source<'s>>,
}

/// The index of the first of `spare` that defines each `wanted` symbol, and so on for what those
/// need. Nothing is taken for a symbol that a `present` module defines.
pub(crate) fn pull<'s>(
    wanted: impl IntoIterator<Item = &'s Vec<u8>>,
    present: impl IntoIterator<Item = &'s DeviceSymbols>,
    spare: &[Spare<'s>],
) -> Vec<usize> {
    let present = present.into_iter().map(|symbols| (symbols, None));
    let mut definers = HashMap::default();
    for (symbols, index) in present.chain(spare.iter().enumerate().map(|(index, it)| (it.symbols, Some(index)))) {
        for name in symbols.unique.iter().chain(&symbols.shareable) {
            definers.entry(name).or_insert(index);
        }
    }
    let mut files: HashMap<_, Vec<_>> = HashMap::default();
    for (index, module) in spare.iter().enumerate() {
        if let Some(source) = &module.together {
            files.entry(source.place()).or_default().push(index);
        }
    }
    let definer = |name: &Vec<u8>| *definers.get(name)?;
    closure(wanted.into_iter().filter_map(definer), |index| {
        let siblings = spare[index].together.as_ref().and_then(|source| files.remove(&source.place()));
        siblings.into_iter().flatten().chain(spare[index].needs.iter().filter_map(|name| definer(name)))
    })
}
