//! Where a CUDA library that is not on the line may come from.

use super::Context;
use crate::cuda::discovery::is_system_dir;
use crate::cuda::install::{Install, distinct, runtime_version};
use crate::cuda::libraries::{self, CudaLibrary};
use crate::inputs::File;
use crate::text::{list, show};
use std::path::{Path, PathBuf};

/// Which kinds of library will do, best first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kinds {
    Static,
    StaticThenShared,
    SharedThenStatic,
    Shared,
}

impl Kinds {
    fn static_flags(self) -> &'static [bool] {
        match self {
            Self::Static => &[true],
            Self::StaticThenShared => &[true, false],
            Self::SharedThenStatic => &[false, true],
            Self::Shared => &[false],
        }
    }
}

/// The directory that a file really lies in.
pub fn home_of(file: &File) -> Option<PathBuf> {
    Some(file.path.canonicalize().ok()?.parent()?.to_owned())
}

impl<'a> Context<'a, '_> {
    /// The CUDA libraries that the line names.
    pub(super) fn cuda_inputs(&self) -> impl Iterator<Item = (&'static CudaLibrary, &'a File)> {
        let files = self.link.inputs.files.iter().map(|input| input.file);
        files.filter_map(|file| Some((libraries::of_file(&file.path)?, file)))
    }

    /// The file that stands for `library` in this link, on the line or as a dependency.
    pub(super) fn present(&self, library: &CudaLibrary) -> Option<&'a File> {
        let on_line = self.cuda_inputs().find(|(it, _)| *it == library).map(|(_, file)| file);
        let loaded = || self.link.process().libraries.iter().map(|it| it.file);
        on_line.or_else(|| loaded().find(|file| libraries::of_file(&file.path) == Some(library)))
    }

    /// The installs in order of preference, those that the line points to first.
    pub(super) fn installs(&self) -> impl Iterator<Item = Install> + use<'a> {
        let named = self
            .cuda_inputs()
            .filter_map(|(library, file)| home_of(file).filter(|dir| !library.is_driver() || dir.ends_with("stubs")));
        let searched = self
            .link
            .line
            .options
            .library_dirs
            .iter()
            .filter(|dir| !is_system_dir(dir) && !self.discovery.libraries_in(dir).is_empty());
        self.discovery.installs(distinct(named.chain(searched.cloned())))
    }

    /// The directories that may hold `library`, best first, starting with `near`.
    fn supply_dirs(&self, library: &CudaLibrary, near: Option<PathBuf>) -> impl Iterator<Item = PathBuf> {
        let (pinned, is_driver) = (self.discovery.is_pinned(), library.is_driver());
        let comes_first = move |install: &Install| pinned || is_driver || install.origin == "link line";
        let dirs = move |install: Install| {
            let dirs = install.library_dirs().into_iter();
            dirs.map(move |dir| if is_driver { dir.join("stubs") } else { dir })
        };
        let searched = self.link.inputs.search.dirs().iter();
        let searched = searched.chain(crate::inputs::system_dirs()).filter_map(|dir| dir.canonicalize().ok());
        let major = self.wanted_major().filter(|_| !pinned && !is_driver);
        let others = self.installs().take_while(comes_first).flat_map(dirs);
        let others = others.chain(searched).chain(self.installs().skip_while(comes_first).flat_map(dirs));
        let others = others.filter(move |dir| major.zip(self.major_in(dir)).is_none_or(|(a, b)| a == b));
        let mut seen = std::collections::HashSet::new();
        let all = near.filter(|_| !is_driver).into_iter().chain(others);
        all.filter(move |dir| (is_driver || !dir.ends_with("stubs")) && seen.insert(dir.clone()))
    }

    /// The files that could be added for `library`, best first.
    pub(super) fn suppliers(
        &self,
        library: &'static CudaLibrary,
        kinds: Kinds,
        near: Option<PathBuf>,
    ) -> impl Iterator<Item = &'a File> {
        self.supply_dirs(library, near).flat_map(move |dir| {
            let files = self.discovery.libraries_in(&dir);
            let of_kind = move |&is_static: &bool| {
                files.iter().filter(move |file| file.library == library && file.is_static == is_static)
            };
            let files = kinds.static_flags().iter().flat_map(of_kind);
            files.filter_map(|file| self.link.store.open(&file.path).ok())
        })
    }

    /// Where [`Self::suppliers`] looks, for messages.
    pub(super) fn searched_for(&self, library: &CudaLibrary) -> Vec<String> {
        let dirs = self.supply_dirs(library, None).filter(|dir| dir.is_dir());
        vec![
            format!("directories searched: {}", list(dirs.map(show))),
            format!("toolkits sought in: {}", self.discovery.places_searched()),
        ]
    }

    /// The CUDA major version that additions must share: the runtime's, else the objects'.
    fn wanted_major(&self) -> Option<u32> {
        let runtime = libraries::named(b"cudart").and_then(|runtime| self.present(runtime));
        let of_objects = || Some(self.survey().newest_object(self.link)?.1.major);
        runtime.and_then(|file| runtime_version(&file.path).0).or_else(of_objects)
    }

    fn major_in(&self, dir: &Path) -> Option<u32> {
        let mut runtimes = self.discovery.libraries_in(dir).iter().filter(|it| it.library.is_runtime());
        runtimes.find_map(|file| runtime_version(&file.path).0)
    }
}
