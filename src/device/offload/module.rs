//! The modules of clang's new CUDA driver.

use crate::base::Arch;
use crate::base::text::{base_name, os, path, show};
use crate::device::symbols::{DeviceSymbols, is_built_in};
use crate::formats::bitcode::Bitcode;
use crate::formats::offload::{self, Entry, EntryKind, Image, ImageKind, Producer};
use crate::formats::{Elf, Source};
use anyhow::{Context, Result, ensure};

/// The relocatable device code of one source file.
#[derive(Clone)]
pub(crate) struct ClangModule<'a> {
    /// clang gives it none. This one has the form of nvcc's, and follows from the name and the code.
    pub id: String,
    pub source: Source<'a>,
    /// Cubins or bitcode, one for each architecture.
    pub images: Vec<(Arch, Image<'a>)>,
    /// The symbols of the entries to register.
    pub entries: Vec<&'a str>,
}

impl<'a> ClangModule<'a> {
    /// The modules of an object, which has several if `ld -r` made it. An error completes "FILE …".
    pub(crate) fn all_in(source: Source<'a>, elf: Elf<'a>) -> Result<Vec<Self>> {
        let mut groups: Vec<Vec<(Arch, Image)>> = Vec::new();
        for image in offload::images(elf)?.into_iter().filter(|it| it.producer == Producer::Cuda && it.is_nvidias()) {
            let arch = str::from_utf8(image.arch).ok().and_then(|name| name.parse().ok());
            let arch =
                arch.with_context(|| format!("has code for the unknown architecture {}", show(os(image.arch))))?;
            let is_usable = match image.kind {
                ImageKind::Object => Elf::parse(image.bytes).is_some(),
                ImageKind::Bitcode => Bitcode::parse(image.bytes).is_ok(),
                _ => false,
            };
            ensure!(is_usable, "has {arch} code that is neither a cubin nor readable bitcode");
            // Nothing marks where one file's images end, but no file has an architecture twice.
            match groups.last_mut().filter(|group| group.iter().all(|&(other, _)| other != arch)) {
                Some(group) => group.push((arch, image)),
                None => groups.push(vec![(arch, image)]),
            }
        }
        let mut entries = if groups.is_empty() { Vec::new() } else { entry_symbols(&offload::entries(elf))? };
        let module =
            |images: Vec<_>| Self { id: id_of(source, &images), source, images, entries: std::mem::take(&mut entries) };
        Ok(groups.into_iter().map(module).collect())
    }

    /// What its images define and need. All definitions count as shareable.
    pub(crate) fn symbols(&self) -> DeviceSymbols {
        let mut all = DeviceSymbols::default();
        for (_, image) in &self.images {
            let symbols = match Elf::parse(image.bytes) {
                Some(cubin) => cubin.all_symbols().filter(|symbol| !symbol.local).collect(),
                None => Bitcode::parse(image.bytes).map(|bitcode| bitcode.symbols).unwrap_or_default(),
            };
            all.shareable.extend(symbols.iter().filter(|it| it.is_defined()).map(|it| it.name.to_vec()));
            all.undefined
                .extend(symbols.iter().filter(|it| it.is_needed() && !is_built_in(it.name)).map(|it| it.name.to_vec()));
        }
        all
    }
}

/// The symbols go into generated source, so only those that clang can have made are accepted.
fn entry_symbols<'a>(entries: &[Entry<'a>]) -> Result<Vec<&'a str>> {
    let entries: Vec<_> = entries.iter().filter(|entry| entry.producer == Producer::Cuda).collect();
    let with_symbol: foldhash::HashSet<_> = entries.iter().filter(|it| it.symbol.is_some()).map(|it| it.name).collect();
    let is_plain = |symbol: &&str| symbol.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte));
    let mut symbols = Vec::new();
    for entry in entries.iter().filter(|entry| entry.symbol.is_some() || !with_symbol.contains(&entry.name)) {
        let name = || show(os(entry.name.unwrap_or(b"an entry")));
        ensure!(entry.kind != EntryKind::Other, "has {}, which is neither a kernel nor a plain variable", name());
        let symbol = entry.symbol.and_then(|symbol| str::from_utf8(symbol).ok()).filter(is_plain);
        symbols.push(symbol.with_context(|| format!("has no usable global symbol for {}", name()))?);
    }
    Ok(symbols)
}

fn id_of(source: Source, images: &[(Arch, Image)]) -> String {
    let mut hasher = blake3::Hasher::new();
    images.iter().for_each(|(_, image)| _ = hasher.update(image.bytes));
    let hash = hasher.finalize().to_hex();
    let letter = |&byte: &u8| if byte.is_ascii_alphanumeric() { char::from(byte) } else { '_' };
    let name: String = base_name(path(source.name())).iter().map(letter).collect();
    format!("_{}_{}_{name}_{}", &hash[..8], name.len(), &hash[8..16])
}
