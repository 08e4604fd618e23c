#include "farmer/base/backoff.h"

#include "common/base/random.h"

bool backoff_begin_round(struct backoff *backoff)
{
    if (!backoff->rounds)
        return false;
    backoff->rounds--;
    return true;
}

void backoff_note_failure(struct backoff *backoff, uint64_t *random_state)
{
    unsigned rounds = BACKOFF_FIRST_ROUNDS;

    for (unsigned i = 0; i < backoff->failures && rounds < BACKOFF_MOST_ROUNDS; i++)
        rounds *= 2;
    /* Up to a quarter less, so that many farmers do not all come back together. */
    if (backoff->failures++)
        rounds -= (unsigned)(random_next(random_state) % (rounds / 4 + 1));
    backoff->rounds = rounds;
}

void backoff_note_full(struct backoff *backoff)
{
    *backoff = (struct backoff){.rounds = BACKOFF_FIRST_ROUNDS};
}

void backoff_note_success(struct backoff *backoff)
{
    *backoff = (struct backoff){0};
}
