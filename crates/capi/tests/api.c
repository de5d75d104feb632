// Run in crates/cli/tests/data. The argument is the path of an engine of lookup.onnx, which is written first unless the
// library is the runtime alone. That model gives `picked`, the `rows` of `x`, and `found`, the places of x's nonzeros.
#include "require.h"
#include <pthread.h>

static const float TABLE[3][4] = {{1, 0, 0, 0}, {0, 2, 0, 0}, {0, 0, 3, 4}};

static char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fseek(file, 0, SEEK_END) == 0);
    *size = (size_t)ftell(file);
    char *bytes = malloc(*size);
    rewind(file);
    REQUIRE(bytes && fread(bytes, 1, *size, file) == *size);
    fclose(file);
    return bytes;
}

static void bind_rows(tw_context *context, const int64_t *rows, int64_t count) {
    OK(tw_context_bind_input(context, "rows", &(tw_tensor){TW_I64, 1, &count, rows}));
}

static tw_context *context_on_table(const tw_engine *engine) {
    tw_context *context;
    OK(tw_context_create(engine, &context));
    OK(tw_context_bind_input(context, "x", &(tw_tensor){TW_F32, 2, (int64_t[]){3, 4}, TABLE}));
    return context;
}

static int is_row(const void *data, int64_t row) { return memcmp(data, TABLE[row], sizeof *TABLE) == 0; }

static void describes_ports(const tw_engine *engine) {
    const tw_port *x = tw_engine_input(engine, 0), *found = tw_engine_output(engine, 1);
    REQUIRE(EQUAL(x->name, "x") && x->dtype == TW_F32 && x->rank == 2 && x->shape[0] == -1 && x->shape[1] == 4);
    REQUIRE(EQUAL(x->dim_names[0], "n") && !x->dim_names[1]);
    REQUIRE(EQUAL(found->name, "found") && tw_dtype_size(found->dtype) == 8 && tw_dtype_size(8) == 0);
    REQUIRE(!tw_engine_input(engine, 2) && !tw_engine_output(engine, 2) && !tw_engine_input(NULL, 0));
}

static void runs(const tw_engine *engine) {
    tw_context *context = context_on_table(engine);
    tw_tensor picked, found;
    float room[2][4] = {{0}};
    FAILS(tw_context_output(context, "picked", &picked), TW_INVALID, "no outputs");
    FAILS(tw_context_run(context), TW_INVALID, "\"rows\" is missing");
    bind_rows(context, (int64_t[]){2, 0}, 2);
    OK(tw_context_run(context));
    OK(tw_context_output(context, "picked", &picked));
    OK(tw_context_output(context, "found", &found));
    REQUIRE(picked.rank == 2 && picked.shape[0] == 2 && is_row(picked.data, 2));
    REQUIRE(found.shape[1] == 4 && memcmp(found.data, (int64_t[]){0, 1, 2, 2, 0, 1, 2, 3}, 64) == 0);

    // An output is the next run's input, which swaps its two rows.
    OK(tw_context_bind_input(context, "x", &picked));
    bind_rows(context, (int64_t[]){1, 0}, 2);
    OK(tw_context_run(context));
    OK(tw_context_output(context, "picked", &picked));
    REQUIRE(is_row(picked.data, 0) && is_row((const float *)picked.data + 4, 2));
    tw_context_destroy(context);

    context = context_on_table(engine);
    OK(tw_context_bind_output(context, "picked", room, sizeof room));
    bind_rows(context, (int64_t[]){0, 1, 2}, 3);
    FAILS(tw_context_run(context), TW_INVALID, "f32[3, 4] of 48 bytes, but has room for 32");
    bind_rows(context, (int64_t[]){0, 7}, 2);
    FAILS(tw_context_run(context), TW_INVALID, "7");
    REQUIRE(room[0][0] == 0);
    bind_rows(context, (int64_t[]){1}, 1);
    OK(tw_context_run(context));
    OK(tw_context_output(context, "picked", &picked));
    REQUIRE(picked.data == room && picked.shape[0] == 1 && is_row(room, 1));
    OK(tw_context_bind_output(context, "picked", NULL, 0));
    bind_rows(context, NULL, 0);
    OK(tw_context_run(context));
    OK(tw_context_output(context, "picked", &picked));
    REQUIRE(picked.data != room && picked.shape[0] == 0);
    tw_context_destroy(context);
}

static void refuses_bad_arguments(const tw_engine *engine, const char *path) {
    tw_context *context = context_on_table(engine);
    tw_options *options;
    tw_engine *none = NULL;
    const int64_t one = 1, huge[] = {INT64_MAX, 4};
    char room[64];
    FAILS(tw_context_run(NULL), TW_INVALID, "`context` is null");
    FAILS(tw_context_create(engine, NULL), TW_INVALID, "`context` is null");
    FAILS(tw_context_bind_input(context, "y", &(tw_tensor){TW_I64, 0, NULL, &one}), TW_INVALID, "no input named \"y\"");
    FAILS(tw_context_bind_input(context, "\xff", &(tw_tensor){TW_I64, 0, NULL, &one}), TW_INVALID, "not UTF-8");
    FAILS(tw_context_bind_input(context, "x", &(tw_tensor){99, 1, &one, &one}), TW_INVALID, "99 is not");
    FAILS(tw_context_bind_input(context, "x", &(tw_tensor){TW_F32, 1, NULL, &one}), TW_INVALID, "shape` is null");
    FAILS(tw_context_bind_input(context, "x", &(tw_tensor){TW_F32, 1, &one, NULL}), TW_INVALID, "data` is null");
    FAILS(tw_context_bind_input(context, "x", &(tw_tensor){TW_F32, 2, huge, &one}), TW_INVALID, "not a possible");
    FAILS(tw_context_bind_input(context, "x", &(tw_tensor){TW_F32, 1, (int64_t[]){-1}, &one}), TW_INVALID, "[-1]");
    OK(tw_context_bind_input(context, "rows", &(tw_tensor){TW_I32, 1, &one, &one}));
    FAILS(tw_context_run(context), TW_INVALID, "from i32 to i64");
    FAILS(tw_context_enqueue(context, NULL), TW_INVALID, "\"picked\" is not bound");
    OK(tw_context_bind_output(context, "picked", room, 32));
    OK(tw_context_bind_output(context, "found", room + 32, 32));
    FAILS(tw_context_enqueue(context, NULL), TW_INVALID, "not for CUDA");
    OK(tw_context_synchronize(context));
    tw_context_destroy(context);

    OK(tw_options_create(&options));
    FAILS(tw_options_set(options, "thread", "1"), TW_INVALID, "target, device, threads");
    FAILS(tw_options_set(options, "threads", "0"), TW_INVALID, "expected 1 to");
    OK(tw_options_set(options, "target", "cuda"));
    FAILS(tw_engine_load(path, options, &none), TW_INVALID, "built for the CPU");
    FAILS(tw_engine_load("absent.engine", NULL, &none), TW_ENVIRONMENT, "absent.engine");
    FAILS(tw_engine_from_memory("text", 4, NULL, &none), TW_INVALID, "engine");
    REQUIRE(!none);
    tw_options_destroy(options);
    tw_engine_destroy(NULL);
}

static void orders_runs_by_events(const tw_engine *engine) {
    tw_context *first = context_on_table(engine), *second = context_on_table(engine);
    tw_event *ready, *a, *b, *c;
    tw_tensor picked;
    int64_t late = 99;
    float between[2][4];
    OK(tw_event_create(&ready));
    bind_rows(first, &late, 1);
    OK(tw_context_run_async(first, ready, &a));
    // The second run has bindings of its own, and the third reads what it writes.
    bind_rows(first, (int64_t[]){2, 0}, 2);
    OK(tw_context_bind_output(first, "picked", between, sizeof between));
    OK(tw_context_run_async(first, NULL, &b));
    OK(tw_context_bind_input(second, "x", &(tw_tensor){TW_F32, 2, (int64_t[]){2, 4}, between}));
    bind_rows(second, (int64_t[]){0}, 1);
    OK(tw_context_run_async(second, b, &c));
    REQUIRE(tw_event_wait(c, 2000) == TW_PENDING && tw_event_wait(b, 0) == TW_PENDING);
    FAILS(tw_event_output(a, "picked", &picked), TW_INVALID, "not happened");
    FAILS(tw_event_signal(a), TW_INVALID, "that of a run");
    late = 1;
    OK(tw_event_signal(ready));
    FAILS(tw_event_signal(ready), TW_INVALID, "already");
    OK(tw_event_wait(c, TW_FOREVER));
    OK(tw_event_wait(a, 0));
    OK(tw_event_wait(ready, INT64_MAX));
    tw_context_destroy(first);
    tw_context_destroy(second);
    OK(tw_event_output(a, "picked", &picked));
    REQUIRE(is_row(picked.data, 1));
    OK(tw_event_output(c, "picked", &picked));
    REQUIRE(is_row(picked.data, 2));
    tw_event *events[] = {ready, a, b, c};
    for (int at = 0; at < 4; at++) tw_event_destroy(events[at]);
}

static void passes_failures_on(const tw_engine *engine) {
    tw_context *context = context_on_table(engine);
    tw_event *bad, *next, *apart, *dropped, *orphan, *never, *cancelled;
    bind_rows(context, (int64_t[]){41}, 1);
    OK(tw_context_run_async(context, NULL, &bad));
    bind_rows(context, (int64_t[]){1}, 1);
    OK(tw_context_run_async(context, bad, &next));
    OK(tw_context_run_async(context, NULL, &apart));
    OK(tw_context_synchronize(context));
    FAILS(tw_event_wait(bad, 0), TW_INVALID, "41");
    FAILS(tw_event_wait(next, 0), TW_INVALID, "waited for has failed");
    OK(tw_event_wait(apart, 0));

    OK(tw_event_create(&dropped));
    OK(tw_context_run_async(context, dropped, &orphan));
    tw_event_destroy(dropped);
    FAILS(tw_event_wait(orphan, TW_FOREVER), TW_INVALID, "destroyed before it was signalled");
    OK(tw_event_create(&never));
    OK(tw_context_run_async(context, never, &cancelled));
    tw_context_destroy(context);
    FAILS(tw_event_wait(cancelled, 0), TW_INVALID, "context was destroyed");
    tw_event *events[] = {bad, next, apart, orphan, never, cancelled};
    for (int at = 0; at < 6; at++) tw_event_destroy(events[at]);
}

// Runs that are queued without waiting have ended when a plain run returns.
static void *keep_running(void *context) {
    for (int64_t round = 0; round < 200; round++) {
        int64_t queued = round % 3, direct = (round + 1) % 3;
        float room[2][4];
        tw_event *done;
        bind_rows(context, &queued, 1);
        OK(tw_context_bind_output(context, "picked", room[0], sizeof *room));
        OK(tw_context_run_async(context, NULL, &done));
        tw_event_destroy(done);
        bind_rows(context, &direct, 1);
        OK(tw_context_bind_output(context, "picked", room[1], sizeof *room));
        OK(tw_context_run(context));
        REQUIRE(is_row(room[0], queued) && is_row(room[1], direct));
    }
    tw_context_destroy(context);
    return NULL;
}

static void threads_outlive_their_engine(const char *path) {
    size_t size;
    char *bytes = read_file(path, &size);
    tw_engine *engine;
    pthread_t threads[4];
    OK(tw_engine_from_memory(bytes, size, NULL, &engine));
    free(bytes);
    for (int at = 0; at < 4; at++) REQUIRE(!pthread_create(&threads[at], NULL, keep_running, context_on_table(engine)));
    tw_engine_destroy(engine);
    for (int at = 0; at < 4; at++) pthread_join(threads[at], NULL);
}

#ifdef TILEWRIGHT_COMPILER
static void checks_and_builds(const char *path) {
    tw_model *model;
    tw_report *report;
    tw_engine *engine;
    FAILS(tw_model_open("x.npy", &model), TW_INVALID, "not an ONNX model");
    OK(tw_model_open("unknown.onnx", &model));
    OK(tw_model_check(model, NULL, &report));
    FAILS(tw_model_compile(model, NULL, &engine), TW_UNSUPPORTED, "Frobnicate");
    tw_model_destroy(model);
    const tw_problem *problem = tw_report_problem(report, 1);
    const tw_partition *partition = tw_report_partition(report, 0);
    REQUIRE(EQUAL(problem->code, "unknown-operator") && EQUAL(problem->node, "z") && strstr(problem->reason, "Twiddle"));
    REQUIRE(!partition->supported && partition->node_count == 2 && EQUAL(partition->nodes[0], "y"));
    REQUIRE(partition->input_count == 1 && EQUAL(partition->inputs[0], "x") && EQUAL(partition->outputs[0], "z"));
    REQUIRE(!tw_report_problem(report, 2) && !tw_report_partition(report, 1));
    tw_report_destroy(report);

    OK(tw_model_open("lookup.onnx", &model));
    OK(tw_model_check(model, NULL, &report));
    REQUIRE(!tw_report_problem(report, 0) && tw_report_partition(report, 0)->supported);
    OK(tw_model_build(model, NULL, path));
    tw_report_destroy(report);
    tw_model_destroy(model);
}

// The first element of `y`, from a model and its options, which are destroyed before the run.
static float first_result(tw_model *model, tw_options *options, const tw_tensor *inputs) {
    tw_engine *engine;
    tw_context *context;
    tw_tensor y;
    const tw_port *port;
    OK(tw_model_compile(model, options, &engine));
    tw_model_destroy(model);
    tw_options_destroy(options);
    OK(tw_context_create(engine, &context));
    for (size_t at = 0; (port = tw_engine_input(engine, at)); at++) {
        OK(tw_context_bind_input(context, port->name, &inputs[at]));
    }
    OK(tw_context_run(context));
    OK(tw_context_output(context, "y", &y));
    float result = *(const float *)y.data;
    tw_context_destroy(context);
    tw_engine_destroy(engine);
    return result;
}

static void takes_constants(void) {
    const float x[24] = {1, 2, 3, 4, 50};
    const tw_tensor inputs[] = {{TW_F32, 3, (int64_t[]){2, 3, 4}, x}, {TW_I64, 1, (int64_t[]){1}, (int64_t[]){2}}};
    tw_model *model;
    tw_options *options;
    OK(tw_model_open("sum.onnx", &model));
    OK(tw_options_create(&options));
    OK(tw_options_set_constant(options, "axes", &inputs[1]));
    REQUIRE(first_result(model, options, inputs) == 10);
}

// net.onnx adds `beta` to each of four channels, and gives half of their sum.
static float with_beta(float beta, int is_quantised) {
    const float pixels[64] = {1, 2, 3};
    const tw_tensor image = {TW_F32, 4, (int64_t[]){1, 1, 8, 8}, pixels};
    const tw_weight weight = {"beta", {TW_F32, 1, (int64_t[]){4}, (float[]){beta, beta, beta, beta}}};
    size_t size;
    char *bytes = read_file("net.onnx", &size);
    tw_model *model;
    tw_options *options;
    OK(tw_model_from_memory(bytes, size, &weight, 1, &model));
    free(bytes);
    OK(tw_options_create(&options));
    OK(tw_options_set(options, "dim", "n=1"));
    if (is_quantised) {
        OK(tw_options_set(options, "precision", "int8"));
        FAILS(tw_options_set_sample(options, 1, "image", &image), TW_INVALID, "before sample 0");
        OK(tw_options_set_sample(options, 0, "image", &image));
    }
    return first_result(model, options, &image);
}

static void takes_weights_and_samples(void) {
    float rise = with_beta(25, 1) - with_beta(0, 0);
    REQUIRE(rise > 49 && rise < 51);
}
#endif

int main(int count, char **arguments) {
    REQUIRE(count == 2 && strchr(tw_version(), '.'));
#ifdef TILEWRIGHT_COMPILER
    checks_and_builds(arguments[1]);
    takes_constants();
    takes_weights_and_samples();
#endif
    tw_engine *engine;
    OK(tw_engine_load(arguments[1], NULL, &engine));
    describes_ports(engine);
    runs(engine);
    refuses_bad_arguments(engine, arguments[1]);
    orders_runs_by_events(engine);
    passes_failures_on(engine);
    tw_engine_destroy(engine);
    threads_outlive_their_engine(arguments[1]);
    return 0;
}
