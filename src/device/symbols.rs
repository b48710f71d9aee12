//! The symbols of device code, read from a cubin or from PTX text.

use super::fatbin::{Image, Kind};
use super::ptx;
use crate::base::Version;
use crate::formats::{Elf, Presence};
use anyhow::{Context, Result, ensure};
use object::elf;
use std::collections::BTreeSet;

/// Marks a kernel in a cubin symbol's `st_other`.
const KERNEL: u8 = 0x10;

/// A set of symbol names, in a stable order.
pub(crate) type Names = BTreeSet<Vec<u8>>;

/// What a piece of device code offers and wants.
#[derive(Debug, Default)]
pub struct DeviceSymbols {
    /// Definitions that must exist once: variables, and functions that are not inline.
    pub unique: Names,
    /// Inline functions and templates, which any module may carry a copy of.
    pub shareable: Names,
    pub undefined: Names,
    pub kernels: Names,
}

impl DeviceSymbols {
    /// Adds the symbols of `image`. LTO IR and Tile IR cannot be read.
    pub fn read(&mut self, image: &Image) -> Result<()> {
        ensure!(image.kind.is_readable(), "its {} code is not readable", image.name());
        self.read_code(image, &image.code()?)
    }

    /// As [`Self::read`], for a readable image whose `code` is at hand.
    pub(super) fn read_code(&mut self, image: &Image, code: &[u8]) -> Result<()> {
        if image.kind == Kind::Ptx {
            self.read_ptx(code);
            return Ok(());
        }
        self.read_cubin(code).with_context(|| format!("its {} code is not a cubin", image.name()))
    }

    /// The kernels of `image`; none if it cannot be read.
    pub fn kernels_of(image: &Image) -> Names {
        let mut symbols = Self::default();
        symbols.read(image).map(|()| symbols.kernels).unwrap_or_default()
    }

    /// Whether it has a definition of `name`.
    pub fn defines(&self, name: &[u8]) -> bool {
        self.unique.contains(name) || self.shareable.contains(name)
    }

    fn read_cubin(&mut self, code: &[u8]) -> Option<()> {
        for symbol in Elf::parse(code)?.all_symbols() {
            let defined = symbol.presence != Presence::Undefined;
            if defined && symbol.kind == elf::STT_FUNC && symbol.other & KERNEL != 0 {
                self.kernels.insert(symbol.name.to_vec());
            }
            let set = match defined {
                _ if symbol.local => continue,
                // `extern __shared__` arrays are undefined too, and no module defines them.
                false if symbol.weak || symbol.other & 0xe0 == 0x40 => continue,
                false => &mut self.undefined,
                true if symbol.weak && symbol.kind == elf::STT_FUNC => &mut self.shareable,
                true => &mut self.unique,
            };
            set.insert(symbol.name.to_vec());
        }
        Some(())
    }

    fn read_ptx(&mut self, text: &[u8]) {
        for statement in ptx::statements(text).flatten() {
            let Some(name) = statement.name() else { continue };
            if statement.has(".entry") && !statement.has(".extern") {
                self.kernels.insert(name.into());
            }
            let set = match ptx::tokens(statement.head).next() {
                Some(".extern") if !statement.has(".shared") => &mut self.undefined,
                Some(".weak") if statement.is_code() => &mut self.shareable,
                Some(".weak" | ".visible" | ".common") => &mut self.unique,
                _ => continue,
            };
            set.insert(name.into());
        }
    }
}

/// Whether the driver or the device linker supplies `name`, so that no module needs to.
pub(crate) fn is_built_in(name: &[u8]) -> bool {
    matches!(name, b"vprintf" | b"malloc" | b"free" | b"__assertfail" | b"__profile")
        || [b".nv.".as_slice(), b"__cuda_syscall", b"cnp", b"__UDT", b"__UFT"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// The release that wrote a cubin. Newer ones say so in a note, older ones in `e_version`.
pub(crate) fn cubin_toolkit(code: &[u8]) -> Option<Version> {
    let cubin = Elf::parse(code)?;
    match cubin.section(b".note.nv.tkinfo") {
        Some(note) => Version::from_banner(note.data),
        None => {
            Some(cubin.version()).filter(|&number| number >= 50).map(|number| Version::new(number / 10, number % 10))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_ptx_declarations() {
        let mut symbols = DeviceSymbols::default();
        symbols.read_ptx(
            b".extern .func  (.param .b32 func_retval0) twice\n(\n);\n\
              .extern .shared .align 16 .b8 dynamic[];\n\
              .visible .global .attribute(.managed) .align 4 .u32 total = 3;\n\
              .weak .entry generic(\n) {}\n.entry private() { ret; }\n",
        );
        let names = |list: &[&str]| list.iter().map(|name| name.as_bytes().to_vec()).collect();
        assert_eq!(symbols.undefined, names(&["twice"]));
        assert_eq!(symbols.unique, names(&["total"]));
        assert_eq!(symbols.shareable, names(&["generic"]));
        assert_eq!(symbols.kernels, names(&["generic", "private"]));
    }
}
