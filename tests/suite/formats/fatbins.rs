//! The fatbin reader against cuobjdump.

use crate::harness::{Bench, Test, on_each_toolkit};
use cudald::testing::Elf;
use cudald::testing::fatbin::{Fatbin, Kind};
use cudald::testing::module::MODULE_CODE;

pub fn tests() -> Vec<Test> {
    on_each_toolkit("fatbins_read_as_by_cuobjdump", fatbins_read_as_by_cuobjdump)
}

fn fatbins_read_as_by_cuobjdump(t: &Bench) {
    let flags = "-dc -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a \
        -gencode=arch=compute_86,code=compute_86";
    // 12.1's own fails when it extracts PTX.
    let dump = if t.cuda.root.ends_with("conda-12.1") { "$TOOLKITS/conda-12.8/bin/cuobjdump" } else { "cuobjdump" };
    for compression in ["", "-Xfatbin -compress-all", "--no-compress"] {
        t.nvcc("twice", &format!("{flags} {compression}"));
        let data = t.read("twice.o");
        let fatbin = Fatbin::parse(Elf::parse(&data).unwrap().section(MODULE_CODE).unwrap().data).unwrap();
        t.write("twice.fatbin", fatbin.bytes);
        t.ok(&format!(
            "rm -rf images; mkdir images; cd images; for x in -xelf -xptx; do {dump} $x all ../twice.fatbin; done"
        ));
        let files: Vec<_> = std::fs::read_dir(t.path("images")).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert_eq!(fatbin.images.len(), files.len());
        for image in &fatbin.images {
            let ending = format!(".{}.{}", image.arch, if image.kind == Kind::Sass { "cubin" } else { "ptx" });
            let file = files.iter().find(|file| file.to_str().unwrap().ends_with(&ending)).expect(&ending);
            let (theirs, ours) = (std::fs::read(file).unwrap(), image.code().unwrap());
            let significant = |code: &[u8]| code.iter().copied().filter(|&byte| byte > b' ').collect::<Vec<_>>();
            assert!(if image.kind == Kind::Sass {
                ours.starts_with(&theirs)
            } else {
                significant(&ours) == significant(&theirs)
            });
        }
    }
}
