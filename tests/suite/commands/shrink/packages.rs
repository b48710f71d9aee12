//! Directories and wheels.

use super::{size, with_unread_table};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_directory_keeps_all_else,
        a_wheel_gets_a_right_record: "python3",
        bad_wheels_are_refused: "python3",
    ]
}

/// Makes `tree/pkg`, with a library, a damaged one and a text.
fn package(t: &Bench) {
    with_unread_table(t, "big", "-gencode=arch=compute_80,code=sm_80");
    t.ok("mkdir -p tree/pkg; g++ -shared big.o $CUDART -o 'tree/pkg/a, b.so'; cd tree/pkg
        head -c 9000 'a, b.so' > cut.so; echo 'x = 1' > __init__.py; chmod 640 __init__.py; chmod 751 'a, b.so'");
}

fn a_directory_keeps_all_else(t: &Bench) {
    package(t);
    t.ok("cd tree; ln -s 'pkg/a, b.so' soft; ln 'pkg/a, b.so' zhard; mkdir empty; touch -d 2001-01-01 pkg/* pkg; chmod 555 pkg");
    t.ok("cudald shrink tree small").says("tree/pkg/cut.so is left as it is: it is a damaged ELF file");
    let listing =
        |dir| t.ok(&format!("cd {dir}; find . -type l -printf '%p %l\\n' -o -printf '%p %M %n %T@\\n' | sort")).stdout;
    assert_eq!(listing("small"), listing("tree"));
    assert!(size(t, "small/soft") * 10 < size(t, "tree/soft"));
    t.ok("cmp {tree,small}/pkg/cut.so; mkdir again; cudald shrink tree again; diff -r small again");
    t.fails("cudald shrink tree small").says("no empty directory");
    t.ok("chmod u+w */pkg; mkfifo tree/pipe");
    t.fails("cudald shrink tree other").says("tree/pipe is no file");
    assert_eq!(t.ok("find . -name other -o -name '.cudald*'").stdout, "");
}

const WHEEL: &str = "pkg-1-py3-none-any.whl";
const PACK: &str = "python3 -c 'import glob, sys, zipfile
with zipfile.ZipFile(sys.argv[1], \"w\", zipfile.ZIP_DEFLATED) as wheel:
    for name in sorted(glob.glob(\"*/*\")): wheel.write(name)'";
/// Prints each member with its mode and time, and with what RECORD should say of it and does.
const DESCRIBE: &str = "python3 -c 'import base64, csv, hashlib, sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
rows = {row[0]: row[1:] for row in csv.reader(wheel.read(\"pkg-1.dist-info/RECORD\").decode().splitlines())}
for it in wheel.infolist():
    digest = base64.urlsafe_b64encode(hashlib.sha256(wheel.read(it)).digest()).decode().rstrip(\"=\")
    print(it.filename, oct(it.external_attr >> 16), it.date_time, rows[it.filename] == [\"sha256=\" + digest, str(it.file_size)])'";

fn wheel(t: &Bench) {
    package(t);
    t.ok(&format!(
        r#"cd tree; mkdir pkg-1.dist-info
        for file in pkg/*; do
          hash=$(printf "$(sha256sum < "$file" | cut -c1-64 | sed 's/../\\x&/g')" | base64 | tr +/ -_ | tr -d =)
          echo "\"$file\",sha256=$hash,$(stat -c %s "$file")"
        done > pkg-1.dist-info/RECORD
        echo pkg-1.dist-info/RECORD,, >> pkg-1.dist-info/RECORD; {PACK} ../{WHEEL}"#
    ));
}

fn a_wheel_gets_a_right_record(t: &Bench) {
    wheel(t);
    t.ok(&format!("mkdir out; cudald shrink {WHEEL} out")).says(&format!("{WHEEL}/pkg/cut.so is left as it is"));
    let [old, new] = [WHEEL, "out/*.whl"].map(|file| t.ok(&format!("{DESCRIBE} {file}")).stdout);
    assert!(old == new && new.matches("True").count() == 3, "{old}{new}");
    assert!(size(t, &format!("out/{WHEEL}")) * 10 < size(t, WHEEL));
    t.ok(&format!("mkdir house; cp {WHEEL} house; cudald shrink house small; cmp {{out,small}}/{WHEEL}"));
    t.ok(&format!("cudald shrink --dry-run {WHEEL}")).says("--remove unused");
}

fn bad_wheels_are_refused(t: &Bench) {
    wheel(t);
    t.ok(&format!("head -c 5000 {WHEEL} > cut.whl; cd tree; touch pkg-1.dist-info/RECORD.jws; {PACK} ../signed.whl"));
    t.ok(&format!("cd tree; rm -r pkg-1.dist-info; {PACK} ../bare.whl"));
    let mut flipped = t.read(WHEEL);
    flipped[100_000] ^= 1;
    t.write("flipped.whl", flipped);
    for (name, cause) in [("cut", "not a zip file"), ("signed", "signed"), ("bare", "0 RECORD"), ("flipped", "a, b.so")]
    {
        t.fails(&format!("cudald shrink {name}.whl out.whl")).says(&format!("cannot shrink {name}.whl")).says(cause);
        assert!(!t.path("out.whl").exists());
    }
}
