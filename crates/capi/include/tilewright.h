// Tilewright's C interface. cbindgen generates this file from crates/capi/src.
//
// A function that returns a tw_status leaves its results alone when it fails, and tw_last_error then says why. It
// refuses a null pointer wherever its comment does not allow one. Text is UTF-8 and ends in a zero.
//
// Each tw_*_destroy takes null too. Objects may be destroyed in any order. Any number of threads may use an object at
// once, but for a tw_context, and for tw_options while they are being changed.

#ifndef TILEWRIGHT_H
#define TILEWRIGHT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Define TILEWRIGHT_RUNTIME_ONLY to hide what libtilewright_runtime lacks.
#ifndef TILEWRIGHT_RUNTIME_ONLY
#define TILEWRIGHT_COMPILER
#endif

// A timeout that never ends.
#define TW_FOREVER -1

// How a call ended. Later versions may add failures.
typedef enum tw_status {
    TW_OK = 0,
    // A model, an input, an option or an argument is wrong.
    TW_INVALID = 1,
    // The request is valid, but Tilewright cannot do it.
    TW_UNSUPPORTED = 2,
    // The machine lacks something: a file, a compiler, a driver, a CPU feature, memory.
    TW_ENVIRONMENT = 3,
    // A bug in Tilewright.
    TW_INTERNAL = 4,
    // The event has not happened yet.
    TW_PENDING = 5,
} tw_status;

// The memory that is bound to an engine's inputs and outputs, and a queue of runs. Its runs follow each other, so make
// one context for each that is to go on at the same time.
typedef struct tw_context tw_context;

// A compiled model. Its contexts share its code and its weights.
typedef struct tw_engine tw_engine;

// Something that happens once: the caller's signal, or the end of an asynchronous run.
typedef struct tw_event tw_event;

#if defined(TILEWRIGHT_COMPILER)
// An ONNX model that has been read, but not compiled.
typedef struct tw_model tw_model;
#endif

// How an engine is built and loaded. Null stands for the defaults in a call that only reads options.
typedef struct tw_options tw_options;

#if defined(TILEWRIGHT_COMPILER)
// All that stands in the way of compiling a model.
typedef struct tw_report tw_report;
#endif

// An element type, by ONNX's number for it. An element of fewer than 8 bits takes a whole byte.
typedef int32_t tw_dtype;

// A dense row-major array. It owns nothing.
typedef struct tw_tensor {
    tw_dtype dtype;
    size_t rank;
    // The sizes, outermost first. It may be null if the rank is 0.
    const int64_t *shape;
    // It may be null if there is no element.
    const void *data;
} tw_tensor;

// An input or an output of an engine.
typedef struct tw_port {
    const char *name;
    tw_dtype dtype;
    size_t rank;
    // The sizes, outermost first. One that varies is -1.
    const int64_t *shape;
    // For each size that varies, its name or a formula over such names. Null for the others.
    const char *const *dim_names;
} tw_port;

#if defined(TILEWRIGHT_COMPILER)
// The value of one of a model's initializers.
typedef struct tw_weight {
    const char *name;
    struct tw_tensor tensor;
} tw_weight;
#endif

#if defined(TILEWRIGHT_COMPILER)
// One reason why a model cannot be compiled.
typedef struct tw_problem {
    // Such as "unknown-operator". Codes do not change between releases.
    const char *code;
    // The node's name, or its first output's. Null for a problem of an input or a weight.
    const char *node;
    const char *reason;
    const char *remedy;
} tw_problem;
#endif

#if defined(TILEWRIGHT_COMPILER)
// Nodes that can be cut out as a model of their own. A partition reads only from earlier ones.
typedef struct tw_partition {
    // Whether none of the nodes has a problem. Otherwise all have one.
    bool supported;
    size_t node_count;
    const char *const *nodes;
    // The values, other than initializers, that the nodes read from outside.
    size_t input_count;
    const char *const *inputs;
    // The values that later partitions read or the model gives.
    size_t output_count;
    const char *const *outputs;
} tw_partition;
#endif

#define TW_F32 1

#define TW_U8 2

#define TW_I8 3

#define TW_U16 4

#define TW_I16 5

#define TW_I32 6

#define TW_I64 7

#define TW_BOOL 9

#define TW_F16 10

#define TW_F64 11

#define TW_U32 12

#define TW_U64 13

#define TW_BF16 16

#define TW_F8E4M3FN 17

#define TW_F8E4M3FNUZ 18

#define TW_F8E5M2 19

#define TW_F8E5M2FNUZ 20

#define TW_U4 21

#define TW_I4 22

#define TW_F4E2M1 23

#define TW_F8E8M0 24

#define TW_U2 25

#define TW_I2 26

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *tw_version(void);

// Makes a context with nothing bound. It keeps the engine's code and weights alive.
enum tw_status tw_context_create(const struct tw_engine *engine, struct tw_context **context);

// Binds an input until it is bound again. The type and the shape are copied, and checked by each run. The data is not
// copied: each run reads it, and it must not change during one.
enum tw_status tw_context_bind_input(struct tw_context *context, const char *name, const struct tw_tensor *tensor);

// Has each run write an output to this memory, which has room for `size` bytes. Null unbinds it.
enum tw_status tw_context_bind_output(struct tw_context *context, const char *name, void *data, size_t size);

// Waits for the context's asynchronous runs, and then runs on the host's memory. A run that fails writes no output, and
// the context stays usable.
enum tw_status tw_context_run(struct tw_context *context);

// An output of the last tw_context_run or tw_context_enqueue. Its shape, and its data unless that is in bound memory,
// last until the next of those calls, which may take it as an input.
enum tw_status tw_context_output(const struct tw_context *context, const char *name, struct tw_tensor *tensor);

// Queues a run on the host's memory as it is bound now, and returns at once. The run starts when the context's earlier
// ones have ended and `after` has happened, which may be null. It fails if `after` is the end of a run that failed.
// The bound memory must stay valid until `done` happens, and no input is read before `after` does.
enum tw_status tw_context_run_async(struct tw_context *context, const struct tw_event *after, struct tw_event **done);

// Puts a run of a CUDA engine on a CUstream or cudaStream_t, and returns before it has ended. Every input and output
// must be bound to memory of the device's primary context, at a multiple of 16. An output may overlap nothing else.
enum tw_status tw_context_enqueue(struct tw_context *context, void *stream);

// Waits for all of the context's runs. Fails if one on a stream has met an index out of range since the last call.
enum tw_status tw_context_synchronize(struct tw_context *context);

// Waits for the context's asynchronous runs, but fails those whose `after` has not happened.
void tw_context_destroy(struct tw_context *context);

// Maps an engine file, which must not be overwritten while it is in use. It holds native code, so trust it as you
// would trust a program.
enum tw_status tw_engine_load(const char *path, const struct tw_options *options, struct tw_engine **engine);

// Like tw_engine_load, for the contents of an engine file. They are copied.
enum tw_status tw_engine_from_memory(const void *bytes,
                                     size_t size,
                                     const struct tw_options *options,
                                     struct tw_engine **engine);

// An input by its position, or null past the last. The result lives as long as the engine.
const struct tw_port *tw_engine_input(const struct tw_engine *engine, size_t position);

// An output by its position, or null past the last. The result lives as long as the engine.
const struct tw_port *tw_engine_output(const struct tw_engine *engine, size_t position);

// Frees the engine's ports. Its code and weights stay for as long as a context or an event needs them.
void tw_engine_destroy(struct tw_engine *engine);

// Makes an event that happens when tw_event_signal is called.
enum tw_status tw_event_create(struct tw_event **event);

// Only an event from tw_event_create can be signalled, and only once.
enum tw_status tw_event_signal(const struct tw_event *event);

// Waits for at most so many microseconds, which may be 0 or TW_FOREVER. Returns TW_PENDING if the event has not
// happened by then, and otherwise the status of its run.
enum tw_status tw_event_wait(const struct tw_event *event, int64_t microseconds);

// An output of the run that the event has ended. Its shape, and its data unless that is in bound memory, live as long
// as the event.
enum tw_status tw_event_output(const struct tw_event *event, const char *name, struct tw_tensor *tensor);

// A run goes on without its event. Runs that wait for an event that was never signalled fail.
void tw_event_destroy(struct tw_event *event);

#if defined(TILEWRIGHT_COMPILER)
// Maps an ONNX file and its external data, which must not change while the model lives. "hf:OWNER/REPO/FILE"
// downloads one from the Hugging Face Hub.
enum tw_status tw_model_open(const char *path, struct tw_model **model);
#endif

#if defined(TILEWRIGHT_COMPILER)
// Reads a model from memory, and opens no file. The weights take the place of the initializers of their names, and
// must include those that the model keeps as external data. They may be null if there are none. Everything is copied.
enum tw_status tw_model_from_memory(const void *bytes,
                                    size_t size,
                                    const struct tw_weight *weights,
                                    size_t weight_count,
                                    struct tw_model **model);
#endif

#if defined(TILEWRIGHT_COMPILER)
// Finds every problem that would stop a build. The call succeeds whether or not there are any, and needs no C compiler.
enum tw_status tw_model_check(const struct tw_model *model,
                              const struct tw_options *options,
                              struct tw_report **report);
#endif

#if defined(TILEWRIGHT_COMPILER)
// Compiles the model, or takes its engine from the cache.
enum tw_status tw_model_compile(const struct tw_model *model,
                                const struct tw_options *options,
                                struct tw_engine **engine);
#endif

#if defined(TILEWRIGHT_COMPILER)
// Compiles the model into an engine file, which appears whole or not at all.
enum tw_status tw_model_build(const struct tw_model *model, const struct tw_options *options, const char *path);
#endif

#if defined(TILEWRIGHT_COMPILER)
// Frees the model. Its engines and reports stay valid.
void tw_model_destroy(struct tw_model *model);
#endif

// Makes options that hold the defaults.
enum tw_status tw_options_create(struct tw_options **options);

// Sets an option by the command line's name and value, such as "threads" and "4", or "dim" and "batch=1:8:32".
enum tw_status tw_options_set(struct tw_options *options, const char *name, const char *value);

#if defined(TILEWRIGHT_COMPILER)
// Builds an input's value into the code, as `--const` does. The tensor is copied.
enum tw_status tw_options_set_constant(struct tw_options *options, const char *input, const struct tw_tensor *tensor);
#endif

#if defined(TILEWRIGHT_COMPILER)
// Gives an input of a sample for the precisions "int8" and "auto". Samples are numbered from 0 without gaps. The
// tensor is copied.
enum tw_status tw_options_set_sample(struct tw_options *options,
                                     size_t sample,
                                     const char *input,
                                     const struct tw_tensor *tensor);
#endif

// Frees the options. What was built or loaded with them stays valid.
void tw_options_destroy(struct tw_options *options);

#if defined(TILEWRIGHT_COMPILER)
// A problem by its position, or null past the last. A model with no problem at position 0 is supported. The result
// lives as long as the report.
const struct tw_problem *tw_report_problem(const struct tw_report *report, size_t position);
#endif

#if defined(TILEWRIGHT_COMPILER)
// A partition by its position, or null past the last. The result lives as long as the report.
const struct tw_partition *tw_report_partition(const struct tw_report *report, size_t position);
#endif

#if defined(TILEWRIGHT_COMPILER)
// Frees the report, with its problems and partitions.
void tw_report_destroy(struct tw_report *report);
#endif

// The cause and the remedy of this thread's last failure. The text lasts until its next one.
const char *tw_last_error(void);

// The bytes of one element, or 0 for a number that is no type.
size_t tw_dtype_size(tw_dtype dtype);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TILEWRIGHT_H */
