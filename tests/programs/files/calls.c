/* Pointers, representations, hints and names. */
#include "files.h"
#include <pthread.h>
#include <sys/stat.h>

static MPI_Offset shared_position(MPI_File file) {
    MPI_Offset position;
    MPI_File_get_position_shared(file, &position);
    return position;
}

static void shared(void) {
    enum { RECORDS = 200 };
    MPI_File file = open_file(WORLD, MPI_MODE_CREATE | MPI_MODE_RDWR);
    MPI_Request request;
    MPI_Offset position;
    int all[8 * RECORDS], next[8] = {0}, mine[8], base = size * RECORDS, ordered = size * (size - 1) / 2;
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    for (int record = 0; record < RECORDS; record++) {
        int value = record * size + rank;
        if (record % 2) MPI_File_write_shared(file, &value, 1, MPI_INT, IGNORE);
        else MPI_File_iwrite_shared(file, &value, 1, MPI_INT, &request), MPI_Wait(&request, IGNORE);
    }
    for (int at = 0; at < rank; at++) mine[at] = rank;
    MPI_File_write_ordered(file, mine, rank, MPI_INT, IGNORE);
    MPI_File_write_ordered_begin(file, &rank, 1, MPI_INT);
    MPI_File_write_ordered_end(file, &rank, IGNORE);
    CHECK_EQ(shared_position(file), base + ordered + size);
    CHECK_EQ(read_plainly(all, sizeof all), 4 * (base + ordered + size));
    for (int at = 0; at < base; at++) CHECK_EQ(all[at] / size, next[all[at] % size]++);
    for (int at = 0; at < rank; at++) CHECK_EQ(all[base + rank * (rank - 1) / 2 + at], rank);

    MPI_File_seek_shared(file, -size, MPI_SEEK_END);
    MPI_File_read_ordered_begin(file, mine, 1, MPI_INT);
    MPI_File_read_ordered_end(file, mine, IGNORE);
    CHECK_EQ(mine[0], rank);
    MPI_File_seek_shared(file, -size, MPI_SEEK_CUR);
    MPI_File_read_shared(file, mine, 1, MPI_INT, IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, mine, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQ(mine[0], ordered);
    MPI_File_close(&file);

    file = open_file(WORLD, MPI_MODE_WRONLY | MPI_MODE_APPEND);
    MPI_File_get_position(file, &position);
    CHECK(position == 4 * (base + ordered + size) && shared_position(file) == position);
    MPI_File_close(&file);

    file = open_file(WORLD, MPI_MODE_RDONLY | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE);
    if (rank == size - 1) MPI_File_read_shared(file, all, base + ordered, MPI_INT, IGNORE);
    MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_read_ordered(file, mine, 1, MPI_INT, IGNORE);
    CHECK_EQ(mine[0], rank);
    MPI_File_close(&file);
}

static void external32(void) {
    MPI_File file = open_file(WORLD, SCRATCH);
    MPI_Datatype pair, tile, three;
    MPI_Status status;
    MPI_Aint extent;
    long out[3] = {-2 - rank, 0x01020304, rank}, in[3] = {7, 7, 7};
    unsigned char bytes[256];
    int elements;
    /* A long has 4 bytes here, so the stride shrinks with it. */
    MPI_Type_vector(3, 1, size, MPI_LONG, &tile);
    MPI_Type_contiguous(3, MPI_LONG, &three);
    MPI_Type_commit(&tile), MPI_Type_commit(&three);
    MPI_File_set_view(file, 4 * rank, MPI_LONG, tile, "external32", MPI_INFO_NULL);
    MPI_File_get_type_extent(file, tile, &extent);
    CHECK_EQ(extent, 4 * (2 * size + 1));
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &pair);
    MPI_File_get_type_extent(file, pair, &extent);
    CHECK_EQ(extent, 9);

    MPI_File_write_all(file, out, 1, three, &status);
    CHECK_EQ(bytes_of(&status), sizeof out);
    CHECK_EQ(read_plainly(bytes, sizeof bytes), 12 * size);
    CHECK(memcmp(bytes, "\xff\xff\xff\xfe", 4) == 0 && memcmp(bytes + 4 * (size + rank), "\1\2\3\4", 4) == 0);

    /* The file now ends inside the item, and inside its last element. */
    MPI_File_set_size(file, 8 * size + 1);
    MPI_File_read_at_all(file, 0, in, 1, three, &status);
    MPI_Get_elements(&status, three, &elements);
    CHECK(elements == 2 && in[0] == out[0] && in[1] == out[1] && in[2] == 7);
    MPI_Type_free(&pair), MPI_Type_free(&tile), MPI_Type_free(&three);
    MPI_File_close(&file);
}

/* A representation in which an int is six decimal digits. */
static int digits_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
    *extent = *(int *)state;
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int *element(void *memory, MPI_Datatype type, MPI_Offset index) {
    MPI_Aint low, extent;
    MPI_Type_get_extent(type, &low, &extent);
    return (int *)((char *)memory + low + index * extent);
}

static int to_digits(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset position, void *state) {
    char digits[16];
    for (int at = 0; at < count; at++) {
        if (snprintf(digits, sizeof digits, "%06d", *element(memory, type, position + at)) != *(int *)state) return 1;
        memcpy((char *)file + 6 * at, digits, 6);
    }
    return MPI_SUCCESS;
}

static int from_digits(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset position, void *state) {
    char digits[7] = {0};
    for (int at = 0; at < count; at++)
        *element(memory, type, position + at) = atoi(memcpy(digits, (char *)file + 6 * at, *(int *)state));
    return MPI_SUCCESS;
}

static void representation(void) {
    static int width = 6;
    MPI_File file = open_file(WORLD, SCRATCH);
    MPI_Datatype tile, shifted, etype, filetype;
    MPI_Request request;
    MPI_Status status;
    MPI_Offset displacement;
    int out[2] = {rank, 100 + rank}, in[4] = {-1, -1, -1, -1}, wide = 1234567;
    char text[MPI_MAX_DATAREP_STRING];
    OK(MPI_Register_datarep("digits", from_digits, to_digits, digits_extent, &width));
    CHECK_FAILS(MPI_Register_datarep("digits", NULL, NULL, digits_extent, NULL), MPI_ERR_DUP_DATAREP);
    CHECK_FAILS(MPI_Register_datarep("native", NULL, NULL, digits_extent, NULL), MPI_ERR_DUP_DATAREP);
    MPI_Type_vector(2, 1, size, MPI_INT, &tile);
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){sizeof(int)}, MPI_INT, &shifted);
    MPI_Type_commit(&tile), MPI_Type_commit(&shifted);
    MPI_File_set_view(file, 6 * rank, MPI_INT, tile, "digits", MPI_INFO_NULL);
    MPI_File_write_all(file, out, 2, MPI_INT, IGNORE);
    CHECK_EQ(read_plainly(text, sizeof text), 12 * size);
    CHECK(memcmp(text, "000000000001", 12) == 0 && memcmp(text + 6 * size, "000100", 6) == 0);

    MPI_File_iread_at_all(file, 0, in, 2, shifted, &request);
    MPI_Type_free(&shifted), MPI_Type_free(&tile);
    MPI_Wait(&request, &status);
    CHECK(bytes_of(&status) == 8 && in[0] == -1 && in[1] == out[0] && in[2] == out[1] && in[3] == -1);
    MPI_File_get_view(file, &displacement, &etype, &filetype, text);
    CHECK(displacement == 6 * rank && etype == MPI_INT && strcmp(text, "digits") == 0);
    MPI_Type_free(&filetype);

    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    CHECK_FAILS(MPI_File_write(file, &wide, 1, MPI_INT, IGNORE), MPI_ERR_CONVERSION);
    CHECK_FAILS(MPI_File_set_view(file, 0, MPI_FLOAT, MPI_FLOAT, "digits", MPI_INFO_NULL), MPI_ERR_CONVERSION);
    MPI_File_close(&file);
}

static int hint_is(MPI_File file, const char *key, const char *expected) {
    MPI_Info info;
    char value[64];
    int found;
    MPI_File_get_info(file, &info);
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
    MPI_Info_free(&info);
    return expected ? found && strcmp(value, expected) == 0 : !found;
}

static void names_and_hints(void) {
    static const char *const names[][2] = {{"ufs:a", "a"}, {"LUSTRE:b:c", "b:c"}, {"12:30", "12:30"}, {"\xff", "\xff"}};
    MPI_File file;
    MPI_Info info;
    MPI_Offset length;
    struct stat facts;
    MPI_Info_create(&info);
    MPI_Info_set(info, "file_perm", "0600"), MPI_Info_set(info, "cb_nodes", "99"), MPI_Info_set(info, "colour", "red");
    for (int at = 0; at < LENGTH(names); at++) {
        OK(MPI_File_open(WORLD, names[at][0], MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_WRONLY, info, &file));
        CHECK(stat(names[at][1], &facts) == 0 && (facts.st_mode & 0777) == 0600);
        CHECK(hint_is(file, "cb_nodes", "2") && hint_is(file, "colour", NULL));
        OK(MPI_File_close(&file));
        if (rank == 0) OK(MPI_File_delete(names[at][0], MPI_INFO_NULL));
    }
    MPI_Info_free(&info);
    file = open_file(WORLD, SCRATCH);
    CHECK(MPI_File_f2c(MPI_File_c2f(file)) == file && hint_is(file, "filename", NAME));
    hint(file, "cb_buffer_size", "65536"), hint(file, "cb_buffer_size", "-1");
    hint(file, "collective_buffering", "false");
    CHECK(hint_is(file, "cb_buffer_size", "65536") && hint_is(file, "romio_cb_write", "disable"));
    MPI_File_preallocate(file, 9000), MPI_File_preallocate(file, 10), MPI_File_sync(file);
    MPI_File_get_size(file, &length);
    CHECK_EQ(length, 9000);
    /* It is still deleted. */
    CHECK(chdir("/") == 0);
    MPI_File_close(&file);
}

enum { THREADS = 3, EACH = 3000 };
static MPI_File common;
static MPI_Comm comms[THREADS];

static void *work(void *number) {
    int thread = (int)(intptr_t)number;
    char name[16];
    MPI_File file;
    MPI_Request requests[2];
    unsigned char *data = filled(2 * EACH, rank + thread);
    snprintf(name, sizeof name, "own%d", thread);
    OK(MPI_File_open(comms[thread], name, SCRATCH, MPI_INFO_NULL, &file));
    deal(file, 3, size);
    for (int half = 0; half < 2; half++) OK(MPI_File_iwrite_all(file, data + half * EACH, EACH, MPI_BYTE, &requests[half]));
    for (int at = 0; at < 100; at++) MPI_File_write(common, "x", 1, MPI_CHAR, IGNORE);
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    OK(MPI_File_read_at_all(file, 0, memset(data, 0, 2 * EACH), 2 * EACH, MPI_BYTE, IGNORE));
    CHECK(holds(data, 2 * EACH, rank + thread));
    OK(MPI_File_close(&file));
    free(data);
    return NULL;
}

static void threads(void) {
    pthread_t workers[THREADS];
    char all[1000];
    common = open_file(WORLD, SCRATCH);
    deal(common, 1, size);
    for (int at = 0; at < THREADS; at++) MPI_Comm_dup(WORLD, &comms[at]);
    for (intptr_t at = 0; at < THREADS; at++) pthread_create(&workers[at], NULL, work, (void *)at);
    for (int at = 0; at < THREADS; at++) pthread_join(workers[at], NULL), MPI_Comm_free(&comms[at]);
    CHECK(read_plainly(all, sizeof all) == 100 * THREADS * size && !memchr(all, 0, 100 * THREADS * size));
    MPI_File_close(&common);
}

/* Two jobs have a memory each, and the pointer is in that of the spawned one. */
static void two_jobs(void) {
    MPI_Comm other, both;
    char self[4096] = {0}, *arguments[] = {"two_jobs", NULL};
    unsigned char bytes[300];
    MPI_Comm_get_parent(&other);
    int is_parent = other == MPI_COMM_NULL;
    CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    if (is_parent) MPI_Comm_spawn(self, arguments, 2, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(other, is_parent, &both);
    MPI_Comm_rank(both, &rank), MPI_Comm_size(both, &size);
    MPI_File file = open_file(both, SCRATCH);
    for (int at = 0; at < 100; at++) MPI_File_write_shared(file, "x", 1, MPI_CHAR, IGNORE);
    MPI_File_sync(file);
    CHECK_EQ(shared_position(file), sizeof bytes);
    deal(file, 1, size);
    MPI_File_write_all(file, memset(bytes, rank, 100), 100, MPI_BYTE, IGNORE);
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_File_read(file, bytes, sizeof bytes, MPI_BYTE, IGNORE);
    for (int at = 0; at < LENGTH(bytes); at++) CHECK_EQ(bytes[at], at % size);
    MPI_File_close(&file);
    MPI_Comm_free(&both), MPI_Comm_disconnect(&other);
}

enum { LONG = 1 << 20 };

/* Whether the file comes to hold a rank's block at an offset, while this rank makes no MPI call. */
static int arrives(MPI_Offset at, int seed) {
    unsigned char *found = calloc(1, LONG);
    int file = open(NAME, O_RDONLY), tries = 20000;
    while ((pread(file, found, LONG, at) != LONG || !holds(found, LONG, seed)) && --tries) usleep(1000);
    close(file), free(found);
    return tries > 0;
}

static void background(void) {
    MPI_File file = open_file(WORLD, SCRATCH);
    MPI_Request requests[3];
    MPI_Offset own = (MPI_Offset)rank * 3 * LONG, length;
    unsigned char *data[] = {filled(LONG, 1), filled(LONG, 2), filled(LONG, 3)}, *found = calloc(1, LONG);
    for (int at = 0; at < 2; at++) MPI_File_iwrite_at(file, own + at * LONG, data[at], LONG, MPI_BYTE, &requests[at]);
    for (int at = 0; at < 2; at++) CHECK(arrives(own + at * LONG, at + 1));
    /* The next collective finds what another rank has written. */
    MPI_File_iwrite_at_all(file, own + 2 * LONG, data[2], LONG, MPI_BYTE, &requests[2]);
    MPI_File_read_at_all(file, (MPI_Offset)((rank + 1) % size * 3 + 2) * LONG, found, LONG, MPI_BYTE, IGNORE);
    CHECK(holds(found, LONG, 3));
    MPI_Status statuses[3];
    MPI_Waitall(3, requests, statuses);
    for (int at = 0, count; at < 3; at++) {
        MPI_Get_count(&statuses[at], MPI_BYTE, &count);
        CHECK_EQ(count, LONG);
    }

    /* Later calls come after those in the background, also if they are short or their requests have been freed. */
    for (int round = 0; round < 30; round++) {
        unsigned char first = 0;
        own += (MPI_Offset)size * 3 * LONG;
        MPI_File_iwrite_at(file, own, data[round % 3], LONG, MPI_BYTE, &requests[0]);
        MPI_Request_free(&requests[0]);
        if (round % 3 == 0) {
            MPI_File_get_size(file, &length);
            CHECK(length >= own + LONG);
        } else if (round % 3 == 1) {
            MPI_File_read_at(file, own, found, LONG, MPI_BYTE, IGNORE);
            CHECK(holds(found, LONG, 2));
        } else {
            MPI_File_iread_at(file, own + LONG - 1, &first, 1, MPI_BYTE, &requests[0]);
            MPI_Wait(&requests[0], IGNORE);
            CHECK_EQ(first, data[2][LONG - 1]);
        }
    }
    MPI_File_close(&file);
    free(found), free(data[0]), free(data[1]), free(data[2]);
}

MAIN(MPI_THREAD_MULTIPLE, SCENARIO(background), SCENARIO(shared), SCENARIO(external32), SCENARIO(representation),
     SCENARIO(names_and_hints), SCENARIO(threads), SCENARIO(two_jobs))
