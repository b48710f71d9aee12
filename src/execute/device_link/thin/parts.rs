//! Linking the parts, and checking on their cubins that they are as separate as was planned.

use super::super::task::Outcome;
use super::super::{pack, stub};
use super::commands::{PartOptions, Template};
use super::partition::{Node, Part, Partition};
use super::registration::{self, Registered};
use super::summary::Kind;
use super::{Thin, check_success};
use crate::base::text::demangle;
use crate::device::module::is_device_runtime;
use crate::formats::{Elf, File};
use crate::host::jobs::Workers;
use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use std::fs;
use std::path::PathBuf;

/// A part gets a thread of split compilation for this many kernels, or bytes of PTX. The number
/// must not depend on the machine, since nvlink's result depends on it.
const KERNELS_PER_THREAD: usize = 16;
const PTX_PER_THREAD: usize = 128_000;
/// A part that would get fewer is compiled in one piece.
const MIN_THREADS: usize = 4;
const MAX_THREADS: usize = 16;

pub(super) struct LinkedParts {
    pub parts: Vec<Registered>,
    pub fatbins: Vec<Vec<u8>>,
    /// For each part, whether all its cubins came from the cache.
    pub reused: Vec<bool>,
    pub reasons: Vec<String>,
    pub messages: Vec<u8>,
}

impl Thin<'_, '_> {
    pub(super) fn link_parts(&self, nodes: &[Node]) -> Result<LinkedParts> {
        let mut partition = Partition::of(nodes)?;
        let mut compiled = HashSet::default();
        loop {
            let parts = partition.parts();
            ensure!(!parts.is_empty(), "no module has a kernel or a variable");
            let outcomes = self.run_nvlink(&parts, nodes, &partition)?;
            let is_compiled = |(_, runs): &(&Part, &Vec<Outcome>)| runs.iter().any(|run| !run.is_reused);
            compiled.extend(parts.iter().zip(&outcomes).filter(is_compiled).map(|(part, _)| part.modules.clone()));
            // nvlink may keep code of a helper that the part never calls, and then wants what that refers to.
            let failed = parts.iter().zip(&outcomes).filter(|(_, runs)| runs.iter().any(|run| !run.succeeded));
            if failed.filter(|(part, _)| partition.widen(part)).count() > 0 {
                continue;
            }
            outcomes.iter().flatten().try_for_each(check_success)?;
            let merged_before = partition.reasons.len();
            for (number, part) in parts.iter().enumerate() {
                self.check_cubins(number, part, nodes, &mut partition)?;
            }
            let runtimes = outcomes.iter().map(|runs| runtime_of(runs)).collect::<Result<Vec<_>>>()?;
            let users: Vec<_> =
                parts.iter().zip(&runtimes).filter(|(_, id)| id.is_some()).map(|(part, _)| part.modules[0]).collect();
            users.iter().for_each(|&user| partition.merge(user, users[0], || "nvlink gave cudadevrt to both".into()));
            if partition.reasons.len() == merged_before {
                return Ok(LinkedParts {
                    parts: self.registered(&parts, &runtimes, &partition),
                    fatbins: self.pack(parts.len())?,
                    reused: parts.iter().map(|part| !compiled.contains(&part.modules)).collect(),
                    reasons: partition.reasons,
                    messages: outcomes.into_iter().flatten().flat_map(|run| run.messages).collect(),
                });
            }
        }
    }

    fn cubin(&self, number: usize, template: &Template) -> PathBuf {
        self.site.own_file(format!("part{number}.{}.cubin", template.selection.target))
    }

    /// The runs of each part, one for each architecture.
    fn run_nvlink(&self, parts: &[Part], nodes: &[Node], partition: &Partition) -> Result<Vec<Vec<Outcome>>> {
        let mut tasks = Vec::new();
        for (number, part) in parts.iter().enumerate() {
            let size: usize = part.modules.iter().map(|&module| nodes[module].summary.size).sum();
            let options = PartOptions {
                offers_runtime: partition.is_unprunable(part),
                ..self.options(number, part, size, nodes)?
            };
            let mut all = [&part.modules[..], &part.helpers].concat();
            all.sort_unstable();
            let inputs: Vec<_> = all.into_iter().map(|module| self.input(module)).collect();
            for template in &self.templates {
                let task = template.link(self.site, &inputs, &options, &self.cubin(number, template))?;
                tasks.push((size, number, options.threads, task));
            }
        }
        tasks.sort_by_key(|(size, ..)| std::cmp::Reverse(*size));
        let (site, mut threads) = (self.site, Vec::from_iter(tasks.iter().map(|(_, _, threads, _)| *threads)));
        site.progress.begin("compiling parts", tasks.len());
        // The first worker to fall idle compiles into the cache the registration for parts without cudadevrt.
        if site.cache.is_some() && !stub::has_debug_information(site) {
            threads.push(1);
        }
        let likely = self.registered(parts, &vec![None; parts.len()], partition);
        let results = Workers::acquire(threads.iter().sum()).map_weighted(&threads, |index| {
            let outcome = tasks.get(index).map(|(.., nvlink)| nvlink.run(site));
            if outcome.is_none() {
                let _ = registration::compile(site, &likely);
            }
            outcome
        });
        let mut outcomes: Vec<_> = parts.iter().map(|_| Vec::new()).collect();
        for ((_, number, ..), result) in tasks.iter().zip(results.into_iter().flatten()) {
            outcomes[*number].push(result?);
        }
        Ok(outcomes)
    }

    fn options(&self, number: usize, part: &Part, size: usize, nodes: &[Node]) -> Result<PartOptions> {
        let names = |kind| part.modules.iter().flat_map(move |&module| nodes[module].summary.names_of(kind));
        let threads = (names(Kind::Kernel).count() / KERNELS_PER_THREAD).max(size / PTX_PER_THREAD);
        let threads = if threads < MIN_THREADS { 1 } else { threads.min(MAX_THREADS) };
        if !part.helpers.iter().any(|&helper| nodes[helper].summary.has_roots()) {
            return Ok(PartOptions { threads, used: None, offers_runtime: false });
        }
        // The helpers' own kernels and variables must stay out. An empty list would keep them all.
        let list = |kind| Vec::from_iter(names(kind).chain(["__cudald_nothing"])).join(",");
        let text = format!("--kernels-used={}\n--variables-used={}\n", list(Kind::Kernel), list(Kind::Variable));
        let file = self.site.own_file(format!("part{number}.used"));
        fs::write(self.site.cwd.join(&file), text)?;
        Ok(PartOptions { threads, used: Some(file), offers_runtime: false })
    }

    /// A part must hold all its kernels, and no variable of another's. If it does, the two are merged.
    fn check_cubins(&self, number: usize, part: &Part, nodes: &[Node], partition: &mut Partition) -> Result<()> {
        let cubins =
            self.templates.iter().map(|template| File::open(&self.site.cwd.join(self.cubin(number, template))));
        let cubins = cubins.collect::<Result<Vec<_>, _>>()?;
        let mut held = HashSet::default();
        for cubin in &cubins {
            let symbols = Elf::parse(cubin.data()).context("nvlink wrote no cubin")?.all_symbols();
            held.extend(symbols.filter(|symbol| symbol.is_defined()).map(|symbol| symbol.name));
        }
        let own = || part.modules.iter().map(|&module| &nodes[module].summary);
        if let Some(kernel) =
            own().flat_map(|summary| summary.names_of(Kind::Kernel)).find(|name| !held.contains(name.as_bytes()))
        {
            bail!("a part lacks {}", demangle(kernel.as_bytes()));
        }
        let is_foreign = |name: &&str| {
            held.contains(name.as_bytes()) && !own().any(|summary| summary.definitions.contains_key(*name))
        };
        for &helper in &part.helpers {
            if let Some(variable) = nodes[helper].summary.names_of(Kind::Variable).find(is_foreign) {
                let why = || format!("the cubins of both hold the variable {}", demangle(variable.as_bytes()));
                partition.merge(part.modules[0], helper, why);
            }
        }
        Ok(())
    }

    /// Has fatbinary pack each part's cubins.
    fn pack(&self, parts: usize) -> Result<Vec<Vec<u8>>> {
        let site = self.site;
        let command = |number| {
            let cubins: Vec<_> = self.templates.iter().map(|it| (&it.whole_output, self.cubin(number, it))).collect();
            pack::command(site, |whole| Some(&cubins.iter().find(|(of, _)| *of == whole)?.1))
        };
        let commands: Vec<_> = (0..parts).map(command).collect();
        let pack =
            |number: usize| pack::create(site, &commands[number], &site.own_file(format!("part{number}.fatbin")));
        Workers::acquire(parts).map(parts, pack).into_iter().collect()
    }

    /// `runtimes` has the id of cudadevrt's module for the part that holds it.
    fn registered(&self, parts: &[Part], runtimes: &[Option<String>], partition: &Partition) -> Vec<Registered> {
        let id = |module: usize| String::from_utf8_lossy(self.modules[module].id).into_owned();
        let in_parts: HashSet<_> = parts.iter().flat_map(|part| &part.modules).collect();
        let runtime = runtimes.iter().flatten().next();
        let registered = |(number, part): (usize, &Part)| {
            // A module that has only functions registers nothing, but its constructor must find a part.
            let idle = (0..self.modules.len()).filter(|module| number == 0 && !in_parts.contains(module));
            let closure = partition.closure(part);
            let needs_runtime =
                runtimes[number].is_some() || closure.iter().any(|&module| partition.may_need_runtime(module));
            Registered {
                modules: part.modules.iter().copied().chain(idle).map(id).chain(runtimes[number].clone()).collect(),
                sources: closure
                    .into_iter()
                    .map(id)
                    .chain(if needs_runtime { runtime.cloned() } else { None })
                    .collect(),
            }
        };
        parts.iter().enumerate().map(registered).collect()
    }
}

/// The id of cudadevrt's module, if nvlink lists it for a part.
fn runtime_of(runs: &[Outcome]) -> Result<Option<String>> {
    let listed = |run: &Outcome| {
        let id = run.modules.split(|byte| b"()".contains(byte)).find(|word| is_device_runtime(word));
        id.map(|id| String::from_utf8_lossy(id).into_owned())
    };
    let id = runs.first().and_then(listed);
    ensure!(runs.iter().all(|run| listed(run) == id), "the targets differ in their modules");
    Ok(id)
}
