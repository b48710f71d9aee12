//! What a link knows of one symbol.

use crate::formats::{Presence, Symbol};

/// A stronger definition replaces a weaker one; among equals the first stays. GNU ld and mold
/// make exceptions for common symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    Shared,
    Weak,
    Common,
    Strong,
}

impl Strength {
    pub(crate) fn of(symbol: &Symbol, in_shared: bool) -> Self {
        match symbol.presence {
            _ if in_shared => Self::Shared,
            Presence::Common => Self::Common,
            _ if symbol.weak => Self::Weak,
            _ => Self::Strong,
        }
    }
}

/// What the references to a symbol add up to. Each linker adds them up in its own way.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Binding {
    #[default]
    Unreferenced,
    Weak,
    Strong,
}

impl Binding {
    pub(super) fn of(symbol: &Symbol) -> Self {
        if symbol.weak { Self::Weak } else { Self::Strong }
    }
}

/// What the link knows of one symbol.
#[derive(Clone, Copy, Default)]
pub struct SymbolState {
    /// The file whose definition wins.
    pub definition: Option<(u32, Strength)>,
    /// The first and the last object that need it.
    pub users: Option<(u32, u32)>,
    pub weakly_used: bool,
    pub needed_by_shared: bool,
    /// An option or a script asks for it.
    pub wanted: bool,
    /// An option or a script defines it.
    pub assigned: bool,
    /// Some object forbids binding it to a shared library.
    pub hidden: bool,
    pub(super) binding: Binding,
    /// The linker counts it as used by an object, not just by shared libraries.
    pub(super) regular: bool,
}

impl SymbolState {
    /// Whether an archive member that defines it would be pulled.
    pub(super) fn is_open(&self) -> bool {
        self.binding == Binding::Strong && self.definition.is_none() && !self.assigned
    }

    pub(super) fn is_common(&self) -> bool {
        matches!(self.definition, Some((_, Strength::Common)))
    }

    /// The shared library whose definition wins.
    pub(super) fn library(&self) -> Option<usize> {
        self.definition.filter(|&(_, strength)| strength == Strength::Shared).map(|(file, _)| file as usize)
    }

    /// Records who uses the symbol and how, which no linker sees differently.
    pub(super) fn note(&mut self, file: usize, symbol: &Symbol, in_shared: bool) {
        let file = file as u32;
        self.hidden |= symbol.is_hidden() && !in_shared;
        match symbol.presence {
            Presence::Undefined if in_shared => self.needed_by_shared |= !symbol.weak,
            Presence::Undefined if symbol.weak => self.weakly_used = true,
            Presence::Undefined => self.users = Some((self.users.map_or(file, |(first, _)| first), file)),
            _ => {}
        }
    }

    /// Takes a definition, if it is stronger than the present one.
    pub(super) fn define(&mut self, file: usize, strength: Strength) {
        if self.definition.is_none_or(|(_, existing)| strength > existing) {
            self.definition = Some((file as u32, strength));
        }
    }

    /// A hidden symbol cannot come from a shared library.
    pub(super) fn enforce_visibility(&mut self) {
        if self.hidden && self.library().is_some() {
            self.definition = None;
        }
    }
}
