//! The `device-link` rule on links in memory.

use super::RULE;
use crate::base::Version;
use crate::device::claims;
use crate::facts::fake::{Binary, FakeMachine, archive};
use object::elf::{STB_GLOBAL, STB_WEAK, STV_DEFAULT};

const CALLS: &str = ".visible .entry kernel(\n.extern .func twice\n";
const DEFINES: &str = ".visible .func twice\n";

fn caller() -> Binary {
    Binary::module("_a", &[80, 90], CALLS).defines("run")
}

fn callee() -> Binary {
    Binary::module("_b", &[80, 90], DEFINES)
}

fn machine() -> FakeMachine {
    let unused = Binary::module("_c", &[80], ".visible .entry unused(\n");
    FakeMachine::default()
        .toolkit("/cuda", Version::new(12, 8))
        .file("main.o", Binary::object().defines("main").needs("run"))
        .file("a.o", caller())
        .file("b.o", callee())
        .file("libv.a", archive([("a.o", caller()), ("b.o", callee()), ("c.o", unused)]))
        .file("dlink.o", Binary::device_link(&["_a", "_b"], &[80]))
}

fn refusal(machine: &FakeMachine, line: &str) -> String {
    machine.with_context(line, |context| {
        (RULE.repair)(context).err().expect("the rule should give up").diagnostic.to_string()
    })
}

/// `b.o` as a library to which cudald has given a device link.
fn claimable_library() -> Binary {
    Binary::shared("libb.so").with_module("_b", &[80, 90], DEFINES, true).symbols(
        &claims::names(&[b"_b"])[0],
        STB_WEAK,
        STV_DEFAULT,
        false,
    )
}

impl Binary {
    /// The module `id` as a linked file holds it, with a hidden device link or with none.
    fn with_module(self, id: &str, archs: &[u32], ptx: &str, is_covered: bool) -> Self {
        use crate::device::module::{MODULE_CODE, MODULE_IDS, WRAPPERS};
        let object = Vec::from(Self::module(id, archs, ptx));
        let elf = crate::formats::Elf::parse(&object).unwrap();
        let copy = |binary: Self, name| binary.section(name, elf.section(name).unwrap().data);
        let ids = if is_covered { format!("{id}\0def {id}\0") } else { format!("{id}\0") };
        let library = [MODULE_CODE, WRAPPERS].into_iter().fold(self, copy).section(MODULE_IDS, ids);
        let library = library.symbols(&format!("__fatbinwrap{id}"), STB_GLOBAL, STV_DEFAULT, true);
        if is_covered { library } else { library.needs(&format!("__cudaRegisterLinkedBinary{id}")) }
    }
}

#[test]
fn takes_the_members_that_host_and_device_code_need() {
    let summary = machine().summary(RULE.repair, "main.o libv.a").unwrap();
    assert_eq!(summary, "device-linked 2 modules (libv.a(a.o), libv.a(b.o)) for sm_80, sm_90 with CUDA 12.8");
    assert_eq!(machine().repaired(RULE.repair, "main.o libv.a").unwrap(), "main.o <artifact> libv.a");
}

#[test]
fn leaves_sound_links_alone() {
    let machine = machine().file("run.o", Binary::object().defines("run"));
    for line in ["main.o dlink.o libv.a", "main.o a.o b.o dlink.o", "main.o run.o libv.a", "-shared dlink.o"] {
        assert_eq!(machine.summary(RULE.repair, line), None, "{line}");
    }
}

#[test]
fn supplies_members_that_stand_before_their_device_link() {
    assert_eq!(machine().repaired(RULE.repair, "main.o libv.a dlink.o").unwrap(), "main.o <artifact> libv.a dlink.o");
}

#[test]
fn replaces_a_device_link_that_covers_too_much() {
    let machine = machine().file("wide.o", Binary::device_link(&["_a", "_b", "_gone"], &[80]));
    let summary = machine.summary(RULE.repair, "main.o wide.o a.o b.o").unwrap();
    assert!(
        summary.starts_with("left out wide.o, which covers _gone, which is not in this link; device-linked 2"),
        "{summary}"
    );
}

#[test]
fn explains_what_it_cannot_link() {
    let tied = machine().file("b.o", Binary::module("_a", &[80], DEFINES));
    assert!(refusal(&tied, "main.o a.o b.o").contains("a.o and b.o have the same module id"));
    let bare = FakeMachine::default().file("b.o", callee());
    assert!(refusal(&bare, "b.o").contains("no CUDA compiler was found"));
    let old = FakeMachine::default().toolkit("/cuda", Version::new(11, 8)).file("b.o", callee());
    assert!(refusal(&old, "b.o").contains("newer than the toolkit"));
}

#[test]
fn makes_up_for_a_library_and_says_so() {
    let library = Binary::shared("libb.so").with_module("_b", &[80], DEFINES, false).needs("__cudaRegisterFunction");
    machine().file("libb.so", library).with_context("main.o a.o libb.so", |context| {
        let repair = (RULE.repair)(context).unwrap().unwrap();
        assert!(repair.remarks[0].to_string().contains("link libb.so again"));
    });
}

#[test]
fn a_final_device_link_claims_a_library_once() {
    let claims = Binary::object().defines(&claims::names(&[b"_b"])[0]);
    let machine =
        machine().file("libb.so", claimable_library()).file("claims.o", claims).file("hide", "{ local: *; };");
    let line = "-shared dlink.o a.o libb.so";
    assert_eq!(machine.summary(RULE.repair, line).unwrap(), "handed 1 module of libb.so over to the final device link");
    assert_eq!(machine.summary(RULE.repair, &format!("{line} claims.o")), None);
    let under = |script: &str| machine.summary(RULE.repair, &format!("{line} --version-script {script}")).unwrap();
    assert!(under("hide").starts_with("handed 1 module") && under("unreadable").starts_with("left out dlink.o"));
}

#[test]
fn the_lasting_fixes_name_the_architectures() {
    machine().with_context("main.o libv.a -o app", |context| {
        let fix = (RULE.repair)(context).unwrap().unwrap().lasting_fix;
        let command = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90";
        assert!(fix.make.contains("`dlink.o: libv.a ; ") && fix.make.contains(command), "{}", fix.make);
        assert!(fix.bazel.contains("srcs = [\"//:libv.a\"]") && fix.bazel.contains(command), "{}", fix.bazel);
        assert!(fix.cmake.contains("CUDA_ARCHITECTURES \"80;90\""), "{}", fix.cmake);
    });
}
