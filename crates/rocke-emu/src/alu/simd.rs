//! Runs lane loops with the widest vector instructions that the host has.

/// Work that is compiled once for each instruction set. What `run` calls must be inlined to share in that.
pub(crate) trait Vectorised {
    type Output;
    fn run<S: pulp::Simd>(self, simd: S) -> Self::Output;
}

#[derive(Clone, Copy)]
pub(crate) struct Simd(pulp::Arch);

impl Simd {
    pub fn detect() -> Self {
        Self(pulp::Arch::new())
    }

    #[inline(always)]
    pub fn run<W: Vectorised>(self, work: W) -> W::Output {
        struct Adapter<W>(W);

        impl<W: Vectorised> pulp::WithSimd for Adapter<W> {
            type Output = W::Output;

            #[inline(always)]
            fn with_simd<S: pulp::Simd>(self, simd: S) -> W::Output {
                self.0.run(simd)
            }
        }

        self.0.dispatch(Adapter(work))
    }
}
