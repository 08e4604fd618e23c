#include <sys/mman.h>
#include <sys/stat.h>

#include "worker/descriptors.h"
#include "worker/worker.h"

bool worker_map_shared_data(void **data, size_t *size)
{
    struct stat file;

    *size = fstat(SHARED_DATA_FD, &file) == 0 ? (size_t)file.st_size : 0;
    *data = *size ? mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                         SHARED_DATA_FD, 0)
                  : NULL;
    return *data != MAP_FAILED;
}
