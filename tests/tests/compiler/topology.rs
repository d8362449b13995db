//! What the kernel's driver says, against what HIP says.

use rocke_runtime::Topology;

use crate::support::Machine;

fn topology(versions: &[u32], variables: &[(&str, &str)]) -> Topology {
    let machine = Machine::new();
    for (node, version) in versions.iter().enumerate() {
        let properties = format!("simd_count 4\ngfx_target_version {version}\nvendor_id 4098\n");
        machine.write(
            &format!("sys/class/kfd/kfd/topology/nodes/{}/properties", node + 8),
            properties,
        );
    }
    machine.write("sys/class/kfd/kfd/topology/nodes/0/unreadable", "");
    Topology::read(
        &variables
            .iter()
            .fold(machine.environment(), |all, (name, value)| {
                all.with_var(name, value)
            }),
    )
}

#[test]
fn steppings_are_hexadecimal_and_cpus_are_skipped() {
    assert_eq!(
        topology(&[90010, 90012, 120500, 0], &[]).gpus(),
        ["gfx90a", "gfx90c", "gfx1250"]
    );
}

#[test]
fn a_forgotten_override_is_named_with_both_architectures() {
    for variable in ["HSA_OVERRIDE_GFX_VERSION", "HSA_OVERRIDE_GFX_VERSION_1"] {
        let message = topology(&[110501], &[(variable, "12.0.1")])
            .explain(["gfx1201"])
            .unwrap();
        assert!(
            ["gfx1151", "gfx1201", variable]
                .iter()
                .all(|word| message.contains(word)),
            "{message}"
        );
    }
    let two = topology(&[110501, 120001], &[("HSA_OVERRIDE_GFX_VERSION", "12.0.1")]);
    assert!(
        two.explain(["gfx1201", "gfx1201"])
            .unwrap()
            .contains("HSA_OVERRIDE_GFX_VERSION=12.0.1")
    );
}

#[test]
fn hidden_gpus_are_explained_and_agreement_needs_no_word() {
    let filtered = topology(&[100306, 120001], &[("HIP_VISIBLE_DEVICES", "1")]);
    assert!(
        filtered
            .explain(["gfx1201"])
            .unwrap()
            .contains("HIP_VISIBLE_DEVICES=1 hides some")
    );
    assert!(
        topology(&[90402], &[])
            .explain([])
            .unwrap()
            .contains("/dev/kfd")
    );
    assert_eq!(
        topology(&[90402], &[]).explain(["gfx942:sramecc+:xnack-"]),
        None
    );
    assert_eq!(
        topology(&[], &[]).explain(["gfx1151"]),
        None,
        "WSL has no topology"
    );
}
