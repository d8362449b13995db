//! What dispatch chooses and what it refuses, with no device.

use rocke::arch::validate_arch;
use rocke::fusion::{Fusion, Plan};
use rocke::{Error, Graph, SizedGraph, Sizes};

fn dispatch(arch: &str, settings: &str) -> Result<Plan, Error> {
    let arch = validate_arch(Some(arch)).unwrap().arch();
    SizedGraph::family("gemm", settings.split(' '))?.plan(arch.into(), false)
}

fn kernels(arch: &str, settings: &str) -> Vec<String> {
    dispatch(arch, settings)
        .unwrap()
        .steps
        .iter()
        .map(|launch| launch.spec.name())
        .collect()
}

#[test]
fn k_is_split_only_where_compute_units_would_idle() {
    assert_eq!(kernels("gfx942", "m=8192 n=8192").len(), 1);
    assert_eq!(kernels("gfx942", "m=64 n=64 k=512").len(), 1);
    assert_eq!(
        kernels("gfx942", "m=64 n=64 k=65536"),
        ["gemm_stream_k_f16_32x64x128", "gemm_reduce_f16_32x64x128"]
    );
    assert_eq!(kernels("sm_90", "m=8 n=14336").len(), 1);
    assert!(kernels("sm_90", "m=1")[0].starts_with("rows"));
}

#[test]
fn the_tile_fits_the_shape() {
    for (settings, tile) in [
        ("m=4096", "f16_128x256x64"),
        // One round of large tiles beats a round and a half of smaller ones.
        ("m=200 n=6144 k=3072", "f16_128x96x64"),
        ("m=100000 n=64", "f16_128x64x64"),
        ("m=128 n=1000 k=2048", "f16_32x32x128"),
        ("gated=true", "f16_128x128x64"),
        ("dtype=f32", "f32_64x128x16"),
    ] {
        assert_eq!(
            kernels("sm_90", settings),
            [format!("gemm_{tile}")],
            "{settings}"
        );
    }
}

#[test]
fn a_tile_that_does_not_suit_comes_with_one_that_does() {
    for (tile, reason, nearest) in [
        ("120x64x64", "powers of two", "128x64x64 with 4 waves"),
        ("256x256x128", "bytes of LDS", "256x256x64 with 8 waves"),
        ("16x16x64", "sixteen bytes", "16x16x64 with 1 waves"),
    ] {
        let error = dispatch("gfx942", &format!("tile={tile}"))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(reason) && error.ends_with(nearest),
            "{error}"
        );
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_recommended_tile_does_not_spill() {
    let engine = rocke::Engine::new();
    let operands = [
        "dtype=f16",
        "dtype=f32",
        "dtype=i8",
        "k=4095",
        "weights=awq",
    ];
    let refused = [
        "tile=256x256x512",
        "tile=512x512x512 waves=16",
        "tile=48x512x64 waves=1",
        "tile=500x16x256 waves=2",
    ];
    for arch in ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"] {
        for (operands, refused) in operands
            .into_iter()
            .flat_map(|it| refused.map(|refused| (it, refused)))
        {
            let error = dispatch(arch, &format!("{operands} {refused}"))
                .unwrap_err()
                .to_string();
            let [.., "is", tile, "with", waves, "waves"] = error.split(' ').collect::<Vec<_>>()[..]
            else {
                panic!("{error}")
            };
            let settings = format!("{operands} tile={tile} waves={waves}");
            let spec = dispatch(arch, &settings).unwrap().steps.remove(0).spec;
            let artifact = engine.compile(spec, arch.parse().unwrap()).unwrap();
            assert_eq!(
                artifact.object().unwrap().kernels()[0]
                    .metadata
                    .scratch_bytes,
                0,
                "{settings} on {arch}"
            );
        }
    }
}

#[test]
fn candidates_start_with_the_default_and_are_few() {
    for (arch, settings) in [
        ("gfx942", "m=4096"),
        ("sm_90", "m=1"),
        ("gfx950", "m=300 n=200 dtype=i8"),
        ("gfx1100", "m=16 weights=awq"),
    ] {
        let gemm = SizedGraph::family("gemm", settings.split(' ')).unwrap();
        let machine = validate_arch(Some(arch)).unwrap().arch().into();
        let candidates = gemm.operators(machine).unwrap()[0].candidates(machine);
        for (tuning, _) in &candidates {
            assert_eq!(tuning.to_string().parse().as_ref(), Ok(tuning));
        }
        assert_eq!(candidates[0].0, Default::default());
        assert!(
            (5..128).contains(&candidates.len()),
            "{} for {settings}",
            candidates.len()
        );
    }
}

#[test]
fn a_refusal_names_its_cause() {
    for (settings, cause) in [
        ("scaled_input=true", "set `weights`"),
        ("weights=mxfp8 b_dtype=f16", "f16 is not one"),
        ("weights=awq gated=true", "unset `weights`"),
        ("shuffled=true n=24", "a multiple of 16"),
        ("tile=128x128", "three sizes"),
    ] {
        let error = dispatch("gfx942", settings).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn products_that_share_a_launch_on_hopper_fit_its_lds() {
    let arch = validate_arch(Some("sm_90")).unwrap().arch();
    // The first fills LDS with stages. The second has unaligned rows, and stores through LDS.
    let text = "graph g(x: bf16[4096, 768], w: bf16[768, 768], v: bf16[1001, 768]) {
        return a = x @ w.T, b = x @ v.T
    }";
    let schedule = Graph::parse(text).unwrap().schedule(Fusion::On);
    let graph = SizedGraph::new(schedule, &Sizes::new()).unwrap();
    let plan = graph.plan(arch.into(), false).unwrap();
    assert_eq!(plan.steps.len(), 1);
    rocke::ir::verify(plan.steps[0].spec.build(), arch).unwrap();
}
