//! The device variables that host code registers and never uses.
//!
//! The host reaches one through its shadow, a host variable whose address the runtime takes as a
//! key, or by its name. So it is unused if only its registration has the address of either.

use super::{HostCode, x86_64};
use crate::base::text::words;
use crate::device::symbols::Names;
use crate::formats::Elf;
use crate::host::Target;
use foldhash::{HashMap, HashSet};

/// A smaller variable is not worth editing an image for.
pub(super) const SMALLEST_TABLE: u64 = 1024;

/// A call of `__cudaRegisterVar`, known by its arguments: with the static runtime, a stripped file has no name for it.
pub(super) struct Registration {
    pub shadow: u64,
    /// The address of the variable's name
    pub name: u64,
    /// The places of the references that lead to this call, and nowhere else.
    pub places: Vec<u64>,
}

impl<'a> HostCode<'a> {
    fn text_at(&self, address: u64) -> Option<&'a [u8]> {
        let rest = self.data().find_map(|(start, section)| {
            section.data.get(usize::try_from(address.checked_sub(start)?).ok()?..).filter(|rest| !rest.is_empty())
        })?;
        Some(&rest[..memchr::memchr(0, rest)?])
    }

    /// The variables that it registers, by the addresses of their names, and whether it also uses each.
    fn variables(&self) -> HashMap<u64, (&'a [u8], bool)> {
        // On aarch64, gcc reaches a variable from its neighbours' addresses, so a use cannot be ruled out.
        let code = self.code.iter().filter(|_| self.target == Target::X86_64);
        let registrations: Vec<_> = code.flat_map(|(address, code)| x86_64::registrations(*address, code)).collect();
        let explained: HashSet<_> = registrations.iter().flat_map(|it| &it.places).collect();
        let references = self.references(&registrations.iter().flat_map(|it| [it.shadow, it.name]).collect());
        let used: HashSet<_> =
            references.iter().filter(|it| !explained.contains(&it.place)).map(|it| it.target).collect();

        let (mut variables, mut shadows) = (HashMap::default(), HashSet::default());
        for Registration { shadow, name, .. } in &registrations {
            let Some(text) = self.text_at(*name) else { continue };
            let (_, is_used) = variables.entry(*name).or_insert((text, false));
            *is_used |= used.contains(shadow) || used.contains(name) || !shadows.insert(shadow);
        }
        variables
    }
}

/// The names under which `files`, which end up in one output, register tables that none of them uses.
/// Modules may each have a table of one name, and then a use of any keeps all.
pub(crate) fn unused_variables<'a>(files: impl IntoIterator<Item = Elf<'a>>) -> Names {
    let hosts: Vec<_> = files.into_iter().filter_map(HostCode::of).collect();
    let variables: Vec<_> = hosts.iter().map(HostCode::variables).collect();
    let all = || variables.iter().flat_map(HashMap::values);
    let mut unused: HashSet<_> = all().map(|&(name, _)| name).collect();
    all().filter(|(_, is_used)| *is_used).for_each(|(name, _)| _ = unused.remove(name));

    for (host, registered) in hosts.iter().zip(&variables) {
        for (start, section) in host.data() {
            if unused.is_empty() {
                return Names::new();
            }
            for (at, word) in words(section.data).filter(|(at, word)| section.data.get(at + word.len()) == Some(&0)) {
                if !registered.contains_key(&start.wrapping_add(at as u64)) {
                    unused.remove(word);
                }
            }
        }
    }
    unused.into_iter().map(<[u8]>::to_vec).collect()
}
