/* Assertions on what a call gave. */
#ifndef TESTS_EXPECT_H
#define TESTS_EXPECT_H

#include <string.h>

#include "common/base/error.h"
#include "tests/c/support/support.h"

/* The number of rows in a table, for a loop test. */
/* NOLINTNEXTLINE(bugprone-sizeof-expression): the rows may be pointers. */
#define ROWS(table) ((int)(sizeof(table) / sizeof *(table)))

#define EXPECT_OK(call, err) ck_assert_msg((call) == FARM_OK, "%s", (err).message)

/* The call fails with `expected`, and its message holds `fragment`. */
#define EXPECT_REFUSAL(call, err, expected, fragment)                                              \
    do {                                                                                           \
        ck_assert_int_eq((call), (expected));                                                      \
        ck_assert_int_eq((err).status, (expected));                                                \
        ck_assert_msg(strstr((err).message, (fragment)), "[%s] lacks [%s]", (err).message,         \
                      (fragment));                                                                 \
    } while (0)

#endif
