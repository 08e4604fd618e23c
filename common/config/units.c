#include "common/config/units.h"

#include <inttypes.h>

#include "common/base/ascii.h"
#include "common/base/quote.h"

#define MAX_DIGITS 40
#define MAX_EXPONENT_DIGITS 3
#define TWO_TO_THE_64 18446744073709551616.0L

/* `digits` times ten to the `exponent`. Kept apart so that 1.1 s is exactly 1100 ms. */
struct quantity {
    long double digits;
    int exponent;
    int decimals;
    struct span unit;
};

struct unit {
    const char *spellings; /* In lower case, each followed by a space. */
    uint64_t factor;
};

static const struct unit time_units[] = {
    {"ms msec millisecond milliseconds ", 1},
    {" s sec secs second seconds ", 1000},
    {"m min mins minute minutes ", 60000},
    {"h hr hour hours ", 3600000},
    {"d day days ", 86400000},
    {NULL, 0},
};

static const struct unit size_units[] = {
    {" b byte bytes ", 1},        {"k kb ki kib ", 1ULL << 10}, {"m mb mi mib ", 1ULL << 20},
    {"g gb gi gib ", 1ULL << 30}, {"t tb ti tib ", 1ULL << 40}, {NULL, 0},
};

static bool is_one_of(struct span word, const char *spellings)
{
    for (const char *at = spellings; *at; at += strcspn(at, " ") + 1) {
        size_t same = 0;
        while (same < word.size && at[same] != ' ' && ascii_lower(word.data[same]) == at[same])
            same++;
        if (same == word.size && at[same] == ' ')
            return true;
    }
    return false;
}

/* Adds the digits at `*at` to the end of `*number`, and says how many there were. */
static int read_digits(const char **at, int most, long double *number)
{
    int count = 0;

    for (; count < most && ascii_is_digit(**at); ++*at, count++)
        *number = *number * 10 + (**at - '0');
    return count;
}

static int read_exponent(const char **at)
{
    const char *next = *at;
    long double size = 0;

    if (ascii_lower(*next++) != 'e')
        return 0;
    bool negative = *next == '-';
    next += negative || *next == '+';
    if (!read_digits(&next, MAX_EXPONENT_DIGITS, &size))
        return 0;
    *at = next;
    return negative ? -(int)size : (int)size;
}

/* Not strtod(), which follows the locale and takes hexadecimal and "nan". */
static bool quantity_read(const char *text, struct quantity *out)
{
    *out = (struct quantity){0};
    while (ascii_is_space(*text))
        text++;
    text += *text == '+';
    int whole = read_digits(&text, MAX_DIGITS, &out->digits);
    if (*text == '.') {
        text++;
        out->decimals = read_digits(&text, MAX_DIGITS, &out->digits);
    }
    out->exponent = read_exponent(&text) - out->decimals;
    out->unit = ascii_trim(span_of_text(text));
    return whole + out->decimals > 0;
}

static long double quantity_times(const struct quantity *quantity, uint64_t factor)
{
    long double product = quantity->digits * factor;
    long double scale = 1;

    for (int i = abs(quantity->exponent); i > 0; i--)
        scale *= 10;
    return quantity->exponent < 0 ? product / scale : product * scale;
}

static bool read_with_unit(const char *text, const struct unit *units, long double *out)
{
    struct quantity quantity;

    if (!quantity_read(text, &quantity))
        return false;
    for (; units->spellings; units++) {
        if (is_one_of(quantity.unit, units->spellings)) {
            *out = quantity_times(&quantity, units->factor);
            return true;
        }
    }
    return false;
}

static uint64_t round_up(long double number)
{
    uint64_t whole = (uint64_t)number;
    return whole + ((long double)whole < number);
}

enum farm_status units_parse_duration(const char *text, mono_ms *out, struct farm_error *err)
{
    long double length = NEVER;

    if (!is_one_of(ascii_trim(span_of_text(text)), "never inf infinity ") &&
        !read_with_unit(text, time_units, &length))
        return farm_fail(err, FARM_EINVAL,
                         "%s is not a length of time, such as 250ms, 30s, 5m, 1.5h or never",
                         quote(text).text);
    *out = length >= NEVER ? NEVER : (mono_ms)round_up(length);
    return FARM_OK;
}

enum farm_status units_parse_size(const char *text, uint64_t *out, struct farm_error *err)
{
    long double bytes;

    if (!read_with_unit(text, size_units, &bytes))
        return farm_fail(err, FARM_EINVAL, "%s is not a size, such as 64K, 512M or 1.5G",
                         quote(text).text);
    if (bytes >= TWO_TO_THE_64)
        return farm_fail(err, FARM_EINVAL, "%s is too large: a size must fit in 64 bits",
                         quote(text).text);
    *out = round_up(bytes);
    return FARM_OK;
}

enum farm_status units_parse_count(const char *text, uint64_t least, uint64_t most, uint64_t *out,
                                   struct farm_error *err)
{
    struct quantity quantity;

    /* 4.0 and 1e6 are whole, but 20.000 is twenty thousand in half the world. */
    if (quantity_read(text, &quantity) && quantity.unit.size == 0 && quantity.decimals != 3) {
        long double number = quantity_times(&quantity, 1);
        if (number < least || number > most || number >= TWO_TO_THE_64)
            return farm_fail(err, FARM_EINVAL, "%s is outside %" PRIu64 "..%" PRIu64, text, least,
                             most);
        if ((long double)(uint64_t)number == number) {
            *out = (uint64_t)number;
            return FARM_OK;
        }
    }
    return farm_fail(err, FARM_EINVAL, "%s is not a whole number in %" PRIu64 "..%" PRIu64,
                     quote(text).text, least, most);
}

enum farm_status units_parse_bool(const char *text, bool *out, struct farm_error *err)
{
    struct span word = ascii_trim(span_of_text(text));
    bool truth = is_one_of(word, "true yes on 1 ");

    if (!truth && !is_one_of(word, "false no off 0 "))
        return farm_fail(err, FARM_EINVAL, "%s is neither true nor false", quote(text).text);
    *out = truth;
    return FARM_OK;
}
