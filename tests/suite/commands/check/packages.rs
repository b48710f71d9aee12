//! Directories, wheels and conda packages.

use crate::harness::{Bench, Test, tests};
use serde_json::{Value, json};
use std::io::{Cursor, Write};
use zip::write::SimpleFileOptions;

pub fn tests() -> Vec<Test> {
    tests![
        every_format_gives_one_summary: "bzip2",
        unsafe_paths_are_refused,
        size_is_limited,
        many_files_are_summed_up,
    ]
}

pub fn zipped(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, data) in entries {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(data).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Makes `NAME.conda` of `NAME.tar`.
fn conda(t: &Bench, name: &str) {
    let packed = zstd::encode_all(t.read(format!("{name}.tar")).as_slice(), 1).unwrap();
    t.write(format!("{name}.conda"), zipped(&[("metadata.json", b"{}"), ("pkg-1.tar.zst", &packed)]));
}

fn every_format_gives_one_summary(t: &Bench) {
    t.nvcc("seven", "-c -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90");
    t.nvcc_text("other", "__global__ void other() {}", "-c -gencode=arch=compute_80,code=sm_80");
    t.rdc("answer");
    t.ok("mkdir -p pkg/sub; echo text > pkg/notes.so; g++ -shared seven.o $CUDART -Wl,-soname,libseven.so.1 -o pkg/libseven.so.1
        g++ -shared other.o -Wl,--no-as-needed pkg/libseven.so.1 $CUDART -Wl,-rpath,'$ORIGIN/..' -o pkg/sub/other.so");
    t.ok("cudald check pkg").says("summary: 3 files, 2 without a fault, 1 passed over\n  serves: sm_80\n");
    t.ok("g++ -shared answer.o $CUDART -o pkg/sub/broken.so");
    let names = ["libseven.so.1", "notes.so", "sub/broken.so", "sub/other.so"];
    let files = names.map(|name| t.read(format!("pkg/{name}")));
    t.write("pkg.whl", zipped(&names.into_iter().zip(files.iter().map(Vec::as_slice)).collect::<Vec<_>>()));
    t.ok("cp -r pkg linked; mv linked/libseven.so.1{,.0}; ln -s libseven.so.1.0 linked/libseven.so.1
        tar -C linked -cf pkg.tar .; bzip2 -k pkg.tar");
    conda(t, "pkg");
    for package in ["pkg", "pkg.whl", "pkg.conda", "pkg.tar.bz2"] {
        let run = t.fails(&format!("cudald check {package}"));
        run.says(&format!("error: {package}/sub/broken.so has relocatable device code and no device link"));
        run.says(&format!("no code for sm_90 in: {package}/sub/other.so")).says("device code: ");
        // Only the directory is checked for this machine, on which the run path leads to the runtime.
        run.check(
            run.stdout.contains("not checked: libcudart") != (package == "pkg"),
            "only the runtime should be lost",
        );
        run.does_not_say("libseven.so.1 is needed")
            .does_not_say("images")
            .check(run.code == Some(1), "it should exit 1");
        let run = t.fails(&format!("cudald check --json --arch sm_90 {package}"));
        let summary = serde_json::from_str::<Value>(&run.stdout).unwrap()["summary"].take();
        assert_eq!(json!([summary["sound"], summary["fault"], summary["passed_over"]]), json!([1, 2, 1]));
        assert_eq!(summary["runs"]["answer"], "no");
    }
    t.fails("cudald check --each pkg.whl").says("pkg.whl/libseven.so.1: no fault found").says("summary: ");
}

#[track_caller]
fn is_refused(t: &Bench, arguments: &str, reason: &str) {
    let run = t.fails(&format!("cudald check {arguments}"));
    run.says(reason).check(run.code == Some(2), "it should exit 2");
}

fn unsafe_paths_are_refused(t: &Bench) {
    let outside = t.path("written.a");
    for name in ["../../../work/written.a", outside.to_str().unwrap()] {
        t.write("bad.whl", zipped(&[(name, b"!<arch>\n")]));
        is_refused(t, "bad.whl", &format!("cannot read bad.whl: it has the unsafe path {name}"));
    }
    t.ok("mkdir in; cd in; echo '!<arch>' > a.a; ln -s .. up; ln -s /tmp absolute; ln -s . here; ln -s .. again; ln -s here/.. back
        tar -Pcf ../path.tar --transform 's,^,../,' a.a; for link in up absolute back; do tar -cf ../$link.tar $link; done
        tar -cf ../nested.tar --transform 's,again,here/again,' here again");
    for name in ["path", "up", "absolute", "back", "nested"] {
        conda(t, name);
        is_refused(t, &format!("{name}.conda"), "it has the unsafe ");
    }
    assert!(!outside.exists());
    for name in ["text.whl", "text.conda", "text.tar.bz2"] {
        t.write(name, "text");
        is_refused(t, name, &format!("cannot read {name}: it is "));
    }
}

fn size_is_limited(t: &Bench) {
    t.write("big.whl", zipped(&[("one", &[0; 600_000]), ("two", &[0; 600_000])]));
    t.ok("head -c 1200000 /dev/zero > zeros; tar -cf big.tar zeros");
    conda(t, "big");
    for package in ["big.whl", "big.conda"] {
        is_refused(t, &format!("--unpack-limit 1M {package}"), "it unpacks to more than 1.0 MB");
        t.ok(&format!("cudald check --unpack-limit 2M {package}"));
    }
}

fn many_files_are_summed_up(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_86");
    t.ok("for n in {1..21}; do cp seven.o $n.obj; done; cudald check *.obj")
        .says("serves: sm_86")
        .does_not_say("images");
}
