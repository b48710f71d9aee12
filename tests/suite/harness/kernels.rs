//! Which kernels a program registers, and whether its cubins hold them.

use super::Bench;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// What a process registered with the runtime.
#[derive(Debug, Default)]
pub struct Loaded {
    /// Each kernel of a device link, with the architectures whose cubins hold it.
    pub kernels: BTreeMap<String, BTreeSet<String>>,
    /// Those compiled without `-rdc`.
    pub whole_program_kernels: BTreeSet<String>,
    pub variables: BTreeSet<String>,
    /// The number of device links.
    pub device_links: usize,
}

impl Loaded {
    /// Whether `kernel` is registered and has code for `arch`.
    pub fn has(&self, kernel: &str, arch: &str) -> bool {
        self.kernels.get(kernel).is_some_and(|archs| archs.contains(arch))
    }

    /// Each of the space-separated `kernels` has code for exactly `archs`.
    #[track_caller]
    pub fn expect(&self, kernels: &str, archs: &str) -> &Self {
        let archs = archs.split(' ').map(str::to_owned).collect();
        for kernel in kernels.split(' ') {
            assert_eq!(self.kernels.get(kernel), Some(&archs), "the code of {kernel} in {self:#?}");
        }
        self
    }
}

impl Bench {
    /// Starts `program` with every symbol bound, and stops it at `main`.
    #[track_caller]
    pub fn load(&self, program: &str) -> Loaded {
        let loaded = self.record(&format!("env RECORD_UNTIL=main $RECORD ./{program}"));
        assert!(fs::read_to_string(self.beside("record/calls")).unwrap().ends_with("main 0 -\n"));
        loaded
    }

    /// Runs a script in which `env $RECORD PROGRAM…` is the process to watch.
    #[track_caller]
    pub fn record(&self, script: &str) -> Loaded {
        let (recorder, dir) = (self.beside("recorder.so"), self.beside("record"));
        if !recorder.exists() {
            let source = "\"$PROJECT/tests/suite/harness/recorder.c\"";
            self.ok(&format!("gcc -shared -fPIC -Wl,-z,initfirst {source} -ldl -o {}", recorder.display()));
        }
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir(&dir).unwrap();
        self.ok(&format!(
            "RECORD='LD_BIND_NOW=1 LD_PRELOAD={} RECORD_DIR={}'; {script}",
            recorder.display(),
            dir.display()
        ));

        let mut loaded = Loaded::default();
        let mut cubins = BTreeMap::new();
        for call in fs::read_to_string(dir.join("calls")).unwrap_or_default().lines() {
            let [kind, number, name] = call.split(' ').collect::<Vec<_>>()[..] else { panic!("{call}") };
            let fatbin = dir.join(format!("{number}.fatbin"));
            match kind {
                "kernel" if fatbin.exists() => {
                    let entries =
                        cubins.entry(fatbin.clone()).or_insert_with(|| self.entries(fatbin.to_str().unwrap()));
                    loaded
                        .kernels
                        .entry(name.into())
                        .or_default()
                        .extend(entries.get(name).cloned().unwrap_or_default());
                }
                "kernel" => _ = loaded.whole_program_kernels.insert(name.into()),
                "variable" => _ = loaded.variables.insert(name.into()),
                _ => {}
            }
        }
        loaded.device_links = cubins.len();
        loaded
    }

    /// The kernels in the cubins of `file` with their architectures, as cuobjdump reads them.
    pub fn entries(&self, file: &str) -> BTreeMap<String, BTreeSet<String>> {
        let mut entries: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        let mut arch = "";
        for line in self.sh(&format!("cuobjdump -symbols {file}")).stdout.lines() {
            arch = line.strip_prefix("arch = ").unwrap_or(arch);
            if let [.., "STO_ENTRY" | "ENTRY", name] = line.split_whitespace().collect::<Vec<_>>()[..] {
                entries.entry(name.to_owned()).or_default().insert(arch.to_owned());
            }
        }
        entries
    }
}
