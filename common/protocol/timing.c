#include "common/protocol/timing.h"

#include <math.h>

#include "common/msgpack/writer.h"

#define TIMING_FIELDS 5
#define LARGEST_NUMBER 1e15

void timing_add(struct timing *sum, const struct timing *more)
{
    sum->steps += more->steps;
    sum->own += more->own;
    sum->squares += more->squares;
    sum->cpu += more->cpu;
    sum->longest = fmax(sum->longest, more->longest);
}

void timing_pack(struct buffer *out, const struct timing *timing)
{
    pack_array(out, TIMING_FIELDS);
    pack_uint(out, (uint64_t)timing->steps);
    pack_real(out, timing->own);
    pack_real(out, timing->squares);
    pack_real(out, timing->cpu);
    pack_real(out, timing->longest);
}

bool timing_read(struct span packed, struct timing *timing)
{
    double numbers[TIMING_FIELDS];

    for (size_t i = 0; i < TIMING_FIELDS; i++) {
        numbers[i] = wire_real(wire_at(packed, i), -1);
        if (!(numbers[i] >= 0 && numbers[i] <= LARGEST_NUMBER))
            return false;
    }
    *timing = (struct timing){numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]};
    return timing->steps >= 1;
}
