//! The passes, the verifier and the parser. A new case is a file in `cases/`; `cargo insta review` records its outcome.

use std::fmt::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rocke_arch::{Access, Arch, ParamKind, Scalar, validate_arch};
use rocke_ir::{Axis, Builder, Kernel, Opcode, verify};

const SAMPLE: &str = include_str!("cases/hoist.rir");

fn arch(name: &str) -> Arch {
    validate_arch(Some(name)).unwrap().arch()
}

/// The optimised kernel, or what is wrong with it.
fn outcome(text: &str) -> String {
    match text.parse().map(|kernel| verify(kernel, arch("gfx1100"))) {
        Ok(Ok(kernel)) => kernel.optimize().kernel().to_string(),
        Ok(Err(error)) => error.to_string(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn cases() {
    insta::glob!("cases/*.rir", |path| insta::assert_snapshot!(outcome(
        &std::fs::read_to_string(path).unwrap()
    )));
}

#[test]
fn syntax_errors_say_where_and_what_was_expected() {
    let body = |line: &str| format!("rir 1\nkernel k(%n: i32) block(64) {{\n    {line}\n}}");
    let texts = [
        String::new(),
        "rir 2".to_owned(),
        body("%a: i32 = addd %n, %n"),
        body("%a: i32 = add %n, %m"),
        body("%a = add %n, %n"),
        body("%n: i32 = lane_id"),
        body("%a: i33 = lane_id"),
        body("%a: i8 = const[256]"),
        body("%a: i32 = thread_id[w]"),
        body("%a: i32 = add %n %n"),
        body(&"if %n {".repeat(100)),
    ];
    insta::assert_snapshot!(texts.map(|text| outcome(&text)).join("\n"));
}

#[test]
fn files_as_editors_save_them_read_the_same() {
    let clean = outcome(SAMPLE);
    for text in [
        format!("\u{feff}{SAMPLE}"),
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace("    ", "\t"),
        SAMPLE.replace('\n', " # größer\n\n"),
    ] {
        assert_eq!(outcome(&text), clean);
    }
}

#[test]
fn the_builder_reports_each_mistake_at_its_line() {
    let (k, other) = (
        Builder::new("mistakes", [64, 1, 1]),
        Builder::new("other", [64, 1, 1]),
    );
    let out = k.param("out", ParamKind::pointer(Scalar::F32, Access::Write));
    let (half, single, mut leaked) = (
        k.constant(Scalar::F16, 1.0),
        k.constant(Scalar::F32, 1.0),
        None,
    );
    k.when(k.thread_id(Axis::X).eq(0), || leaked = Some(single + 1.0));
    let first = line!() + 1;
    out.store(half + single);
    out.store(leaked.unwrap());
    out.store(other.lane_id());
    out.store(k.lane_id() * 0.5);

    let error = verify(k.finish(), arch("gfx942")).unwrap_err();
    let places: Vec<_> = error
        .diagnostics
        .iter()
        .map(|found| (found.loc.file, found.loc.line))
        .collect();
    assert_eq!(
        places,
        [0, 1, 2, 3].map(|offset| (Some(file!()), first + offset)),
        "{error}"
    );
}

#[test]
fn a_name_cannot_carry_code() {
    let kernel = Builder::new("k() {}\ndefine void @other", [1, 1, 1]).finish();
    assert!(
        verify(kernel, arch("gfx942"))
            .unwrap_err()
            .to_string()
            .contains("cannot be a name")
    );
}

/// Set `ROCKE_BLESS=1` to rewrite it.
#[test]
fn the_reference_lists_every_op() {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/ops.md");
    let mut page =
        "# Ops\n\nEvery op of [the IR](ir.md), generated from its table. The error bounds are for f32.\n\n\
                    | Op | Immediates | Types | Meaning |\n|---|---|---|---|\n"
            .to_owned();
    for op in Opcode::table() {
        let imms: Vec<_> = op.imms.iter().map(ToString::to_string).collect();
        writeln!(
            page,
            "| `{}` | {} | {} | {} |",
            op.name,
            imms.join("; "),
            op.rule.shape(),
            op.doc
        )
        .unwrap();
    }
    if std::env::var_os("ROCKE_BLESS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "docs/ops.md is stale: run this test with ROCKE_BLESS=1"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// Swapping words keeps much of the text parsable, so the verifier and the passes are reached too.
    #[test]
    fn damaged_text_never_panics(swaps in prop::collection::vec(any::<[prop::sample::Index; 2]>(), 1..3), noise in "\\PC{0,3}") {
        let donors = [SAMPLE, include_str!("cases/fold.rir"), include_str!("cases/invalid.rir"), &noise].concat();
        let split = |text| str::split_inclusive(text, [' ', '[', '\n']).collect::<Vec<_>>();
        let (mut words, donors) = (split(SAMPLE), split(&donors));
        for [place, donor] in swaps {
            *place.get_mut(&mut words) = donors[donor.index(donors.len())];
        }
        if let Ok(kernel) = words.concat().parse::<Kernel>() && let Ok(verified) = verify(kernel, arch("gfx942")) {
            let text = verified.optimize().kernel().to_string();
            prop_assert_eq!(text.parse::<Kernel>().unwrap().to_string(), text);
        }
    }
}
