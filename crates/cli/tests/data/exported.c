// Calls two exported models, digits and lookup, with no heap.

#include "digits.h"
#include "lookup.h"
#include <assert.h>
#include <string.h>

static void classify(void) {
    static char workspace[1 + DIGITS_WORKSPACE_BYTES];
    const char *drawing = "..####.......#......##.....##.......##.......##...#..##...####..";
    float pixels[64], scores[10];
    for (int at = 0; at < 64; at++) pixels[at] = drawing[at] == '#';
    digits_tensor image = {pixels, sizeof pixels, {1, 1, 8, 8}}, digit = {scores, 0, {0}};
    digits_error error;
    size_t bytes;
    assert(digits_sizes(&image, &digit, &bytes, NULL) == DIGITS_OK && !DIGITS_SIZES_DEPEND_ON_DATA);
    assert(bytes == DIGITS_WORKSPACE_BYTES && digit.bytes == sizeof scores && digit.shape[1] == 10);
    assert(digits_run(&image, &digit, workspace + 1, bytes, NULL) == DIGITS_OK && scores[3] > 0.5f);
    volatile float least = 1e-38f;
    assert(least / 4 > 0);

    assert(digits_run(&image, &digit, workspace, bytes / 2, &error) == DIGITS_WORKSPACE_TOO_SMALL);
    assert(digits_run(&image, &digit, NULL, bytes, NULL) == DIGITS_WORKSPACE_TOO_SMALL);
    digit.bytes = 39;
    assert(digits_run(&image, &digit, workspace, bytes, &error) == DIGITS_OUTPUT_TOO_SMALL && digit.bytes == 40);
    image.bytes = 255;
    assert(digits_run(&image, &digit, workspace, bytes, &error) == DIGITS_INVALID && strstr(error.text, "256 bytes"));
    image.shape[3] = 9;
    assert(digits_run(&image, &digit, workspace, bytes, &error) == DIGITS_INVALID && strstr(error.text, "axis 3 is 9"));
    image.shape[0] = INT64_MIN;
    assert(digits_sizes(&image, &digit, &bytes, &error) == DIGITS_INVALID);
    assert(strstr(error.text, "is -9223372036854775808, and batch must be from 0"));
    assert(digits_run(NULL, &digit, workspace, bytes, &error) == DIGITS_INVALID && strstr(error.text, "null"));
}

static void look_up(void) {
    static char workspace[1 << 16];
    float x[8] = {0, 1, 0, 0, 0, 0, 2, 0}, picked[4];
    int64_t row = -1, found[4];
    lookup_tensor inputs[] = {{x, sizeof x, {2, 4}}, {&row, sizeof row, {1}}};
    lookup_tensor outputs[] = {{picked, 0, {0}}, {found, 0, {0}}};
    lookup_error error;
    assert(lookup_sizes(inputs, outputs, NULL, NULL) == LOOKUP_OK && LOOKUP_SIZES_DEPEND_ON_DATA);
    assert(outputs[1].shape[0] == 2 && outputs[1].shape[1] == -1 && outputs[1].bytes == 0);
    assert(lookup_run(inputs, outputs, workspace, sizeof workspace, NULL) == LOOKUP_OUTPUT_TOO_SMALL);
    assert(outputs[1].bytes == sizeof found);
    assert(lookup_run(inputs, outputs, workspace, sizeof workspace, NULL) == LOOKUP_OK && outputs[1].shape[1] == 2);
    assert(picked[2] == 2 && !memcmp(found, (int64_t[]){0, 1, 1, 2}, sizeof found));
    row = 7;
    assert(lookup_run(inputs, outputs, workspace, sizeof workspace, &error) == LOOKUP_INVALID);
    assert(strstr(error.text, "index 7 is out of range"));
}

int main(void) {
    classify();
    look_up();
    return 0;
}
