//! The model as one graph, which serves both the prompt and each later token.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::{Result, ensure};
use rocke::fusion::TensorType;
use rocke::fusion::operation::Registry;
use rocke::runtime::{Buffer, Pipeline, Stream};
use rocke::{Device, Engine, Graph, HostTensor, Program, Sizes};
use serde_json::Value;

/// The part of a checkpoint's `config.json` that decides the graph.
#[derive(serde::Deserialize)]
pub struct Config {
    pub vocab_size: u64,
    hidden_size: u64,
    intermediate_size: u64,
    num_hidden_layers: u64,
    num_attention_heads: std::num::NonZeroU64,
    num_key_value_heads: u64,
    rms_norm_eps: f64,
    rope_theta: f64,
    tie_word_embeddings: bool,
    #[serde(flatten)]
    others: HashMap<String, Value>,
}

/// Settings that would need another graph, each with the value that this one has.
const FIXED: [(&str, &str); 6] = [
    ("model_type", "\"llama\""),
    ("hidden_act", "\"silu\""),
    ("attention_bias", "false"),
    ("mlp_bias", "false"),
    ("rope_scaling", "null"),
    ("rope_interleaved", "false"),
];

impl Config {
    pub fn ends_text(&self, token: u32) -> bool {
        let is_among = |ends: &Value| {
            ends.as_array()
                .is_some_and(|ends| ends.contains(&token.into()))
        };
        self.others
            .get("eos_token_id")
            .is_some_and(|ends| *ends == token || is_among(ends))
    }

    /// `T` new tokens bring the text to `length` tokens, and the caches have room for `L`. A weight
    /// has the checkpoint's name, with `__` for each dot.
    fn graph(&self) -> Result<Graph> {
        for (key, wanted) in FIXED {
            let found = self.others.get(key).map_or(wanted.into(), Value::to_string);
            ensure!(
                found == wanted,
                "config.json sets `{key}` to {found}, but this model has {wanted}"
            );
        }
        let Self {
            vocab_size: words,
            hidden_size: width,
            intermediate_size: inner,
            rms_norm_eps: eps,
            ..
        } = *self;
        let heads = self.num_attention_heads.get();
        let kv_heads = self.num_key_value_heads;
        let theta = self.rope_theta;
        let head = width / heads;
        let kv_width = width / heads * kv_heads;

        let mut inputs = format!(
            "tokens: i32[T], length: i32[1], model__embed_tokens__weight: bf16[{words}, {width}]"
        );
        let mut weight = |name: &str, shape: &[u64]| {
            let name = format!("{name}.weight").replace('.', "__");
            inputs += &format!(", {name}: bf16{shape:?}");
            name
        };
        let mut body = String::from("x = embedding(tokens, model__embed_tokens__weight)\n");
        let mut caches = Vec::new();
        for layer in 0..self.num_hidden_layers {
            let mut weight =
                |name, shape: &[u64]| weight(&format!("model.layers.{layer}.{name}"), shape);
            let [before, between] =
                ["input_layernorm", "post_attention_layernorm"].map(|it| weight(it, &[width]));
            let [wq, wo] =
                ["self_attn.q_proj", "self_attn.o_proj"].map(|it| weight(it, &[width, width]));
            let [wk, wv] =
                ["self_attn.k_proj", "self_attn.v_proj"].map(|it| weight(it, &[kv_width, width]));
            let [gate, up] = ["mlp.gate_proj", "mlp.up_proj"].map(|it| weight(it, &[inner, width]));
            let down = weight("mlp.down_proj", &[width, inner]);
            let [keys, values] = [format!("keys{layer}"), format!("values{layer}")];
            writeln!(
                body,
                "h = rms_norm(x, {before}, eps={eps:?})
                 q = (h @ {wq}.T).view(T, {heads}, {head})
                 k = (h @ {wk}.T).view(T, {kv_heads}, {head})
                 v = (h @ {wv}.T).view(T, {kv_heads}, {head})
                 q, {keys}, {values} = rotate_and_cache(q, k, v, {keys}, {values}, length, theta={theta:?})
                 a = attention(q.transpose(0, 1)[None], {keys}[None], {values}[None], causal=true, key_lengths=length)
                 x = x + a.transpose(1, 2).reshape(T, {width}) @ {wo}.T
                 h = rms_norm(x, {between}, eps={eps:?})
                 x = x + (silu(h @ {gate}.T) * (h @ {up}.T)) @ {down}.T"
            )?;
            caches.extend([keys, values]);
        }
        let norm = weight("model.norm", &[width]);
        let words = match self.tie_word_embeddings {
            true => "model__embed_tokens__weight".into(),
            false => weight("lm_head", &[words, width]),
        };
        caches
            .iter()
            .try_for_each(|cache| write!(inputs, ", {cache}: bf16[{kv_heads}, L, {head}]"))?;
        let text = format!(
            "graph llama({inputs}) {{
                 {body}
                 logits = float(rms_norm(x[-1], {norm}, eps={eps:?}) @ {words}.T)
                 return next=argmax(logits, dim=0), logits, {}
             }}",
            caches.join(", ")
        );
        let mut registry = Registry::new();
        crate::rotary::register(&mut registry);
        Ok(Graph::parse_with(&text, &registry)?)
    }
}

/// A model on a device, with the keys and values of the text so far.
pub struct Model {
    program: Program,
    stream: Stream,
    inputs: Vec<Buffer>,
    outputs: Vec<Buffer>,
    capacity: u64,
    length: u64,
    /// All the launches for one token. The length is read on the device, so they are the same for
    /// every token.
    step: Option<Pipeline>,
}

impl Model {
    /// `weight` gives the tensor of that name and type. The text may grow to `capacity` tokens.
    pub fn new(
        engine: &Engine,
        device: &Device,
        config: &Config,
        capacity: u64,
        mut weight: impl FnMut(&str, &TensorType) -> Result<HostTensor>,
    ) -> Result<Self> {
        let graph = config.graph()?;
        let stream = device.stream()?;
        let most = sizes(capacity, capacity);
        let zeros = |ty: &TensorType| -> Result<Buffer> {
            let buffer = device.alloc(ty.bytes(&most) as usize)?;
            stream.fill(&buffer, 0)?;
            Ok(buffer)
        };
        let input = |(name, ty): (&str, &TensorType)| {
            if !name.ends_with("__weight") {
                return zeros(ty);
            }
            let tensor = weight(&name.replace("__", "."), ty)?;
            let is_right =
                (tensor.dtype(), tensor.shape()) == (ty.dtype, &ty.concrete_shape(&most));
            ensure!(
                is_right,
                "config.json makes `{}` {ty}, but it is {tensor}",
                name.replace("__", ".")
            );
            Ok(device.upload(tensor.bytes())?)
        };
        let inputs = graph.inputs().map(input).collect::<Result<Vec<_>>>()?;
        // A cache is an input and an output in one buffer, and so is updated in place.
        let output = |(name, ty)| {
            graph
                .input(name)
                .map_or_else(|_| zeros(ty), |(at, _)| Ok(inputs[at].clone()))
        };
        let outputs = graph.outputs().map(output).collect::<Result<_>>()?;
        Ok(Self {
            program: engine.program(&graph, device)?,
            stream,
            inputs,
            outputs,
            capacity,
            length: 0,
            step: None,
        })
    }

    /// Adds tokens to the text, and gives the likeliest one to follow them.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<u32> {
        let count = tokens.len() as u64;
        let capacity = self.capacity;
        ensure!(
            (1..=capacity - self.length).contains(&count),
            "the text must have from 1 to {capacity} tokens"
        );
        self.length += count;
        self.stream
            .upload(&self.inputs[0].cast()?.slice(..tokens.len())?, tokens)?;
        self.stream
            .fill(&self.inputs[1].cast()?, self.length as u32)?;

        let launch = |stream: &_| {
            self.program
                .launch(stream, &sizes(count, capacity), &self.inputs, &self.outputs)
        };
        match &mut self.step {
            _ if count > 1 => launch(&self.stream)?,
            Some(step) => self.stream.run(step)?,
            none => self
                .stream
                .run(none.insert(self.program.device().record(launch)?.capture()?))?,
        }
        let mut next = [0i64];
        self.stream.download(&mut next, &self.outputs[0].cast()?)?;
        Ok(next[0] as u32)
    }

    /// The score of each word as the next token.
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.outputs[1].cast()?.to_vec()?)
    }

    /// The launches for one token, and the kernels that have been loaded.
    pub fn counts(&self) -> Result<[usize; 2]> {
        Ok([
            self.program.prepare(&sizes(1, self.capacity))?.steps.len(),
            self.program.kernel_count(),
        ])
    }
}

fn sizes(tokens: u64, capacity: u64) -> Sizes {
    Sizes::from([("T".into(), tokens), ("L".into(), capacity)])
}
