//! Reading and linking code objects.

use std::path::PathBuf;
use std::process::Command;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHF_ALLOC};
use object::read::elf::{FileHeader, SectionHeader};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rocke_arch::{Vendor, known_arches};
use rocke_object::{CodeObject, Error, link};

use crate::{COMPILER, assert_refused, kernels, versioned};

/// A kernel that calls a function and uses constant, initialised and zeroed data.
const WITH_DATA: &str = r#"
target triple = "amdgcn-amd-amdhsa"
@table = hidden addrspace(4) constant [4 x i32] [i32 10, i32 20, i32 30, i32 40]
@seeded = protected addrspace(1) global i32 7
@zeroed = hidden addrspace(1) global [1000 x i32] zeroinitializer
define hidden i32 @triple(i32 %x) noinline {
  %y = mul i32 %x, 3
  ret i32 %y
}
define amdgpu_kernel void @lookup(ptr addrspace(1) %out, i32 %i) {
  %entry = getelementptr i32, ptr addrspace(4) @table, i32 %i
  %a = load i32, ptr addrspace(4) %entry
  %b = load i32, ptr addrspace(1) @seeded
  %c = load i32, ptr addrspace(1) @zeroed
  %tripled = call i32 @triple(i32 %a)
  %ab = add i32 %tripled, %b
  %abc = add i32 %ab, %c
  store i32 %abc, ptr addrspace(1) %out
  ret void
}"#;

fn relocatable(ir: &str, target: &str) -> Vec<u8> {
    let target = target.parse().unwrap();
    COMPILER
        .relocatable(&versioned(ir, target), target)
        .unwrap()
}

fn link_with_rust_lld(relocatable: &[u8]) -> Vec<u8> {
    let libraries = Command::new("rustc")
        .args(["--print", "target-libdir"])
        .output()
        .unwrap()
        .stdout;
    let lld =
        PathBuf::from(String::from_utf8(libraries).unwrap().trim()).with_file_name("bin/rust-lld");
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("in.o"), relocatable).unwrap();
    let status = Command::new(lld)
        .args(["-flavor", "gnu", "-shared", "in.o", "-o", "out"])
        .current_dir(&directory)
        .status();
    assert!(status.unwrap().success());
    std::fs::read(directory.path().join("out")).unwrap()
}

/// The header, the program headers, and each loaded section's header and contents: notes, dynamic symbols, both
/// hash tables, descriptors, code, data and the dynamic section.
fn what_a_loader_reads(bytes: &[u8]) -> Vec<String> {
    let header = FileHeader64::<LE>::parse(bytes).unwrap();
    // Only the place and size of the section table differ, as lld keeps sections that are not loaded.
    let FileHeader64 {
        e_ident,
        e_type,
        e_machine,
        e_version,
        e_entry,
        e_flags,
        e_phoff,
        ..
    } = header;
    let mut read = vec![format!(
        "{:?}",
        (
            e_ident, e_type, e_machine, e_version, e_entry, e_flags, e_phoff
        )
    )];
    read.extend(
        header
            .program_headers(LE, bytes)
            .unwrap()
            .iter()
            .map(|segment| format!("{segment:?}")),
    );
    let sections = header.sections(LE, bytes).unwrap();
    for section in sections
        .iter()
        .filter(|section| section.sh_flags(LE) & u64::from(SHF_ALLOC) != 0)
    {
        let name = String::from_utf8_lossy(sections.section_name(LE, section).unwrap());
        let nameless = object::elf::SectionHeader64 {
            sh_name: Default::default(),
            ..*section
        };
        read.push(format!(
            "{name} {nameless:?} {:02x?}",
            section.data(LE, bytes).unwrap()
        ));
    }
    read
}

#[test]
fn our_linker_agrees_with_rust_lld() {
    let many: String = (0..40)
        .map(|i| format!("define amdgpu_kernel void @k{i}() {{ ret void }}\n"))
        .collect();
    let many = format!("target triple = \"amdgcn-amd-amdhsa\"\n{many}");
    for arch in known_arches()
        .iter()
        .filter(|arch| arch.vendor() == Vendor::Amd)
    {
        let all = [include_str!("kernels.ll"), WITH_DATA, &many];
        for ir in if arch.name() == "gfx942" {
            &all[..]
        } else {
            &all[..1]
        } {
            let input = relocatable(ir, arch.name());
            let (ours, theirs) = (link(&input).unwrap(), link_with_rust_lld(&input));
            let (read, expected) = (what_a_loader_reads(&ours), what_a_loader_reads(&theirs));
            assert_eq!(read.len(), expected.len());
            read.iter()
                .zip(&expected)
                .for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{arch}"));
            assert_eq!(
                CodeObject::parse(ours).unwrap().target().processor,
                arch.name()
            );
        }
    }
}

#[test]
fn a_section_without_contents_may_not_lie_past_the_end() {
    let mut bytes = link(&relocatable(WITH_DATA, "gfx942")).unwrap();
    let header = *FileHeader64::<LE>::parse(&*bytes).unwrap();
    let (index, _) = header
        .sections(LE, &*bytes)
        .unwrap()
        .section_by_name(LE, b".bss")
        .unwrap();
    let offset = header.e_shoff(LE) as usize + index.0 * usize::from(header.e_shentsize(LE)) + 24;
    bytes[offset..][..8].copy_from_slice(&(1u64 << 30).to_le_bytes());
    assert!(matches!(
        CodeObject::parse(bytes),
        Err(Error::Truncated { .. })
    ));
}

#[test]
fn linked_calls_and_data_give_the_right_number() {
    let device = rocke_runtime::Device::open(Some("emu:gfx942")).unwrap();
    let object = CodeObject::parse(link(&relocatable(WITH_DATA, "gfx942")).unwrap()).unwrap();
    let lookup = device
        .load(&object)
        .unwrap()
        .foreign_function("lookup", [1; 3], 0)
        .unwrap();
    let out = device.alloc::<i32>(1).unwrap();
    device
        .default_stream()
        .launch(&lookup, [1; 3], &[(&out).into(), 2.into()])
        .unwrap();
    assert_eq!(out.to_vec().unwrap(), [97]);
}

#[test]
fn what_cannot_be_linked_is_refused_by_name() {
    let linked = |from, to| link(&relocatable(&WITH_DATA.replace(from, to), "gfx942"));
    assert_refused(
        linked("@seeded = protected", "@seeded ="),
        "R_AMDGPU_GOTPCREL32_LO against `seeded`",
    );
    assert_refused(
        linked(
            "protected addrspace(1) global i32 7",
            "external hidden addrspace(1) global i32",
        ),
        "undefined symbol `seeded`",
    );
    assert_eq!(link(kernels("gfx942").bytes()), Err(Error::NotRelocatable));
}

#[test]
fn the_descriptor_and_metadata_are_read() {
    for (target, wave_size) in [("gfx942:sramecc+:xnack-", 64), ("gfx1201", 32)] {
        let object = kernels(target);
        assert_eq!(
            (object.target().to_string(), object.version()),
            (target.into(), 5)
        );
        let axpy = object.kernel("axpy").unwrap();
        assert_eq!(
            (axpy.descriptor.wave_size, axpy.metadata.max_workgroup_size),
            (wave_size, 256)
        );
        assert!(
            axpy.descriptor.kernarg_ptr_sgpr
                && axpy.descriptor.kernarg_bytes == axpy.metadata.kernarg_bytes
        );
        let buffers: Vec<_> = axpy
            .metadata
            .explicit_args()
            .map(|arg| arg.is_buffer())
            .collect();
        assert_eq!(buffers, [true, true, false, false]);
        assert!(object.image(0)[axpy.entry as usize..].starts_with(object.code(axpy)));
    }
}

#[test]
fn truncated_and_foreign_bytes_are_refused() {
    let object = kernels("gfx942");
    for len in 4..object.bytes().len() {
        assert!(
            matches!(
                CodeObject::parse(&object.bytes()[..len]),
                Err(Error::Truncated { .. })
            ),
            "{len}"
        );
    }
    let with = |at: usize, value| {
        let mut bytes = object.bytes().to_vec();
        bytes[at] = value;
        CodeObject::parse(bytes)
    };
    assert_refused(with(0, b'#'), "not an ELF file");
    assert_refused(with(8, 1), "version 3 is not supported");
    assert_refused(with(18, 62), "ELF file for x86-64");
    assert_refused(with(48, 0xee), "unknown AMD processor");
    assert_refused(
        CodeObject::parse(*b"__CLANG_OFFLOAD_BUNDLE__"),
        "offload bundle",
    );
    assert_refused(
        CodeObject::parse(relocatable(WITH_DATA, "gfx942")),
        "not linked yet",
    );
}

#[test]
fn damaged_bytes_never_panic() {
    let input = relocatable(WITH_DATA, "gfx942");
    let linked = link(&input).unwrap();
    let config = ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let edits = prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6);
    proptest!(config, |(edits in edits)| {
        let damage = |bytes: &[u8]| {
            let mut damaged = bytes.to_vec();
            edits.iter().for_each(|(at, value)| damaged[at.index(bytes.len())] = *value);
            damaged
        };
        for object in [link(&damage(&input)), Ok(damage(&linked))].into_iter().flatten().flat_map(CodeObject::parse) {
            let image = object.image(1 << 40);
            for kernel in object.kernels() {
                prop_assert!(kernel.entry as usize + object.code(kernel).len() <= image.len());
            }
        }
    });
}
