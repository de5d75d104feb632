// The tests' assertions.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewright.h>

#define REQUIRE(condition) require(condition, #condition, __LINE__)
#define OK(call) REQUIRE((call) == TW_OK)
#define FAILS(call, status, words) REQUIRE((call) == (status) && strstr(tw_last_error(), words))
#define EQUAL(a, b) (strcmp(a, b) == 0)

static void require(int holds, const char *condition, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\nthe last error: %s\n", line, condition, tw_last_error());
        exit(1);
    }
}
