//! Links that are meant to be incomplete, or to fail if they are.

use crate::base::text::base_name;
use crate::cmdline::{Item, Name};
use crate::facts::Context;
use std::path::Path;

impl Context<'_, '_> {
    /// Whether the link may be given a library, or be told that it lacks one.
    pub(crate) fn may_gain_libraries(&self) -> bool {
        !self.is_probe() && !self.is_underlinked_on_purpose()
    }

    /// Whether the output is a shared library that leaves symbols to the program which loads it.
    pub(crate) fn is_underlinked_on_purpose(&self) -> bool {
        let options = &self.link.line.options;
        options.shared && (options.ignore_unresolved || options.allow_shlib_undefined && !options.no_undefined)
    }

    /// Whether a build system runs the link only to learn if it succeeds. Its checks that the
    /// compiler works at all do not count: they carry the project's flags, and a failure ends the build.
    pub(crate) fn is_probe(&self) -> bool {
        let name = base_name(&self.link.line.options.output);
        let stem = name.strip_prefix(b"lib").unwrap_or(name).split(|byte| b"._".contains(byte)).next();
        let of_autoconf = stem == Some(b"conftest");
        let of_meson = self.writes_below("meson-private", "tmp");
        let of_cmake = stem == Some(b"cmTC")
            || self.writes_below("CMakeScratch", "TryCompile")
            || self.writes_below("CMakeFiles", "CMakeTmp");
        of_autoconf || of_meson || self.asks_for_a_compiler() || of_cmake && !self.checks_the_compiler()
    }

    /// CMake's `check_language`, to which a compiler that does not work is an answer too.
    fn asks_for_a_compiler(&self) -> bool {
        self.writes_below("CMakeFiles", "CheckCUDA")
    }

    /// Whether the output lies somewhere below `parent/prefix*`.
    fn writes_below(&self, parent: &str, prefix: &str) -> bool {
        let dir = Path::new(".").join(&self.link.line.options.output).with_file_name("");
        let dir = self.machine.real_path(&dir).unwrap_or(dir);
        let mut candidates = dir.ancestors().filter(|dir| base_name(dir).starts_with(prefix.as_bytes()));
        candidates.any(|dir| dir.parent().is_some_and(|above| above.ends_with(parent)))
    }

    /// Whether an object is of one of the programs with which CMake tries a compiler.
    fn checks_the_compiler(&self) -> bool {
        self.named_paths().map(base_name).any(|name| {
            let stem = name.split(|&byte| byte == b'.').next().unwrap_or_default();
            stem.starts_with(b"CMake") && stem.ends_with(b"CompilerABI")
                || stem.starts_with(b"test") && stem.ends_with(b"Compiler")
        })
    }

    /// Whether CMake tries CUDA source here. nvcc then names the runtime itself, whatever the question is.
    pub(crate) fn is_probe_of_cuda_source(&self) -> bool {
        self.named_paths().any(|path| base_name(path).ends_with(b".cu.o")) && !self.asks_for_a_compiler()
    }

    /// The inputs that the line gives by path.
    pub(crate) fn named_paths(&self) -> impl Iterator<Item = &Path> {
        self.link.line.entries.iter().filter_map(|entry| match &entry.item {
            Item::Input(Name::Path(path)) => Some(path.as_path()),
            _ => None,
        })
    }
}
