//! Runs a graph through its own binding of HIP: `own-hip LIBAMDHIP64 ARCH GRAPH FOLDER M`.
//!
//! It reads `FOLDER/NAME.bin` for each input, and writes one for each output. rocKE only compiles.

use std::error::Error;
use std::ffi::{CString, c_int, c_uint, c_void};
use std::fs;
use std::ptr::null_mut;

use libloading::Library;
use rocke::arch::BadIndex;
use rocke::fusion::Place;
use rocke::{Description, Engine, Fusion, Operand, Sizes, Source};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Handle = *mut c_void;

/// Calls a function of HIP's, given each argument's type.
macro_rules! call {
    ($hip:ident.$name:ident($($argument:expr => $ty:ty),*)) => {{
        let function = $hip.get::<unsafe extern "C" fn($($ty),*) -> c_int>(stringify!($name).as_bytes())?;
        match function($($argument),*) {
            0 => {}
            status => return Err(format!("{} failed with {status}", stringify!($name)).into()),
        }
    }};
}

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [hip, arch, graph, folder, rows] = &args[..] else {
        return Err("usage: own-hip LIBAMDHIP64 ARCH GRAPH FOLDER M".into());
    };
    let source = Source::read(
        graph,
        &Sizes::from([("M".into(), rows.parse()?)]),
        Fusion::On,
    )?;
    let graph = Engine::new().describe(&source, arch.parse()?, Default::default())?;
    assert!(
        !fs::read_to_string("/proc/self/maps")?.contains("amdhip"),
        "rocKE has not loaded HIP"
    );

    // SAFETY: the library is HIP, and `run` spells its prototypes as hip_runtime_api.h does.
    unsafe { run(&Library::new(hip)?, &graph, folder) }
}

unsafe fn run(hip: &Library, graph: &Description, folder: &str) -> Result<()> {
    let (stream, file) = (null_mut(), |operand: &Operand| {
        format!("{folder}/{}.bin", operand.name)
    });
    // SAFETY: each copy and launch stays within what was allocated for it, and ends before its host memory goes.
    unsafe {
        call!(hip.hipInit(0 => c_uint));
        let upload = |bytes: Vec<u8>| -> Result<u64> {
            let mut address = 0;
            call!(hip.hipMalloc(&mut address => *mut u64, bytes.len().max(1) => usize));
            call!(hip.hipMemcpyHtoDAsync(address => u64, bytes.as_ptr() => *const u8, bytes.len() => usize, stream => Handle));
            call!(hip.hipStreamSynchronize(stream => Handle));
            Ok(address)
        };
        let download = |address, bytes: &mut [u8]| -> Result<()> {
            call!(hip.hipMemcpyDtoHAsync(bytes.as_mut_ptr() => *mut u8, address => u64, bytes.len() => usize, stream => Handle));
            call!(hip.hipStreamSynchronize(stream => Handle));
            Ok(())
        };
        let read = |input: &Operand| -> Result<Vec<u8>> {
            let bytes =
                Some(fs::read(file(input))?).filter(|bytes| bytes.len() as u64 == input.bytes());
            Ok(bytes.ok_or_else(|| format!("{} does not hold `{input}`", file(input)))?)
        };
        let start = |(index, output): (usize, &Operand)| match graph
            .updates
            .iter()
            .find(|it| it.output == index)
        {
            Some(update) => upload(read(&graph.inputs[update.input])?),
            None => upload(vec![0; output.bytes() as usize]),
        };
        let inputs = graph
            .inputs
            .iter()
            .map(|input| upload(read(input)?))
            .collect::<Result<Vec<_>>>()?;
        let outputs = graph
            .outputs
            .iter()
            .enumerate()
            .map(start)
            .collect::<Result<Vec<_>>>()?;
        let (workspace, word) = (
            upload(vec![0; graph.workspace_bytes as usize])?,
            upload(vec![0; 8])?,
        );
        let address = |place| match place {
            Place::Input(index) => inputs[index],
            Place::Output(index) => outputs[index],
            Place::Workspace => workspace,
        };

        for launch in &graph.launches {
            let (mut module, mut function, name) =
                (null_mut(), null_mut(), CString::new(&*launch.kernel)?);
            call!(hip.hipModuleLoadData(&mut module => *mut Handle, launch.code.code().bytes().as_ptr() => *const u8));
            call!(hip.hipModuleGetFunction(&mut function => *mut Handle, module => Handle, name.as_ptr().cast() => *const u8));

            let arguments = launch.pack(address, word);
            let (size, [x, y, z], [i, j, k]) = (arguments.len(), launch.grid, launch.block);
            // HIP_LAUNCH_PARAM_BUFFER_POINTER, HIP_LAUNCH_PARAM_BUFFER_SIZE and HIP_LAUNCH_PARAM_END.
            let mut extra = [
                1,
                arguments.as_ptr() as usize,
                2,
                &raw const size as usize,
                3,
            ];
            call!(hip.hipModuleLaunchKernel(
                function => Handle, x => c_uint, y => c_uint, z => c_uint, i => c_uint, j => c_uint, k => c_uint,
                launch.dynamic_lds_bytes => c_uint, stream => Handle, null_mut() => *mut Handle,
                extra.as_mut_ptr() => *mut usize
            ));
        }

        let mut report = [0; 8];
        download(word, &mut report)?;
        if let Some(index) = BadIndex::decode(i64::from_le_bytes(report)) {
            return Err(index.to_string().into());
        }
        for (output, &address) in graph.outputs.iter().zip(&outputs) {
            let mut bytes = vec![0; output.bytes() as usize];
            download(address, &mut bytes)?;
            fs::write(file(output), bytes)?;
        }
    }
    Ok(())
}
