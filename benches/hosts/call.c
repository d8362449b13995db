// Loads a family's problem through the C interface, and prints the nanoseconds of one call.
//
//     call CALLS FAMILY [KEY=VALUE]...
//
// Its tensors hold nothing, so it is for a HIP that ignores launches.

#define _POSIX_C_SOURCE 200809L
#include <rocke.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void check(rocke_status status) {
    if (status != ROCKE_STATUS_OK) {
        fprintf(stderr, "error: %s\n", rocke_last_error());
        exit(1);
    }
}

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: call CALLS FAMILY [KEY=VALUE]...\n");
        return 2;
    }
    rocke_engine *engine;
    rocke_device *device;
    rocke_stream *stream;
    rocke_source *source;
    rocke_executable *executable;
    rocke_operands operands;
    check(rocke_engine_new(NULL, &engine));
    check(rocke_device_open("hip:0", &device));
    check(rocke_stream_borrow(device, NULL, &stream));
    check(rocke_source_family(argv[2], (const char *const *)argv + 3, argc - 3, &source));
    check(rocke_load(engine, source, device, &executable));
    check(rocke_executable_operands(executable, &operands));

    rocke_buffer inputs[operands.input_count], outputs[operands.output_count];
    for (size_t i = 0; i < operands.input_count; i++)
        check(rocke_buffer_alloc(device, operands.inputs[i].bytes, &inputs[i]));
    for (size_t i = 0; i < operands.output_count; i++)
        check(rocke_buffer_alloc(device, operands.outputs[i].bytes, &outputs[i]));

    int calls = atoi(argv[1]);
    double start = nanoseconds();
    for (int call = 0; call < calls; call++)
        check(rocke_launch(executable, stream, inputs, operands.input_count, outputs, operands.output_count));
    printf("%f\n", (nanoseconds() - start) / calls);
}
