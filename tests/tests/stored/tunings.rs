//! Tuning files, from their text to dispatch.

use std::fs;

use rocke::kernels::{Machine, Operator, Spec, Tuning};
use rocke::runtime::Driver;
use rocke::tune::{Key, Outcome, Tunings};
use rocke::{Device, Fusion, Graph, SizedGraph, Sizes, read_graph};
use rocke_fake_hip::{Config, FakeHip};
use serde_json::{Value, json};

use crate::{engine, released, rows};

fn machine(device: &Device) -> Machine {
    Machine {
        arch: device.arch(),
        compute_units: device.compute_units(),
    }
}

fn read_json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(released(name)).unwrap()).unwrap()
}

fn read(file: &Value) -> Result<Tunings, String> {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    fs::write(&path, file.to_string()).unwrap();
    Tunings::read(&path).map_err(|error| error.to_string())
}

/// The GEMMs and row reductions of a graph, or of a family's name and settings, in the order of their
/// launches. Those are what a released file can hold.
fn problems(line: &str, sizes: &Sizes, machine: Machine) -> Vec<Box<dyn Operator>> {
    let mut problems = if line.starts_with("graph") {
        Graph::parse(line)
            .unwrap()
            .schedule(Fusion::On)
            .operators(sizes, machine)
            .unwrap()
    } else {
        let (name, settings) = line.split_once(' ').unwrap();
        SizedGraph::family(name, settings.split(' '))
            .unwrap()
            .operators(machine)
            .unwrap()
    };
    problems.retain(|operator| {
        let problem = operator.tuning_key().problem;
        let is_one = !problem.contains('&');
        is_one && (problem.starts_with("gemm") || problem.starts_with("rows"))
    });
    problems
}

/// The stand-in for NVIDIA's driver, which has an H200's name and compute units.
fn h200() -> (FakeHip, Device) {
    let library = FakeHip::unlisted(&Config::with(&["sm_90"]));
    // SAFETY: the library implements the driver API.
    let device = unsafe { Driver::load_cuda(library.path()) }
        .unwrap()
        .open_first()
        .unwrap();
    (library, device)
}

/// The kernels of `tuned.graph` with this many rows, and what the engine then says of its tunings.
fn kernels(tunings: Tunings, device: &Device, count: u64) -> (Vec<Spec>, String) {
    let engine = engine().with_tunings(tunings);
    let program = engine
        .program(&read_graph(released("tuned.graph")).unwrap(), device)
        .unwrap();
    let steps = program.prepare(&rows(count)).unwrap().steps;
    (
        steps.into_iter().map(|step| step.spec).collect(),
        engine.tuning_usage().unwrap().to_string(),
    )
}

/// The same, with these choices for its row kernel and its GEMM.
fn kernels_with(choices: [&str; 2], device: &Device) -> Vec<Spec> {
    let graph = fs::read_to_string(released("tuned.graph")).unwrap();
    let problems = problems(&graph, &rows(700), machine(device));
    let launches = problems.iter().zip(choices).flat_map(|(problem, choice)| {
        problem
            .dispatch_tuned(machine(device), &choice.parse().unwrap())
            .unwrap()
            .launches
    });
    launches.map(|launch| launch.spec).collect()
}

#[test]
fn the_h200s_winners_reach_dispatch() {
    let (_library, device) = h200();
    let (tuned, usage) = kernels(
        Tunings::read(&released("tuning.json")).unwrap(),
        &device,
        700,
    );
    assert_eq!(tuned, kernels_with(["threads=128", "default"], &device));
    assert_ne!(tuned, kernels_with(["default", "default"], &device));
    assert_eq!(usage, "2 of 2 tuning entries applied");

    // There the GEMM's winner is the default. Without that trial, the next fastest shows.
    let mut file = read_json("tuning.json");
    file["entries"][0]["trials"]
        .as_object_mut()
        .unwrap()
        .remove("default");
    let (tuned, _) = kernels(read(&file).unwrap(), &device, 700);
    assert_eq!(
        tuned,
        kernels_with(["threads=128", "tile=128x256x64x8 parts=2"], &device)
    );
}

#[test]
fn what_does_not_apply_is_counted_with_its_reason() {
    let (_library, device) = h200();
    let mut file = read_json("tuning.json");
    let usage = |file: &Value, device, count| kernels(read(file).unwrap(), device, count).1;
    assert_eq!(
        usage(&file, &device, 701),
        "0 of 2 tuning entries applied; 2 are for other work"
    );
    let emulator = rocke_tests::open("emu:gfx942");
    assert_eq!(
        usage(&file, &emulator, 700),
        "0 of 2 tuning entries applied; 2 are for another device"
    );

    file["entries"][1]["compiler"] = json!("LLVM 22.1.2");
    file["entries"][0]["trials"]["tile=100x100x7x3"] = json!({ "microseconds": 1.0 });
    let (tuned, said) = kernels(read(&file).unwrap(), &device, 700);
    let expected = "1 of 2 tuning entries applied; 1 is for another compiler\n\
                    passed over the winner `tile=100x100x7x3` for gemm [700, 2048]";
    assert!(said.starts_with(expected), "{said}");
    assert_eq!(tuned, kernels_with(["default", "default"], &device));
}

/// For the sources that share their sizes and layouts with another, a term that only their own key has.
const TELLING_TERMS: [(&str, &str); 11] = [
    ("graph softmax(", "t1=amax"),
    ("graph rms_norm(", "1e-6"),
    ("graph bare_rms_norm(", "1.1920929e-7"),
    ("graph layer_norm(", "in2"),
    ("graph mean(", "-> t3"),
    ("graph var(", "scalar1"),
    ("graph product(", "-> t0"),
    ("graph linear(", "gelu"),
    ("softmax ", "amax"),
    ("layer_norm ", "in2"),
    ("rms_norm ", "-> t10"),
];

/// Formulas, rounding and the types of intermediates have all changed since these keys were written.
#[test]
fn each_released_key_finds_its_problem() {
    let device = rocke_tests::open("emu:gfx942");
    let mut file = read_json("formulas.tuning.json");
    // Each entry gets a winner that no other has, which tells which one was found.
    let entries = file["entries"].as_array_mut().unwrap();
    for (index, entry) in entries.iter_mut().enumerate() {
        entry["trials"] = json!({ format!("parts={index}"): { "microseconds": 1.0 } });
    }
    let count = entries.len() as u32;
    let tunings = read(&file).unwrap();

    let mut found = Vec::new();
    for line in fs::read_to_string(released("formulas.txt"))
        .unwrap()
        .lines()
    {
        for problem in problems(line, &Sizes::new(), machine(&device)) {
            let key = Key {
                compiler: "LLVM 22.1.2".into(),
                ..Key::new(&engine(), &device, &*problem).unwrap()
            };
            let winner = tunings
                .best(&key)
                .unwrap_or_else(|| panic!("{line}\nhas no entry for {key:?}"));
            let index = winner.get("parts").unwrap().parse::<u32>().unwrap();
            let text = file["entries"][index as usize]["problem"].as_str().unwrap();
            for (_, term) in TELLING_TERMS
                .iter()
                .filter(|(name, _)| line.starts_with(name))
            {
                assert!(text.contains(term), "{line}\ntook the entry of {text}");
            }
            found.push(index);
        }
    }
    found.sort_unstable();
    assert_eq!(found, Vec::from_iter(0..count));
}

#[test]
fn each_released_winner_still_dispatches() {
    let device = rocke_tests::open("emu:gfx942");
    let tunings = Tunings::read(&released("formulas.tuning.json")).unwrap();
    for line in fs::read_to_string(released("formulas.txt"))
        .unwrap()
        .lines()
    {
        for problem in problems(line, &Sizes::new(), machine(&device)) {
            let key = Key {
                compiler: "LLVM 22.1.2".into(),
                ..Key::new(&engine(), &device, &*problem).unwrap()
            };
            let winner = tunings.best(&key).unwrap();
            assert_ne!(winner, Tuning::default());
            problem
                .dispatch_tuned(machine(&device), &winner)
                .unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}

#[test]
fn a_key_depends_on_what_decides_the_configuration() {
    let device = rocke_tests::open("emu:gfx942");
    let key = |inputs: &str, result: &str| {
        let graph = format!("graph g({inputs}) {{ return {result} }}");
        let problem = problems(&graph, &Sizes::new(), machine(&device)).remove(0);
        Key {
            compiler: "LLVM 22.1.2".into(),
            ..Key::new(&engine(), &device, &*problem).unwrap()
        }
    };
    let applies = |tuned: &Key, wanted: Key| {
        let mut tunings = Tunings::default();
        tunings
            .record(tuned.clone())
            .insert(&Tuning::default(), Outcome::Microseconds(1.0));
        tunings.best(&wanted).is_some()
    };

    let matrices = "a: f16[256, 256], b: f16[256, 256], c: f16[256]";
    let gemm = key(matrices, "a @ b.T");
    assert!(applies(&gemm, key(matrices, "gelu(a @ b.T + c).float()")));
    assert!(!applies(&gemm, key(matrices, "a @ b")));
    assert!(!applies(&gemm, key(matrices, "a[:128] @ b.T")));
    assert!(!applies(
        &gemm,
        key(&matrices.replace("f16", "f32"), "a @ b.T")
    ));
    for (compiler, expected) in [
        ("LLVM 22.1.3", true),
        ("LLVM 23.1.2", false),
        ("comgr 3.0", false),
    ] {
        assert_eq!(
            applies(
                &gemm,
                Key {
                    compiler: compiler.into(),
                    ..gemm.clone()
                }
            ),
            expected,
            "{compiler}"
        );
    }

    let softmax = key("x: f16[512, 512]", "softmax(x, 1)");
    assert!(applies(
        &softmax,
        key(
            "x: f16[512, 512]",
            "exp(x - amax(x, 1, true)) / sum(exp(x), 1, true)"
        )
    ));
    assert!(applies(
        &softmax,
        key("x: f32[512, 512]", "softmax(x, 1).half()")
    ));
    assert!(!applies(&softmax, key("x: f32[512, 512]", "softmax(x, 1)")));
    assert!(!applies(&softmax, key("x: f16[512, 512]", "softmax(x, 0)")));
    assert!(!applies(&softmax, key("x: f16[512, 512]", "sum(x, 1)")));
}

#[test]
fn a_migrated_file_keeps_every_trial_and_reads_back() {
    for name in ["tuning.json", "formulas.tuning.json"] {
        let tunings = Tunings::read(&released(name)).unwrap();
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        tunings.write(&path).unwrap();
        assert_eq!(Tunings::read(&path).unwrap(), tunings);

        let trials = |file: &Value| {
            let entries = file["entries"].as_array().unwrap().iter();
            let mut trials: Vec<_> = entries.map(|entry| entry["trials"].to_string()).collect();
            trials.sort();
            trials
        };
        let written: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        assert_eq!(trials(&written), trials(&read_json(name)));
    }
}

/// A change to this text orphans users' files, unless it comes with a migration.
#[test]
fn the_keys_of_version_2_are_fixed() {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    Tunings::read(&released("tuning.json"))
        .unwrap()
        .write(&path)
        .unwrap();
    let file: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let [gemm, rows] = [0, 1].map(|index| &file["entries"][index]);
    assert_eq!(file["version"], 2);
    assert_eq!(
        gemm["problem"],
        "gemm [700, 2048] k=1024 a=f16[1024, 1]@16 b=f16[1, 1024]@16 out=[2048, 1]@16"
    );
    assert_eq!(
        gemm["details"],
        json!([
            "gelu",
            "in f16[1, 1024]",
            "in f16[1024, 1]",
            "out f16[2048, 1]"
        ])
    );
    assert_eq!(
        rows["problem"],
        "rows [700, 1024] axes=1 in=[1024, 1]@16 out=rows"
    );
    assert_eq!(
        rows["details"],
        json!([
            "in f16[0, 1]",
            "in f16[1024, 1]",
            "out f16[1024, 1]",
            "rsqrt",
            "sum"
        ])
    );
}

#[test]
fn a_mistake_in_a_file_is_an_error_that_names_it() {
    let text = read_json("tuning.json").to_string();
    for (right, wrong, expected) in [
        (
            "\"threads=128\"",
            "\"threads=128 threads=64\"",
            "in entry 2, `threads` is set twice",
        ),
        ("5.216", "-5.216", "the time of `threads=128` is negative"),
        (
            "\"microseconds\":5.216",
            "\"microsecond\":5.216",
            "in entry 2, unknown variant `microsecond`",
        ),
        ("axes=1", "axis=1", "in entry 2, `rows [700, 1024] axis=1"),
    ] {
        let error = read(&serde_json::from_str(&text.replace(right, wrong)).unwrap()).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_mistyped_setting_is_an_error_when_its_entry_applies() {
    let (_library, device) = h200();
    let text = read_json("tuning.json").to_string();
    let graph = read_graph(released("tuned.graph")).unwrap();
    for (right, wrong, entry, cause) in [
        (
            "threads=128",
            "thread=128",
            "rows [700, 1024]",
            "is not a setting",
        ),
        (
            "tile=128x256x32x8",
            "tile=128x256x32",
            "gemm [700, 2048]",
            "is not valid",
        ),
    ] {
        let file = text.replace(&format!("{right:?}"), &format!("{wrong:?}"));
        let engine = engine().with_tunings(read(&file.parse().unwrap()).unwrap());
        let program = engine.program(&graph, &device).unwrap();
        let error = program.prepare(&rows(700)).unwrap_err().to_string();
        assert!(
            error.contains(&format!("in the tuning file's entry for `{entry}")),
            "{error}"
        );
        assert!(error.contains(&format!("`{wrong}` {cause}")), "{error}");
    }
}

#[test]
fn spacing_does_not_change_a_key() {
    let respaced = read_json("tuning.json").to_string().replace(' ', " \u{a0}");
    assert_eq!(
        read(&respaced.parse().unwrap()),
        read(&read_json("tuning.json"))
    );
}
