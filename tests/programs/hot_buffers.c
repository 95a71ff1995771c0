/* What a program may do with memory that it has used in long transfers. It must not be able to tell that it was moved.
 *
 *   hot_buffers SCENARIO [unmoved]     on two ranks, with --hot-after 1. With "unmoved", nothing may move. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "check.h"

enum { MIB = 1 << 20, BYTES = 3 * MIB + 24, WORDS = BYTES / sizeof(long) };
#define WORLD MPI_COMM_WORLD

static int rank, moves;
static long page, serial, variable[WORDS];

/* Whether an address lies in a shared mapping. */
static int is_shared(const void *address) {
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned long start, end, at = (unsigned long)address;
    char line[4400], access[5];
    int found = 0;
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%lx-%lx %4s", &start, &end, access) == 3 && start <= at && at < end) found = access[3] == 's';
    fclose(maps);
    return found;
}

static int is_moved(const long *words) { return is_shared(words + WORDS / 2); }

/* The MiB that the job's memory holds. */
static long job_mib(void) {
    char path[32], file[32];
    struct stat facts = {0};
    MPI_Barrier(WORLD);
    for (int number = 0; number < 64; number++) {
        sprintf(path, "/proc/self/fd/%d", number);
        if (readlink(path, file, sizeof file) > 12 && !memcmp(file, "/memfd:rmpi ", 12)) fstat(number, &facts);
    }
    MPI_Barrier(WORLD);
    CHECK(facts.st_blocks > 0);
    return facts.st_blocks / 2048;
}

static void fill(volatile long *words, long count, long first, long slope) {
    for (long i = 0; i < count; i++) words[i] = first + slope * i;
}

static int holds(const volatile long *words, long count, long first, long slope) {
    for (long i = 0; i < count; i++)
        if (words[i] != first + slope * i) return 0;
    return 1;
}

/* Sends a buffer there and back, and sums it. It ends with 7 + i in word i. */
static long *use(long *words) {
    for (int from = 0; from < 2; from++) {
        fill(words, WORDS, ++serial * (rank == from), 3);
        if (rank == from) MPI_Send(words, WORDS, MPI_LONG, !rank, 0, WORLD);
        else MPI_Recv(words, WORDS, MPI_LONG, !rank, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(words, WORDS, serial, 3));
    }
    fill(words, WORDS, 3 + rank, rank);
    MPI_Allreduce(MPI_IN_PLACE, words, WORDS, MPI_LONG, MPI_SUM, WORLD);
    CHECK(holds(words, WORDS, 7, 1));
    return words;
}

static long *hot(long *words) {
    CHECK_EQ(is_moved(use(words)), moves);
    return use(words);
}

static void stays(long *words) { CHECK(!is_moved(use(words))); }

static long *aligned(void) { return memalign(page, BYTES); }
static long whole_pages(void) { return BYTES / page * page; }

static void *allocate(void *unused) { return (void)unused, malloc(BYTES); }

static void *on_stack(void *unused) {
    long words[WORDS];
    stays(words);
    return unused;
}

static void *on_thread(void *(*work)(void *)) {
    pthread_t thread;
    pthread_attr_t attributes;
    void *result;
    CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 2 * BYTES));
    CHECK(!pthread_create(&thread, &attributes, work, NULL) && !pthread_join(thread, &result));
    return result;
}

static void kinds(void) {
    long *larger = malloc(10 * BYTES);
    hot(larger + 8 * WORDS + 5), hot(larger), free(larger);
    free(hot(malloc(BYTES))), free(hot(calloc(1, BYTES))), free(hot(aligned()));
    free(hot(on_thread(allocate)));
    hot(variable);
    on_stack(NULL), on_thread(on_stack);
    stays(mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    FILE *file = tmpfile();
    CHECK(!ftruncate(fileno(file), BYTES));
    stays(mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file), 0));
    use(mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0));
    long last;
    CHECK(pread(fileno(file), &last, sizeof last, BYTES / 2 / 8 * 8) > 0 && last == 7 + WORDS / 2);
}

static pid_t raw_fork(void) { return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); }

static pid_t raw_clone3(void) {
    long child = syscall(SYS_clone3, (long[8]){[4] = SIGCHLD}, 64);
    return child < 0 ? fork() : child;
}

/* Found late, as by a library that is loaded once pages have moved. */
static pid_t bare_fork(void) {
    pid_t (*found)(void) = (pid_t(*)(void))dlsym(RTLD_DEFAULT, "_Fork");
    return found ? found() : fork();
}

static int ending_of(pid_t child) {
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    return status;
}

/* Children see a buffer that has been used, and their stores are their own. */
static void forks_apart(long *words) {
    for (int round = 0; round < 10; round++) {
        pid_t child = fork();
        if (!child) {
            int is_kept = holds(words, WORDS, 7, 1);
            fill(words, WORDS, 0, 0);
            _exit(!is_kept);
        }
        CHECK(ending_of(child) == 0 && holds(words, WORDS, 7, 1));
    }
}

static void forks(void) {
    long *words = hot(malloc(BYTES));
    pid_t (*const ways[])(void) = {fork, raw_fork, raw_clone3, bare_fork};
    for (int way = 0; way < 4; way++) {
        int go[2];
        char word = 0;
        CHECK(!pipe(go));
        pid_t child = ways[way]();
        if (!child) {
            int is_kept = read(go[0], &word, 1) == 1 && holds(words, WORDS, 7, 1) && !is_moved(words);
            fill(words, WORDS, 1, 1);
            free(words);
            _exit(!is_kept);
        }
        fill(words, WORDS, 2, 2);
        CHECK(write(go[1], &word, 1) == 1 && ending_of(child) == 0 && holds(words, WORDS, 2, 2));
        hot(words);
    }
    free(words);
}

static void frees(void) {
    long *words = hot(malloc(BYTES)), before;
    words = realloc(words, 4 * BYTES);
    CHECK(holds(words, WORDS, 7, 1) && !is_moved(words));
    words = realloc(hot(words), BYTES / 2);
    CHECK(holds(words, WORDS / 2, 7, 1));
    free(hot(realloc(words, BYTES)));
    words = calloc(1, BYTES);
    CHECK(holds(words, WORDS, 0, 0));
    /* As a library does that is loaded later. */
    void (*late_free)(void *) = (void (*)(void *))dlsym(RTLD_DEFAULT, "free");
    before = job_mib();
    for (int round = 0; round < 12; round++) (round % 2 ? free : late_free)(hot(malloc(BYTES + round * MIB)));
    CHECK(job_mib() <= before + 8);
    free(words);
}

extern void __libc_free(void *), *__libc_realloc(void *, size_t);

/* These names lead past all watching. */
static void unseen_frees(void) {
    long before = job_mib();
    for (int round = 0; round < 4; round++) {
        long *words = __libc_realloc(hot(malloc(BYTES)), 2 * BYTES);
        CHECK(holds(words, WORDS, 7, 1));
        __libc_free(use(words));
        words = calloc(1, BYTES);
        pid_t child = fork();
        if (!child) _exit(!holds(words, WORDS, 0, 0));
        CHECK(ending_of(child) == 0 && holds(words, WORDS, 0, 0));
        free(use(words));
    }
    CHECK(job_mib() <= before + 24);
    /* The library's own tables may come to lie in such pages. */
    long *kept = malloc(BYTES), *gone = hot(malloc(BYTES)), *after = malloc(BYTES), *blocks[40];
    __libc_free(gone);
    for (int i = 0; i < 4000; i++) CHECK(malloc(200));
    for (int i = 0; i < 40; i++) MPI_Alloc_mem(MIB + i * page, MPI_INFO_NULL, &blocks[i]);
    forks_apart(use(kept));
    for (int i = 0; i < 40; i++) MPI_Free_mem(blocks[i]);
    free(after);
}

static void advice(void) {
    long len = whole_pages(), count = len / sizeof(long), *words = aligned(), part = page / sizeof(long);
    long *wiped[] = {words, aligned(), aligned()};
    CHECK(!madvise(wiped[2], BYTES, MADV_WIPEONFORK));
    CHECK(!madvise(hot(words), len, MADV_DONTNEED) && holds(words, count, 0, 0));
    CHECK(!syscall(SYS_madvise, hot(words), len, MADV_DONTNEED) && holds(words, count, 0, 0));
    CHECK(!madvise(hot(words) + part, 1, MADV_DONTNEED) && holds(words + part, part, 0, 0));
    CHECK(holds(words, part, 7, 1) && holds(words + 2 * part, WORDS - 2 * part, 7 + 2 * part, 1));
    CHECK(!madvise(hot(words), len, MADV_FREE));
    CHECK(madvise(hot(words), len, MADV_REMOVE) && holds(words, WORDS, 7, 1));
    CHECK(madvise(hot(words) + 1, len, MADV_DONTNEED) && holds(words, WORDS, 7, 1));
    for (int i = 0; i < 2; i++) CHECK(!madvise(wiped[i], len, MADV_WIPEONFORK));
    CHECK(holds(words, WORDS, 7, 1));
    for (int i = 0; i < 3; i++) stays(wiped[i]);
    pid_t child = fork();
    if (!child) _exit(!holds(wiped[0], count, 0, 0) || !holds(wiped[1], count, 0, 0) || !holds(wiped[2], count, 0, 0));
    CHECK_EQ(ending_of(child), 0);
}

static void protection(void) {
    long *words = hot(aligned()), *other = aligned();
    fill(other, WORDS, 0, 0);
    CHECK(!mprotect(words, whole_pages() / 2 / page * page, PROT_READ));
    MPI_Sendrecv(words, WORDS, MPI_LONG, !rank, 0, other, WORDS, MPI_LONG, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(other, WORDS, 7, 1));
    pid_t child = fork();
    if (!child) {
        signal(SIGSEGV, SIG_DFL);
        if (holds(words, WORDS, 7, 1)) fill(words, 1, 0, 0);
        _exit(0);
    }
    int status = ending_of(child);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    CHECK(!mprotect(words, whole_pages(), PROT_READ | PROT_WRITE));
    free(use(words));
    /* Read-only from the start. */
    fill(words = aligned(), WORDS, 5, 1);
    CHECK(!mprotect(words, whole_pages(), PROT_READ));
    MPI_Sendrecv(words, WORDS, MPI_LONG, !rank, 0, other, WORDS, MPI_LONG, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(other, WORDS, 5, 1) && !is_moved(words));
}

/* Each of these may be denied, and then leaves nothing to lose. */
static void placement(void) {
    long *words = aligned(), nodes = 1, parameters[15] = {0};
    int is_bound = !syscall(SYS_mbind, words, whole_pages(), 1 /* MPOL_PREFERRED */, &nodes, 64, 0);
    CHECK_EQ(is_moved(use(words)), moves && !is_bound);

    int is_locked = !mlock(words = aligned(), page);
    CHECK_EQ(is_moved(use(aligned())), moves && !is_locked);
    munlock(words, page);

    int ring = syscall(SYS_io_uring_setup, 1, parameters);
    CHECK_EQ(is_moved(use(aligned())), moves && ring < 0);
    close(ring);

    int device = open("/dev/kmsg", O_PATH);
    CHECK_EQ(is_moved(use(aligned())), moves && device < 0);
    close(device);
    hot(aligned());
}

static atomic_int is_over;

static void *count_up(void *block) {
    volatile long *words = block, count = 0;
    for (; !is_over; count++) words[0]++, words[WORDS + 1]++;
    CHECK(words[0] == count && words[WORDS + 1] == count);
    return NULL;
}

static volatile long cold;

static void *count_in_turns(void *word) {
    for (volatile long *warm = word; !is_over;) ++*warm, atomic_thread_fence(memory_order_release), cold++;
    return NULL;
}

/* A child sees one moment of what another thread stores, and a transfer that is under way goes on. */
static void threaded_forks(void) {
    long *block = calloc(2, BYTES), *pending = hot(block), *words = hot(block + WORDS), *warm = words + WORDS / 2;
    pthread_t thread;
    MPI_Request request;
    fill(pending, WORDS, 9 * rank, 2), *warm = 0;
    if (rank) MPI_Isend(pending, WORDS, MPI_LONG, 0, 0, WORLD, &request);
    CHECK(!pthread_create(&thread, NULL, count_in_turns, warm));
    for (int round = 0; round < 10; round++) {
        for (long seen = cold; cold == seen;) sched_yield();
        pid_t child = fork();
        if (!child) _exit((unsigned long)(*warm - cold) > 1 || !holds(words, WORDS / 2, 7, 1));
        CHECK_EQ(ending_of(child), 0);
    }
    is_over = 1;
    CHECK(!pthread_join(thread, NULL) && *warm == cold && holds(words, WORDS / 2, 7, 1));
    MPI_Barrier(WORLD);
    if (!rank) MPI_Irecv(pending, WORDS, MPI_LONG, 1, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(holds(pending, WORDS, 9, 2));
    stays(words), use(pending);
    long *first = (long *)((unsigned long)warm / page * page), *second = first + page / sizeof(long), value = *second;
    CHECK(madvise(first, page, MADV_REMOVE) && errno == EINVAL && !madvise(second, page, MADV_WIPEONFORK));
    CHECK(!madvise(first, page, MADV_FREE) && *second == value);
    CHECK(!madvise(first, page, MADV_DONTNEED) && holds(first, page / sizeof(long), 0, 0));
    free(block);
}

static int overwrite(void *buffers) {
    long **both = buffers;
    int is_kept = holds(both[0], WORDS, 7, 1) && holds(both[1], WORDS, 7, 1);
    fill(both[0], WORDS, 0, 0), fill(both[1], WORDS, 0, 0);
    return !is_kept;
}

/* The child of clone starts on a stack that was moved, and stores to a buffer and to a window. */
static void clones(void) {
    long *both[] = {hot(malloc(BYTES)), hot(malloc(BYTES))}, *stack = hot(malloc(BYTES));
    MPI_Win window;
    MPI_Win_create(both[1], BYTES, 1, MPI_INFO_NULL, WORLD, &window);
    CHECK_EQ(ending_of(clone(overwrite, stack + WORDS / 4 * 2, SIGCHLD, both)), 0);
    CHECK(holds(both[0], WORDS, 7, 1) && holds(both[1], WORDS, 7, 1) && holds(stack, WORDS / 4, 7, 1));
    MPI_Win_free(&window);
}

/* Another thread stores to the pages at a buffer's two ends, and to what becomes a window. */
static void neighbors(void) {
    for (int is_window = 0; is_window < 2; is_window++) {
        long *block = calloc(4, BYTES), *words = block + WORDS;
        pthread_t thread;
        MPI_Win window;
        is_over = 0;
        CHECK(!pthread_create(&thread, NULL, count_up, words));
        if (is_window) {
            MPI_Win_create(block, 4 * BYTES, 1, MPI_INFO_NULL, WORLD, &window);
            CHECK(!is_moved(words));
            MPI_Win_free(&window);
        } else {
            hot(words + 1);
        }
        is_over = 1;
        pthread_join(thread, NULL);
        free(block);
    }
}

static void windows(void) {
    long *block = malloc(BYTES + 64), *words = block + 3, *other = calloc(1, BYTES), half = WORDS / 2;
    MPI_Win window;
    MPI_Datatype alternate;
    MPI_Type_vector(half, 1, 2, MPI_LONG, &alternate);
    MPI_Type_commit(&alternate);
    fill(words, WORDS, rank, 2);
    MPI_Win_create(words, BYTES, sizeof(long), MPI_INFO_NULL, WORLD, &window);
    CHECK_EQ(is_moved(words), moves);
    MPI_Win_fence(0, window);
    MPI_Get(other, WORDS, MPI_LONG, !rank, 0, WORDS, MPI_LONG, window);
    MPI_Win_fence(0, window);
    CHECK(holds(other, WORDS, !rank, 2));
    MPI_Get(other, half, MPI_LONG, !rank, 1, 1, alternate, window);
    MPI_Win_fence(0, window);
    CHECK(holds(other, half, !rank + 2, 4));
    fill(other, WORDS, 10, 5);
    MPI_Put(other, WORDS, MPI_LONG, !rank, 0, WORDS, MPI_LONG, window);
    MPI_Win_fence(0, window);
    CHECK(holds(words, WORDS, 10, 5));
    MPI_Win_fence(0, window);
    /* Accumulates keep their order, though the first goes another way than the second. */
    long zero = 0, middle = 2 * page / sizeof(long);
    MPI_Accumulate(other, middle + 1, MPI_LONG, !rank, 0, middle + 1, MPI_LONG, MPI_SUM, window);
    MPI_Accumulate(&zero, 1, MPI_LONG, !rank, middle, 1, MPI_LONG, MPI_REPLACE, window);
    MPI_Win_fence(0, window);
    CHECK(holds(words, middle, 20, 10) && words[middle] == 0);
    long *first = (long *)(((long)words + page) / page * page);
    CHECK(!madvise(first, page, MADV_DONTNEED) && holds(first, page / sizeof(long), 0, 0));
    MPI_Win_fence(0, window);
    MPI_Put(other, WORDS, MPI_LONG, !rank, 0, WORDS, MPI_LONG, window);
    MPI_Win_fence(0, window);
    CHECK(holds(words, WORDS, 10, 5));
    MPI_Win_free(&window);
    MPI_Type_free(&alternate);
    free(other), free(block);

    /* Pages that nobody has touched stay so. */
    long before = job_mib();
    words = calloc(20, BYTES);
    words[WORDS] = 9;
    MPI_Win_create(words, 20 * BYTES, 1, MPI_INFO_NULL, WORLD, &window);
    CHECK(is_moved(words) == moves && words[WORDS] == 9 && job_mib() <= before + 1);
    MPI_Win_free(&window);
    free(words);
}

/* A datatype or a window may reach from one block to another, over what is not the program's. */
static void two_blocks(void) {
    long *first = malloc(BYTES), *between = malloc(100), *second = malloc(BYTES), *both = calloc(2, BYTES);
    MPI_Datatype pair;
    MPI_Win window;
    MPI_Type_create_hvector(2, WORDS, (char *)second - (char *)first, MPI_LONG, &pair);
    MPI_Type_commit(&pair);
    fill(both, WORDS, 7, 1);
    for (int round = 0; round < 8; round++)
        MPI_Sendrecv(both, 2 * WORDS, MPI_LONG, !rank, 0, first, 1, pair, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_create(first, second > first ? (char *)second - (char *)first + BYTES : 0, 1, MPI_INFO_NULL, WORLD, &window);
    CHECK(!is_moved(first) && !is_shared(between));
    forks_apart(first);
    MPI_Win_free(&window), MPI_Type_free(&pair);
}

static ucontext_t scheduler, coroutine;
static MPI_Request arrival;

static __attribute__((noinline)) void receive_on_stack(void) {
    long words[WORDS];
    MPI_Irecv(words, WORDS, MPI_LONG, !rank, 0, WORLD, &arrival);
    swapcontext(&coroutine, &scheduler);
    CHECK(holds(words, WORDS, 7, 1));
}

static __attribute__((noinline)) void fork_deep(void) {
    volatile long words[WORDS / 2];
    words[0] = 3;
    pid_t child = fork();
    if (!child) _exit(words[0] != 3);
    CHECK_EQ(ending_of(child), 0);
}

static void receive_and_fork(void) { receive_on_stack(), fork_deep(); }

/* A local array of a coroutine is moved by a call on another stack. Later the coroutine's frames lie there. */
static void coroutines(void) {
    long *words = hot(malloc(BYTES));
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = malloc(2 * BYTES), .ss_size = 2 * BYTES};
    coroutine.uc_link = &scheduler;
    makecontext(&coroutine, receive_and_fork, 0);
    swapcontext(&scheduler, &coroutine);
    MPI_Barrier(WORLD);
    MPI_Send(words, WORDS, MPI_LONG, !rank, 0, WORLD);
    MPI_Wait(&arrival, MPI_STATUS_IGNORE);
    swapcontext(&scheduler, &coroutine);
}

/* The search for a buffer's block touches nothing of the program's own mapping. */
static void sparse(void) {
    enum { LEN = 64 * MIB };
    static unsigned char resident[LEN / 4096];
    char *mapping = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    use((long *)(mapping + LEN - BYTES));
    CHECK(!mincore(mapping, LEN, resident) && !memchr(resident, 1, (LEN - 2 * BYTES) / page));
}

static void late_file_limit(void) {
    long *words = hot(malloc(BYTES)), *memory;
    MPI_Win window;
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){1L << 40, 1L << 40}));
    MPI_Win_allocate(64 * MIB, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    use(memory), stays(malloc(BYTES)), free(use(words));
    MPI_Win_free(&window);
}

/* With room for two buffers. */
static void limit(void) {
    long *first = hot(malloc(BYTES)), *second = hot(malloc(BYTES));
    stays(malloc(BYTES));
    free(first);
    free(hot(malloc(BYTES))), free(second);
}

/* With --hot-after 5, which for this size is the eighth use. */
static void waiting(void) {
    for (int round = 0; round < 30; round++) {
        long *fresh = malloc(BYTES);
        stays(fresh), free(fresh);
    }
    free(hot(use(use(malloc(BYTES)))));
    /* That one has not repaid its move, so the next waits longer. */
    long *words = use(use(malloc(BYTES)));
    stays(words);
    free(hot(use(use(words))));
}

static void persistent(void) {
    long *words = calloc(1, BYTES), *sums = calloc(1, BYTES);
    MPI_Request requests[2];
    if (rank) MPI_Recv_init(words, WORDS, MPI_LONG, 0, 0, WORLD, &requests[0]);
    else MPI_Send_init(words, WORDS, MPI_LONG, 1, 0, WORLD, &requests[0]);
    MPI_Allreduce_init(MPI_IN_PLACE, sums, WORDS, MPI_LONG, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[1]);
    fill(words, WORDS, !rank, 1), fill(sums, WORDS, 1, rank);
    /* The helper thread moves nothing, so the receive is matched in a call. */
    if (rank) MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Startall(2, requests), MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(is_moved(words) && is_moved(sums) && holds(words, WORDS, 1, 1) && holds(sums, WORDS, 2, 1));
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

/* OpenSHMEM moves the global variables itself. */
static void late_shmem(void) {
    hot(variable);
    ((void (*)(void))dlsym(RTLD_DEFAULT, "shmem_init"))();
    CHECK(holds(variable, WORDS, 7, 1));
    long (*get)(const long *, int) = (long (*)(const long *, int))dlsym(RTLD_DEFAULT, "shmem_long_g");
    CHECK_EQ(get(use(variable) + 9, !rank), 16);
    ((void (*)(void))dlsym(RTLD_DEFAULT, "shmem_finalize"))();
}

static long *outlasting;

static void closed(void) { outlasting = hot(malloc(BYTES)); }

/* The descriptors' numbers then belong to a file of the program's. */
static void free_after_closing(void) {
    for (int number = 3; number < 64; number++) close(number);
    FILE *file = tmpfile();
    for (int number = 4; number < 64; number++) dup2(fileno(file), number);
    outlasting = realloc(outlasting, 2 * BYTES);
    CHECK(holds(outlasting, WORDS, 7, 1) && !is_moved(outlasting));
    free(outlasting);
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } SCENARIOS[] = {
        {"kinds", kinds},         {"forks", forks},           {"frees", frees},         {"unseen_frees", unseen_frees},
        {"advice", advice},       {"protection", protection}, {"placement", placement}, {"neighbors", neighbors},
        {"windows", windows},     {"limit", limit},           {"waiting", waiting},     {"persistent", persistent},
        {"late_shmem", late_shmem}, {"closed", closed},       {"two_blocks", two_blocks}, {"coroutines", coroutines},
        {"sparse", sparse},       {"late_file_limit", late_file_limit}, {"threaded_forks", threaded_forks},
        {"clones", clones},
    };
    int provided, runs = 0;
    moves = argc < 3, page = sysconf(_SC_PAGESIZE);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(WORLD, &rank);
    for (size_t at = 0; at < sizeof SCENARIOS / sizeof *SCENARIOS; at++)
        if (!strcmp(argv[1], SCENARIOS[at].name)) SCENARIOS[at].run(), runs++;
    CHECK_EQ(runs, 1);
    MPI_Finalize();
    if (outlasting) free_after_closing();
    return 0;
}
