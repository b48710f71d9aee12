//! Which code serves which GPU, against each toolkit's nvlink.

use crate::harness::samples::sass;
use crate::harness::{Bench, Test, full_only, on_each_toolkit, test};
use cudald::testing::{Arch, Version};
use std::collections::BTreeSet;

pub fn tests() -> Vec<Test> {
    let mut all = full_only(on_each_toolkit("table", table));
    all.push(test("table::pip-newest", table).needs("pip-newest conda-12.8"));
    all.push(test("orin_keeps_the_code_of_its_family", orin_keeps_the_code_of_its_family).needs("conda-13.2"));
    all
}

/// Prints `KIND CODE TARGET yes|no`: whether nvlink takes a cubin (`elf`) or PTX for the one into a link
/// for the other. For speed, targets go up to the next generation, and PTX is tried for the special cases.
const TRY_ALL: &str = r#"
    isa() { $1nvcc -ptx -x cu /dev/null -o /dev/stdout | sed -n 's/^.version //p'; }
    own_isa=$(isa '')
    for code in $CODES; do
        tools= version=$own_isa
        case " $TARGETS " in *" $code "*) ;; *) tools=$TOOLKITS/conda-12.8/bin/; version=$(isa $tools) ;; esac
        printf '//\n//\n\n.version %s\n.target sm_%s\n.address_size 64\n.visible .entry probe() { ret; }\n' $version $code >probe.ptx
        ${tools}ptxas -c -arch=sm_$code probe.ptx -o probe.elf
        case $code in 70 | 72 | 80 | 87 | 90a | 100f | 101 | 101a) kinds='elf ptx' ;; *) kinds=elf ;; esac
        for kind in $kinds; do
            ${tools}fatbinary --create=probe.fatbin -64 --device-c --cmdline=-c --image3=kind=$kind,sm=$code,file=probe.$kind
            for target in $TARGETS; do
                distance=$((${target%[af]} / 10 - ${code%[af]} / 10))
                [ $distance = 0 ] || [ $distance = 1 ] || continue
                if nvlink -arch=sm_$target probe.fatbin -o out 2>messages && grep -q probe out; then answer=yes; else answer=no; fi
                echo $kind $code $target $answer
            done
        done
    done"#;

fn table(t: &Bench) {
    let release = Version::from_banner(t.ok("nvcc --version").stdout.as_bytes()).unwrap();
    let names = t.ok("nvcc --list-gpu-code; nvlink --help | grep -o 'sm_[0-9]*[af]'").stdout;
    let targets: BTreeSet<Arch> = names.split_whitespace().map(|name| name.parse().unwrap()).collect();
    assert!(targets.iter().all(|&target| release.links(target)) && targets.first() == Some(&release.oldest_arch()));
    t.ok("nvcc -dryrun -dlink probe.o").says(&format!("--arch={} ", release.default_arch()));

    let words = targets.iter().map(|arch| arch.short_name()).collect::<Vec<_>>().join(" ");
    // CUDA 13 no longer links for these, but may take their code.
    let retired = if release.major >= 13 { "70 72 101 101a" } else { "" };
    let mut wrong = Vec::new();
    for line in t.ok(&format!("TARGETS='{words}'; CODES='{words} {retired}'; {TRY_ALL}")).stdout.lines() {
        let [kind, code, target, answer] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let [code, target]: [Arch; 2] = [code, target].map(|name| name.parse().unwrap());
        let overlooks_suffix = release < Version::new(13, 2) && code == target.as_gpu() && code != target;
        if !overlooks_suffix && code.serves_in(release, target, kind == "ptx") != (answer == "yes") {
            wrong.push(line.to_owned());
        }
    }
    assert!(wrong.is_empty(), "nvlink {release} says otherwise:\n{}", wrong.join("\n"));
}

fn orin_keeps_the_code_of_its_family(t: &Bench) {
    t.nvcc("seven", &format!("-c {}", sass("80 86 90")));
    t.ok("CUDALD_ARCH=sm_87 cudald g++ -shared seven.o $CUDART -o libseven.so").applies("shrink");
    assert_eq!(super::fatbins::agrees_with_cuobjdump(t, "libseven.so"), "sm_86");
    t.ok("cudald check --arch sm_87 libseven.so");
}
