//! The registration stub, compiled around a placeholder for the fatbin.

use super::super::cache::Claim;
use super::key::Key;
use super::nvlink::MODULE_LIST;
use super::site::{Site, value_of};
use anyhow::{Context, Result, ensure};
use blake3::Hash;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;

/// fatbinary's option for the listing that the stub includes.
pub(super) const EMBEDDED: &str = "--embedded-fatbin=";
/// Starts each line of that listing that holds bytes of the fatbin.
const DATA_LINE: &[u8] = b"\".quad ";
/// Starts of the words that name temporary files, or only change how the compiler runs its steps.
const INCIDENTAL: [&str; 4] = ["-DFATBINFILE=", "-DREGISTERLINKBINARYFILE=", EMBEDDED, "-pipe"];
/// Starts of nvcc's own words that make no difference to the stub of a tested release.
const WITHOUT_EFFECT: [&str; 7] = [
    "-D__CUDA_ARCH_LIST__=",
    "-D__NV_LEGACY_LAUNCH",
    "-D__CUDACC_VER_",
    "-D__CUDACC_DEVICE_ATOMIC_BUILTINS__=",
    "-D__CUDA_API_VER_",
    "-D__NVCC_DIAG_PRAGMA_SUPPORT__=",
    "-Wno-psabi",
];

/// What nvlink writes for the stub to include.
pub(super) fn module_list(ids: &[&[u8]]) -> Vec<u8> {
    let mut text = format!("#define NUM_PRELINKED_OBJECTS {}\n", ids.len()).into_bytes();
    for id in ids {
        text.extend([b"DEFINE_REGISTER_FUNC(", *id, b")\n"].concat());
    }
    text
}

/// The toolkit's stub for a [`module_list`]. An edit rarely changes that list, so the cache often has it.
pub(super) fn for_modules(site: &Site, modules: &[u8]) -> Result<Vec<u8>> {
    let commands = site.commands;
    let mut fatbinary = commands.fatbinary.clone();
    // The listing of a fatbin without cubins is quicker, and need not wait for them.
    fatbinary.retain(|word| commands.have_debug_stub() || !word.as_bytes().starts_with(b"--image"));
    reuse_or_compile(site, &fatbinary, modules, || {
        fs::write(site.cwd.join(value_of(&commands.nvlinks[0], MODULE_LIST)?), modules)?;
        write_short_listing(site, &fatbinary)?;
        Ok(commands.stub.clone())
    })
}

/// An object from the stub's compiler. `prepare` writes its sources, which follow from `words` and
/// `text`, and returns the command.
pub(super) fn reuse_or_compile(
    site: &Site,
    words: &[OsString],
    text: &[u8],
    prepare: impl FnOnce() -> Result<Vec<OsString>>,
) -> Result<Vec<u8>> {
    let mut claim = site.cache.and_then(|cache| cache.claim(&key(site, words, text)?));
    if let Some([object]) = claim.as_mut().and_then(Claim::read) {
        tracing::debug!("cache: reusing the registration stub");
        return Ok(object);
    }
    // Its warnings could be about what cudald has changed.
    ensure!(site.run_ok(&prepare()?)?.stderr.is_empty(), "the host compiler warns of the registration stub");
    let object = fs::read(site.cwd.join(site.commands.output()))?;
    if let Some(mut claim) = claim {
        claim.write(&[&object]);
    }
    Ok(object)
}

/// `None` if the result depends on more than the command, `words` and `text`.
fn key(site: &Site, words: &[OsString], text: &[u8]) -> Option<Hash> {
    let commands = site.commands;
    let (_output, command) = commands.stub.split_last()?;
    if !commands.have_cacheable_stub() {
        return None;
    }
    let without_effect = if site.toolkit.version.is_tested() { &WITHOUT_EFFECT[..] } else { &[] };
    let counts = |word: &&OsString| {
        !INCIDENTAL.iter().chain(without_effect).any(|start| word.as_bytes().starts_with(start.as_bytes()))
    };
    let mut key = Key::new(site.toolkit);
    key.add_compiler(&commands.program(command.first()?, site.cwd)?, &commands.settings);
    key.add_words(command.iter().filter(counts));
    key.add_words(words.iter().filter(counts));
    key.add(text);
    Some(key.finish())
}

/// Has fatbinary write its listing, and blanks its data after the first line.
fn write_short_listing(site: &Site, command: &[OsString]) -> Result<()> {
    site.run_ok(command)?;
    let file = site.cwd.join(value_of(command, EMBEDDED)?);
    let listing = fs::read(&file)?;
    let mut lines: Vec<_> = listing.split(|&byte| byte == b'\n').collect();
    let mut data = lines.iter_mut().filter(|line| line.starts_with(DATA_LINE));
    // On Arm, a section without data would lack the symbol that marks it as such.
    data.next().context("fatbinary's listing has an unknown form")?;
    data.for_each(|line| *line = &[]);
    // Overwriting a file would have ext4 write it to disk at once.
    fs::remove_file(&file)?;
    Ok(fs::write(file, lines.join(&b'\n'))?)
}
