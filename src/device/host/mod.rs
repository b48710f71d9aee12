//! What the host code and data of a file refer to: which fatbins, and which device variables.

mod aarch64;
mod variables;
mod x86_64;

pub(crate) use variables::unused_variables;

use super::module::{LINKED_CODE, MODULE_CODE};
use crate::formats::{Elf, Section};
use crate::host::Target;
use foldhash::HashSet;
use object::LittleEndian as LE;
use object::elf::{self, Rela64};
use std::borrow::Cow;

/// An object's sections get addresses from here on, so that no small number looks like one.
const OBJECT_BASE: u64 = 0x4000_0000;
const PAGE: u64 = 4096;

/// A place that has the address of something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reference {
    pub target: u64,
    /// The address of the pointer, or of the instruction's operand; zero for an exported symbol.
    pub place: u64,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// The eight bytes at this offset of the file, which are a pointer or its relocation's addend.
    Pointer(usize),
    /// An instruction or a symbol
    Fixed,
    /// Four bytes of code that equal the address, or a page that starts there, perhaps by chance.
    Lookalike,
}

/// The loaded sections of a file, apart from its fatbins. An object is laid out as if it were linked.
pub(crate) struct HostCode<'a> {
    elf: Elf<'a>,
    target: Target,
    /// By the number of the section
    addresses: Vec<u64>,
    code: Vec<(u64, Cow<'a, [u8]>)>,
    /// What relocations and symbols refer to.
    listed: Vec<Reference>,
}

fn has_flag(section: &Section, flag: u32) -> bool {
    section.header.sh_flags.get(LE) & u64::from(flag) != 0
}

/// The sections of constants and variables.
fn data_sections(elf: Elf<'_>) -> impl Iterator<Item = Section<'_>> {
    elf.sections().filter(|section| {
        section.header.sh_type.get(LE) == elf::SHT_PROGBITS
            && has_flag(section, elf::SHF_ALLOC)
            && !has_flag(section, elf::SHF_EXECINSTR)
            && ![LINKED_CODE, MODULE_CODE].contains(&section.name)
    })
}

impl<'a> HostCode<'a> {
    /// `None` if cudald cannot read code for its processor.
    pub(crate) fn of(elf: Elf<'a>) -> Option<Self> {
        let target = Target::of(elf.machine()).filter(|&target| target != Target::Ppc64le)?;
        let mut end = OBJECT_BASE;
        let address = |header: &elf::SectionHeader64<LE>| {
            let start = end;
            end = end.wrapping_add((header.sh_size.get(LE) / PAGE).wrapping_add(2).wrapping_mul(PAGE));
            if elf.is_relocatable() { start } else { header.sh_addr.get(LE) }
        };
        let addresses = elf.section_headers().iter().map(address).collect();
        let mut host = Self { elf, target, addresses, code: Vec::new(), listed: Vec::new() };

        let mut code = vec![None; host.addresses.len()];
        for section in elf.sections().filter(|it| has_flag(it, elf::SHF_EXECINSTR)) {
            code[section.index] = Some(Cow::from(section.data));
        }
        for (index, relocations) in elf.relocations() {
            let is_loaded = elf.section_at(index).is_none_or(|section| has_flag(&section, elf::SHF_ALLOC));
            let is_dynamic = relocations.first().is_some_and(|first| host.is_loaded(elf.offset_of(first)));
            if elf.is_relocatable() && is_loaded || is_dynamic {
                relocations
                    .iter()
                    .for_each(|it| host.relocate(it, index, code.get_mut(index).and_then(Option::as_mut)));
            }
        }
        for symbol in elf.all_symbols().filter(|symbol| !symbol.local && symbol.section.is_some()) {
            let target = host.base_of(symbol.section).wrapping_add(symbol.value);
            host.listed.push(Reference { target, place: 0, form: Form::Fixed });
        }
        host.code = code.into_iter().zip(&host.addresses).filter_map(|(code, &at)| Some((at, code?))).collect();
        Some(host)
    }

    /// Whether this offset of a linked file is in a section that gets loaded.
    fn is_loaded(&self, offset: usize) -> bool {
        let holds = |section: &Section| section.offset() == offset && has_flag(section, elf::SHF_ALLOC);
        !self.elf.is_relocatable() && self.elf.sections().any(|section| holds(&section))
    }

    /// What the offsets of an object's symbols and relocations count from.
    fn base_of(&self, section: Option<usize>) -> u64 {
        if self.elf.is_relocatable() { section.and_then(|it| self.addresses.get(it).copied()).unwrap_or(0) } else { 0 }
    }

    /// Fills an address into an object's `code`, or else lists it.
    fn relocate(&mut self, relocation: &'a Rela64<LE>, section: usize, code: Option<&mut Cow<'a, [u8]>>) {
        let number = relocation.r_sym(LE, false) as usize;
        let symbol = self.elf.symbol_at(number).filter(|symbol| symbol.section.is_some());
        if number != 0 && symbol.is_none() {
            return;
        }
        let base = symbol.map_or(0, |symbol| self.base_of(symbol.section).wrapping_add(symbol.value));
        let (target, offset) = (base.wrapping_add_signed(relocation.r_addend.get(LE)), relocation.r_offset.get(LE));
        let place = self.base_of(Some(section)).wrapping_add(offset);
        if !self.elf.is_relocatable() || code.is_none() {
            let form = if number == 0 { Form::Pointer(self.elf.offset_of(&relocation.r_addend)) } else { Form::Fixed };
            return self.listed.push(Reference { target, place, form });
        }
        let field = code.and_then(|code| code.to_mut().get_mut(offset as usize..)?.first_chunk_mut());
        let (kind, old) = (relocation.r_type(LE, false), field.as_deref().map_or(0, |it| u32::from_le_bytes(*it)));
        let new = match self.target {
            Target::X86_64 => x86_64::relocated(kind, target, place),
            _ => aarch64::relocated(kind, target, place, old),
        };
        match field.zip(new) {
            Some((field, new)) => *field = new.to_le_bytes(),
            None => self.listed.extend([base, target].map(|target| Reference { target, place, form: Form::Fixed })),
        }
    }

    /// The sections of data, with their addresses.
    fn data(&self) -> impl Iterator<Item = (u64, Section<'a>)> {
        data_sections(self.elf).map(|section| (self.addresses[section.index], section))
    }

    /// Every pointer that a relocation fills in, and every exported symbol.
    pub(crate) fn listed(&self) -> &[Reference] {
        &self.listed
    }

    /// All that has one of the addresses `targets`.
    pub(crate) fn references(&self, targets: &HashSet<u64>) -> Vec<Reference> {
        let (Some(&lowest), Some(&highest)) = (targets.iter().min(), targets.iter().max()) else { return Vec::new() };
        let mut found = Vec::new();
        let mut see = |reference: Reference| {
            if (lowest..=highest).contains(&reference.target) && targets.contains(&reference.target) {
                found.push(reference);
            }
        };
        self.listed.iter().copied().for_each(&mut see);
        let is_fixed = self.elf.header().e_type.get(LE) == elf::ET_EXEC;
        // Without PIE, and under RELR, only the pointer itself has the address.
        for (address, section) in self.data().filter(|(_, it)| is_fixed || has_flag(it, elf::SHF_WRITE)) {
            let skip = address.wrapping_neg() as usize % size_of::<u64>();
            for (number, word) in section.data.get(skip..).unwrap_or_default().as_chunks().0.iter().enumerate() {
                let at = skip + number * size_of::<u64>();
                let (place, form) = (address.wrapping_add(at as u64), Form::Pointer(section.offset() + at));
                see(Reference { target: u64::from_le_bytes(*word), place, form });
            }
        }
        for (address, code) in &self.code {
            match self.target {
                Target::X86_64 => x86_64::references(*address, code, is_fixed || self.elf.is_relocatable(), &mut see),
                _ => aarch64::references(*address, code, &mut see),
            }
        }
        found
    }
}
