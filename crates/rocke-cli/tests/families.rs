//! A family's name stands for a graph in every command.

#[allow(dead_code, reason = "it serves several tests")]
mod desk;

use desk::Desk;
use rocke::fusion::families;

fn small_settings(family: &str) -> &'static str {
    match family {
        "gemm" => "m=20,n=24,k=32,batch=3,grouped=true,bias=true",
        "conv" => "batch=1,side=5,channels=8,filters=8",
        "pool" => "batch=1,side=5,channels=8",
        "moe_sort" => "tokens=9",
        "gather" => "rows=5,cols=24,choices=9",
        "attention" => "batch=2,heads=1,queries=3,keys=40,head_size=16,page_size=16,packed=true",
        "attention_backward" => "heads=1,queries=9,keys=20,head_size=16",
        "append_kv" => "tokens=5,heads=2,head_size=16,pages=2",
        _ => "rows=5,cols=24",
    }
}

#[test]
fn every_family_runs_and_passes_its_check() {
    let desk = Desk::new();
    for name in families().iter().map(|family| family.name) {
        let settings = small_settings(name);
        let report = desk.succeeds(&format!(
            "run {name} --set {settings} --device emu:gfx942 --random --check"
        ));
        assert!(
            report.starts_with(&format!("{name} on emu:gfx942")),
            "{report}"
        );
        assert!(report.contains("\ncheck "), "{report}");
    }
}

#[test]
fn a_familys_printed_graph_has_the_same_kernels() {
    let desk = Desk::new();
    let settings = "--set m=64,weights=awq,bias=true";
    let text = desk.succeeds(&format!("kernels gemm {settings}"));
    std::fs::write(desk.path("gemm.graph"), &text).unwrap();
    let sizes = text.lines().next().unwrap().trim_start_matches('#');
    for command in ["explain", "emit --stage ir"] {
        assert_eq!(
            desk.succeeds(&format!("{command} --arch gfx942 gemm.graph {sizes}")),
            desk.succeeds(&format!("{command} --arch gfx942 gemm {settings}"))
        );
    }
}

#[test]
fn a_tile_and_splits_reach_every_command() {
    let desk = Desk::new();
    let gemm = "gemm --set m=32,n=32,k=64,tile=32x32x32,waves=1";
    for command in [
        "explain --arch gfx942",
        "emit --arch gfx942 --stage ir",
        "compile --arch gfx942 --no-general -o bundle",
        "run --device emu:gfx942 --random --check --profile --bundle bundle",
    ] {
        let report = desk.succeeds(&format!("{command} {gemm}"));
        assert!(report.contains("gemm_f16_32x32x32"), "{report}");
    }
    desk.fails(
        "explain --arch gfx942 gemm --set tile=40x64x64",
        1,
        "powers of two",
    );

    let attention = "explain --arch gfx942 attention";
    assert!(!desk.succeeds(attention).contains("attention_combine"));
    let split = desk.succeeds(&format!("{attention} --set splits=2"));
    assert!(split.contains("attention_combine"), "{split}");
}
