//! The compilers that a build in this shell would use.

use crate::base::settings::variable;
use crate::host::Tool;
use crate::host::tool::has_word;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

/// The name and text of a program that does nothing.
type Source = (&'static str, &'static str);

const C: Source = ("plain.c", "int main(void) { return 0; }\n");
const CXX: Source = ("plain.cpp", "int main() {}\n");
const FORTRAN: Source = ("plain.f90", "end\n");

const BY_VARIABLE: [(&str, Source); 5] = [("CC", C), ("CXX", CXX), ("FC", FORTRAN), ("CUDACXX", CXX), (CUDA_HOST, CXX)];
const BY_NAME: [(&str, Source); 5] = [("cc", C), ("gcc", C), ("g++", CXX), ("gfortran", FORTRAN), ("clang", C)];
/// CMake gives this compiler to nvcc.
const CUDA_HOST: &str = "CUDAHOSTCXX";

pub(super) struct Compiler {
    /// `$CC`, or `gcc`.
    pub label: String,
    /// The program, and any arguments that its variable holds.
    pub words: Vec<OsString>,
    pub source: Source,
}

impl Compiler {
    /// Those that variables name, then the usual ones on `PATH`.
    pub(super) fn all() -> Vec<Self> {
        let named = BY_VARIABLE
            .into_iter()
            .filter_map(|(name, source)| Some(Self { label: format!("${name}"), words: words_of(name)?, source }));
        let usual = BY_NAME.into_iter().filter(|(name, _)| Tool::find_real(name.as_ref()).is_some());
        named.chain(usual.map(|(name, source)| Self { label: name.into(), words: vec![name.into()], source })).collect()
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        if self.words.iter().any(|word| has_word(word, "nvcc")) {
            command.args(host_compiler_options());
        }
        command
    }

    /// The command that makes a program of its source.
    pub(super) fn link(&self) -> Command {
        let mut command = self.command();
        command.args([self.source.0, "-o", "plain"]);
        command
    }
}

/// What a build would tell nvcc of its host compiler.
pub(super) fn host_compiler_options() -> Vec<OsString> {
    words_of(CUDA_HOST).map_or(Vec::new(), |words| vec!["-ccbin".into(), words[0].clone()])
}

/// The command in the variable `name`, which is not empty and works in any directory.
fn words_of(name: &str) -> Option<Vec<OsString>> {
    let value = variable(name)?;
    let mut words = match value.to_str().map(shell_words::split) {
        Some(Ok(words)) if !Path::new(&value).is_file() => words.into_iter().map(OsString::from).collect(),
        _ => vec![value],
    };
    if words.first()?.as_encoded_bytes().contains(&b'/') {
        words[0] = std::path::absolute(&words[0]).ok()?.into();
    }
    Some(words)
}
