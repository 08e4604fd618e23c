#include "common/config/flags.h"

#include "common/base/buffer.h"
#include "common/base/quote.h"
#include "common/config/suggest.h"

static bool is_long_flag(const char *word)
{
    return strncmp(word, "--", 2) == 0;
}

static bool spells(const char *word, const char *name)
{
    return is_long_flag(word) && suggest_same(word, name);
}

bool flags_ask_for_help(int argc, char *const *argv)
{
    for (int i = 0; i < argc; i++)
        if (spells(argv[i], "--help") || strcmp(argv[i], "-h") == 0)
            return true;
    return false;
}

static void refuse_flag(const struct flag_parser *parser, const char *typed, struct farm_error *err)
{
    const char *names[FLAGS_MAX + 1] = {"--help"};
    size_t count = 1;

    INVARIANT(parser->flag_count <= FLAGS_MAX);
    for (size_t i = 0; i < parser->flag_count; i++)
        if (parser->flags[i].help)
            names[count++] = parser->flags[i].name;
    suggest_unknown(typed, "flag", names, count, parser->hint, err);
}

static enum farm_status find_flag(const struct flag_parser *parser, const char *word, size_t *index,
                                  struct farm_error *err)
{
    char typed[2 * QUOTE_MAX_BYTES];

    span_copy_text((struct span){(const uint8_t *)word, strcspn(word, "=")}, typed, sizeof typed);
    *index = 0;
    if (parser->short_flag && strcmp(typed, parser->short_flag) == 0)
        return FARM_OK;
    for (; *index < parser->flag_count; ++*index)
        if (spells(typed, parser->flags[*index].name))
            return FARM_OK;
    if (spells(typed, "--help"))
        return farm_fail(err, FARM_EINVAL, "--help takes no value");
    refuse_flag(parser, typed, err);
    return FARM_EINVAL;
}

static const char *take_word(struct flag_parser *parser)
{
    parser->argc--;
    return *parser->argv++;
}

enum farm_status flags_next(struct flag_parser *parser, struct flag_argument *out,
                            struct farm_error *err)
{
    const char *word = take_word(parser);

    *out = (struct flag_argument){FLAG_OPERAND, word};
    if (word[0] != '-')
        return FARM_OK;
    if (find_flag(parser, word, &out->index, err) != FARM_OK)
        return FARM_EINVAL;

    const struct flag *flag = &parser->flags[out->index];
    const char *equals = strchr(word, '=');
    out->value = equals ? equals + 1 : NULL;
    if (equals || !flag->value)
        return FARM_OK;
    if (!parser->argc || is_long_flag(parser->argv[0]))
        return farm_fail(err, FARM_EINVAL, "%s needs a value: %s", flag->name, flag->value);
    out->value = take_word(parser);
    return FARM_OK;
}
