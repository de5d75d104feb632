// Runs a CUDA engine of crates/cli/tests/data/lookup.onnx on device memory and a stream. It needs a card:
//
//     tilewright build lookup.onnx -o lookup.engine --target cuda
//     nvcc stream.c -o stream $(pkg-config --cflags --libs tilewright-runtime) && ./stream lookup.engine
#include "require.h"
#include <cuda_runtime_api.h>

#define CUDA(call) REQUIRE((call) == cudaSuccess)

static void *on_card(const void *bytes, size_t size) {
    void *memory;
    CUDA(cudaMalloc(&memory, size));
    if (bytes) CUDA(cudaMemcpy(memory, bytes, size, cudaMemcpyHostToDevice));
    return memory;
}

int main(int count, char **arguments) {
    const float table[3][4] = {{1, 0, 0, 0}, {0, 2, 0, 0}, {0, 0, 3, 4}};
    const int64_t table_shape[] = {3, 4}, one = 1;
    tw_engine *engine;
    tw_context *context;
    cudaStream_t stream;
    REQUIRE(count == 2);
    OK(tw_engine_load(arguments[1], NULL, &engine));
    OK(tw_context_create(engine, &context));
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    void *rows = on_card(NULL, 8), *picked = on_card(NULL, sizeof *table);
    OK(tw_context_bind_input(context, "x", &(tw_tensor){TW_F32, 2, table_shape, on_card(table, sizeof table)}));
    OK(tw_context_bind_input(context, "rows", &(tw_tensor){TW_I64, 1, &one, rows}));
    OK(tw_context_bind_output(context, "picked", picked, sizeof *table));
    OK(tw_context_bind_output(context, "found", on_card(NULL, 256), 256));

    // Later rounds replay a graph, and the one in the middle fails without harming them.
    const int64_t chosen[] = {2, 0, 1, 55, 2, 1};
    tw_tensor found;
    float row[4];
    for (int round = 0; round < 6; round++) {
        CUDA(cudaMemcpyAsync(rows, &chosen[round], 8, cudaMemcpyHostToDevice, stream));
        tw_status status = tw_context_enqueue(context, stream);
        CUDA(cudaMemcpyAsync(row, picked, sizeof row, cudaMemcpyDeviceToHost, stream));
        CUDA(cudaStreamSynchronize(stream));
        status = status == TW_OK ? tw_context_synchronize(context) : status;
        if (chosen[round] == 55) {
            FAILS(status, TW_INVALID, "55");
            continue;
        }
        OK(status);
        OK(tw_context_output(context, "found", &found));
        REQUIRE(found.shape[1] == 4 && memcmp(row, table[chosen[round]], sizeof row) == 0);
    }

    // The same context takes the host's memory too.
    tw_event *done;
    OK(tw_context_bind_input(context, "x", &(tw_tensor){TW_F32, 2, table_shape, table}));
    OK(tw_context_bind_input(context, "rows", &(tw_tensor){TW_I64, 1, &one, chosen}));
    OK(tw_context_bind_output(context, "picked", row, sizeof row));
    OK(tw_context_bind_output(context, "found", NULL, 0));
    OK(tw_context_run_async(context, NULL, &done));
    OK(tw_event_wait(done, TW_FOREVER));
    REQUIRE(memcmp(row, table[2], sizeof row) == 0);
    tw_event_destroy(done);
    tw_context_destroy(context);
    tw_engine_destroy(engine);
    puts("passed");
    return 0;
}
