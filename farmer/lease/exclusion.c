#include "farmer/lease/exclusion.h"

static struct exclusion *exclusion_at(struct list *node)
{
    return list_item(node, struct exclusion, link);
}

const struct exclusion *exclusions_find(const struct list *exclusions,
                                        const struct remote_farm *farm)
{
    list_each (node, exclusions) {
        if (exclusion_at(node)->farm == farm)
            return exclusion_at(node);
    }
    return NULL;
}

static void exclusion_free(struct exclusion *exclusion)
{
    list_remove(&exclusion->link);
    remote_farm_drop(exclusion->farm);
    free(exclusion);
}

bool exclusions_add(struct list *exclusions, struct remote_farm *farm, const struct farm_error *why,
                    mono_ms until)
{
    struct exclusion *exclusion = NULL;

    list_each (node, exclusions) {
        if (exclusion_at(node)->farm == farm)
            exclusion = exclusion_at(node);
        else if (!remote_farm_is_listed(exclusion_at(node)->farm))
            exclusion_free(exclusion_at(node));
    }
    bool is_new = !exclusion && (exclusion = calloc(1, sizeof *exclusion));

    if (is_new) {
        exclusion->farm = remote_farm_retain(farm);
        list_append(exclusions, &exclusion->link);
    }
    if (exclusion && exclusion->until < until) {
        exclusion->why = *why;
        exclusion->until = until;
    }
    return is_new;
}

void exclusions_shorten(struct list *exclusions, mono_ms until)
{
    list_each (node, exclusions)
        exclusion_at(node)->until = clock_min(exclusion_at(node)->until, until);
}

void exclusions_remove(struct list *exclusions, const struct remote_farm *farm)
{
    list_each (node, exclusions) {
        if (!farm || exclusion_at(node)->farm == farm)
            exclusion_free(exclusion_at(node));
    }
}
