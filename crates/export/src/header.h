// A model that Tilewright exported for {arch}. It runs on the caller's thread, and allocates nothing.
//
// Inputs:
{inputs}// Outputs:
{outputs}{dims}#ifndef {NAME}_EXPORTED_H
#define {NAME}_EXPORTED_H

#include <stddef.h>
#include <stdint.h>

#define {NAME}_INPUTS {input_count}
#define {NAME}_OUTPUTS {output_count}
#define {NAME}_MOST_AXES {most_axes}
// What {name}_sizes gives at the usual sizes.
#define {NAME}_WORKSPACE_BYTES {workspace_bytes}
// If this is 1, the inputs' values decide some sizes, and a run may need more room than {name}_sizes says.
#define {NAME}_SIZES_DEPEND_ON_DATA {depends_on_data}

enum {{
    {NAME}_OK,
    // The inputs' shapes or values do not suit the model.
    {NAME}_INVALID,
    // An output is too small. Its `bytes` now says how many it needs at least.
    {NAME}_OUTPUT_TOO_SMALL,
    {NAME}_WORKSPACE_TOO_SMALL
}};

// Dense, row-major, and aligned to its elements. Sizes past its own axes are ignored.
typedef struct {{
    void *data;
    size_t bytes;
    int64_t shape[{NAME}_MOST_AXES];
}} {name}_tensor;

typedef struct {{
    char text[256];
}} {name}_error;

#ifdef __cplusplus
extern "C" {{
#endif

// From the inputs' shapes alone, sets each output's shape and bytes, and the workspace's bytes. A size that depends on
// data is -1, and its output's bytes are 0. `error` may be null.
int {name}_sizes(const {name}_tensor *inputs, {name}_tensor *outputs, size_t *workspace_bytes, {name}_error *error);

// Fills the outputs' data, and sets their shapes. No output or workspace may overlap anything else. The workspace needs
// no alignment and keeps nothing, and threads may run at once if each has its own. `error` may be null.
int {name}_run(const {name}_tensor *inputs, {name}_tensor *outputs, void *workspace, size_t workspace_bytes,
    {name}_error *error);

#ifdef __cplusplus
}}
#endif
#endif
