//! The path that an AMD host gets by default.

use std::ffi::{CStr, CString};
use std::path::Path;

use anyhow::{Context, ensure};
use rocke::runtime::{CompileError, Compiler};
use rocke_sys::comgr::{self, ActionInfo, Api, Data, DataSet, Numbering, Status, VersionApi};

use crate::compile::lowered;
use crate::report::{median_ms, table};
use crate::{Options, child, compiler};

pub fn beside_llvm(options: &Options, llvm: &Compiler) -> anyhow::Result<()> {
    let comgr = compiler("comgr");
    let Some((_, backend)) = comgr.comgr()?.found else {
        println!("\nSkipped comgr, as none was found. Set ROCM_PATH to a ROCm that has one.");
        return Ok(());
    };
    table(
        &format!(
            "From the same IR to a code object, through {}, in ms",
            backend.name()
        ),
        &[
            "Target",
            "Kernel",
            "Our comgr path",
            "Three actions at -O3",
            "Our LLVM path",
            "Ours over three",
            "Ours over LLVM",
        ],
    );
    for &target in &options.arch {
        let processor = target.arch().name();
        if let Err(CompileError::NoCompiler { .. }) = comgr.backend(target) {
            println!(
                "| {target} | skipped: {} does not serve it |",
                backend.name()
            );
            continue;
        }
        for case in options.cases() {
            let time = |compiler: &Compiler| {
                let ir = lowered(case, target, compiler)?;
                median_ms(options.repeats, || Ok(compiler.compile(&ir, target)?))
            };
            let mut usual = child::command("three-actions", &lowered(case, target, &comgr)?)?;
            usual
                .arg(backend.path())
                .args([processor, &options.repeats.to_string()])
                .env("AMD_COMGR_CACHE", "0");
            let (ours, usual, direct) = (time(&comgr)?, child::number(&mut usual)?, time(llvm)?);
            let (name, ratios) = (case.name, [ours / usual, ours / direct]);
            println!(
                "| {target} | {name} | {ours:.1} | {usual:.1} | {direct:.1} | {:.2} | {:.2} |",
                ratios[0], ratios[1]
            );
        }
    }
    Ok(())
}

/// The median milliseconds of source to bitcode, to a relocatable object and to an executable, as comgr's users
/// usually ask for them. It releases nothing, since the process ends after it.
pub fn three_actions(
    library: &Path,
    processor: &str,
    ir: &str,
    repeats: u32,
) -> anyhow::Result<f64> {
    let isa = CString::new(format!("amdgcn-amd-amdhsa--{processor}"))?;
    let check = |status: Status| {
        ensure!(status == comgr::STATUS_SUCCESS, "comgr returned {status}");
        Ok(())
    };
    // SAFETY: the library is a comgr and is never unloaded. The calls follow its header.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(library)?));
        let (address, mut major, mut minor) =
            (|name: &CStr| rocke_sys::address(library, name), 0, 0);
        (VersionApi::resolve(address)?.amd_comgr_get_version)(&mut major, &mut minor);
        let (api, numbers) = (
            Api::resolve(address)?,
            Numbering::of(major, minor).context("an unknown comgr")?,
        );
        let optimised = [c"-O3".as_ptr()];
        let actions = [
            (comgr::ACTION_COMPILE_SOURCE_TO_BC, &optimised[..]),
            (numbers.action_codegen_bc_to_relocatable, &optimised),
            (numbers.action_link_relocatable_to_executable, &[]),
        ];
        median_ms(repeats, || {
            let (mut source, mut inputs, mut info) =
                (Data::default(), DataSet::default(), ActionInfo::default());
            check((api.amd_comgr_create_data)(
                comgr::DATA_KIND_SOURCE,
                &mut source,
            ))?;
            check((api.amd_comgr_set_data)(
                source,
                ir.len(),
                ir.as_ptr().cast(),
            ))?;
            check((api.amd_comgr_set_data_name)(source, c"kernel.ll".as_ptr()))?;
            check((api.amd_comgr_create_data_set)(&mut inputs))?;
            check((api.amd_comgr_data_set_add)(inputs, source))?;
            check((api.amd_comgr_create_action_info)(&mut info))?;
            check((api.amd_comgr_action_info_set_isa_name)(info, isa.as_ptr()))?;
            check((api.amd_comgr_action_info_set_language)(
                info,
                numbers.language_llvm_ir,
            ))?;
            for (action, options) in actions {
                let mut results = DataSet::default();
                check((api.amd_comgr_create_data_set)(&mut results))?;
                check((api.amd_comgr_action_info_set_option_list)(
                    info,
                    options.as_ptr(),
                    options.len(),
                ))?;
                check((api.amd_comgr_do_action)(action, info, inputs, results))?;
                inputs = results;
            }
            Ok(())
        })
    }
}
