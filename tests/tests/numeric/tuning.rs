//! What operators say of their settings, their keys and their tolerances.

use rocke::ir::typed::{Slice, Writable};
use rocke::kernels::attention::{Attention, AttentionBackward, AttentionSizes};
use rocke::kernels::{
    Arg, Authored, Cumsum, Declare, Dispatcher, Footprint, KernelDef, Machine, Operator,
    OperatorDef, ProblemError, View, Workgroup, config,
};
use rocke::prelude::*;
use rocke::tune::{Key, Outcome, Trial, Tunings};
use rocke::{Scalar, SizedGraph, Sizes};

use crate::harness::{ENGINE, parse};

fn device() -> Device {
    rocke_tests::open("emu:gfx942")
}

/// `y = x + 10`, from f16 to f32. Its problem starts as the library's reductions' do.
#[derive(Debug)]
struct Shift {
    says_it_rounds: bool,
}

config! {
    struct ShiftConfig {
        /// Adds 0.015 more.
        is_wrong: bool,
    }
}

impl OperatorDef for Shift {
    type Config = ShiftConfig;

    fn operands(&self) -> Vec<Footprint> {
        let mut y = Footprint::new("y", Arg::Output(0), Scalar::F32, 64);
        if self.says_it_rounds {
            y = y.rounded_through(Scalar::F16);
        }
        vec![Footprint::new("x", Arg::Input(0), Scalar::F16, 64), y]
    }

    fn problem(&self) -> String {
        "rows shifted".into()
    }

    fn configs(&self, _: Machine) -> Vec<ShiftConfig> {
        Vec::new()
    }

    fn launch(&self, config: &ShiftConfig, out: &mut Dispatcher) -> Result<(), ProblemError> {
        let shift = kernel!("shift", 64, |k, x: *const f16, y: *mut f32, by: f32| {
            let i = k.global_id(Axis::X);
            y.store(i, x.load(i).cast::<f32>() + by);
        });
        let by = if config.is_wrong == Some(true) {
            10.015
        } else {
            10.0
        };
        out.include(&Authored {
            kernel: shift.kernel().clone(),
            grid: [1; 3],
            args: vec![Arg::Input(0), Arg::Output(0), Arg::F32(by)],
        })
    }
}

#[test]
fn an_operator_refuses_a_setting_that_it_lacks() {
    let machine = device().arch().into();
    let gemm = SizedGraph::family("gemm", [])
        .unwrap()
        .operators(machine)
        .unwrap()
        .remove(0);
    let error = gemm.dispatch_tuned(machine, &"tlie=16x16x16x1 stagse=3".parse().unwrap());
    let error = error.unwrap_err().to_string();
    assert!(
        error.starts_with("`tlie=16x16x16x1` is not a setting"),
        "{error}"
    );
    assert!(error.contains("its settings are tile, "), "{error}");
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_program_refuses_a_setting_that_none_of_its_operators_has() {
    let graph = parse("a: f16[64, 64]", "return softmax(a @ a, 0)");
    let prepare = |tuning: &str| {
        let program = ENGINE.program(&graph, &device()).unwrap();
        program
            .with_tuning(tuning.parse().unwrap())
            .prepare(&Sizes::new())
    };
    prepare("stages=2 lds_bytes=0").unwrap();
    let error = prepare("stages=2 block_m=64").unwrap_err().to_string();
    assert!(
        error.contains("`block_m=64` is not a setting of the graph"),
        "{error}"
    );
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_tuning_file_reads_back_whatever_an_operator_calls_its_problem() {
    let device = device();
    let shift = Shift {
        says_it_rounds: false,
    };
    let mut tunings = Tunings::default();
    let record = tunings.record(Key::new(&ENGINE, &device, &shift).unwrap());
    record.insert(&"is_wrong".parse().unwrap(), Outcome::Microseconds(1.0));
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    tunings.write(&path).unwrap();

    let engine = ENGINE.clone().with_tunings(Tunings::read(&path).unwrap());
    let dispatch = engine.dispatch(&shift, &device).unwrap();
    assert_eq!(dispatch.launches[0].args[2], Arg::F32(10.015));
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn only_an_operator_that_rounds_intermediates_gets_a_wider_tolerance() {
    let device = device();
    for says_it_rounds in [false, true] {
        let shift = Shift { says_it_rounds };
        let trial = Trial::new(&ENGINE, &device, &shift).unwrap();
        let mismatch = trial.check(&"is_wrong".parse().unwrap()).unwrap();
        assert_eq!(mismatch.is_none(), says_it_rounds, "{mismatch:?}");
    }
}

#[test]
fn keys_tell_layouts_apart() {
    let sizes = AttentionSizes {
        batch: 2,
        heads: 4,
        kv_heads: 4,
        queries: 512,
        keys: 512,
        head_size: 64,
    };
    let plain = Attention::new(Scalar::F16, sizes);
    let mut transposed = plain.clone();
    transposed.k.strides[2..].copy_from_slice(&[1, 512]);
    let mut misaligned = plain.clone();
    misaligned.v.align = 2;
    let problem = |operator: &dyn Operator| operator.tuning_key().problem;
    for other in [transposed, misaligned] {
        assert_ne!(problem(&plain), problem(&other));
        let backward = |forward: &Attention| problem(&AttentionBackward::new(forward.clone()));
        assert_ne!(backward(&plain), backward(&other));
    }

    let cumsum = |align| {
        let output = View::contiguous(Scalar::F16, &[8, 64]);
        let input = View {
            align,
            ..output.clone()
        };
        problem(&Cumsum {
            shape: vec![8, 64],
            input,
            output,
        })
    };
    assert_ne!(cumsum(16), cumsum(2));
}

/// Each workgroup stores its number, unless that is zero.
#[derive(Debug, Hash)]
struct StoreNumber;

impl KernelDef for StoreNumber {
    type Args = ();
    type Params<'k> = Slice<'k, i32, Writable>;

    fn name(&self) -> String {
        "store_number".into()
    }

    fn threads(&self, _: Arch) -> u32 {
        64
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, ()>) -> Self::Params<'k> {
        declare.slice("out", 4, Arg::Output(0), |()| 1)
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, out: &Self::Params<'k>) {
        let k = workgroup.k.typed();
        let number: Val<'k, i32> = workgroup.number().typed();
        k.when(number.gt(0) & k.thread_id(Axis::X).eq(0), || {
            out.store(k.constant::<i32>(0), number)
        });
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_workgroups_number_goes_on_past_2_to_the_21() {
    let device = device();
    let mut launch = Authored::declared(device.arch(), StoreNumber, &(), (1 << 21) + 1);
    assert_eq!(launch.grid, [1 << 21, 2, 1]);
    // The first workgroup of each row is enough.
    launch.grid[0] = 1;
    let launches = ENGINE
        .launches(ENGINE.dispatch(&launch, &device).unwrap(), &device)
        .unwrap();
    let out = device.upload(&[0i32]).unwrap();
    launches
        .run(&device.default_stream(), &[], &[&out.cast().unwrap()])
        .unwrap();
    assert_eq!(out.to_vec().unwrap(), [1 << 21]);
}
