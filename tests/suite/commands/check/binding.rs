//! check's findings agree with `dlopen(RTLD_NOW)`, and name what is there in place of a missing symbol.

use super::findings::check;
use crate::harness::{Bench, Test, is_quick, mock, tests};
use fastrand::Rng;
use std::fmt::Write;

pub fn tests() -> Vec<Test> {
    tests![
        generated_trees_agree_with_dlopen,
        near_misses_are_named,
        hosts_lend_their_symbols,
        copied_variable_is_missed
    ]
}

/// Makes `./load`, which opens its arguments in order, and prints why it cannot.
pub fn loader(t: &Bench, flags: &str) {
    let source = "#include <dlfcn.h>\n#include <stdio.h>\nint PyModule_Create2(void) { return 0; }
        int main(int count, char **names) {
            for (int at = 1; at < count; at++) if (!dlopen(names[at], RTLD_NOW)) return puts(dlerror()), 1;
        }";
    t.built("load", &[("load.c", source)], &format!("gcc load.c {flags} -o load"));
}

const SYMBOLS: usize = 5;
const LIBRARIES: usize = 4;

/// How one library defines one symbol.
#[derive(Clone, Copy, PartialEq)]
enum Export {
    Absent,
    Plain,
    Default(u8),
    Hidden(u8),
}

impl Export {
    fn random(rng: &mut Rng) -> Self {
        [Self::Absent, Self::Absent, Self::Plain, Self::Default(1), Self::Default(2), Self::Hidden(1), Self::Hidden(2)]
            [rng.usize(..7)]
    }
}

#[derive(Clone)]
struct Mock {
    exports: [Export; SYMBOLS],
    /// How many versions it declares. A symbol of a later one has none.
    versions: u8,
    /// Each symbol that it uses, and whether weakly.
    uses: Vec<(usize, bool)>,
    /// The later libraries that it depends on.
    needs: Vec<usize>,
    flags: String,
}

impl Mock {
    fn random(rng: &mut Rng, index: usize) -> Self {
        let run_path = ["--enable-new-dtags", "--disable-new-dtags"][rng.usize(..2)];
        let run_path = if rng.usize(..8) > 0 { format!("{run_path} -rpath '$ORIGIN'") } else { String::new() };
        let used: Vec<_> = (0..SYMBOLS).filter(|_| rng.usize(..2 + 3 * index) == 0).collect();
        Self {
            exports: std::array::from_fn(|_| if index == 0 { Export::Absent } else { Export::random(rng) }),
            versions: rng.u8(..=2),
            uses: used.into_iter().map(|at| (at, rng.usize(..5) == 0)).collect(),
            needs: (index + 1..LIBRARIES).filter(|_| rng.usize(..3) > 0).collect(),
            flags: format!("{run_path} --hash-style={}", ["gnu", "sysv", "both"][rng.usize(..3)]),
        }
    }

    /// The commands that link it in `dir`, against the libraries in `old`.
    fn script(&self, t: &Bench, dir: &str, index: usize) -> String {
        let (mut source, mut globals) = (".data\n.quad getpid, cudaFree\n".to_owned(), [String::new(), String::new()]);
        for (at, export) in self.exports.iter().enumerate() {
            let define =
                |name: &str| format!(".globl {name}\n.type {name}, @object\n.size {name}, 8\n{name}: .quad 0\n");
            match *export {
                Export::Absent => {}
                Export::Hidden(version) if version <= self.versions => {
                    writeln!(source, "{}.symver old{at}, s{at}@V{version}", define(&format!("old{at}"))).unwrap();
                }
                Export::Default(version) if version <= self.versions => {
                    source += &define(&format!("s{at}"));
                    write!(globals[usize::from(version) - 1], "s{at};").unwrap();
                }
                _ => source += &define(&format!("s{at}")),
            }
        }
        for &(at, is_weak) in self.uses.iter().filter(|&&(at, _)| self.exports[at] == Export::Absent) {
            writeln!(source, "{}.quad s{at}", if is_weak { format!(".weak s{at}\n") } else { String::new() }).unwrap();
        }
        let name = format!("{dir}/lib{index}");
        t.write(format!("{name}.s"), source + ".section .note.GNU-stack\n");
        let nodes = (1..=self.versions).zip(globals).map(|(version, names)| format!("V{version} {{ {names} }};"));
        t.write(format!("{name}.map"), nodes.collect::<String>());
        let map = if self.versions > 0 { format!("--version-script {name}.map") } else { String::new() };
        let needs: String = self.needs.iter().map(|other| format!(" old/lib{other}.so")).collect();
        format!(
            "as {name}.s -o {name}.o; ld -shared -soname lib{index}.so {} {map} {name}.o{needs} cuda/libcudart.so.12 $libc -o {name}.so\n",
            self.flags
        )
    }
}

/// Each tree is linked against one release of its libraries, and then some of them are replaced by another.
fn generated_trees_agree_with_dlopen(t: &Bench) {
    loader(t, "");
    mock::shared(t, "cuda/libcudart.so.12", "cudaFree=0", "");
    let libc = t.ok("gcc -print-file-name=libc.so.6").stdout;
    let trees = std::env::var("CUDALD_TEST_TREES").map_or(if is_quick() { 20 } else { 80 }, |it| it.parse().unwrap());
    let mut outcomes = [0; 2];
    for seed in 0..trees {
        let rng = &mut Rng::with_seed(seed);
        let mocks: Vec<_> = (0..LIBRARIES).map(|index| Mock::random(rng, index)).collect();
        t.ok("rm -rf old new");
        let mut script = format!("libc={libc}");
        script.extend(mocks.iter().enumerate().rev().map(|(index, mock)| mock.script(t, "old", index)));
        script += "mkdir -p new; cp old/*.so new\n";
        let replaced = rng.usize(..=2);
        for index in rng.choose_multiple(1..LIBRARIES, replaced) {
            let mut next = mocks[index].clone();
            match rng.usize(..4) {
                0 => next.versions = rng.u8(..=2),
                _ => (0..2).for_each(|_| next.exports[rng.usize(..SYMBOLS)] = Export::random(rng)),
            }
            script += &next.script(t, "new", index);
        }
        t.ok(&script);
        let opened = t.sh("LD_LIBRARY_PATH=cuda ./load new/lib0.so");
        let checked = t.sh("LD_LIBRARY_PATH=cuda cudald check --strict new/lib0.so");
        checked.check(checked.code == opened.code, &format!("seed {seed}: dlopen says {:?}", opened.stdout));
        if let Some((_, symbol)) = opened.stdout.split_once("undefined symbol: ") {
            checked.check(checked.stdout.contains(&symbol[..2]) || checked.stdout.contains(" more,"), symbol);
        }
        outcomes[usize::from(opened.code == Some(0))] += 1;
    }
    assert!(outcomes.iter().all(|&count| count >= trees / 5), "{outcomes:?} fail and load");
}

fn near_misses_are_named(t: &Bench) {
    loader(t, "");
    mock::shared(t, "libcudart.so.12", "cudaFree=0", "");
    for (wanted, offered, expected) in [
        ("_ZN3c104cuda9SetDeviceEi", "_ZN3c104cuda9SetDeviceEa", "has c10::cuda::SetDevice(signed char) instead"),
        ("_ZN3rmm10_RMM_25_023getEv", "_ZN3rmm10_RMM_25_103getEv", "has rmm::_RMM_25_10::get() instead"),
        ("_ZN3c104failESs", "_ZN3c104failENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", "CXX11_ABI=1"),
        ("plan_v2", "plan", "has plan instead"),
    ] {
        mock::shared(t, "libother.so", &format!("{wanted}=0"), "");
        // The user is not the file that is checked.
        mock::shared(t, "libuser.so", &format!("use={wanted}"), "libother.so -Wl,-rpath,.");
        mock::shared(t, "ext.so", "run=use+cudaFree", "libuser.so libcudart.so.12 -Wl,-rpath,.");
        t.ok("./load ./ext.so; cudald check --strict ext.so");
        mock::shared(t, "libother.so", &format!("{offered}=0"), "");
        t.fails("./load ./ext.so").says(wanted);
        t.fails("cudald check ext.so").says("ext.so: 1 fault").says(expected);
    }
    // A file that has nothing to do with CUDA may be any program's plugin.
    t.ok("cudald check libuser.so");
}

fn hosts_lend_their_symbols(t: &Bench) {
    mock::shared(t, "libcudart.so.12", "cudaFree=0", "");
    let flags = "libcudart.so.12 -Wl,-rpath,$PWD";
    mock::shared(t, "ext.so", "PyInit_ext=cudaFree+PyModule_Create2+napi_get_value", flags);
    t.ok("cudald check --strict ext.so");
    mock::shared(t, "release/plugin.so", "start=cudaFree+host_log", flags);
    t.fails("cudald check release").says("needs host_log, which nothing that it loads defines");
    mock::object(t, "host", "host_log=0 main=host_log");
    t.ok("gcc -rdynamic host.o -o release/host; cudald check release")
        .says("release/host does, so that must be loaded");
}

fn copied_variable_is_missed(t: &Bench) {
    t.write("main.c", "extern int limit; int cudaFree(void); int main(void) { return limit + cudaFree(); }");
    mock::shared(t, "libcudart.so.12", "cudaFree=0", "");
    t.ok("echo 'int limit;' | gcc -shared -xc - -o libdata.so
        gcc -fno-pie -no-pie main.c ./libdata.so libcudart.so.12 -Wl,-rpath,. -o app; ./app; cudald check app
        gcc -shared -xc /dev/null -o libdata.so");
    t.fails("./app").says("undefined symbol: limit");
    assert_eq!(check(t, "app", 1)["findings"][0]["message"], "app needs limit, which nothing that it loads defines");
}
