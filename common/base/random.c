#include "common/base/random.h"

#include <errno.h>
#include <sys/random.h>

#include "common/base/error.h"

void random_fill(void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((char *)data + done, size - done, 0);
        INVARIANT(got > 0 || errno == EINTR);
        done += got > 0 ? (size_t)got : 0;
    }
}

void random_id(struct id *id)
{
    static const char digits[] = "0123456789abcdef";
    uint8_t bits[ID_LENGTH / 2];

    random_fill(bits, sizeof bits);
    for (size_t i = 0; i < sizeof bits; i++) {
        id->text[2 * i] = digits[bits[i] >> 4];
        id->text[2 * i + 1] = digits[bits[i] & 0xf];
    }
    id->text[ID_LENGTH] = '\0';
}

uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

double random_unit(uint64_t *state)
{
    return (double)(random_next(state) >> 11) * 0x1p-53;
}
