//! `host-lto`: `gcc -flto` hides a module from nvlink, and merges objects that each define the
//! local label `fatbinData`.

use super::device_link::remove_object;
use super::{Context, Proposal, Rule};
use crate::cuda::libraries::is_registration_symbol;
use crate::plan::{Arg, Edit, LastingFix, Product, Repair};
use crate::resolve::Unit;
use crate::text::brief_list;
use serde_json::json;

pub const RULE: Rule = Rule { repair, ..Rule::named("host-lto") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    if !link.line.options.plugin {
        return Ok(None);
    }
    let mentions = |unit: &Unit, test: fn(&[u8]) -> bool| unit.elf.symbols().any(|it| test(it.name));
    let is_nvccs = |name: &[u8]| name == b"__cudaRegisterFatBinary" || is_registration_symbol(name);
    let objects = link.objects().map(|(_, unit)| unit);
    let units: Vec<_> = objects.filter(|unit| unit.elf.is_gcc_lto() && mentions(unit, is_nvccs)).collect();
    // One object without relocatable device code has nothing to clash with or to hide.
    if units.len() < 2 && !units.iter().any(|unit| mentions(unit, is_registration_symbol)) {
        return Ok(None);
    }
    let mut edits = remove_object(link, &units, &[])?;
    for unit in &units {
        let (at, _) = link.line.before(link.inputs.files[unit.input].entry);
        edits.push(Edit::insert(at, vec![Arg::Made(Product::Compiled(unit.source))]));
    }
    let labels: Vec<_> = units.iter().map(|unit| unit.source.label()).collect();
    Ok(Some(Repair {
        summary: format!("compiled {} ahead of the link: -flto cannot carry fatbins", brief_list(&labels)),
        evidence: json!({ "objects": labels }),
        edits,
        lasting_fix: LastingFix {
            cmake: "target_compile_options(<target> PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-lto>)".into(),
            bazel: "add -Xcompiler=-fno-lto to the copts of the CUDA rule".into(),
            make: "add -Xcompiler -fno-lto to NVCCFLAGS".into(),
        },
        warning: None,
    }))
}
