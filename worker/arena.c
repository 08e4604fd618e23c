#include "worker/arena.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/memfd.h"
#include "worker/descriptors.h"

static bool holds(const struct arena *arena, struct arena_ref place)
{
    return arena->data && place.offset <= arena->size && place.size <= arena->size - place.offset;
}

/* The seal shows that the descriptor is still the arena, and not a file that the env has opened. */
static void map_again(struct arena *arena)
{
    struct stat file;

    struct arena old = *arena;
    *arena = (struct arena){0}; /* First, since another thread may fork at any time. */
    if (old.data)
        munmap(old.data, old.size);
    if (!memfd_is_shareable(ARENA_FD) || fstat(ARENA_FD, &file) != 0)
        return;
    void *data = mmap(NULL, (size_t)file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, ARENA_FD, 0);
    if (data != MAP_FAILED)
        *arena = (struct arena){.data = data, .size = (size_t)file.st_size};
}

struct buffer arena_buffer(struct arena *arena, struct arena_ref place)
{
    if (!holds(arena, place) && !arena->is_detached)
        map_again(arena);
    if (!holds(arena, place))
        return (struct buffer){0};
    return (struct buffer){
        .data = arena->data + place.offset, .capacity = place.size, .lent = true};
}
