//! Runs the code of docs/tutorial.md. A line of the generated file has the number that it has on that page.

include!(concat!(env!("OUT_DIR"), "/tutorial.rs"));

macro_rules! on_every_device {
    ($($example:ident),*) => {
        mod runs {$(
            #[test]
            fn $example() {
                for device in crate::devices() {
                    super::$example(&device).unwrap_or_else(|error| panic!("on {}: {error}", device.name()));
                }
            }
        )*}
    };
}

on_every_device!(saxpy, row_statistics, unit_embeddings, gemms);

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn the_pipelined_gemm_keeps_loads_in_flight_across_its_matrix_work() {
    for (arch, load) in [("gfx942", "buffer_load_dwordx4"), ("gfx950", "offen lds")] {
        let target = rocke::arch::validate_arch(Some(arch)).unwrap();
        let gemm = pipelined_gemm(tiling(target.arch()).unwrap(), 3);
        let assembly = Engine::new()
            .emit(&(&gemm).into(), target, rocke::Stage::Asm)
            .unwrap();
        let round = assembly
            .split_once("s_barrier")
            .unwrap()
            .1
            .split_once("s_cbranch")
            .unwrap()
            .0;
        // Copies go out before the round's work. Loads to registers go out after it, for the next round to hide.
        let starts = if arch == "gfx950" {
            round.split("v_mfma").next()
        } else {
            round.rsplit("v_mfma").next()
        };
        assert_eq!(
            [starts.unwrap(), round].map(|text| text.matches(load).count()),
            [4, 4],
            "{round}"
        );
        assert!(
            arch == "gfx950" || !round.rsplit_once("v_mfma").unwrap().0.contains("vmcnt"),
            "{round}"
        );
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn the_gemms_neither_spill_nor_conflict_in_lds() {
    let device = Device::open(Some("emu:gfx942")).unwrap();
    let emulator = device.emulator().unwrap();
    emulator.set_options(rocke::emu::Options {
        profile: true,
        ..emulator.options()
    });
    gemms(&device).unwrap();
    let costs = emulator
        .take_profiles()
        .into_iter()
        .map(|profile| profile.counters);
    assert_eq!(
        costs
            .map(|cost| (cost.instructions.scratch, cost.lds_conflict_cycles))
            .collect::<Vec<_>>(),
        [(0, 0); 2]
    );
}
