//! Checkpoints as they are saved: every type, dotted keys, shards, and writing into one.

#[allow(dead_code, reason = "each test binary uses a part")]
mod desk;

use std::fs;
use std::process::Stdio;

use desk::Desk;
use rocke::Scalar;
use rocke::files::read_tensor;
use serde_json::{Value, json};

const RUN: &str = "run g.graph --device emu:gfx942";

/// A tensor's key, type, shape and bytes.
type Saved<'a> = (&'a str, &'a str, &'a [u64], &'a [u8]);

impl Desk {
    fn with_graph(text: &str) -> Self {
        let desk = Self::new();
        fs::write(desk.path("g.graph"), text).unwrap();
        desk
    }

    fn checkpoint(&self, name: &str, tensors: &[Saved<'_>]) {
        let mut header = json!({ "__metadata__": { "format": "pt" } });
        let mut data = Vec::new();
        for &(key, dtype, shape, bytes) in tensors {
            let offsets = [data.len(), data.len() + bytes.len()];
            header[key] = json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets });
            data.extend(bytes);
        }
        let header = header.to_string().into_bytes();
        fs::write(
            self.path(name),
            [(header.len() as u64).to_le_bytes().into(), header, data].concat(),
        )
        .unwrap();
    }

    /// A file's header, with each tensor's bytes in place of its offsets.
    fn contents(&self, name: &str) -> Value {
        let file = fs::read(self.path(name)).unwrap();
        let (length, rest) = file.split_first_chunk().unwrap();
        let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
        let mut header: Value = serde_json::from_slice(header).unwrap();
        for offsets in header
            .as_object_mut()
            .unwrap()
            .values_mut()
            .filter_map(|it| it.get_mut("data_offsets"))
        {
            let [start, end]: [usize; 2] = serde_json::from_value(offsets.take()).unwrap();
            *offsets = json!(data[start..end]);
        }
        header
    }
}

#[test]
fn writing_into_a_checkpoint_keeps_the_rest_of_it() {
    let desk =
        Desk::with_graph("graph g(x: u8[3]) { return x=cast(x / 2, u8), z=cast(x, f8e4m3fnuz) }");
    let others: [Saved<'_>; 3] = [
        ("a.b", "U32", &[1], &[255; 4]),
        ("c", "C64", &[1], &[9; 8]),
        ("d", "F3_LATER", &[8], &[1, 2, 3]),
    ];
    desk.checkpoint(
        "c.safetensors",
        &[&others[..], &[("x", "U8", &[3], &[7, 200, 240])]].concat(),
    );
    desk.succeeds(&format!(
        "{RUN} --input c.safetensors --output x=c.safetensors --output z=c.safetensors#new.z"
    ));

    let new: [Saved<'_>; 2] = [
        ("x", "U8", &[3], &[3, 100, 120]),
        ("new.z", "F8_E4M3FNUZ", &[3], &[0x56, 0x7c, 0x7f]),
    ];
    desk.checkpoint("expected.safetensors", &[&others[..], &new].concat());
    assert_eq!(
        desk.contents("c.safetensors"),
        desk.contents("expected.safetensors")
    );
}

#[test]
fn commands_that_write_one_file_at_once_lose_nothing() {
    let desk = Desk::with_graph("graph g(x: f32[3]) { return y=x + 1 }");
    let start = |key| {
        desk.command(&format!("{RUN} --random --output y=c.safetensors#k{key}"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut child in (0..4).map(start).collect::<Vec<_>>() {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(desk.contents("c.safetensors").as_object().unwrap().len(), 4);
}

#[test]
fn a_file_whose_tensors_cannot_be_kept_is_not_replaced() {
    let desk = Desk::with_graph("graph g(x: f32[3]) { return a=x + 1, b=x + 2 }");
    desk.checkpoint("c.safetensors", &[("w", "U8", &[3], &[1, 2, 3])]);
    let whole = fs::read(desk.path("c.safetensors")).unwrap();
    let cut = &whole[..whole.len() - 1];
    fs::write(desk.path("cut.safetensors"), cut).unwrap();
    desk.fails(
        &format!("{RUN} --random --output cut.safetensors"),
        1,
        "describes 3 bytes, but 2 follow",
    );
    assert_eq!(fs::read(desk.path("cut.safetensors")).unwrap(), cut);
    desk.fails(
        &format!("{RUN} --random --output a=c.safetensors#b --output b=c.safetensors"),
        1,
        "both `a` and `b`",
    );
    desk.fails(
        &format!("{RUN} --random --output a=c.safetensors#"),
        1,
        "the key for `a` is empty",
    );
    assert_eq!(fs::read(desk.path("c.safetensors")).unwrap(), whole);
}

#[test]
fn narrow_types_are_read_as_their_values() {
    let desk = Desk::with_graph(
        "graph g(a: u8[3], b: f8e4m3fnuz[1], c: f8e5m2fnuz[1], d: f8e8m0[1], e: u8[1]) {
             return cat([a.float(), b.float(), c.float(), d.float(), e.float()], 0)
         }",
    );
    let tensors: [Saved<'_>; 5] = [
        ("a", "U8", &[3], &[7, 200, 255]),
        ("b", "F8_E4M3FNUZ", &[1], &[0x7f]),
        ("c", "F8_E5M2FNUZ", &[1], &[0x40]),
        ("d", "F8_E8M0", &[1], &[130]),
        ("e", "F4", &[2], &[0x91]),
    ];
    desk.checkpoint("c.safetensors", &tensors);
    desk.succeeds(&format!("{RUN} --input c.safetensors --output out.npy"));
    assert_eq!(
        desk.values("out.npy"),
        [7.0, 200.0, 255.0, 240.0, 1.0, 8.0, 145.0]
    );

    fs::write(
        desk.path("g.graph"),
        "graph g(a: i8[3]) { return a.float() }",
    )
    .unwrap();
    desk.fails(
        &format!("{RUN} --input c.safetensors"),
        1,
        "declared as i8[3], but the tensor given is u8[3]",
    );
}

#[test]
fn pairs_of_fp4_are_never_cast_as_if_they_were_numbers() {
    let desk = Desk::with_graph("graph g(x: f32[N]) { return x + 0 }");
    desk.checkpoint("c.safetensors", &[("x", "F4", &[4], &[0x21, 0xf7])]);
    let line = format!("{RUN} --input c.safetensors --cast --output out.npy");
    desk.fails(
        &line,
        1,
        "fp4 has two values in each byte, and cannot be converted to f32",
    );

    fs::write(
        desk.path("g.graph"),
        "graph g(x: i8[N]) { return x.float() }",
    )
    .unwrap();
    desk.succeeds(&line);
    assert_eq!(desk.values("out.npy"), [0x21, 0xf7u8 as i8].map(f64::from));
}

#[test]
fn an_input_that_is_given_by_name_overrides_a_checkpoint_s() {
    let desk =
        Desk::with_graph("graph g(a_w: u8[1], b: u8[1], c: u8[1]) { return cat([a_w, b, c], 0) }");
    desk.checkpoint(
        "c.safetensors",
        &[
            ("a.w", "U8", &[1], &[1]),
            ("b", "U8", &[1], &[2]),
            ("c", "U8", &[1], &[3]),
        ],
    );
    desk.checkpoint("own.safetensors", &[("t", "U8", &[1], &[9])]);
    let line = format!(
        "{RUN} --input a_w=own.safetensors --input c.safetensors --input b=own.safetensors"
    );
    assert!(desk.succeeds(&line).contains("= [9, 9, 3]"));
    desk.fails(
        &format!("{line} --input b=c.safetensors"),
        1,
        "`b` is given twice",
    );
}

#[test]
fn packed_weights_may_be_declared_as_any_byte_type() {
    for (weights, scales) in [("u8", "f8e8m0"), ("u8", "u8"), ("i8", "i8")] {
        let desk = Desk::with_graph(&format!(
            "graph g(x: bf16[1, 32], w: {weights}[1, 1, 16], s: {scales}[1, 1]) {{
                 return quantized_matmul(x, w.flatten(1), s, format=\"mxfp4\")
             }}"
        ));
        // Ones times sixteen pairs of 1 and -6, scaled by 4.
        let ones = [0x80, 0x3f].repeat(32);
        let tensors: [Saved<'_>; 3] = [
            ("x", "BF16", &[1, 32], &ones),
            ("w", "U8", &[1, 1, 16], &[0xf2; 16]),
            ("s", "U8", &[1, 1], &[129]),
        ];
        desk.checkpoint("c.safetensors", &tensors);
        for cast in ["", "--cast"] {
            desk.succeeds(&format!(
                "{RUN} --input c.safetensors {cast} --output y.npy"
            ));
            assert_eq!(
                desk.values("y.npy"),
                [-320.0],
                "{weights} and {scales} {cast}"
            );
        }
    }
}

#[test]
fn dotted_keys_bind_inputs_and_random_ones_are_named() {
    let desk = Desk::with_graph(
        "graph g(model_norm_weight: u8[1], _0__bias: u8[1], w: u8[1], x: u8[1]) {
             return cat([model_norm_weight, _0__bias, w], 0), x
         }",
    );
    let mut tensors: Vec<Saved<'_>> = vec![
        ("model.norm.weight", "U8", &[1], &[1]),
        ("0.bias", "U8", &[1], &[2]),
        ("a.b", "U8", &[1], &[3]),
    ];
    desk.checkpoint("c.safetensors", &tensors);
    let line = format!("{RUN} --input c.safetensors --input w=c.safetensors#a.b --random");
    let text = desk.succeeds(&line);
    assert!(
        text.contains("= [1, 2, 3]") && text.contains("filled with random values: x\n"),
        "{text}"
    );
    let report: Value = serde_json::from_str(&desk.succeeds(&format!("{line} --json"))).unwrap();
    assert_eq!(report["random_inputs"], json!(["x"]));

    tensors.push(("model.norm_weight", "U8", &[1], &[4]));
    desk.checkpoint("c.safetensors", &tensors);
    desk.fails(
        &line,
        1,
        "both `model.norm.weight` and `model.norm_weight` could be",
    );
    desk.succeeds(&format!(
        "{line} --input model_norm_weight=c.safetensors#model.norm_weight"
    ));
    desk.fails(
        &format!("{RUN} --input w=c.safetensors#a.c"),
        1,
        "no tensor `a.c`; it holds [0.bias, a.b",
    );
}

#[test]
fn only_the_shards_that_are_needed_are_opened() {
    let desk = Desk::with_graph("graph g(a_w: u8[1], b_w: u8[1]) { return cat([a_w, b_w], 0) }");
    fs::create_dir(desk.path("model#1")).unwrap();
    desk.checkpoint("model#1/1.safetensors", &[("a.w", "U8", &[1], &[1])]);
    desk.checkpoint("model#1/2.safetensors", &[("b.w", "U8", &[1], &[2])]);
    let index = "model#1/model.safetensors.index.json";
    let write_index = |second: &str| {
        let map = json!({ "a.w": "1.safetensors", "b.w": second, "unused": "absent.safetensors" });
        fs::write(
            desk.path(index),
            json!({ "metadata": {}, "weight_map": map }).to_string(),
        )
        .unwrap();
    };
    write_index("2.safetensors");
    for checkpoint in [index, "model#1"] {
        desk.succeeds(&format!("{RUN} --input {checkpoint} --output out.npy"));
        let output = read_tensor(&desk.path("out.npy"), None).unwrap();
        assert_eq!((output.dtype(), output.bytes()), (Scalar::U8, &[1, 2][..]));
    }
    for (second, expected) in [
        (
            "absent.safetensors",
            "cannot read `model#1/absent.safetensors`",
        ),
        ("1.safetensors", "`b.w` is not in it"),
        ("../2.safetensors", "outside its folder"),
    ] {
        write_index(second);
        desk.fails(&format!("{RUN} --input model#1 --random"), 1, expected);
    }
}
