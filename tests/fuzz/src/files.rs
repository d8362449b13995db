//! What is read from a disk: cache entries, bundles, tuning files and tensors.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rocke::files::{TensorFiles, read_tensor};
use rocke::kernels::Tuning;
use rocke::runtime::{Artifact, Bundle, Cache, CompileError, Compiler, Environment};
use rocke::tune::Tunings;
use rocke::{HostTensor, Scalar, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| "gfx942".parse().unwrap());
static COMPILER: LazyLock<Compiler> =
    LazyLock::new(|| Compiler::new(Environment::current().with_var("ROCKE_CACHE_DIR", "cache")));

fn compiled() -> Artifact {
    Cache::new(COMPILER.clone())
        .get("k", *TARGET, |_| {
            Ok::<_, CompileError>(crate::object::KERNEL.into())
        })
        .unwrap()
}

/// The cache's one entry of code, and its contents.
static ENTRY: LazyLock<(PathBuf, Vec<u8>)> = LazyLock::new(|| {
    let _ = fs::remove_dir_all("cache");
    let artifact = compiled();
    let paths = fs::read_dir("cache/entries")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut entries = paths.map(|path| (path.clone(), fs::read(path).unwrap()));
    entries
        .find(|(_, bytes)| bytes.ends_with(artifact.code().bytes()))
        .unwrap()
});

/// A damaged entry is a miss. So is one with a right checksum, unless it holds a code object.
pub fn cache_entry(data: &[u8]) {
    let (path, sound) = &*ENTRY;
    let read = |entry: &[u8]| {
        fs::write(path, entry).unwrap();
        Cache::new(COMPILER.clone())
            .get::<Box<dyn std::error::Error>>("k", *TARGET, |_| Err("a miss".into()))
    };
    assert_eq!(read(data).is_ok(), data == sound);

    let key = blake3::Hash::from_hex(path.file_name().unwrap().as_encoded_bytes()).unwrap();
    let contents = data.get(blake3::OUT_LEN..).unwrap_or_default();
    if let Ok(artifact) = read(
        &[
            blake3::keyed_hash(key.as_bytes(), contents).as_bytes(),
            contents,
        ]
        .concat(),
    ) {
        assert_eq!(artifact.code().bytes(), contents);
    }
}

pub fn cache_entries() -> Vec<Vec<u8>> {
    let mut seed = ENTRY.1.clone();
    // The checksum holds for this build alone, and the corpus outlives it.
    seed[0] ^= 1;
    vec![seed]
}

pub fn manifest(data: &[u8]) {
    fs::write("bundle/manifest.json", data).unwrap();
    let Ok(bundle) = Bundle::open("bundle") else {
        return;
    };
    for entry in bundle.entries() {
        assert_eq!(Path::new(&entry.file).components().count(), 1);
        let _ = bundle
            .get(&entry.specification, *TARGET)
            .map_err(|error| error.to_string());
    }
}

pub fn manifests() -> Vec<Vec<u8>> {
    let artifact = compiled();
    Bundle::write("bundle", [("a", &artifact), ("b", &artifact)]).unwrap();
    vec![fs::read("bundle/manifest.json").unwrap()]
}

pub fn tuning(data: &[u8]) {
    fs::write("tuning.json", data).unwrap();
    let _ = Tunings::read("tuning.json".as_ref());
    // Whatever a file names as a winner goes to dispatch.
    for tuning in String::from_utf8_lossy(data)
        .split('"')
        .filter_map(|text| text.parse::<Tuning>().ok())
    {
        assert_eq!(tuning.to_string().parse().as_ref(), Ok(&tuning));
        for family in ["gemm", "softmax"] {
            let machine = crate::arch_for(data).into();
            let graph = rocke::SizedGraph::family(family, []).unwrap();
            let _ = graph.operators(machine).unwrap()[0].dispatch_tuned(machine, &tuning);
        }
    }
}

pub fn tunings() -> Vec<Vec<u8>> {
    let trials = "\"threads=256 unroll=2 lds_bytes=64 align_rows cluster=2 stages=2\"".to_owned();
    let version_1 = include_str!("../../released/tuning.json").to_owned();
    crate::examples("\"trials\"")
        .into_iter()
        .chain([trials, version_1])
        .map(String::into_bytes)
        .collect()
}

pub fn tensor(data: &[u8]) {
    let path = if data.starts_with(b"\x93") {
        "t.npy"
    } else {
        "t.safetensors"
    };
    fs::write(path, data).unwrap();
    if let Ok(tensor) = read_tensor(path.as_ref(), Some("t")) {
        assert_eq!(tensor.cast(Scalar::F32).shape(), tensor.shape());
    }
}

pub fn tensors() -> Vec<Vec<u8>> {
    let saved = |(path, dtype): (&str, Scalar)| {
        let (mut files, tensor) = (
            TensorFiles::default(),
            HostTensor::from_fn(dtype, &[2, 3], |at| at as f64),
        );
        files.reserve(path.as_ref(), "t").unwrap();
        files.write(|_| &tensor).unwrap();
        fs::read(path).unwrap()
    };
    let header = "{'descr': '>u2', 'fortran_order': True, 'shape': (2, 1, 2)}";
    let unusual = [
        b"\x93NUMPY\x02\x00",
        &(header.len() as u32).to_le_bytes()[..],
        header.as_bytes(),
        &[1; 8],
    ];
    [("t.npy", Scalar::F16), ("t.safetensors", Scalar::I32)]
        .map(saved)
        .into_iter()
        .chain([unusual.concat()])
        .collect()
}
