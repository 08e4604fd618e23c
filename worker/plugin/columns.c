/* The infos of a shard's rows, as a column and a mask for each key. */
#include "common/msgpack/writer.h"
#include "worker/plugin/instance.h"

struct column {
    struct span key;
    struct span *values; /* Packed, one for each row, and empty where a row has none. */
    bool has_reals, has_text;
};

/* `columns` is an array of struct column. NULL if memory has run out. */
static struct column *column_for(struct buffer *columns, struct span key, size_t rows)
{
    struct column *known = (struct column *)columns->data;
    size_t count = columns->size / sizeof *known;

    for (size_t i = 0; i < count; i++) {
        if (span_equal(known[i].key, key))
            return &known[i];
    }
    if (!buffer_reserve(columns, sizeof *known))
        return NULL;
    struct column added = {.key = key, .values = must_allocate(rows, sizeof *added.values)};
    buffer_append(columns, &added, sizeof added);
    return (struct column *)columns->data + count;
}

static void gather(struct buffer *columns, const struct instance *instance, size_t row, size_t rows)
{
    struct reader pairs = reader_of(buffer_span(&instance->info));

    for (size_t left = instance->callback.info_count; left; left--) {
        struct column *column = column_for(columns, wire_text(read_value(&pairs)), rows);
        if (!column)
            return;
        column->values[row] = read_value(&pairs);
        column->has_reals |= wire_type_of(column->values[row]) == WIRE_FLOAT;
        column->has_text |= wire_type_of(column->values[row]) == WIRE_STR;
    }
}

/* `scratch` has room for 8 bytes a row. */
static void pack_values(const struct column *column, size_t rows, void *scratch, struct buffer *out)
{
    if (column->has_text) {
        pack_array(out, rows);
        for (size_t row = 0; row < rows; row++)
            pack_raw(out, column->values[row]);
        return;
    }
    for (size_t row = 0; row < rows; row++) {
        struct reader value = reader_of(column->values[row]);
        if (column->has_reals)
            ((double *)scratch)[row] = wire_real(column->values[row], 0);
        else
            ((int64_t *)scratch)[row] =
                column->values[row].size ? (int64_t)read_token(&value).natural : 0;
    }
    value_pack_array(out, column->has_reals ? FARMER_FLOAT64 : FARMER_INT64, 1, &rows, scratch);
}

static void pack_column(const struct column *column, size_t rows, struct buffer *out)
{
    void *scratch = must_allocate(rows, sizeof(double));

    pack_str(out, column->key);
    pack_values(column, rows, scratch, out);
    msgpack_pack_str(PACKER(out), 1 + column->key.size);
    buffer_append(out, "_", 1);
    buffer_append(out, column->key.data, column->key.size);
    for (size_t row = 0; row < rows; row++)
        ((bool *)scratch)[row] = column->values[row].size > 0;
    value_pack_array(out, FARMER_BOOL, 1, &rows, scratch);
    free(scratch);
}

void columns_pack_infos(struct farm_env *const *rows, size_t count, struct buffer *out)
{
    struct buffer gathered = {0};

    for (size_t row = 0; row < count; row++)
        gather(&gathered, instance_of(rows[row]), row, count);

    struct column *columns = (struct column *)gathered.data;
    size_t column_count = gathered.size / sizeof *columns;
    pack_map(out, 2 * column_count);
    for (size_t i = 0; i < column_count; i++) {
        pack_column(&columns[i], count, out);
        free(columns[i].values);
    }
    out->failed |= gathered.failed;
    buffer_free(&gathered);
}
