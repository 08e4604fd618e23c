/* How many rounds of acquiring a farm sits out. One that sits out is still tried, but last. */
#ifndef FARMER_BASE_BACKOFF_H
#define FARMER_BASE_BACKOFF_H

#include <stdbool.h>
#include <stdint.h>

#define BACKOFF_FIRST_ROUNDS 4
#define BACKOFF_MOST_ROUNDS 64

/* All zeroes is a farm in good standing. */
struct backoff {
    unsigned failures; /* In a row. */
    unsigned rounds;
};

/* Begins a round. True if the farm is passed over, which counts its rounds down. */
bool backoff_begin_round(struct backoff *backoff);
void backoff_note_failure(struct backoff *backoff, uint64_t *random_state);
/* A full farm is healthy, so this never doubles. */
void backoff_note_full(struct backoff *backoff);
void backoff_note_success(struct backoff *backoff);

#endif
