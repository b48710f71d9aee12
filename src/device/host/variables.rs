//! The device variables that host code registers and never uses.
//!
//! The host reaches one through its shadow, a host variable whose address the runtime takes as a
//! key, or by its name. So it is unused if only its registration has the address of either.

use super::{HostCode, aarch64, data_sections, x86_64};
use crate::base::text::words;
use crate::device::module::WRAPPERS;
use crate::device::symbols::Names;
use crate::formats::Elf;
use crate::host::Target;
use foldhash::HashSet;

/// A smaller variable is not worth editing an image for.
pub(super) const SMALLEST_TABLE: u64 = 1024;

/// A call of `__cudaRegisterVar`, known by its arguments: with the static runtime, a stripped file has no name for it.
pub(super) struct Registration {
    pub shadow: u64,
    /// The address of the variable's name
    pub name: u64,
    /// The other addresses from which code may reach the shadow.
    pub near: Vec<u64>,
    /// The places of the references that lead to this call, and nowhere else.
    pub places: Vec<u64>,
}

impl Registration {
    fn addresses(&self) -> impl Iterator<Item = u64> {
        [self.shadow, self.name].into_iter().chain(self.near.iter().copied())
    }
}

impl<'a> HostCode<'a> {
    fn text_at(&self, address: u64) -> Option<&'a [u8]> {
        let rest = self.data().find_map(|(start, section)| {
            section.data.get(usize::try_from(address.checked_sub(start)?).ok()?..).filter(|rest| !rest.is_empty())
        })?;
        Some(&rest[..memchr::memchr(0, rest)?])
    }

    /// The name of each table that it registers, and whether it also uses that.
    fn variables(&self) -> Vec<(&'a [u8], bool)> {
        let find = if self.target == Target::X86_64 { x86_64::registrations } else { aarch64::registrations };
        let registrations: Vec<_> = self.code.iter().flat_map(|(address, code)| find(*address, code)).collect();
        let explained: HashSet<_> = registrations.iter().flat_map(|it| &it.places).collect();
        let references = self.references(&registrations.iter().flat_map(Registration::addresses).collect());
        let used: HashSet<_> =
            references.iter().filter(|it| !explained.contains(&it.place)).map(|it| it.target).collect();

        let mut shadows = HashSet::default();
        let variable = |call: &Registration| {
            let is_used = call.addresses().any(|address| used.contains(&address)) || !shadows.insert(call.shadow);
            Some((self.text_at(call.name)?, is_used))
        };
        registrations.iter().filter_map(variable).collect()
    }
}

/// The names under which `files`, which end up in one output, register tables that none of them uses.
/// Modules may each have a table of one name, and then a use of any keeps all.
pub(crate) fn unused_variables<'a>(files: impl IntoIterator<Item = Elf<'a>>) -> Names {
    let files: Vec<_> = files.into_iter().collect();
    // The linker compiles an LTO object anew, so its machine code proves nothing.
    let hosts = files.iter().filter(|elf| elf.section(WRAPPERS).is_some() && !elf.is_lto());
    let variables: Vec<_> = hosts.filter_map(|&elf| HostCode::of(elf)).flat_map(|host| host.variables()).collect();
    let registered: HashSet<_> = variables.iter().map(|(name, _)| name.as_ptr()).collect();
    let mut unused: HashSet<_> = variables.iter().map(|&(name, _)| name).collect();
    for (name, _) in variables.iter().filter(|(_, is_used)| *is_used) {
        unused.remove(name);
    }
    // Any other string with such a name may be for looking it up.
    for data in files.into_iter().flat_map(data_sections).map(|section| section.data) {
        if unused.is_empty() {
            break;
        }
        let strings = words(data).filter(|(at, word)| data.get(at + word.len()) == Some(&0));
        for (_, name) in strings.filter(|(_, word)| !registered.contains(&word.as_ptr())) {
            unused.remove(name);
        }
    }
    unused.into_iter().map(<[u8]>::to_vec).collect()
}
