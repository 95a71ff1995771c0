/* Reads what a leak checker would, and sees that this allocates little. With an argument it does not finalize. */
#define _GNU_SOURCE
#include "../check.h"
#include <shmem.h>
#include <unistd.h>

enum { LARGE = 256 << 20 };
static char global[LARGE], *block, *allocated;

static long shared_mib(void) {
    char line[256];
    long kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "RssShmem: %ld", &kib);
    return fclose(status), kib >> 10;
}

/* The job's memory that is mapped for reading and writing. */
static long writable_mib(void) {
    char line[512], access[8];
    unsigned long start, end, sum = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%lx-%lx %7s", &start, &end, access) == 3 && !strcmp(access, "rw-s")) sum += end - start;
    return fclose(maps), sum >> 20;
}

static long sum(const volatile char *bytes) {
    long total = 0;
    for (long at = 0; bytes && at < LARGE; at += 4096) total += bytes[at];
    return total;
}

/* Streams are flushed after all exit handlers and destructors. */
static ssize_t at_the_very_end(void *cookie, const char *text, size_t len) {
    long total = sum(global) + sum(block) + sum(allocated), mib = shared_mib();
    (void)cookie, (void)text;
    dprintf(1, "sum %ld in %s memory\n", total, mib >= 0 && mib < 64 ? "little" : "much");
    return len;
}

int main(int argc, char **argv) {
    (void)argv;
    shmem_init();
    long globals = (shmem_n_pes() + 1) * (LARGE >> 20);
    CHECK(shmem_malloc(8) && writable_mib() < globals + 64);
    MPI_Init(NULL, NULL), MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &allocated), MPI_Finalize();
    block = shmem_malloc(LARGE), block[LARGE / 2] = 1, global[LARGE / 2] = 2, allocated[LARGE / 2] = 4;
    if (argc == 1) shmem_finalize(), block = NULL, CHECK(writable_mib() < 2 * (LARGE >> 20) + 64);
    fputc('.', fopencookie(NULL, "w", (cookie_io_functions_t){.write = at_the_very_end}));
    return 0;
}
