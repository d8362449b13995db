// A C host whose compiler dies in its first compile: that is an error, and the same engine then works.

#include <rocke.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    // Unlike Rust's, a C program's default is to die of a write to a dead worker.
    signal(SIGPIPE, SIG_DFL);

    rocke_engine *engine;
    rocke_source *source;
    rocke_description *description;
    if (rocke_engine_new(NULL, &engine) || rocke_source_family("softmax", NULL, 0, &source)) {
        fprintf(stderr, "%s\n", rocke_last_error());
        return 1;
    }
    rocke_status status = rocke_describe(engine, source, "gfx942", NULL, &description);
    if (status != ROCKE_STATUS_COMPILER || description || !strstr(rocke_last_error(), "died")) {
        fprintf(stderr, "the compiler's death gave status %d: %s\n", status, rocke_last_error());
        return 1;
    }
    if (rocke_describe(engine, source, "gfx942", NULL, &description)) {
        fprintf(stderr, "the next compile failed: %s\n", rocke_last_error());
        return 1;
    }
    return rocke_description_free(description) || rocke_source_free(source) || rocke_engine_free(engine);
}
