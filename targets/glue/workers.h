/* An instance's threads and their scratch memory. They stand in for Halide's runtime in CPU kernels.

   Each worker owns a contiguous range of a parallel loop, so it tends to meet the same rows in layer after layer.
   One that runs out steals from the far end of another's range, so a sleeping or descheduled worker delays nobody. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { NK_LINE = 128, NK_SPINS_BEFORE_SLEEP = 20000, NK_SPINS_BEFORE_YIELD = 2000 };

typedef int (*nk_task)(void *context, int index, uint8_t *closure);

/* Precedes each allocation. Halide frees in any order, so space returns once all above it is free. */
typedef struct nk_allocation {
    struct nk_allocation *below;
    char *end; /* null if it is on the heap */
    int is_free;
} nk_allocation;

typedef struct {
    _Alignas(NK_LINE) _Atomic uint64_t range; /* the next index, and the end in the high half */
    _Alignas(NK_LINE) struct nk_pool *pool;
    char *scratch, *scratch_end;
    nk_allocation *top;
    int in_loop;
    pthread_t thread;
} nk_worker;

typedef struct nk_pool {
    nk_worker *workers; /* the first is the caller's thread */
    int count, started;
    pid_t process;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_int sleepers, closing;
    char apart[NK_LINE];
    nk_task task;
    uint8_t *closure;
    int first_index;
    atomic_int unfinished;
} nk_pool;

static void nk_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
    __asm__ volatile("yield");
#endif
}

/* Runs tasks from `owner`'s range until it is empty, and returns how many. */
static int nk_drain(nk_worker *self, nk_worker *owner) {
    int done = 0;
    for (uint64_t range = atomic_load(&owner->range); (uint32_t)range < range >> 32;) {
        uint32_t next = (uint32_t)range, end = (uint32_t)(range >> 32), share = (end - next + 3) / 4;
        uint64_t rest = self == owner ? range + share : range - ((uint64_t)share << 32);
        if (!atomic_compare_exchange_weak(&owner->range, &range, rest)) continue;
        nk_pool *pool = self->pool; /* a claim keeps the loop open, so its fields are now safe to read */
        int first = pool->first_index + (int)(self == owner ? next : end - share);
        for (int index = first; index < first + (int)share; index++) pool->task(self, index, pool->closure);
        done += (int)share;
        range = atomic_load(&owner->range);
    }
    return done;
}

static void nk_work(nk_worker *self) {
    nk_pool *pool = self->pool;
    int done = 0, own = (int)(self - pool->workers);
    for (int i = 0; i < pool->count; i++) done += nk_drain(self, &pool->workers[(own + i) % pool->count]);
    if (done) atomic_fetch_sub(&pool->unfinished, done);
}

static int nk_is_wanted(nk_worker *self) {
    uint64_t range = atomic_load(&self->range);
    return (uint32_t)range < range >> 32 || atomic_load(&self->pool->closing);
}

static void *nk_worker_main(void *argument) {
    nk_worker *self = argument;
    nk_pool *pool = self->pool;
    self->in_loop = 1;
    while (!atomic_load(&pool->closing)) {
        int spins = 0;
        while (!nk_is_wanted(self) && ++spins < NK_SPINS_BEFORE_SLEEP) nk_pause();
        if (spins == NK_SPINS_BEFORE_SLEEP) {
            pthread_mutex_lock(&pool->lock);
            atomic_fetch_add(&pool->sleepers, 1);
            /* Once woken it spins again even if its range was stolen, or it would miss every short loop. */
            if (!nk_is_wanted(self)) pthread_cond_wait(&pool->wake, &pool->lock);
            pthread_mutex_unlock(&pool->lock);
        }
        nk_work(self);
    }
    return NULL;
}

static void nk_wake_all(nk_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    atomic_store(&pool->sleepers, 0);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

int HALIDE(do_par_for)(void *context, nk_task task, int min, int extent, uint8_t *closure) {
    nk_worker *self = context;
    nk_pool *pool = self->pool;
    if (pool->count == 1 || extent <= 1 || self->in_loop) {
        for (int index = min; index < min + extent; index++) task(self, index, closure);
        return 0;
    }
    pool->task = task;
    pool->closure = closure;
    pool->first_index = min;
    atomic_store(&pool->unfinished, extent);
    for (uint64_t i = 0, count = (uint64_t)pool->count; i < count; i++) {
        uint64_t start = (i * (uint64_t)extent + count - 1) / count;
        uint64_t end = ((i + 1) * (uint64_t)extent + count - 1) / count;
        atomic_store(&pool->workers[i].range, start | end << 32);
    }
    if (atomic_load(&pool->sleepers)) nk_wake_all(pool);
    self->in_loop = 1;
    nk_work(self);
    self->in_loop = 0;
    for (int spins = 0; atomic_load(&pool->unfinished); spins += spins < NK_SPINS_BEFORE_YIELD)
        spins < NK_SPINS_BEFORE_YIELD ? nk_pause() : (void)sched_yield();
    return 0;
}

/* Only a custom schedule whose sizes are unknown at compile time can outgrow the scratch and reach the heap. */
void *HALIDE(malloc)(void *context, size_t size) {
    nk_worker *self = context;
    char *start = self->top ? self->top->end : self->scratch;
    size = NK_LINE + (size + NK_LINE - 1) / NK_LINE * NK_LINE;
    if (size <= (size_t)(self->scratch_end - start)) {
        *(nk_allocation *)start = (nk_allocation){self->top, start + size, 0};
        self->top = (nk_allocation *)start;
    } else {
        if (posix_memalign((void **)&start, NK_LINE, size)) return NULL;
        *(nk_allocation *)start = (nk_allocation){0};
    }
    return start + NK_LINE;
}

void HALIDE(free)(void *context, void *memory) {
    nk_worker *self = context;
    nk_allocation *allocation = (nk_allocation *)((char *)memory - NK_LINE);
    allocation->is_free = 1;
    if (!allocation->end) free(allocation);
    while (self->top && self->top->is_free) self->top = self->top->below;
}

/* The CPUs that this process may use: its affinity, within its container's quota. */
static int nk_usable_cpus(void) {
    cpu_set_t allowed;
    long quota, period, cpus = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    FILE *limit = fopen("/sys/fs/cgroup/cpu.max", "r");
    if (limit && fscanf(limit, "%ld %ld", &quota, &period) == 2 && quota < cpus * period)
        cpus = (quota + period - 1) / period;
    if (limit) fclose(limit);
    return (int)cpus;
}

static int nk_start_workers(nk_pool *pool) {
    pool->process = getpid();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (pool->started = 1; pool->started < pool->count; pool->started++) {
        nk_worker *worker = &pool->workers[pool->started];
        if (pthread_create(&worker->thread, NULL, nk_worker_main, worker)) return NK_NO_THREAD;
    }
    return NK_OK;
}

/* A forked child inherits the pool but not its threads. */
static int nk_resume_workers(nk_pool *pool) {
    return pool->count > 1 && pool->process != getpid() ? nk_start_workers(pool) : NK_OK;
}

static void nk_stop_workers(nk_pool *pool) {
    if (pool->process != getpid()) return;
    atomic_store(&pool->closing, 1);
    nk_wake_all(pool);
    for (int i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
}
