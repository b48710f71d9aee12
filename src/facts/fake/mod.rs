//! A machine in memory, on which a rule's unit tests resolve link lines.
//!
//! ```text
//! let machine = FakeMachine::default()
//!     .install("/cuda", Version::new(12, 8))
//!     .file("/cuda/lib/libcudart.so", Binary::shared("libcudart.so.12").defines("cudaMalloc"))
//!     .file("main.o", Binary::object().needs("cudaMalloc"));
//! machine.with_context("main.o", |context| assert_eq!(context.needs().len(), 1));
//! ```

mod binary;

pub(crate) use binary::{Binary, archive};

use super::{Context, Machine};
use crate::base::Version;
use crate::base::text::{base_name, show};
use crate::cmdline::{Flavor, LinkLine};
use crate::device::libraries;
use crate::formats::{File, Store};
use crate::host::Target;
use crate::plan::{Change, Finding, Observations, Repair};
use crate::resolve::{Linker, Resolution};
use crate::toolkit::Toolkit;
use crate::toolkit::discovery::{FROM_LINE, LibraryFile};
use crate::toolkit::install::{Install, distinct};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// Where relative paths start.
pub(crate) const WORKING_DIR: &str = "/build";
/// The one directory that the loader searches without being told.
pub(crate) const SYSTEM_DIR: &str = "/usr/lib";

/// The `repair` of a rule.
type Propose = for<'a> fn(&Context<'a, '_>) -> Result<Option<Repair<'a>>, Finding>;

/// Files, variables and installs. It has no symbolic links.
#[derive(Default)]
pub(crate) struct FakeMachine {
    files: BTreeMap<PathBuf, Vec<u8>>,
    libraries: BTreeMap<PathBuf, Vec<LibraryFile>>,
    variables: BTreeMap<String, OsString>,
    installs: Vec<(PathBuf, Version, Option<Toolkit>)>,
    flavor: Option<Flavor>,
}

impl FakeMachine {
    /// Adds a file: a [`Binary`], an [`archive`] or text.
    pub(crate) fn file(mut self, path: &str, contents: impl Into<Vec<u8>>) -> Self {
        let path = normalised(Path::new(path));
        if let Some((library, dir)) = libraries::of_file(&path).zip(path.parent()) {
            let file = LibraryFile { library, is_static: base_name(&path).ends_with(b".a"), path: path.clone() };
            self.libraries.entry(dir.to_owned()).or_default().push(file);
        }
        self.files.insert(path, contents.into());
        self
    }

    /// Sets an environment variable.
    pub(crate) fn set(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Adds an install without a compiler. Its libraries go into `lib` or `targets/*/lib`.
    pub(crate) fn install(mut self, root: &str, release: Version) -> Self {
        self.installs.push((root.into(), release, None));
        self
    }

    /// Adds an install with a compiler.
    pub(crate) fn toolkit(mut self, root: &str, release: Version) -> Self {
        let toolkit = Toolkit::in_memory(&Path::new(root).join("bin/nvcc"), release);
        self.installs.push((root.into(), release, Some(toolkit)));
        self
    }

    /// Links with another linker than GNU ld.
    pub(crate) fn linker(self, flavor: Flavor) -> Self {
        Self { flavor: Some(flavor), ..self }
    }

    /// Resolves the space-separated ld `line`, and hands `test` what a rule would see.
    pub(crate) fn with_context<T>(&self, line: &str, test: impl FnOnce(&Context) -> T) -> T {
        let store = Store::sealed();
        for (path, contents) in &self.files {
            for spelling in std::iter::once(path.as_path()).chain(path.strip_prefix(WORKING_DIR)) {
                store.insert(File::in_memory(spelling, contents.clone()));
            }
        }
        let args: Vec<OsString> = line.split_whitespace().map(Into::into).collect();
        let linker = Linker::new(Path::new("/nowhere/ld.bfd"));
        let line = LinkLine::parse(args.clone(), self.flavor.unwrap_or(Flavor::Bfd));
        let link = Resolution::new(line, &linker, &store).expect("a test's line is within the limits");
        test(&Context::new(&link, self, &Default::default(), &Observations::default()))
    }

    /// `line` after one repair, with `<artifact>` for each file to be made, or the harm that it would do.
    /// `None` if there is no repair.
    pub(crate) fn repaired(&self, propose: Propose, line: &str) -> Option<String> {
        self.with_context(line, |context| {
            let changes = propose(context).expect("the rule gave up")?.changes;
            let harm = changes.iter().find_map(|change| change.harm(context.link));
            if let Some(harm) = harm {
                return Some(format!("it would {harm}"));
            }
            let (mut edits, _) = Change::spell(changes, |_| Ok::<_, ()>("<artifact>".into())).ok()?;
            edits.sort_by_key(|(range, _)| (range.start, range.end));
            let mut args: Vec<_> = context.link.line.args.iter().map(show).collect();
            for (range, words) in edits.into_iter().rev() {
                args.splice(range, words.iter().map(show));
            }
            Some(args.join(" "))
        })
    }

    /// The summary of the repair that `line` gets, if any.
    pub(crate) fn summary(&self, propose: Propose, line: &str) -> Option<String> {
        self.with_context(line, |context| Some(propose(context).expect("the rule gave up")?.summary))
    }

    /// What a rule's `review` says of `line`, as the user would read it.
    pub(crate) fn reviewed(&self, review: fn(&Context) -> Vec<Finding>, line: &str) -> String {
        self.with_context(line, |context| {
            review(context).iter().map(|finding| format!("{}\n", finding.diagnostic)).collect()
        })
    }
}

fn normalised(path: &Path) -> PathBuf {
    let mut result = PathBuf::from(WORKING_DIR);
    for component in path.components() {
        match component {
            Component::ParentDir => _ = result.pop(),
            Component::CurDir => {}
            other => result.push(other),
        }
    }
    result
}

impl Machine for FakeMachine {
    fn variable(&self, name: &str) -> Option<OsString> {
        self.variables.get(name).cloned()
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        Some(normalised(path)).filter(|path| self.files.keys().any(|file| file.starts_with(path)))
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        self.files.get(&normalised(path)).cloned()
    }

    fn glob(&self, base: &Path, pattern: &str) -> Vec<PathBuf> {
        let pattern = glob::Pattern::new(&show(normalised(base).join(pattern))).expect("a valid pattern");
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let paths = self.files.keys().rev().flat_map(|file| file.ancestors());
        distinct(paths.filter(|path| pattern.matches_path_with(path, options)).map(Path::to_owned))
    }

    fn system_dirs(&self, _: Target) -> Vec<PathBuf> {
        vec![SYSTEM_DIR.into()]
    }

    fn is_system_dir(&self, dir: &Path) -> bool {
        normalised(dir) == Path::new(SYSTEM_DIR)
    }

    fn installs(&self, library_dirs: Vec<PathBuf>) -> Box<dyn Iterator<Item = Install> + '_> {
        let install = |root: &PathBuf| {
            let is_from_line = library_dirs.iter().any(|dir| dir.starts_with(root));
            Install { root: root.clone(), origin: if is_from_line { FROM_LINE } else { "usual place" }.into() }
        };
        let mut installs: Vec<_> = self.installs.iter().map(|(root, ..)| install(root)).collect();
        installs.sort_by_key(|install| install.origin != FROM_LINE);
        Box::new(installs.into_iter())
    }

    fn is_pinned(&self) -> bool {
        false
    }

    fn places_searched(&self) -> String {
        "memory".into()
    }

    fn library_dirs(&self, install: &Install, target: Target) -> Vec<PathBuf> {
        let below = target.toolkit_dirs().iter().map(|name| format!("targets/{name}/lib")).chain(["lib".into()]);
        below.filter_map(|dir| self.real_path(&install.root.join(dir))).collect()
    }

    fn libraries_in(&self, dir: &Path) -> &[LibraryFile] {
        self.libraries.get(&normalised(dir)).map_or(&[], Vec::as_slice)
    }

    fn release_in(&self, dir: &Path) -> (Option<u32>, Option<Version>) {
        let release = self.installs.iter().find(|(root, ..)| dir.starts_with(root)).map(|&(_, release, _)| release);
        (release.map(|release| release.major), release)
    }

    fn runtime_version(&self, runtime: &Path) -> (Option<u32>, Option<Version>) {
        self.release_in(runtime)
    }

    fn major_of(&self, library: &Path) -> Option<u32> {
        self.release_in(library).0
    }

    fn toolkit_of(&self, install: &Install) -> Option<Result<&Toolkit, &String>> {
        self.installs.iter().find(|(root, ..)| *root == install.root)?.2.as_ref().map(Ok)
    }

    fn device_runtime(&self, toolkit: &Toolkit) -> Option<PathBuf> {
        self.real_path(&toolkit.bin_dir().join("../lib/libcudadevrt.a"))
    }
}

#[test]
fn what_is_built_in_memory_reads_as_the_real_thing() {
    let module = Binary::module("_a", &[80], ".visible .entry fill(\n.extern .func twice\n");
    let machine = FakeMachine::default()
        .file("main.o", Binary::object().defines("main").needs("launch helper"))
        .file("liba.a", archive([("unused.o", Binary::object().needs("never")), ("a.o", module.defines("launch"))]))
        .file("dlink.o", Binary::device_link(&["_a"], &[80]))
        .file("libhelper.so", Binary::shared("libhelper.so").defines("helper").depends_on("libgone.so"));
    machine.with_context("main.o liba.a dlink.o libhelper.so", |context| {
        let survey = context.survey();
        assert_eq!(survey.modules[0].inventory(), "liba.a(a.o) has compute_80");
        assert!(survey.modules[0].symbols().kernels.contains(b"fill".as_slice()));
        assert!(survey.links[0].covers.contains(b"_a".as_slice()) && survey.links[0].fatbins.len() == 1);
        assert!(context.needs().is_empty());
        assert_eq!(context.link.process().lost, [(0, b"libgone.so".as_slice())]);
    });
}
