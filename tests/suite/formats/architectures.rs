//! Which code serves which GPU, against each toolkit's nvlink.

use crate::harness::{Bench, Test, full_only, on_each_toolkit, test};
use cudald::testing::Arch;
use std::collections::BTreeSet;

pub fn tests() -> Vec<Test> {
    let mut all = full_only(on_each_toolkit("table", table));
    all.push(test("table::pip-13.5", table).needs("pip-13.5"));
    all
}

/// Prints `CODE TARGET` wherever nvlink takes machine code for the one into a link for the other.
/// Targets more than a generation on are left out, for speed.
const TRY_ALL: &str = r#"
    for code in $ARCHS; do
        printf '.version %s\n.target sm_%s\n.address_size 64\n.visible .entry probe() { ret; }\n' $ISA $code >$code.ptx
        ptxas -c -arch=sm_$code $code.ptx -o $code.cubin
        fatbinary --create=$code.fatbin -64 --device-c --image3=kind=elf,sm=$code,file=$code.cubin
        for target in $ARCHS; do
            distance=$((${target%[af]} / 10 - ${code%[af]} / 10))
            [ $distance = 0 ] || [ $distance = 1 ] || continue
            if nvlink -arch=sm_$target $code.fatbin -o out 2>messages && ! grep -q 'not found' messages; then echo $code $target; fi
        done
    done"#;

fn table(t: &Bench) {
    let names = t.ok("nvcc --list-gpu-code; nvlink --help | grep -o 'sm_[0-9]*[af]'").stdout;
    let archs: BTreeSet<Arch> = names.split_whitespace().map(|name| name.parse().unwrap()).collect();
    let words = archs.iter().map(|arch| arch.short_name()).collect::<Vec<_>>().join(" ");
    let isa = "$(nvcc -ptx -x cu /dev/null -o /dev/stdout | sed -n 's/^.version //p')";
    let taken = t.ok(&format!("ARCHS='{words}'; ISA={isa}; {TRY_ALL}")).stdout;
    let parse = |line: &str| line.split(' ').map(|name| name.parse().unwrap()).collect::<Vec<Arch>>();
    let taken: BTreeSet<_> = taken.lines().map(parse).collect();
    let banner = t.ok("nvcc --version").stdout;
    let is_recent =
        cudald::testing::Version::from_banner(banner.as_bytes()) >= Some(cudald::testing::Version::new(13, 2));
    for &code in &archs {
        for &target in &archs {
            // Older releases overlook the suffix of the code, and newer ones let Orin mix with its family.
            let overlooked = !is_recent && code == target.as_gpu() && code != target;
            let mixed = is_recent && code.number / 10 == 8 && target.number / 10 == 8 && code.number <= target.number;
            let is_taken = taken.contains(&vec![code, target]);
            assert!(
                overlooked || is_taken == (code.serves(target, false) || mixed),
                "{code} for {target}: nvlink says {is_taken}"
            );
        }
    }
}
