//! The fatbin reader against cuobjdump.

use crate::harness::{Bench, Test, on_each_toolkit, test};
use cudald::testing::Elf;
use cudald::testing::fatbin::{Fatbin, Image, Kind, Unknown};
use cudald::testing::module::{LINKED_CODE, MODULE_CODE};

pub fn tests() -> Vec<Test> {
    let mut all = on_each_toolkit("read_as_by_cuobjdump", read_as_by_cuobjdump);
    all.push(test("read_as_by_cuobjdump::pip-13.5", read_as_by_cuobjdump).needs("pip-13.5"));
    all
}

fn read_as_by_cuobjdump(t: &Bench) {
    let flags = "-dc -gencode=arch=compute_80,code=[sm_80,lto_80] -gencode=arch=compute_90a,code=sm_90a \
        -gencode=arch=compute_86,code=compute_86";
    for compression in ["", "-Xfatbin -compress-all", "--no-compress"] {
        t.nvcc("twice", &format!("{flags} {compression}"));
        assert_eq!(agrees_with_cuobjdump(t, "twice.o"), "compute_86 lto_80 sm_80 sm_90a");
    }
    t.ok("ar p $CUDA_LIB/libcudadevrt.a >runtime.o");
    assert!(agrees_with_cuobjdump(t, "runtime.o").contains("sm_90"));
}

/// Shows that cudald understands every fatbin of an ELF file, and finds the images and the code
/// that the test's cuobjdump finds. Returns the images' names, sorted.
#[track_caller]
pub fn agrees_with_cuobjdump(t: &Bench, file: &str) -> String {
    let data = t.read(file);
    let sections = [LINKED_CODE, MODULE_CODE].map(|name| Elf::parse(&data).unwrap().section(name));
    let mut images = Vec::new();
    for section in sections.into_iter().flatten() {
        let unknown = Fatbin::unknown_in(section.data);
        assert!(matches!(unknown, None | Some(Unknown::RelocatablePtx)), "{file} has {unknown:?}");
        images.extend(Fatbin::all_in(section.data).flat_map(|fatbin| fatbin.images));
    }
    let ours = sorted(images.iter().map(|image| (image.name(), image.is_debug())));
    assert_eq!(ours, sorted(listed(t, file)), "the images of {file}");

    // 12.1's own fails when it extracts PTX.
    let dump = if t.cuda.root.ends_with("conda-12.1") { "$TOOLKITS/conda-12.8/bin/cuobjdump" } else { "cuobjdump" };
    t.ok(&format!(
        "rm -rf images; mkdir images; cd images; for x in -xelf -xptx; do {dump} -all $x all ../{file}; done"
    ));
    for entry in std::fs::read_dir(t.path("images")).unwrap() {
        let path = entry.unwrap().path();
        let (name, theirs) = (path.to_str().unwrap(), std::fs::read(&path).unwrap());
        let is_same =
            |image: &Image| name.contains(&format!(".sm_{}", image.arch.number)) && is_same_code(image, &theirs);
        assert!(images.iter().any(is_same), "{} of {file}", path.display());
    }
    ours.into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

/// The name of each image that cuobjdump lists, and whether it has debug information.
fn listed(t: &Bench, file: &str) -> Vec<(String, bool)> {
    // 12.1's fails after it has listed a fatbin that is not compressed.
    let listing = t.sh(&format!("cuobjdump -all {file}")).stdout;
    let image = |text: &str| {
        let prefix = match text.split_once(" code:").unwrap().0 {
            "elf" => "sm",
            "ptx" | "relocatable ptx" => "compute",
            "nvvm" => "lto",
            "tile ir" => "tile",
            "concatenated entry" => return None,
            other => panic!("cuobjdump lists code of the new kind {other:?}"),
        };
        let arch = text.lines().find_map(|line| line.trim().strip_prefix("arch = sm_")).unwrap();
        Some((format!("{prefix}_{arch}"), text.contains("has debug info")))
    };
    listing.split("Fatbin ").skip(1).filter_map(image).collect()
}

/// cuobjdump leaves out the padding of a cubin, and lays PTX out anew.
fn is_same_code(image: &Image, theirs: &[u8]) -> bool {
    let significant = |code: &[u8]| code.iter().copied().filter(|&byte| byte > b' ').collect::<Vec<_>>();
    match image.kind {
        Kind::Sass => image.code().unwrap().starts_with(theirs),
        Kind::Ptx => significant(&image.code().unwrap()) == significant(theirs),
        Kind::Lto | Kind::Tile => false,
    }
}
