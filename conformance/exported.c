// Runs an exported `model` for exported.py. The arguments are a folder, and each input's and output's number of axes.
// A tensor's file, input_K or output_K, holds its shape and then its elements.

#include "model.h"
#include <stdio.h>
#include <stdlib.h>

static FILE *open_tensor(const char *folder, const char *role, int position, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s_%d", folder, role, position);
    FILE *file = fopen(path, mode);
    if (!file) abort();
    return file;
}

int main(int count, char **words) {
    model_tensor inputs[MODEL_INPUTS + 1] = {0}, outputs[MODEL_OUTPUTS] = {0};
    if (count != 2 + MODEL_INPUTS + MODEL_OUTPUTS) abort();
    for (int at = 0; at < MODEL_INPUTS; at++) {
        FILE *file = open_tensor(words[1], "input", at, "rb");
        size_t axes = atoi(words[2 + at]);
        fseek(file, 0, SEEK_END);
        inputs[at].bytes = ftell(file) - 8 * axes;
        inputs[at].data = malloc(inputs[at].bytes);
        rewind(file);
        if (fread(inputs[at].shape, 8, axes, file) + fread(inputs[at].data, 1, inputs[at].bytes, file) < axes) abort();
        fclose(file);
    }

    model_error error;
    size_t bytes;
    int status = model_sizes(inputs, outputs, &bytes, &error);
    while (status != MODEL_INVALID) {
        void *workspace = malloc(bytes);
        for (int at = 0; at < MODEL_OUTPUTS; at++) outputs[at].data = realloc(outputs[at].data, outputs[at].bytes + 1);
        status = model_run(inputs, outputs, workspace, bytes, &error);
        free(workspace);
        if (status == MODEL_OK || !MODEL_SIZES_DEPEND_ON_DATA) break;
        if (status == MODEL_WORKSPACE_TOO_SMALL) bytes *= 2;
    }
    if (status != MODEL_OK) return fprintf(stderr, "%s\n", error.text), 1;

    for (int at = 0; at < MODEL_OUTPUTS; at++) {
        FILE *file = open_tensor(words[1], "output", at, "wb");
        fwrite(outputs[at].shape, 8, atoi(words[2 + MODEL_INPUTS + at]), file);
        fwrite(outputs[at].data, 1, outputs[at].bytes, file);
        fclose(file);
    }
    return 0;
}
