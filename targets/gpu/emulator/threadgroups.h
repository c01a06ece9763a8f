/* Runs a kernel's threads. Where it has barriers, each thread of a group is a coroutine that yields at every one. */
#include <ucontext.h>

enum { NK_FIBRE_STACK = 64 * 1024, NK_POISON = 0xFF, NK_FENCE_BYTES = 256 };

typedef struct {
    unsigned group[3], thread_in_group[3];
    void *const *buffers, *threadgroup_memory;
} nk_place;

typedef struct {
    const char *name;
    void (*run)(const nk_place *);
    int buffer_count, has_barrier;
} nk_emulated_kernel;

extern const nk_emulated_kernel HALIDE(emulated_kernels)[];

typedef struct {
    ucontext_t context, *scheduler;
    const nk_emulated_kernel *kernel;
    nk_place place;
    int is_finished;
    char stack[NK_FIBRE_STACK];
} nk_fibre;

static _Thread_local nk_fibre *nk_running_fibre;

void HALIDE(emulated_barrier)(void) { swapcontext(&nk_running_fibre->context, nk_running_fibre->scheduler); }

static void nk_fibre_main(void) {
    for (nk_fibre *fibre = nk_running_fibre;; HALIDE(emulated_barrier)()) {
        fibre->kernel->run(&fibre->place);
        fibre->is_finished = 1;
    }
}

static void nk_unravel(size_t number, const unsigned long extents[3], unsigned index[3]) {
    for (int axis = 0; axis < 3; number /= extents[axis++]) index[axis] = (unsigned)(number % extents[axis]);
}

/* Gives every thread a turn, up to its next barrier, until they have all finished. Returns a fault, or null. */
static const char *nk_run_group(nk_fibre *fibres, size_t count, int backwards) {
    for (;;) {
        size_t finished = 0;
        for (size_t turn = 0; turn < count; turn++) {
            nk_fibre *fibre = nk_running_fibre = &fibres[backwards ? count - 1 - turn : turn];
            fibre->is_finished = !fibre->kernel->has_barrier;
            if (fibre->is_finished) fibre->kernel->run(&fibre->place);
            else swapcontext(fibre->scheduler, &fibre->context);
            finished += (size_t)fibre->is_finished;
        }
        if (finished) return finished < count ? "some threads of a threadgroup missed a barrier" : NULL;
    }
}

/* Threadgroup memory starts as NaN, and every other group runs backwards, so that a missing barrier shows. */
static const char *nk_run_grid(const nk_emulated_kernel *kernel, void *const *buffers, size_t memory_bytes,
                               const unsigned long groups[3], const unsigned long threads[3]) {
    size_t count = threads[0] * threads[1] * threads[2];
    nk_fibre *fibres = malloc(count * sizeof *fibres);
    unsigned char *memory = malloc(memory_bytes + NK_FENCE_BYTES);
    const char *fault = fibres && memory ? NULL : "out of memory";
    ucontext_t scheduler;
    for (size_t i = 0; i < count && !fault; i++) {
        nk_fibre *fibre = &fibres[i];
        fibre->scheduler = &scheduler;
        fibre->kernel = kernel;
        fibre->place = (nk_place){.buffers = buffers, .threadgroup_memory = memory};
        nk_unravel(i, threads, fibre->place.thread_in_group);
        getcontext(&fibre->context);
        fibre->context.uc_stack = (stack_t){.ss_sp = fibre->stack, .ss_size = sizeof fibre->stack};
        makecontext(&fibre->context, nk_fibre_main, 0);
    }
    for (size_t group = 0; group < groups[0] * groups[1] * groups[2] && !fault; group++) {
        memset(memory, NK_POISON, memory_bytes + NK_FENCE_BYTES);
        for (size_t i = 0; i < count; i++) nk_unravel(group, groups, fibres[i].place.group);
        fault = nk_run_group(fibres, count, group % 2);
        for (size_t i = 0; i < NK_FENCE_BYTES; i++)
            if (memory[memory_bytes + i] != NK_POISON) fault = "a kernel wrote past its threadgroup memory";
    }
    free(fibres);
    free(memory);
    return fault;
}
