//! The wheel, in a new environment that has no torch, and then beside torch.

use anyhow::{Context, ensure};
use rocke_fake_hip::{Config, FakeHip};
use xshell::{Cmd, cmd};

use super::Outside;
use super::job::{ARCH, DEVICE, ROWS};
use super::outside::Node;

const MATURIN: &str = "maturin>=1.9.4,<2";

// The reasons for which pytest may skip a test.
const NO_TORCH: &str = "could not import 'torch'";
const NO_GPU: &str = "ROCKE_TEST_DEVICE names no GPU";
const HAS_GPU: &str = "this machine has a GPU";

/// It takes the graph, the device, `M` and the folder of tensors, and perhaps a bundle.
const MAIN_JOB: &str = "
import importlib.util, sys
import numpy as np
import rocke

assert 'torch' not in sys.modules and not importlib.util.find_spec('torch')
graph, device, rows, folder, bundle = *sys.argv[1:5], (sys.argv[5:] or [None])[0]
graph = rocke.Graph.read(graph)
inputs = {
    name: np.fromfile(f'{folder}/{name}.bin', np.float16).reshape([int(rows) if n == 'M' else n for n in shape])
    for name, (_, shape) in graph.inputs.items()
}
np.asarray(rocke.Program(graph, device, bundle=bundle)(**inputs)).tofile(f'{folder}/y.bin')
";

const WRITE_BUNDLE: &str = "import rocke, sys; rocke.compile(*sys.argv[1:3], output=sys.argv[3])";

pub fn run(outside: &Outside) -> anyhow::Result<()> {
    let Outside {
        shell,
        checkout,
        job,
        ..
    } = outside;
    let (wheels, project) = (outside.fresh("wheels")?, checkout.join("crates/rocke-py"));
    let (builder, user) = (shell.create_dir("maturin")?, outside.fresh("python")?);
    let install = ["install", "--quiet", "--disable-pip-version-check"];
    cmd!(shell, "python3 -m venv {builder}").run()?;
    cmd!(shell, "{builder}/bin/pip {install...} {MATURIN}").run()?;
    cmd!(
        shell,
        "{builder}/bin/maturin build --quiet --locked --profile dev -m {project}/Cargo.toml -o {wheels}"
    )
    .run()?;
    let wheel = shell
        .read_dir(&wheels)?
        .pop()
        .context("maturin wrote no wheel")?;
    ensure!(
        wheel.to_string_lossy().contains("-abi3-"),
        "{} is not for the stable ABI",
        wheel.display()
    );

    let python = user.join("bin/python");
    cmd!(shell, "python3 -m venv {user}").run()?;
    cmd!(shell, "{user}/bin/pip {install...} {wheel}").run()?;
    let packages = cmd!(shell, "{user}/bin/pip freeze").read()?;
    let mut names = packages
        .lines()
        .filter_map(|line| line.split(['=', ' ']).next());
    ensure!(
        names.all(|name| ["numpy", "rocke"].contains(&name)),
        "the wheel brought more than NumPy:\n{packages}"
    );

    let (graph, bundle) = (&job.file, outside.fresh("bundle")?);
    cmd!(shell, "{python} -c {WRITE_BUNDLE} {graph} {ARCH} {bundle}").run()?;
    for node in [Node::Comgr, Node::SystemLlvm, Node::Bundle] {
        let bundle = (node == Node::Bundle).then_some(&bundle);
        outside.without_rust(node, |there| {
            outside.run_job(|folder| {
                let command = cmd!(
                    shell,
                    "{python} -c {MAIN_JOB} {graph} {DEVICE} {ROWS} {folder} {bundle...}"
                );
                Ok(there(command).quiet().run()?)
            })
        })?;
    }

    // From a copy, so that the tests can import only what is installed.
    cmd!(shell, "{user}/bin/pip {install...} pytest").run()?;
    cmd!(shell, "cp --archive {project}/tests {user}").run()?;
    let hip = FakeHip::unlisted(&Config::with(&[ARCH]));
    let pytest =
        cmd!(shell, "{python} -m pytest {user}/tests").env("ROCKE_TEST_FAKE_HIP", hip.path());
    let skips = run_pytest(pytest.env_remove("PYTHONPATH"), &[NO_TORCH, HAS_GPU])?;
    ensure!(
        skips.iter().any(|line| line.contains(NO_TORCH)),
        "the tests of torch did not say that they were skipped"
    );

    // Without one, the summary lists the rest as ignored.
    let Some(python) = &outside.torch else {
        return Ok(());
    };
    let site = outside.fresh("site")?;
    cmd!(
        shell,
        "{user}/bin/pip {install...} --no-deps --target {site} {wheel}"
    )
    .run()?;
    let pytest = cmd!(shell, "{python} -m pytest {user}/tests/pytorch")
        .env("ROCKE_TEST_FAKE_HIP", hip.path());
    run_pytest(pytest.env("PYTHONPATH", site), &[NO_GPU])?;
    Ok(())
}

/// Fails if a test fails, or is skipped for a reason that is not `allowed`. Gives the report's lines about skips.
fn run_pytest(pytest: Cmd<'_>, allowed: &[&str]) -> anyhow::Result<Vec<String>> {
    let outcome = pytest
        .args(["--quiet", "-rs", "--color=no"])
        .ignore_status()
        .output()?;
    let report = String::from_utf8_lossy(&outcome.stdout);
    print!("{report}{}", String::from_utf8_lossy(&outcome.stderr));
    ensure!(outcome.status.success(), "the wheel's tests failed");
    let skips: Vec<_> = report
        .lines()
        .filter(|line| line.starts_with("SKIPPED"))
        .map(String::from)
        .collect();
    for line in &skips {
        ensure!(
            allowed.iter().any(|reason| line.contains(reason)),
            "a test that should run here did not: {line}"
        );
    }
    Ok(skips)
}
