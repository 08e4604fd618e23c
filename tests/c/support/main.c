#include "tests/c/support/support.h"

#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    setenv("CK_DEFAULT_TIMEOUT", "30", 0);
    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int ran = srunner_ntests_run(runner);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);

    if (ran == 0)
        fputs("No test ran.\n", stderr);
    return ran > 0 && failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
