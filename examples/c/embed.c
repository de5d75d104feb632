// Prints the embedding of a sentence's tokens, as the mean of a BERT-like encoder's last states:
//
//     embed hf:Xenova/all-MiniLM-L6-v2 101 7592 2088 102
//
// Built against the runtime alone, it takes an engine file in place of the model.
#include <stdio.h>
#include <stdlib.h>
#include <tilewright.h>

enum { MOST_TOKENS = 512 };

static void check(tw_status status) {
    if (status != TW_OK) {
        fprintf(stderr, "error: %s\n", tw_last_error());
        exit(1);
    }
}

static tw_engine *open_engine(const char *path) {
    tw_engine *engine;
#ifdef TILEWRIGHT_COMPILER
    tw_model *model;
    check(tw_model_open(path, &model));
    check(tw_model_compile(model, NULL, &engine));
    tw_model_destroy(model);
#else
    check(tw_engine_load(path, NULL, &engine));
#endif
    return engine;
}

int main(int count, char **arguments) {
    const int64_t shape[] = {1, count - 2};
    if (shape[1] < 1 || shape[1] > MOST_TOKENS) {
        fprintf(stderr, "usage: %s MODEL TOKEN...\n", arguments[0]);
        return 2;
    }
    int64_t tokens[MOST_TOKENS], mask[MOST_TOKENS], types[MOST_TOKENS] = {0};
    for (int at = 0; at < shape[1]; at++) {
        tokens[at] = atoll(arguments[2 + at]);
        mask[at] = 1;
    }

    tw_engine *engine = open_engine(arguments[1]);
    tw_context *context;
    tw_tensor states;
    check(tw_context_create(engine, &context));
    check(tw_context_bind_input(context, "input_ids", &(tw_tensor){TW_I64, 2, shape, tokens}));
    check(tw_context_bind_input(context, "attention_mask", &(tw_tensor){TW_I64, 2, shape, mask}));
    check(tw_context_bind_input(context, "token_type_ids", &(tw_tensor){TW_I64, 2, shape, types}));
    check(tw_context_run(context));
    check(tw_context_output(context, "last_hidden_state", &states));
    if (states.dtype != TW_F32 || states.rank != 3) {
        fprintf(stderr, "error: the model's states are not float32 of [batch, tokens, width]\n");
        return 1;
    }

    const float *values = states.data;
    for (int64_t column = 0; column < states.shape[2]; column++) {
        float sum = 0;
        for (int64_t row = 0; row < states.shape[1]; row++) sum += values[row * states.shape[2] + column];
        printf("%.7g\n", sum / (float)states.shape[1]);
    }
    tw_context_destroy(context);
    tw_engine_destroy(engine);
    return 0;
}
