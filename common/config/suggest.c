#include "common/config/suggest.h"

#include "common/base/ascii.h"
#include "common/base/quote.h"

#define LONGEST 128 /* Longer names are near to nothing. */
#define SHORTEST_PREFIX 3
#define FAR SIZE_MAX

struct folded {
    char text[LONGEST];
    size_t size;
};

/* Keeps what tells names apart. False if that is too long. */
static bool fold(const char *name, struct folded *out)
{
    out->size = 0;
    for (; *name; name++) {
        if (*name == '-' || *name == '_' || ascii_is_space(*name))
            continue;
        if (out->size == LONGEST)
            return false;
        out->text[out->size++] = (char)ascii_lower(*name);
    }
    return true;
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Insertions, deletions, replacements and swaps of neighbours that turn one into the other. */
static size_t edits_between(const struct folded *a, const struct folded *b)
{
    size_t rows[3][LONGEST + 1] = {{0}};

    for (size_t j = 0; j <= b->size; j++)
        rows[0][j] = j;
    for (size_t i = 1; i <= a->size; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3];
        const size_t *two_above = rows[(i + 1) % 3];

        row[0] = i;
        for (size_t j = 1; j <= b->size; j++) {
            size_t replaced = above[j - 1] + (a->text[i - 1] != b->text[j - 1]);
            row[j] = least(replaced, least(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a->text[i - 1] == b->text[j - 2] &&
                a->text[i - 2] == b->text[j - 1])
                row[j] = least(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a->size % 3][b->size];
}

/* A third of the letters may be wrong. A name that is cut short, or runs on, ranks after those. */
static size_t distance(const struct folded *typed, const struct folded *name)
{
    size_t edits = edits_between(typed, name);
    size_t shorter = least(typed->size, name->size);
    size_t longer = typed->size + name->size - shorter;

    if (edits <= longer / 3)
        return edits;
    if (shorter >= SHORTEST_PREFIX && memcmp(typed->text, name->text, shorter) == 0)
        return LONGEST + edits;
    return FAR;
}

const char *suggest_nearest(const char *typed, const char *const *names, size_t count)
{
    struct folded wanted;
    struct folded name;
    const char *nearest = NULL;
    size_t best = FAR;

    if (!fold(typed, &wanted))
        return NULL;
    for (size_t i = 0; i < count; i++) {
        size_t score = fold(names[i], &name) ? distance(&wanted, &name) : FAR;
        if (score < best) {
            best = score;
            nearest = names[i];
        }
    }
    return nearest;
}

bool suggest_same(const char *typed, const char *name)
{
    struct folded a;
    struct folded b;

    return fold(typed, &a) && fold(name, &b) && a.size == b.size &&
           memcmp(a.text, b.text, a.size) == 0;
}

static void print_alternatives(struct buffer *out, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%s\"%s\"", i == 0 ? "" : i + 1 < count ? ", " : " or ", names[i]);
}

enum farm_status suggest_unknown(const char *typed, const char *what, const char *const *names,
                                 size_t count, const char *hint, struct farm_error *err)
{
    const char *nearest = suggest_nearest(typed, names, count);
    struct buffer advice = {0};

    if (nearest) {
        buffer_printf(&advice, "did you mean \"%s\"?", nearest);
    } else if (hint) {
        buffer_printf(&advice, "%s", hint);
    } else {
        buffer_printf(&advice, "expected ");
        print_alternatives(&advice, names, count);
    }
    error_set(err, FARM_EINVAL, "unknown %s %s; %s", what, quote(typed).text, buffer_text(&advice));
    buffer_free(&advice);
    return FARM_EINVAL;
}

enum farm_status suggest_choose(const char *typed, const char *what, const char *const *names,
                                size_t count, size_t *index, struct farm_error *err)
{
    for (*index = 0; *index < count; ++*index)
        if (suggest_same(typed, names[*index]))
            return FARM_OK;
    return suggest_unknown(typed, what, names, count, NULL, err);
}
