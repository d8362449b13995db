// Times families through the C interface: the compile, and the host's share of one call.
//
//     timing DEVICE [FAMILY [KEY=VALUE]...]
//
// With no family it takes each at its default settings. For cold compiles, point ROCKE_CACHE_DIR at an empty folder.
// An emulator runs a kernel inside the call, so only a GPU, or a HIP that ignores launches, gives the host's share.

#define _POSIX_C_SOURCE 200809L
#include <rocke.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// A full queue would make it the GPU's time, so each burst is drained off the clock.
enum { BURSTS = 21, CALLS = 32 };

static rocke_engine *engine;
static rocke_device *device;
static rocke_stream *stream;

static void check(rocke_status status) {
    if (status != ROCKE_STATUS_OK) {
        fprintf(stderr, "error: %s\n", rocke_last_error());
        exit(1);
    }
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Zero is in range for every index and offset.
static rocke_buffer zeros(size_t bytes) {
    rocke_buffer buffer;
    void *host = calloc(bytes, 1);
    check(rocke_buffer_alloc(device, bytes, &buffer));
    check(rocke_stream_upload(stream, buffer, host));
    free(host);
    return buffer;
}

static void time_family(const char *name, const char *const *settings, size_t setting_count) {
    const char *target;
    rocke_source *source;
    rocke_description *description;
    rocke_plan plan;
    check(rocke_device_target(device, &target));
    double start = seconds();
    check(rocke_source_family(name, settings, setting_count, &source));
    check(rocke_describe(engine, source, target, NULL, &description));
    double compile = seconds() - start;
    check(rocke_description_plan(description, &plan));

    rocke_executable *executable;
    start = seconds();
    check(rocke_load(engine, source, device, &executable));
    double load = seconds() - start;

    size_t inputs = plan.operands.input_count, outputs = plan.operands.output_count;
    rocke_buffer buffers[inputs + outputs];
    for (size_t i = 0; i < inputs + outputs; i++)
        buffers[i] = zeros(i < inputs ? plan.operands.inputs[i].bytes : plan.operands.outputs[i - inputs].bytes);
    double calls[BURSTS];
    for (int burst = 0; burst < BURSTS; burst++) {
        start = seconds();
        for (int call = 0; call < CALLS; call++)
            check(rocke_launch(executable, stream, buffers, inputs, buffers + inputs, outputs));
        calls[burst] = (seconds() - start) / CALLS;
        check(rocke_stream_wait(stream));
    }
    qsort(calls, BURSTS, sizeof *calls, ascending);
    printf("%-20s %8zu %11.1f %8.1f %8.0f\n", name, plan.step_count, compile * 1e3, load * 1e3, calls[BURSTS / 2] * 1e9);

    for (size_t i = 0; i < inputs + outputs; i++)
        check(rocke_buffer_free(device, buffers[i]));
    check(rocke_executable_free(executable));
    check(rocke_description_free(description));
    check(rocke_source_free(source));
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: timing DEVICE [FAMILY [KEY=VALUE]...]\n");
        return 2;
    }
    check(rocke_engine_new(NULL, &engine));
    check(rocke_device_open(argv[1], &device));
    check(rocke_stream_new(device, &stream));
    // The first row's compile also starts a worker.
    printf("%-20s %8s %11s %8s %8s\n", "family", "launches", "compile ms", "load ms", "call ns");
    if (argc > 2)
        time_family(argv[2], (const char *const *)argv + 3, argc - 3);
    for (size_t index = 0; argc == 2 && rocke_family_name(index); index++)
        time_family(rocke_family_name(index), NULL, 0);
}
