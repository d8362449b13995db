//! A library that puts another LLVM's symbols into the program that preloads it.

#[unsafe(no_mangle)]
extern "C" fn LLVMGetVersion(major: &mut u32, minor: &mut u32, patch: &mut u32) {
    (*major, *minor, *patch) = (99, 0, 0);
}

#[unsafe(no_mangle)]
extern "C" fn LLVMContextCreate() {
    std::process::abort();
}
