// Runs a plan that program.rs has printed. That defines the macros before this, and three functions after it.
//
// The first failure stays in the state, and every later step then does nothing.

#define OUTLINED static __attribute__((noinline, unused))
#define INLINED static inline __attribute__((unused))

typedef OWN(tensor) tensor;
typedef int kernel(void *const *buffers, const long long *dims, long long task, char *scratch);

typedef struct {
    char *start;
    int64_t bytes;
} span;

typedef struct {
    const tensor *inputs;
    tensor *outputs;
    OWN(error) *error;
    int status;
    int64_t symbols[SYMBOLS], arena_bytes, scratch_bytes;
    // The workspace holds the arena, and after it the memory that grows.
    span arena, scratch, heaps[HEAPS], unused;
} state;

static void bind(state *r);
static void take_steps(state *r);
static void shape_outputs(state *r, int has_run);

#ifdef __wasm__
#define EXPORTED(name) __attribute__((export_name(name)))
static const char *OWN(weights);

EXPORTED("use_weights") void OWN(use_weights)(const char *start) { OWN(weights) = start; }
#else
#define EXPORTED(name)
extern const char OWN(weights)[] __attribute__((visibility("hidden")));
#endif

// The value takes the place of the message's last "{}", if there is one to show.
OUTLINED void fail(state *r, int status, const char *message, const int64_t *value) {
    if (r->status) return;
    r->status = status;
    if (!r->error) return;
    const char *slot = 0;
    for (const char *at = message; value && *at; at++)
        if (at[0] == '{' && at[1] == '}') slot = at;
    char digits[20], *to = r->error->text, *end = to + sizeof r->error->text - sizeof digits - 2;
    for (const char *at = message; *at && to < end; at++) {
        if (at != slot) {
            *to++ = *at;
            continue;
        }
        int count = 0;
        uint64_t left = *value < 0 ? -(uint64_t)*value : (uint64_t)*value;
        do digits[count++] = '0' + left % 10;
        while (left /= 10);
        if (*value < 0) *to++ = '-';
        while (count) *to++ = digits[--count];
        at++;
    }
    *to = 0;
}

OUTLINED void require(state *r, int holds, const char *message, int64_t value) {
    if (!holds) fail(r, OWN_CONSTANT(INVALID), message, &value);
}

OUTLINED void require_plainly(state *r, int holds, const char *message) {
    if (!holds) fail(r, OWN_CONSTANT(INVALID), message, 0);
}

OUTLINED int64_t overflow(state *r) {
    require_plainly(r, 0, "a size computed from the inputs is too large");
    return 0;
}

OUTLINED int64_t sum(state *r, int64_t a, int64_t b) {
    int64_t result;
    return __builtin_add_overflow(a, b, &result) ? overflow(r) : result;
}

// The builtin would need a library on WebAssembly.
OUTLINED int64_t product(state *r, int64_t a, int64_t b) {
    if (a == (int32_t)a && b == (int32_t)b) return a * b;
    if (a == 0 || b == 0) return 0;
    uint64_t x = a < 0 ? -(uint64_t)a : (uint64_t)a, y = b < 0 ? -(uint64_t)b : (uint64_t)b;
    return x > ((uint64_t)INT64_MAX + ((a < 0) != (b < 0))) / y ? overflow(r) : a * b;
}

OUTLINED int64_t quotient(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINED int64_t rest(int64_t a, int64_t b) { return b == 0 ? 0 : a - quotient(a, b) * b; }
INLINED int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
INLINED int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
INLINED int64_t broadcast(int64_t a, int64_t b) { return a == 1 ? b : a; }

OUTLINED void require_size(state *r, int64_t size) {
    require(r, size >= 0, "a size computed from the inputs is {}", size);
    if ((uint64_t)size > SIZE_MAX) overflow(r);
}

static int64_t aligned(state *r, int64_t bytes) { return sum(r, bytes, ALIGNMENT - 1) & -ALIGNMENT; }

OUTLINED void bind_within(state *r, int symbol, int64_t value, int64_t least, int64_t most, const char *message) {
    require(r, least <= value && value <= most, message, value);
    if (!r->status) r->symbols[symbol] = value;
}

OUTLINED void require_input(state *r, int input, int64_t bytes, const char *message) {
    require(r, bytes == 0 || (r->inputs[input].data && r->inputs[input].bytes >= (uint64_t)bytes), message, bytes);
}

OUTLINED void require_value(state *r, int input, const unsigned char *value, int64_t bytes, const char *message) {
    for (int64_t at = 0; at < bytes && !r->status; at++)
        require_plainly(r, ((const unsigned char *)r->inputs[input].data)[at] == value[at], message);
}

OUTLINED void shape_output(state *r, int output, const int64_t *sizes, int axes, int64_t bytes, int has_run) {
    for (int axis = 0; axis < axes; axis++) {
        r->outputs[output].shape[axis] = sizes[axis];
        bytes = product(r, bytes, greater(sizes[axis], 0));
    }
    require_size(r, bytes);
    if (!has_run) r->outputs[output].bytes = bytes;
}

OUTLINED span in_output(state *r, int64_t position, int64_t bytes, int is_written) {
    tensor *output = &r->outputs[position];
    require_size(r, bytes);
    if (!r->status && is_written && bytes > 0 && (!output->data || output->bytes < (uint64_t)bytes)) {
        fail(r, OWN_CONSTANT(OUTPUT_TOO_SMALL), "output {} is null or too small", &position);
        output->bytes = bytes;
    }
    return (span){output->data, bytes};
}

OUTLINED span in_arena(state *r, int64_t offset, int64_t bytes) {
    require_size(r, bytes);
    return (span){r->arena.start + offset, bytes};
}

static span take(state *r, int64_t bytes) {
    span taken = {r->unused.start, aligned(r, bytes)};
    if (taken.bytes > r->unused.bytes) fail(r, OWN_CONSTANT(WORKSPACE_TOO_SMALL), "the workspace is too small", 0);
    if (r->status) return (span){0, 0};
    r->unused = (span){taken.start + taken.bytes, r->unused.bytes - taken.bytes};
    return taken;
}

#if IS_WEBGPU
// Addresses are JavaScript's names for the device's memory.
#define IMPORTED(name) __attribute__((import_module("device"), import_name(name)))
IMPORTED("copy") void move(char *to, const char *from, size_t bytes);
IMPORTED("launch")
void dispatch(int kernel, const span *buffers, int count, const long long *dims, int dim_count, int blocks,
    const char *const *checks);

OUTLINED void launch(state *r, int kernel, const span *buffers, int count, const long long *dims, int dim_count,
    int64_t blocks, const char *const *checks) {
    require_size(r, blocks);
    if (blocks > INT32_MAX) overflow(r);
    if (!r->status && blocks) dispatch(kernel, buffers, count, dims, dim_count, blocks, checks);
}
#else
static void move(char *to, const char *from, size_t bytes) { __builtin_memcpy(to, from, bytes); }
#endif

// Keeps the contents. Doubling keeps a loop that appends linear in time and in memory.
OUTLINED span grow(state *r, span *memory, int64_t bytes) {
    require_size(r, bytes);
    if (!r->status && bytes > memory->bytes) {
        span larger = take(r, greater(bytes, lesser(2 * memory->bytes, r->unused.bytes / 2)));
        if (!r->status && memory->bytes) move(larger.start, memory->start, memory->bytes);
        *memory = larger;
    }
    return (span){memory->start, bytes};
}

OUTLINED void copy(state *r, const span ends[2], int64_t bytes) {
    require_size(r, bytes);
    if (!r->status && bytes && ends[0].start != ends[1].start) move(ends[1].start, ends[0].start, bytes);
}

#if !IS_WEBGPU
OUTLINED int64_t read_back(state *r, const span *from, int bytes, int is_signed) {
    uint64_t bits = 0;
    for (int at = 0; at < bytes && !r->status; at++) bits |= (uint64_t)(unsigned char)from->start[at] << 8 * at;
    return is_signed ? (int64_t)(bits << (64 - 8 * bytes)) >> (64 - 8 * bytes) : (int64_t)bits;
}

OUTLINED void launch(state *r, kernel *function, const span *buffers, int count, const long long *dims,
    int64_t scratch_bytes, int64_t tasks, const char *const *checks) {
    void *pointers[MOST_ARGUMENTS];
    for (int at = 0; at < count; at++) pointers[at] = buffers[at].start;
    require_size(r, tasks);
    int64_t *scratch = (int64_t *)grow(r, &r->scratch, greater(scratch_bytes, SCRATCH_HEADER)).start;
    for (int word = 0; word < SCRATCH_HEADER / 8 && !r->status; word++) scratch[word] = 0;
    for (int64_t task = 0; task < tasks && !r->status; task++) {
        int failed = function(pointers, dims, task, (char *)scratch);
        if (failed) fail(r, OWN_CONSTANT(INVALID), checks[failed - 1], scratch);
    }
}
#endif

// Kernels flush denormal numbers to zero, as they do in an engine. WebAssembly has no such mode.
#if defined __x86_64__
#define FLUSH 0x9fc0
static uint64_t replace_mode(uint32_t mode) {
    uint32_t previous;
    __asm__ volatile("stmxcsr %0\n ldmxcsr %1" : "=m"(previous) : "m"(mode) : "memory");
    return previous;
}
#elif defined __aarch64__
#define FLUSH (1 << 24)
static uint64_t replace_mode(uint64_t mode) {
    uint64_t previous;
    __asm__ volatile("mrs %0, fpcr\n msr fpcr, %1" : "=&r"(previous) : "r"(mode) : "memory");
    return previous;
}
#else
#define FLUSH 0
static uint64_t replace_mode(uint64_t mode) { return mode; }
#endif

static void begin(state *r) {
    require_plainly(r, (r->inputs || !OWN_CONSTANT(INPUTS)) && r->outputs, "the inputs or the outputs are null");
    if (!r->status) bind(r);
    require_size(r, r->arena_bytes);
}

EXPORTED("sizes") int OWN(sizes)(const tensor *inputs, tensor *outputs, size_t *workspace_bytes, OWN(error) *error) {
    state run = {inputs, outputs, error, .scratch_bytes = SCRATCH_HEADER}, *r = &run;
    begin(r);
    if (!r->status) shape_outputs(r, 0);
    int64_t bytes = sum(r, ALIGNMENT, sum(r, aligned(r, r->arena_bytes), aligned(r, r->scratch_bytes)));
    require_size(r, bytes);
    if (!r->status && workspace_bytes) *workspace_bytes = bytes;
    return r->status;
}

EXPORTED("run")
int OWN(run)(const tensor *inputs, tensor *outputs, void *workspace, size_t workspace_bytes, OWN(error) *error) {
    state run = {inputs, outputs, error, .scratch_bytes = SCRATCH_HEADER}, *r = &run;
    begin(r);
    size_t skipped = -(uintptr_t)workspace % ALIGNMENT;
    if (workspace && workspace_bytes > skipped) r->unused = (span){(char *)workspace + skipped, workspace_bytes - skipped};
    r->arena = take(r, r->arena_bytes);
    r->scratch = take(r, r->scratch_bytes);
    if (r->status) return r->status;
    uint64_t mode = replace_mode(FLUSH);
    take_steps(r);
    replace_mode(mode);
    if (!r->status) shape_outputs(r, 1);
    return r->status;
}
