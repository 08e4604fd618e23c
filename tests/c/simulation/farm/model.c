#include "common/base/random.h"
#include "tests/c/simulation/farm/world.h"

struct world world;
uint64_t event_counts[SIGHT_COUNT];

size_t roll(size_t count)
{
    return count ? random_next(&world.random) % count : 0;
}

/* The deadlines differ by operation and by spec, so that one taken from the wrong place shows. */
mono_ms limit_of(unsigned kind, enum op op)
{
    mono_ms limit = 3000;
    if (op == OP_STEP)
        limit = 700;
    else if (op == OP_MAKE)
        limit = 5000;
    else if (op == OP_CLOSE)
        limit = 1500;
    return limit * (1 + kind);
}

struct tenant *tenant_of(const struct holder *holder)
{
    EACH (tenant, tenant, world.tenants) {
        if (holder && tenant->holder == holder)
            return tenant;
    }
    promise_broken("the core acts only for holders that exist", __FILE__, __LINE__);
}

size_t tenant_count(const struct tenant *tenant, bool failed)
{
    size_t count = 0;
    EACH (tenure, tenure, world.tenures)
        count += tenure->tenant == tenant && (tenure->failure != FARM_OK) == failed;
    return count;
}

void tenant_end(struct tenant *tenant)
{
    tenant->ending = true;
    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant == tenant)
            tenure_end(tenure);
    }
}

void tenant_note_start_failure(struct tenant *tenant, const struct process *process)
{
    if (tenant->start_failures && process->started_at <= tenant->start_failed_at)
        return;
    tenant->start_failures++;
    tenant->start_failed_at = world.now;
}

struct tenure *tenure_by_serial(unsigned serial)
{
    EACH (tenure, tenure, world.tenures) {
        if (tenure->tenant && tenure->serial == serial)
            return tenure;
    }
    return NULL;
}

struct lease *lease_of(const struct tenure *tenure)
{
    return lease_find(world.pool, tenure->tenant->holder, span_of_text(tenure->id.text));
}

void tenure_complete(struct tenure *tenure, enum farm_status status)
{
    if (!tenure->running)
        return;
    tenure->running = false;
    tenure->status = status;
    EACH (caller, caller, world.callers) {
        if (caller->waiting && !caller->due && caller->tenure == tenure) {
            caller->due = true;
            caller->status = status;
            caller->begun = tenure->begun;
        }
    }
}

void tenure_fail(struct tenure *tenure, enum farm_status status)
{
    tenure_complete(tenure, status);
    tenure->failure = status;
    tenure->home = NULL;
    if (status == FARM_EFAULT) {
        tenure->tenant->kept++;
        tenure->tenant->kept_until = world.now + KEPT_SLOT_TTL;
    }
}

void tenure_end(struct tenure *tenure)
{
    tenure_complete(tenure, FARM_ESTALE);
    *tenure = (struct tenure){0};
}
