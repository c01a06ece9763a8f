/* Runs a program on the CPU. Kernels know every shape, so they read only a buffer's address and its origin, 0. */
#include "workers.h"

enum { NK_HUGE_PAGE = 2 << 20 };

struct nk_argument {
    size_t offset;
    int space;
};

struct nk_instance {
    nk_pool pool;
    char *spaces[NK_FIRST_PORT];
    void *own; /* the workers, then the state */
    void *mapping;
    size_t mapped_bytes;
};

static const char *nk_device_error(void) { return "a kernel failed"; }

/* Huge pages are contiguous, so they spread evenly over the L2 cache as well as sparing the TLB. */
static void *nk_map_arena(nk_instance *self, size_t bytes) {
    size_t page = NK_HAS_HUGE_PAGES && bytes > NK_HUGE_PAGE / 8 ? NK_HUGE_PAGE : NK_LINE;
    bytes = nk_round_up(bytes, page);
    if (!(self->mapping = nk_map(self->mapped_bytes = bytes + page))) return NULL;
    void *start = (void *)nk_round_up((size_t)self->mapping, page);
    if (page == NK_HUGE_PAGE) nk_prefer_huge_pages(start, bytes);
    return start;
}

/* `memory` holds the arena, then each worker's scratch. */
static int nk_open(nk_instance *self, const nk_program *program, int threads, void *memory) {
    size_t count = (size_t)(threads && NK_HAS_THREADS ? threads : nk_usable_cpus());
    size_t arena_bytes = program->space_bytes[NK_ARENA], state_bytes = program->space_bytes[NK_STATE];
    if (!memory) memory = nk_map_arena(self, arena_bytes + count * program->scratch_bytes);
    self->own = calloc(1, NK_LINE + count * sizeof(nk_worker) + state_bytes);
    if (!memory || !self->own) return NK_OUT_OF_MEMORY;

    nk_pool *pool = &self->pool;
    pool->count = (int)count;
    pool->workers = (nk_worker *)nk_round_up((size_t)self->own, NK_LINE);
    self->spaces[NK_ARENA] = (char *)nk_round_up((size_t)memory, NK_LINE);
    self->spaces[NK_WEIGHTS] = (char *)program->weights;
    self->spaces[NK_STATE] = memcpy(pool->workers + count, program->initial_state, program->initial_state_bytes);
    for (size_t i = 0; i < count; i++) {
        pool->workers[i].pool = pool;
        pool->workers[i].scratch = self->spaces[NK_ARENA] + arena_bytes + i * program->scratch_bytes;
        pool->workers[i].scratch_end = pool->workers[i].scratch + program->scratch_bytes;
    }
    nk_page_in(program->weights, program->space_bytes[NK_WEIGHTS]);
    return nk_start_workers(pool);
}

static void nk_close(nk_instance *self, const nk_program *program) {
    nk_stop_workers(&self->pool);
    if (self->mapping) nk_unmap(self->mapping, self->mapped_bytes);
    free(self->own);
}

static int nk_launch(nk_instance *self, const nk_program *program, const nk_step *step, void *const *ports) {
    static const nk_dimension origin[NK_MAX_RANK];
    nk_buffer buffers[step->argument_count];
    void *context = self->pool.workers, *values[2 + step->argument_count];
    values[0] = &context;
    values[1] = &self->pool.count;
    for (int i = 0; i < step->argument_count; i++) {
        const nk_argument *argument = &program->arguments[step->first_argument + i];
        void *base = argument->space < NK_FIRST_PORT ? self->spaces[argument->space]
                                                     : ports[argument->space - NK_FIRST_PORT];
        buffers[i] = (nk_buffer){.host = (uint8_t *)base + argument->offset, .dim = origin};
        values[2 + i] = &buffers[i];
    }
    int status = step->kernel(values); /* Halide's errors are negative */
    return status < 0 ? NK_DEVICE_FAILED : status;
}

static int nk_run(nk_instance *self, const nk_program *program, const nk_entry *entry, void *const *ports, int first,
                  int end) {
    int status = nk_resume_workers(&self->pool);
    for (int step = first; step < end && !status; step++)
        status = nk_launch(self, program, &entry->steps[step], ports);
    return status;
}

static void *nk_space(nk_instance *self, const nk_program *program, int space) { return self->spaces[space]; }
