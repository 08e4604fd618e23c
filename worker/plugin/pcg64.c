#include "worker/plugin/pcg64.h"

#include <errno.h>
#include <sys/random.h>

#define POOL_WORDS 4

__extension__ typedef unsigned __int128 wide;

static wide join(uint64_t high, uint64_t low)
{
    return (wide)high << 64 | low;
}

static void split(wide number, uint64_t halves[2])
{
    halves[0] = (uint64_t)(number >> 64);
    halves[1] = (uint64_t)number;
}

uint64_t pcg64_next(struct pcg64 *generator)
{
    wide multiplier = join(0x2360ed051fc65da4, 0x4385df649fccf645);
    wide increment = join(generator->stream[0], generator->stream[1]) | 1;
    split(join(generator->state[0], generator->state[1]) * multiplier + increment,
          generator->state);

    uint64_t folded = generator->state[0] ^ generator->state[1];
    unsigned turn = generator->state[0] >> 58;
    return folded >> turn | folded << ((64 - turn) % 64);
}

/* One round of SeedSequence's hash, whose key moves on each time. */
static uint32_t scramble(uint32_t word, uint32_t *key, uint32_t key_step)
{
    word ^= *key;
    *key *= key_step;
    word *= *key;
    return word ^ word >> 16;
}

/* numpy.random.SeedSequence(seed).generate_state(4, uint64) */
static void spread_seed(uint64_t seed, uint64_t words[4])
{
    uint32_t pool[POOL_WORDS] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    uint32_t key = 0x43b0d7e5;
    for (size_t i = 0; i < POOL_WORDS; i++)
        pool[i] = scramble(pool[i], &key, 0x931e8875);
    for (size_t from = 0; from < POOL_WORDS; from++) {
        for (size_t to = 0; to < POOL_WORDS; to++) {
            if (to == from)
                continue;
            uint32_t mixed =
                0xca01f9dd * pool[to] - 0x4973f715 * scramble(pool[from], &key, 0x931e8875);
            pool[to] = mixed ^ mixed >> 16;
        }
    }

    key = 0x8b51f9dd;
    for (size_t i = 0; i < 4; i++) {
        uint64_t low = scramble(pool[2 * i % POOL_WORDS], &key, 0x58f38ded);
        uint64_t high = scramble(pool[(2 * i + 1) % POOL_WORDS], &key, 0x58f38ded);
        words[i] = high << 32 | low;
    }
}

void pcg64_seed(struct pcg64 *generator, uint64_t seed)
{
    uint64_t words[4];
    spread_seed(seed, words);
    wide increment = join(words[2], words[3]) << 1 | 1;
    split(increment, generator->stream);
    split(increment + join(words[0], words[1]), generator->state);
    pcg64_next(generator);
}

enum farm_status pcg64_seed_from_system(struct pcg64 *generator, struct farm_error *err)
{
    if (getrandom(generator, sizeof *generator, 0) != (ssize_t)sizeof *generator)
        return farm_fail(err, FARM_ESYSTEM, "cannot get a random seed: %s", error_text(errno));
    return FARM_OK;
}

void pcg64_diverge(struct pcg64 *generator)
{
    pcg64_seed(generator, pcg64_next(generator));
}
