//! Compiles the graph, and writes its launches as Rust for `main.rs` to include.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use rocke::{Engine, Fusion, LaunchDescription, Operand, Sizes, Source};

const GRAPH: &str = "../../ffn.graph";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={GRAPH}");
    let source = Source::read(GRAPH, &Sizes::from([("M".into(), 100)]), Fusion::On)?;
    let graph = Engine::new().describe(&source, "gfx942".parse()?, Default::default())?;

    let (folder, mut launches) = (
        PathBuf::from(env::var_os("OUT_DIR").ok_or("Cargo sets it")?),
        String::new(),
    );
    for (
        index,
        LaunchDescription {
            code,
            kernel,
            grid,
            block,
            dynamic_lds_bytes,
            arguments,
            ..
        },
    ) in graph.launches.iter().enumerate()
    {
        fs::write(folder.join(format!("{index}.hsaco")), code.code().bytes())?;
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.value).collect();
        writeln!(
            launches,
            "Launch {{ code: include_bytes!(\"{index}.hsaco\"), kernel: {kernel:?}, grid: {grid:?}, \
             block: {block:?}, lds: {dynamic_lds_bytes}, arguments: &{arguments:?} }},"
        )?;
    }
    let list = |operands: &[Operand]| {
        Vec::from_iter(operands.iter().map(|it| (it.name.clone(), it.bytes())))
    };
    let (inputs, outputs, workspace) = (
        list(&graph.inputs),
        list(&graph.outputs),
        graph.workspace_bytes,
    );
    let plan = format!(
        "Plan {{ inputs: &{inputs:?}, outputs: &{outputs:?}, workspace: {workspace}, launches: &[{launches}] }}"
    );
    Ok(fs::write(folder.join("plan.rs"), plan)?)
}
