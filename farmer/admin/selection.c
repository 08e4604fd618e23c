#include "farmer/admin/selection.h"

#include "common/base/quote.h"
#include "common/config/suggest.h"
#include "farmer/discovery/farmlist.h"
#include "farmer/net/blocking.h"

static mono_ms search_pending_until(struct farmer *farmer)
{
    farmer_lock(farmer);
    mono_ms until = farmer->search.pending_until;
    farmer_unlock(farmer);
    return until;
}

static bool search_is_over(void *farmer)
{
    return clock_now() >= search_pending_until(farmer);
}

/* A search that takes too long is one of the query's findings, and no failure. */
static enum farm_status await_search(struct farmer *farmer, mono_ms deadline,
                                     struct farm_error *err)
{
    enum farm_status status =
        farmer_block_on(farmer, &farmer->list_changed, search_is_over, farmer,
                        clock_min(deadline, search_pending_until(farmer)), err);
    return status == FARM_ETIMEOUT ? FARM_OK : status;
}

static bool take_listed(struct selection *selection)
{
    struct farmer *farmer = selection->farmer;

    farmer_lock(farmer);
    selection->farms = (struct remote_farm **)calloc(farmer->farm_count + 1, sizeof(void *));
    selection->count = selection->farms ? farmer->farm_count : 0;
    for (size_t i = 0; i < selection->count; i++)
        selection->farms[i] = remote_farm_retain(farmer->farms[i]);
    selection->are_private = selection->count && !farmer->farms[0]->is_private &&
                             remote_farm_has_unix_socket(farmer->farms[0]);
    selection->more_may_come = farmer->search.goes_on;
    buffer_assign(&selection->gaps, buffer_span(&farmer->search.gaps));
    farmer_unlock(farmer);
    return selection->farms != NULL;
}

static void drop_farms(struct selection *selection)
{
    while (selection->count)
        remote_farm_drop(selection->farms[--selection->count]);
}

static enum farm_status refuse_name(const struct selection *selection, const char *name,
                                    struct farm_error *err)
{
    const char **names = (const char **)calloc(selection->count + 1, sizeof *names);

    if (!names)
        return farm_out_of_memory(err);
    for (size_t i = 0; i < selection->count; i++) {
        const struct remote_farm *farm = selection->farms[i];
        names[i] = address_names_port(name) ? farm->name : farm->address.host;
    }
    const char *nearest = suggest_nearest(name, names, selection->count);
    free((void *)names);
    if (nearest)
        return farm_fail(err, FARM_EINVAL, "the list has no farm %s; did you mean \"%s\"?",
                         quote(name).text, nearest);
    return farm_fail(err, FARM_EINVAL, "the list has no farm %s", quote(name).text);
}

/* A port of 0 is any. */
static bool is_at(const struct remote_farm *farm, struct span addresses)
{
    const struct address *wanted = (const struct address *)addresses.data;

    for (size_t i = 0; wanted && i < addresses.size / sizeof *wanted; i++) {
        if (strcmp(farm->address.host, wanted[i].host) == 0 &&
            (!wanted[i].port || farm->address.port == wanted[i].port))
            return true;
    }
    return false;
}

/* `*found` starts as NULL, and is for the caller to drop. */
static enum farm_status find_listed(const struct selection *selection, const char *name,
                                    struct span addresses, struct remote_farm **found,
                                    struct farm_error *err)
{
    for (size_t i = 0; i < selection->count; i++) {
        struct remote_farm *farm = selection->farms[i];
        if (!is_at(farm, addresses))
            continue;
        if (*found)
            return farm_fail(err, FARM_EINVAL, "%s could be %s or %s: give its port",
                             quote(name).text, (*found)->name, farm->name);
        *found = remote_farm_retain(farm);
    }
    return FARM_OK;
}

/* The last to leave the list, for the caller to drop. Or NULL. */
static struct remote_farm *find_former(struct farmer *farmer, struct span addresses)
{
    struct remote_farm *found = NULL;

    farmer_lock(farmer);
    list_each (node, &farmer->former_farms) {
        struct remote_farm *farm = list_item(node, struct remote_farm, former_link);
        found = is_at(farm, addresses) ? farm : found;
    }
    if (found)
        remote_farm_retain(found);
    farmer_unlock(farmer);
    return found;
}

struct name_lookup {
    struct job job;
    struct address name;
    struct buffer addresses;
};

static void look_up_name(struct job *job)
{
    struct name_lookup *lookup = (struct name_lookup *)job;
    (void)!resolver_every(&lookup->name, FARMLIST_MAX_FARMS, &lookup->addresses, NULL);
}

static void free_lookup(struct job *job)
{
    buffer_free(&((struct name_lookup *)job)->addresses);
    free(job);
}

static bool lookup_is_done(void *job)
{
    return job_is_done(job);
}

/* Appends none if the resolver fails, or has not answered by the deadline. */
static enum farm_status append_addresses(struct farmer *farmer, const struct address *name,
                                         mono_ms deadline, struct buffer *out,
                                         struct farm_error *err)
{
    static const struct job_type type = {"farmer-lookup", look_up_name, free_lookup};
    struct name_lookup *lookup = calloc(1, sizeof *lookup);

    if (!lookup)
        return farm_out_of_memory(err);
    lookup->name = *name;
    enum farm_status status = job_start(&lookup->job, &type, &farmer->job_done, err);
    if (status != FARM_OK)
        return status;
    status = farmer_block_on(farmer, &farmer->job_done, lookup_is_done, lookup, deadline, err);
    if (status == FARM_OK)
        buffer_append(out, lookup->addresses.data, lookup->addresses.size);
    job_drop(&lookup->job);
    return status == FARM_ETIMEOUT ? FARM_OK : status;
}

/* Farms that were found are known by number, while people know their hosts by name. And one that
 * has dropped out, as it does to restart, can still be asked after. */
static enum farm_status find_discovered(const struct selection *selection, const char *name,
                                        const struct address *wanted, mono_ms deadline,
                                        struct remote_farm **found, struct farm_error *err)
{
    struct buffer addresses = {0};
    enum farm_status status =
        append_addresses(selection->farmer, wanted, deadline, &addresses, err);

    buffer_append(&addresses, wanted, sizeof *wanted);
    if (status == FARM_OK)
        status = find_listed(selection, name, buffer_span(&addresses), found, err);
    if (status == FARM_OK && !*found)
        *found = find_former(selection->farmer, buffer_span(&addresses));
    buffer_free(&addresses);
    return status;
}

/* A name without a port will do where only one farm is on that host. */
static enum farm_status keep_only(struct selection *selection, const char *name, mono_ms patience,
                                  struct farm_error *err)
{
    struct address wanted;
    struct remote_farm *found = NULL;

    if (address_parse(name, false, &wanted, err) != FARM_OK)
        return refuse_name(selection, name, err);
    if (!address_names_port(name))
        wanted.port = 0;
    enum farm_status status = find_listed(
        selection, name, (struct span){(const uint8_t *)&wanted, sizeof wanted}, &found, err);
    if (!found && selection->more_may_come)
        status = find_discovered(selection, name, &wanted, clock_now() + patience, &found, err);
    if (!found)
        return status == FARM_OK ? refuse_name(selection, name, err) : status;
    drop_farms(selection);
    selection->farms[selection->count++] = found;
    selection->gaps.size = 0;
    return status;
}

enum farm_status selection_make(struct selection *selection, struct farmer *farmer,
                                const char *name, mono_ms patience, struct farm_error *err)
{
    enum farm_status status = await_search(farmer, clock_now() + patience, err);

    *selection = (struct selection){.farmer = farmer};
    if (status != FARM_OK)
        return status;
    if (!take_listed(selection))
        return farm_out_of_memory(err);
    if (!selection->count && !selection->more_may_come)
        return farm_fail(err, FARM_ECONFIG, "the farm list is empty");
    return name ? keep_only(selection, name, patience, err) : FARM_OK;
}

void selection_free(struct selection *selection)
{
    drop_farms(selection);
    free((void *)selection->farms);
    buffer_free(&selection->gaps);
}
