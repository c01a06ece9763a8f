/* An instance's threads and their scratch memory. They stand in for Halide's runtime in CPU kernels.

   Each worker owns a contiguous range of a parallel loop, so it tends to meet the same rows in layer after layer.
   One that runs out steals from the far end of another's range, so a sleeping or descheduled worker delays nobody. */
#include <stdatomic.h>

#include "os.h"

enum { NK_LINE = 128, NK_SPINS_BEFORE_SLEEP = 20000, NK_SPINS_BEFORE_YIELD = 2000 };

typedef int (*nk_task)(void *context, int index, uint8_t *closure);

/* Precedes each allocation. Halide frees in any order, so space returns once all above it is free. */
typedef struct nk_allocation {
    struct nk_allocation *below;
    char *end;
    void *heap; /* what to free, if it is not in the scratch */
    int is_free;
} nk_allocation;

typedef struct {
    _Alignas(NK_LINE) _Atomic uint64_t range; /* the next index, and the end in the high half */
    _Alignas(NK_LINE) struct nk_pool *pool;
    char *scratch, *scratch_end;
    nk_allocation *top;
    int in_loop;
    nk_thread thread;
} nk_worker;

typedef struct nk_pool {
    nk_worker *workers; /* the first is the caller's thread */
    int count, started;
    int process;
    nk_monitor monitor;
    atomic_int sleepers, closing;
    char apart[NK_LINE];
    nk_task task;
    uint8_t *closure;
    int first_index;
    atomic_int unfinished;
} nk_pool;

static size_t nk_round_up(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

static void nk_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* `yield` takes no time at all */
#elif defined(__arm__)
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
            nk_lock(&pool->monitor);
            atomic_fetch_add(&pool->sleepers, 1);
            /* Once woken it spins again even if its range was stolen, or it would miss every short loop. */
            if (!nk_is_wanted(self)) nk_wait(&pool->monitor);
            nk_unlock(&pool->monitor);
        }
        nk_work(self);
    }
    return NULL;
}

static void nk_wake_all(nk_pool *pool) {
    nk_lock(&pool->monitor);
    atomic_store(&pool->sleepers, 0);
    nk_wake_waiters(&pool->monitor);
    nk_unlock(&pool->monitor);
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
        spins < NK_SPINS_BEFORE_YIELD ? nk_pause() : nk_yield();
    return 0;
}

/* Only a custom schedule whose sizes are unknown at compile time can outgrow the scratch and reach the heap. */
void *HALIDE(malloc)(void *context, size_t size) {
    nk_worker *self = context;
    char *start = self->top ? self->top->end : self->scratch;
    size = NK_LINE + nk_round_up(size, NK_LINE);
    if (size <= (size_t)(self->scratch_end - start)) {
        *(nk_allocation *)start = (nk_allocation){.below = self->top, .end = start + size};
        self->top = (nk_allocation *)start;
    } else {
        void *heap = malloc(size + NK_LINE);
        if (!heap) return NULL;
        start = (char *)nk_round_up((size_t)heap, NK_LINE);
        *(nk_allocation *)start = (nk_allocation){.heap = heap};
    }
    return start + NK_LINE;
}

void HALIDE(free)(void *context, void *memory) {
    nk_worker *self = context;
    nk_allocation *allocation = (nk_allocation *)((char *)memory - NK_LINE);
    allocation->is_free = 1;
    if (allocation->heap) free(allocation->heap);
    while (self->top && self->top->is_free) self->top = self->top->below;
}

static void nk_stop_workers(nk_pool *pool) {
    if (pool->process != nk_process()) return;
    atomic_store(&pool->closing, 1);
    nk_wake_all(pool);
    for (int i = 1; i < pool->started; i++) nk_join_thread(&pool->workers[i].thread);
    nk_close_monitor(&pool->monitor);
    pool->process = 0;
}

static int nk_start_workers(nk_pool *pool) {
    pool->process = nk_process();
    pool->closing = 0;
    nk_open_monitor(&pool->monitor);
    for (int i = 0; i < pool->count; i++) pool->workers[i].range = 0, pool->workers[i].top = NULL;
    for (pool->started = 1; pool->started < pool->count; pool->started++) {
        nk_worker *worker = &pool->workers[pool->started];
        if (nk_start_thread(&worker->thread, nk_worker_main, worker)) return nk_stop_workers(pool), NK_NO_THREAD;
    }
    return NK_OK;
}

/* A forked child inherits the pool but not its threads, and perhaps in the middle of another thread's run. */
static int nk_resume_workers(nk_pool *pool) {
    pool->workers->top = NULL;
    pool->workers->in_loop = 0;
    return pool->count > 1 && pool->process != nk_process() ? nk_start_workers(pool) : NK_OK;
}
