/* Files on a network file system, which this program imitates by standing in for the C library's calls.
 * Each rank is a client that has read its pages long ago, as zeroes, and writes them back whole unless the
 * descriptor is direct. $MAGIC is the file system's number. With $NOLOCK, locks reach no other client. */
#define _GNU_SOURCE
#include "files.h"
#include <stdarg.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

enum { PAGE = 64 << 10, BYTES = 12 * 50000, DESCRIPTORS = 1024 };

static char is_imitated[DESCRIPTORS], is_direct[DESCRIPTORS];
static int cached_writes;

int fstatfs64(int file, struct statfs64 *found) {
    int failed = syscall(SYS_fstatfs, file, found);
    found->f_type = strtoul(getenv("MAGIC"), NULL, 16);
    is_imitated[file] = 1, is_direct[file] = 0;
    return failed;
}

int fstatfs(int file, struct statfs *found) { return fstatfs64(file, (struct statfs64 *)found); }

int fcntl(int file, int command, ...) {
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    if (command == F_SETFL && is_imitated[file]) is_direct[file] = !!(argument & O_DIRECT), argument &= ~O_DIRECT;
    if (command == F_OFD_SETLKW && getenv("NOLOCK")) return 0;
    return syscall(SYS_fcntl, file, command, argument);
}

ssize_t pwrite64(int file, const void *bytes, size_t len, off64_t offset) {
    if (!is_imitated[file] || is_direct[file]) return syscall(SYS_pwrite64, file, bytes, len, offset);
    size_t before = offset % PAGE;
    char *pages = calloc(1, before + len);
    memcpy(pages + before, bytes, len);
    CHECK_EQ(syscall(SYS_pwrite64, file, pages, before + len, offset - before), before + len);
    free(pages);
    cached_writes++;
    return len;
}

static void check_and_delete(void) {
    static unsigned char found[BYTES + 1];
    CHECK_EQ(read_plainly(found, sizeof found), BYTES);
    CHECK(holds(found, BYTES, 1));
    if (rank == 0) OK(MPI_File_delete(NAME, MPI_INFO_NULL));
    MPI_Barrier(WORLD);
}

static void write_pieces(MPI_Comm comm, int piece, int together) {
    unsigned char *all = filled(BYTES, 1), *mine = malloc(BYTES);
    for (int at = 0; at < BYTES / size; at += piece) memcpy(mine + at, all + at * size + rank * piece, piece);
    MPI_File file = open_file(comm, MPI_MODE_CREATE | MPI_MODE_WRONLY);
    deal(file, piece, size);
    (together ? MPI_File_write_all : MPI_File_write)(file, mine, BYTES / size, MPI_BYTE, IGNORE);
    MPI_File_close(&file);
    check_and_delete();
    free(all), free(mine);
}

static void disjoint(void) {
    for (int piece = 1000; piece <= 100000; piece *= 100) {
        write_pieces(WORLD, piece, 0);
        write_pieces(WORLD, piece, 1);
        write_pieces(MPI_COMM_SELF, piece, 0);
    }
    unsigned char *all = filled(BYTES, 1);
    MPI_File file = open_file(WORLD, MPI_MODE_CREATE | MPI_MODE_RDWR);
    MPI_File_preallocate(file, BYTES);
    for (int at = rank * 5000; at < BYTES; at += size * 5000) MPI_File_write_ordered(file, all + at, 5000, MPI_BYTE, IGNORE);
    MPI_File_close(&file);
    check_and_delete();
}

static void cached(void) {
    MPI_File file = open_file(WORLD, SCRATCH | (getenv("UNIQUE") ? MPI_MODE_UNIQUE_OPEN : 0));
    MPI_File_write_at(file, rank * PAGE, "x", 1, MPI_BYTE, IGNORE);
    MPI_File_close(&file);
    CHECK_EQ(cached_writes, 1);
}

static void atomic(void) {
    int flag = -1, has_locks = !getenv("NOLOCK");
    MPI_File file = open_file(WORLD, SCRATCH);
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    CHECK_FAILS(MPI_File_set_atomicity(file, 1), has_locks ? MPI_SUCCESS : MPI_ERR_UNSUPPORTED_OPERATION);
    MPI_File_get_atomicity(file, &flag);
    CHECK_EQ(flag, has_locks);
    MPI_File_close(&file);
}

MAIN(MPI_THREAD_SINGLE, SCENARIO(disjoint), SCENARIO(cached), SCENARIO(atomic))
