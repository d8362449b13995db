//! A downstream crate's operations, with kernels of its own.

use rocke::fusion::operation::*;
use rocke::fusion::{Size, TensorType, Update};
use rocke::kernels::{Arg, Authored, Operator};
use rocke::prelude::*;
use rocke::{Fusion, Graph, HostTensor, Scalar};

use crate::harness::{Case, ENGINE, devices_for, sizes};

#[path = "../../../crates/rocke/examples/llama/rotary.rs"]
mod rotary;

/// Exchanges `table[places]` for `gain * values`. Its results are the table, what was there, and `places + 1`.
#[derive(Debug)]
struct Exchange {
    gain: f64,
}

impl Operation for Exchange {
    fn name(&self) -> &'static str {
        "exchange"
    }

    fn arguments(&self, operands: &[&str]) -> String {
        format!("{}, gain={:?}", operands.join(", "), self.gain)
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let [table, places, values] = operands else {
            return Err("it takes three tensors".into());
        };
        let [_]: [Size; 1] = require.tensor("table", table, &[Scalar::F32])?;
        let [count] = require.tensor("places", places, &[Scalar::I32])?;
        let [given] = require.tensor("values", values, &[Scalar::F32])?;
        require.equal(&count, &given, "the numbers of places and of values")?;
        Ok(vec![table.clone(), values.clone(), places.clone()])
    }

    fn updates(&self, result: usize) -> Option<usize> {
        (result == 0).then_some(0)
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        (operand == 1).then(|| Draw::Distinct(shapes[0][0]))
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let (gain, count) = (self.gain as f32, bound.inputs[1].shape[0] as u32);
        let exchange = kernel!(
            "exchange",
            64,
            |k,
             places: *const i32,
             values: *const f32,
             table: *mut f32,
             old: *mut f32,
             next: *mut i32,
             count: i32| {
                let i = k.global_id(Axis::X);
                k.when(i.lt(count), || {
                    let place = places.load(i);
                    old.store(i, table.load(place));
                    table.store(place, values.load(i) * k.constant::<f32>(gain));
                    next.store(i, place + 1);
                });
            }
        );
        let tensors = [1, 2]
            .map(Arg::Input)
            .into_iter()
            .chain([0, 1, 2].map(Arg::Output));
        let args = tensors.chain([Arg::I32(count as i32)]).collect();
        Ok(Box::new(Authored {
            kernel: exchange.kernel().clone(),
            grid: [count.div_ceil(64), 1, 1],
            args,
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let [mut table, mut next, mut old] =
            [0, 1, 2].map(|operand| given.operands[operand].clone());
        for (place, value) in next.items.iter_mut().zip(&mut old.items) {
            let slot = table
                .items
                .get_mut(place.value as usize)
                .ok_or("a place is outside the table")?;
            *value = std::mem::replace(
                slot,
                value.binary(rocke::kernels::BinaryOp::Mul, Estimate::exact(self.gain)),
            );
            place.value += 1.0;
        }
        Ok(vec![table, old, next])
    }
}

fn try_parse(text: &str) -> Result<Graph, rocke::fusion::ParseError> {
    let mut registry = Registry::new();
    registry.register("exchange", &["table", "places", "values", "gain"], |call| {
        let operands = [call.get("table")?, call.get("places")?, call.get("values")?];
        let gain = call.get_or("gain", 1.0)?;
        call.apply(Exchange { gain }, &operands)
    });
    Graph::parse_with(text, &registry)
}

fn parse(body: &str) -> Graph {
    let text = format!("graph g(t: f32[L], at: i32[N], x: f32[N]) {{ {body} }}");
    let graph = try_parse(&text).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(
        try_parse(&graph.to_string()).unwrap().to_string(),
        graph.to_string()
    );
    graph
}

#[test]
fn own_kernels_run_among_fused_ones() {
    for (body, regions) in [
        (
            "t, old, next = exchange(t, at, exp(x), gain=2) return t, y=old * x, next",
            3,
        ),
        ("u, old, next = exchange(-t, at, x) return sum(u)", 3),
        (
            "u, old, next = exchange(t, at, x) v, old, next = exchange(u, at, old) return v, w=u + t",
            4,
        ),
        (
            "t, old, next = exchange(t, at, x) return cat([old, x * x]), cat([next, next[::2]])",
            4,
        ),
    ] {
        assert_eq!(
            parse(body).schedule(Fusion::On).regions().len(),
            regions,
            "{body}"
        );
        for count in [0, 70] {
            let case = Case::random(parse(body), &[("L", 200), ("N", count)]);
            for fusion in [Fusion::On, Fusion::Off] {
                case.run(&ENGINE, fusion, devices_for(body));
            }
        }
    }
}

#[test]
fn state_is_updated_in_place_and_kernels_are_known_by_their_ir() {
    let graph = parse(
        "t, a, _ = exchange(t, at, x) return t, b=exchange(a, at, x, gain=2)[1], c=exchange(a, at, a)[1]",
    );
    let program = ENGINE.program(&graph, &devices_for("own")[0]).unwrap();
    assert_eq!(
        program.schedule().updates(),
        [Update {
            input: 0,
            output: 0,
            may_share: true
        }]
    );
    let plan = program.prepare(&sizes(&[("L", 8), ("N", 8)])).unwrap();
    let own = plan
        .steps
        .iter()
        .map(|step| &step.spec)
        .filter(|spec| spec.name() == "exchange");
    let [first, doubled, last] = own.collect::<Vec<_>>()[..] else {
        panic!("{plan:?}")
    };
    assert!(first == last && first != doubled);
}

#[test]
fn indices_are_copied_bit_for_bit() {
    let graph = try_parse("graph g(i: i64[2, 3]) { return i.T }").unwrap();
    let values = |order: [i64; 6]| {
        order
            .map(|it| (it * 0x0123_4567_89ab_cdef - 7).to_le_bytes())
            .concat()
    };
    let input = HostTensor::from_bytes(Scalar::I64, &[2, 3], values([0, 1, 2, 3, 4, 5])).unwrap();
    let outputs = ENGINE
        .program(&graph, &devices_for("indices")[0])
        .unwrap()
        .run(&[input])
        .unwrap();
    assert_eq!(outputs[0].bytes(), values([0, 3, 1, 4, 2, 5]));
}

#[test]
fn indices_are_compared_exactly_and_cast_to_floats() {
    let wide = [
        0,
        -1,
        7,
        32768,
        65535,
        -65536,
        (1 << 24) + 1,
        1 << 24,
        0x7fff_8001,
        -(1 << 39) - 3,
    ];
    let wide = [&wide[..], &[i64::MIN, i64::MAX, i64::MAX - 1]].concat();
    let narrow: Vec<_> = wide.iter().map(|&it| it as i32).collect();
    let tensor =
        |dtype, bytes: &[u8]| HostTensor::from_bytes(dtype, &[13], bytes.to_vec()).unwrap();
    let inputs = [
        tensor(Scalar::I64, bytemuck::cast_slice(&wide)),
        tensor(Scalar::I32, bytemuck::cast_slice(&narrow)),
    ];
    let body = "return a[:, None] < a, a[:, None] == b, b[:, None] >= b, a.float(), b.float(), a > 7, a.bool()";
    let graph = try_parse(&format!("graph g(a: i64[N], b: i32[N]) {{ {body} }}")).unwrap();

    let narrow: Vec<_> = narrow.into_iter().map(i64::from).collect();
    let pairs = |a: &[i64], b: &[i64], holds: fn(&i64, &i64) -> bool| {
        Vec::from_iter(
            a.iter()
                .flat_map(|a| b.iter().map(move |b| f64::from(holds(a, b)))),
        )
    };
    let floats = |values: &[i64]| Vec::from_iter(values.iter().map(|&it| f64::from(it as f32)));
    let expected = [
        pairs(&wide, &wide, i64::lt),
        pairs(&wide, &narrow, i64::eq),
        pairs(&narrow, &narrow, i64::ge),
        floats(&wide),
        floats(&narrow),
        pairs(&wide, &[7], i64::gt),
        pairs(&wide, &[0], i64::ne),
    ];
    for device in devices_for("compared indices") {
        let outputs = ENGINE
            .program(&graph, device)
            .unwrap()
            .run(&inputs)
            .unwrap();
        assert_eq!(
            Vec::from_iter(outputs.iter().map(|it| Vec::from_iter(it.values()))),
            expected
        );
    }
}

#[test]
fn indices_meet_other_operations() {
    let inputs = "x: f16[M, 24], at: i64[M], keep: i32[24], w: f16[24, 8]";
    let body = "return mean(float(argmax(x, -1) == at)), masked_fill(x, keep == 0, -1) @ w, x < at[:, None],
        at[1::2].half() * 0.5, cat([at, at]) < M";
    Case::random(crate::harness::parse(inputs, body), &[("M", 7)]).passes();
}

#[test]
fn mistakes_name_the_operation() {
    for (call, message) in [
        (
            "exchange(x, x, x)",
            "`exchange` needs `places` to have one of the types i32, but it is f32[4]",
        ),
        (
            "exchange(x, at, x[1:])",
            "the numbers of places and of values must agree, but are 4 and 3",
        ),
        ("at + 1", "`add` has no i32 form"),
        ("at == 16777217", "only with numbers below 2^24"),
        ("exchang(x)", "did you mean `exchange`?"),
    ] {
        let error = try_parse(&format!(
            "graph g(at: i32[4], x: f32[4]) {{ return {call} }}"
        ))
        .unwrap_err();
        assert!(error.message.contains(message), "{error}");
    }
}

#[test]
fn the_model_examples_kernel_rotates_and_caches() {
    let mut registry = Registry::new();
    rotary::register(&mut registry);
    let text = "graph g(q: bf16[3, 4, 16], new: bf16[2, 3, 2, 16], keys: bf16[2, 9, 16], values: bf16[2, 9, 16], length: i32[1]) {
        return rotate_and_cache(q, new[0], new[1], keys, values, length, theta=100)
    }";
    // The last two put a token outside the caches.
    for length in [7, 2, 10] {
        let mut case = Case::random(Graph::parse_with(text, &registry).unwrap(), &[]);
        case.inputs[4] = HostTensor::from_values(Scalar::I32, &[1], [length]).unwrap();
        case.passes();
    }
}

/// `y = x + 1` on eight floats, four at a time. With `in_place`, its result takes the place of `x`.
#[derive(Clone, Copy, Debug, Default)]
struct Increment {
    in_place: bool,
    /// Whether the kernel is given its operand to write to as well.
    writes_input: bool,
}

impl Operation for Increment {
    fn name(&self) -> &'static str {
        "increment"
    }

    fn infer(
        &self,
        operands: &[TensorType],
        _: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        Ok(operands.to_vec())
    }

    fn updates(&self, _: usize) -> Option<usize> {
        self.in_place.then_some(0)
    }

    fn lower(&self, _: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let kernel = kernel!(
            "increment",
            2,
            |k, x: Aligned<*const f32>, y: Aligned<*mut f32>| {
                let first = k.thread_id(Axis::X) * 4;
                y.store(first, x.load_vector(first, 4) + 1);
            }
        );
        let args = vec![
            Arg::Input(0),
            if self.writes_input {
                Arg::Input(0)
            } else {
                Arg::Output(0)
            },
        ];
        Ok(Box::new(Authored {
            kernel: kernel.kernel().clone(),
            grid: [1; 3],
            args,
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let mut x = given.operands[0].clone();
        x.items
            .iter_mut()
            .for_each(|it| *it = it.binary(rocke::kernels::BinaryOp::Add, Estimate::exact(1.0)));
        Ok(vec![x])
    }
}

impl Increment {
    fn graph(self, inputs: &str, body: &str) -> Graph {
        let mut registry = Registry::new();
        registry.register("increment", &["x"], move |call| {
            let x = call.get("x")?;
            call.apply(self, &[x])
        });
        Graph::parse_with(&format!("graph g({inputs}) {{ {body} }}"), &registry).unwrap()
    }

    fn plan(self, inputs: &str, body: &str) -> Result<rocke::fusion::Plan, String> {
        let arch = rocke::arch::validate_arch(Some("gfx942")).unwrap().arch();
        let schedule = self.graph(inputs, body).schedule(Fusion::On);
        schedule
            .plan(&sizes(&[]), arch.into())
            .map_err(|error| error.to_string())
    }
}

#[test]
fn an_own_kernel_takes_only_its_own_type_and_writes_to_no_input() {
    let error = Increment::default()
        .plan("x: i32[8]", "return increment(x)")
        .unwrap_err();
    assert!(
        error.contains("takes f32, but that tensor is i32") && error.contains(file!()),
        "{error}"
    );

    let careless = Increment {
        writes_input: true,
        in_place: false,
    };
    let error = careless
        .plan("x: f32[8]", "return increment(x)")
        .unwrap_err();
    assert!(
        error.contains("`y` of the kernel `increment`, which may write") && error.contains(file!()),
        "{error}"
    );
    Case::random(
        Increment {
            in_place: true,
            ..careless
        }
        .graph("x: f32[8]", "return increment(x)"),
        &[],
    )
    .passes();
}

#[test]
fn an_aligned_parameter_gets_a_copy_only_of_a_misaligned_view() {
    for (body, launches) in [
        ("return increment(x[4:12])", 1),
        ("return increment(x[1:9])", 2),
        ("return cat([x[:3], increment(x[4:12])])", 3),
        ("return cat([x[:3], increment(x[1:9])])", 4),
    ] {
        assert_eq!(
            Increment::default()
                .plan("x: f32[12]", body)
                .unwrap()
                .steps
                .len(),
            launches,
            "{body}"
        );
        Case::random(Increment::default().graph("x: f32[12]", body), &[]).passes();
    }
}

#[test]
fn an_aligned_parameter_gets_a_copy_of_a_callers_misaligned_tensor() -> Result<(), rocke::Error> {
    let device = &devices_for("misaligned")[0];
    for in_place in [false, true] {
        let graph = Increment {
            in_place,
            writes_input: false,
        }
        .graph("x: f32[8]", "return increment(x)");
        let x = device.upload(bytemuck::cast_slice::<f32, u8>(&[
            9.0, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0,
        ]))?;
        let y = device.upload(&[0u8; 40])?;
        let stream = device.default_stream();
        ENGINE.program(&graph, device)?.launch(
            &stream,
            &sizes(&[]),
            &[x.slice(4..)?],
            &[y.slice(4..36)?],
        )?;
        let expected = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 0.0];
        assert_eq!(y.to_vec()?, bytemuck::cast_slice::<f32, u8>(&expected));
    }
    Ok(())
}
