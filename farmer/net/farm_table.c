#include "farmer/net/farm_table.h"

#define MOST_FORMER_FARMS 256

static struct remote_farm *former_at(struct list *node)
{
    return list_item(node, struct remote_farm, former_link);
}

static struct remote_farm *take_former(struct farmer *farmer, const struct address *address)
{
    list_each (node, &farmer->former_farms) {
        if (address_equal(&former_at(node)->address, address)) {
            list_remove(node);
            farmer->former_count--;
            return former_at(node);
        }
    }
    return NULL;
}

struct remote_farm *farm_table_add(struct farmer *farmer, const struct address *address,
                                   size_t *hint)
{
    for (size_t tried = 0; tried < farmer->farm_count; tried++) {
        struct remote_farm *farm = farmer->farms[(*hint)++ % farmer->farm_count];
        if (address_equal(&farm->address, address))
            return farm;
    }
    struct remote_farm **farms = (struct remote_farm **)reallocarray(
        (void *)farmer->farms, farmer->farm_count + 1, sizeof(struct remote_farm *));
    if (!farms)
        return NULL;
    farmer->farms = farms;

    struct remote_farm *farm = take_former(farmer, address);
    if (!farm)
        farm = remote_farm_new(farmer, address);
    if (farm)
        farms[farmer->farm_count++] = farm;
    return farm;
}

static void free_oldest(struct farmer *farmer)
{
    list_each (node, &farmer->former_farms) {
        if (farmer->former_count <= MOST_FORMER_FARMS)
            break;
        if (former_at(node)->users)
            continue;
        list_remove(node);
        farmer->former_count--;
        remote_farm_free(former_at(node));
    }
}

void farm_table_prune(struct farmer *farmer)
{
    size_t kept = 0;

    for (size_t i = 0; i < farmer->farm_count; i++) {
        struct remote_farm *farm = farmer->farms[i];
        if (farm->listed) {
            farmer->farms[kept++] = farm;
        } else {
            list_append(&farmer->former_farms, &farm->former_link);
            farmer->former_count++;
        }
    }
    farmer->farm_count = kept;
    free_oldest(farmer);
}

void farm_table_free(struct farmer *farmer)
{
    char **names = (char **)farmer->lasting_names.data;

    for (size_t i = 0; i < farmer->farm_count; i++)
        remote_farm_free(farmer->farms[i]);
    for (struct list *node; (node = list_shift(&farmer->former_farms));)
        remote_farm_free(former_at(node));
    for (size_t i = 0; i < farmer->lasting_names.size / sizeof *names; i++)
        free(names[i]);
    buffer_free(&farmer->lasting_names);
    free((void *)farmer->farms);
}

const char *farm_table_lasting_name(struct remote_farm *farm)
{
    struct buffer *names = &farm->farmer->lasting_names;

    farmer_lock(farm->farmer);
    if (!farm->lasting_name && buffer_reserve(names, sizeof(char *))) {
        farm->lasting_name = strdup(farm->name);
        buffer_append(names, (const void *)&farm->lasting_name, sizeof(char *));
    }
    const char *name = farm->lasting_name ? farm->lasting_name : farm->name;
    farmer_unlock(farm->farmer);
    return name;
}
