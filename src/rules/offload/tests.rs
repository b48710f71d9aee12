use super::RULE;
use crate::base::Version;
use crate::facts::fake::{Binary, FakeMachine, archive};
use crate::formats::offload::{IMAGES, tests::binary};

const CUDA: u64 = 2;

/// An object of clang whose device code, which is read as any ELF file is, has these symbols.
fn object(defines: &str, needs: &str) -> Binary {
    Binary::object().section(IMAGES, binary(CUDA, &Vec::from(Binary::object().defines(defines).needs(needs))))
}

fn machine() -> FakeMachine {
    let members = [("far.o", object("far", "")), ("idle.o", object("idle", "")), ("near.o", object("near", "far"))];
    FakeMachine::default()
        .toolkit("/cuda", Version::new(12, 8))
        .file("user.o", Binary::module("_user", &[90], ".extern .func near\n"))
        .file("content.o", Binary::module("_content", &[90], ""))
        .file("dlink.o", Binary::device_link(&["_user"], &[90]))
        .file("near.o", object("near", ""))
        .file("libk.a", archive(members))
}

#[test]
fn takes_the_members_that_device_code_needs() {
    let summary = machine().summary(RULE.repair, "user.o libk.a").unwrap();
    assert!(summary.contains("2 modules of clang (libk.a(near.o), libk.a(far.o))"), "{summary}");
    let summary = machine().summary(RULE.repair, "user.o near.o libk.a").unwrap();
    assert!(summary.contains("1 module of clang (near.o)"), "{summary}");
}

#[test]
fn leaves_code_that_nothing_needs() {
    for line in ["near.o libk.a", "content.o near.o libk.a", "dlink.o user.o libk.a"] {
        assert_eq!(machine().summary(RULE.repair, line), None, "{line}");
    }
}

#[test]
fn leaves_clangs_own_device_link() {
    let wrapper = Binary::whole_program(&[90], "").needs("__start_llvm_offload_entries");
    assert_eq!(machine().file("wrapper.o", wrapper).summary(RULE.repair, "user.o near.o wrapper.o"), None);
}
