#include "python/ext/host/heap.h"

/* Python's allocator has a list of free blocks for each multiple of the step, up to the limit. */
#define SMALL_OBJECT_STEP 16
#define SMALL_OBJECT_LIMIT 512
/* This many bytes in a row show that an allocator has no scattered blocks left. */
#define UNBROKEN_BYTES 8192
#define MOST_OVERHEAD 32
/* An allocator that never hands out neighbours gets no more than this for each size. */
#define MOST_BYTES ((size_t)256 << 10)

/* Each block points to the one before it, so that leak checkers can reach them all. */
static void *fillers;

static void fill_holes(void *(*allocate)(size_t), size_t size)
{
    size_t unbroken = 0;

    for (size_t taken = 0; taken < MOST_BYTES && unbroken < UNBROKEN_BYTES; taken += size) {
        void **block = (void **)allocate(size);
        if (!block)
            return;
        bool follows = (uintptr_t)block - (uintptr_t)fillers <= size + MOST_OVERHEAD;
        unbroken = follows ? unbroken + size : 0;
        *block = fillers;
        fillers = (void *)block;
    }
}

/* Imports leave free blocks all over the heap, and a worker would copy a whole page for each one
 * that it used. With those taken, its new objects lie side by side. */
void heap_prepare_for_forks(bool collect)
{
    if (fillers)
        return;
    if (collect)
        PyGC_Collect();  /* It empties the free lists of tuples, dicts and the like. */
    PyType_ClearCache(); /* Evicting an entry would write to its name's reference count. */
    for (size_t size = SMALL_OBJECT_STEP; size <= SMALL_OBJECT_LIMIT; size += SMALL_OBJECT_STEP)
        fill_holes(PyObject_Malloc, size);
    for (size_t size = (size_t)2 * SMALL_OBJECT_LIMIT; size >= SMALL_OBJECT_STEP; size /= 2)
        fill_holes(malloc, size);
}
