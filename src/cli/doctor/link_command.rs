//! Telling from a build's shell commands which are links, and whether those reach cudald.

use crate::base::settings::variable;
use crate::base::text::{base_name, extension, is_among};
use crate::cli::setup::CMAKE_LAUNCHER;
use crate::host::shims::GCC_LINKER;
use crate::host::tool::{DRIVERS, candidates, has_word, is_cudald, is_executable, is_named_like_clang};
use std::env::split_paths;
use std::path::{Path, PathBuf};

/// One link of a build.
pub(super) struct LinkCommand {
    pub(super) output: String,
    /// Whether it is `nvcc -dlink`.
    pub(super) is_device_link: bool,
    pub(super) reaches_cudald: bool,
}

/// The links in `script`, which runs in `dir`.
pub(super) fn links_in(script: &str, dir: &Path) -> Vec<LinkCommand> {
    let script = script.replace("\\\n", " ").replace("&&", "\n").replace("||", "\n");
    let split = |command: &str| {
        shell_words::split(command).unwrap_or_else(|_| command.split_whitespace().map(str::to_owned).collect())
    };
    script.split(['\n', ';']).filter_map(|command| LinkCommand::of(&split(command), dir)).collect()
}

/// Whether the shell, in `dir`, would run cudald for `word`.
pub(super) fn runs_cudald(word: &str, dir: &Path) -> bool {
    if word.contains('/') {
        return is_cudald(&dir.join(word));
    }
    candidates(word.as_ref()).find(|path| is_executable(path)).is_some_and(|path| is_cudald(&path))
}

fn is_link_input(word: &str) -> bool {
    is_among(extension(word.as_ref()), "o obj lo a la so rsp c cc cpp cxx cu f f90 F F90") || word.starts_with('@')
}

impl LinkCommand {
    fn of(words: &[String], dir: &Path) -> Option<Self> {
        let has = |flags: &str| words.iter().any(|word| is_among(word.as_bytes(), flags));
        let output = words.get(words.iter().position(|word| word == "-o")? + 1)?;
        let operands = || words.iter().filter(|word| !word.starts_with('-') && *word != output);
        let only_compiles = has("-c -E -S -M -MM -dc -dw --compile --device-c -ptx -cubin -fatbin -lib echo");
        if only_compiles || !operands().any(|word| is_link_input(word)) {
            return None;
        }
        let programs: Vec<_> = operands().filter(|word| !is_link_input(word)).collect();
        let is_device_link = has("-dlink --device-link");
        let is_launched = programs.first().is_some_and(|first| {
            base_name(first) == CMAKE_LAUNCHER.as_bytes() && is_cudald(&dir.join(first).with_file_name("cudald"))
        });
        let is_ld =
            |program: &&String| has_word(program.as_ref(), "ld lld gold mold") && !has_word(program.as_ref(), DRIVERS);
        let reaches_cudald = match programs.iter().any(|program| runs_cudald(program, dir)) {
            true => true,
            false if is_device_link => is_launched,
            false => {
                !programs.iter().take(1 + usize::from(is_launched)).any(is_ld)
                    && driver_finds_cudald(words, dir, is_launched)
            }
        };
        Some(Self { output: output.clone(), is_device_link, reaches_cudald })
    }
}

/// Whether a compiler driver with these arguments takes a shim for its linker.
fn driver_finds_cudald(words: &[String], dir: &Path, is_launched: bool) -> bool {
    let holds_shims = |place: &PathBuf| is_cudald(&place.join(GCC_LINKER));
    // As after `cudald env`.
    let shell_routes =
        variable("COMPILER_PATH").is_some_and(|list| split_paths(&list).any(|place| holds_shims(&place)));
    let prefixes = words.windows(2).filter_map(|pair| match (&*pair[0], &*pair[1]) {
        ("-B", prefix) => Some(prefix),
        (_, word) => word.strip_prefix("-B").filter(|prefix| !prefix.is_empty()),
    });
    let prefixes: Vec<_> = prefixes.map(|prefix| dir.join(prefix)).collect();
    let has_shims = shell_routes || prefixes.iter().any(holds_shims);
    let last_value = |option: &str| words.iter().rev().find_map(|word| word.strip_prefix(option));
    let kind = last_value("-fuse-ld=");
    if let Some(path) = last_value("--ld-path=").or(kind.filter(|kind| kind.contains('/'))) {
        // The shell's settings and CMake's launcher both replace such a linker with a shim.
        return shell_routes || is_launched && has_shims || runs_cudald(path, dir);
    }
    // gcc prefers a shim wherever it stands. clang takes the first linker of the right name.
    if !words.iter().take_while(|word| !word.starts_with('-')).any(|word| is_named_like_clang(word.as_ref())) {
        return has_shims;
    }
    let name = kind.map_or("ld".into(), |kind| format!("ld.{kind}"));
    let found = prefixes.iter().map(|prefix| prefix.join(&name)).find(|linker| linker.exists());
    found.map_or(shell_routes, |linker| is_cudald(&linker))
}
