// Runs a graph on raw tensor files: it reads FOLDER/NAME.bin for each input, and writes one for each output.
//
//     run GRAPH DEVICE FOLDER [NAME=SIZE]...

#include <rocke.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(rocke_status status) {
    if (status != ROCKE_STATUS_OK) {
        fprintf(stderr, "error: %s\n", rocke_last_error());
        exit(1);
    }
}

// Moves a tensor between its file and its buffer.
static void transfer(rocke_stream *stream, const char *folder, const char *name, rocke_buffer buffer, bool in) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.bin", folder, name);
    void *host = malloc(buffer.bytes + 1);
    if (host && !in)
        check(rocke_stream_download(stream, host, buffer));
    FILE *file = host ? fopen(path, in ? "rb" : "wb") : NULL;
    size_t moved = !file ? 0 : in ? fread(host, 1, buffer.bytes + 1, file) : fwrite(host, 1, buffer.bytes, file);
    if (!file || fclose(file) || moved != buffer.bytes) {
        fprintf(stderr, "error: cannot %s %s as %zu bytes\n", in ? "read" : "write", path, buffer.bytes);
        exit(1);
    }
    if (in)
        check(rocke_stream_upload(stream, buffer, host));
    free(host);
}

int main(int argc, char **argv) {
    if (argc < 4) {
        fprintf(stderr, "usage: run GRAPH DEVICE FOLDER [NAME=SIZE]...\n");
        return 2;
    }
    rocke_size sizes[argc];
    size_t size_count = 0;
    for (char **arg = argv + 4; *arg; arg++) {
        char *equals = strchr(*arg, '='), *end = NULL;
        uint64_t value = equals ? strtoull(equals + 1, &end, 10) : 0;
        if (!equals || end == equals + 1 || *end) {
            fprintf(stderr, "error: `%s` is not a name and a size, such as M=512\n", *arg);
            return 2;
        }
        *equals = '\0';
        sizes[size_count++] = (rocke_size){*arg, value};
    }

    rocke_engine *engine;
    rocke_source *source;
    rocke_device *device;
    rocke_stream *stream;
    rocke_executable *graph;
    rocke_operands operands;
    check(rocke_engine_new(NULL, &engine));
    check(rocke_source_read(argv[1], sizes, size_count, &source));
    check(rocke_device_open(argv[2], &device));
    check(rocke_stream_new(device, &stream));
    check(rocke_load(engine, source, device, &graph));
    check(rocke_executable_operands(graph, &operands));

    rocke_buffer inputs[operands.input_count + 1], outputs[operands.output_count + 1];
    for (size_t i = 0; i < operands.input_count; i++) {
        check(rocke_buffer_alloc(device, operands.inputs[i].bytes, &inputs[i]));
        transfer(stream, argv[3], operands.inputs[i].name, inputs[i], true);
    }
    for (size_t i = 0; i < operands.output_count; i++)
        check(rocke_buffer_alloc(device, operands.outputs[i].bytes, &outputs[i]));
    check(rocke_launch(graph, stream, inputs, operands.input_count, outputs, operands.output_count));
    for (size_t i = 0; i < operands.output_count; i++)
        transfer(stream, argv[3], operands.outputs[i].name, outputs[i], false);

    check(rocke_executable_free(graph));
    check(rocke_stream_free(stream));
    check(rocke_device_free(device));
    check(rocke_source_free(source));
    check(rocke_engine_free(engine));
}
