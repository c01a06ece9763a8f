/* Runs a program on the CPU. Kernels know every shape, so they read nothing of a buffer but its address. */
#include <stdlib.h>
#include <sys/mman.h>

#include "workers.h"

enum { NK_HUGE_PAGE = 2 << 20 };

struct nk_argument {
    size_t offset;
    int space;
};

struct nk_instance {
    nk_pool pool;
    void *mapping;
    size_t mapped_bytes;
    char *arena;
};

static const char *nk_device_error(void) { return "a kernel failed"; }

/* One mapping holds the arena, then the workers, then each one's scratch. */
static int nk_open(nk_instance *self, const nk_program *program, int threads, void *memory) {
    size_t count = (size_t)(threads ? threads : nk_usable_cpus()), arena_bytes = program->space_bytes[NK_ARENA];
    size_t bytes = arena_bytes + count * (sizeof(nk_worker) + program->scratch_bytes);
    /* Huge pages are contiguous, so they spread evenly over the L2 cache as well as sparing the TLB. */
    size_t page = bytes > NK_HUGE_PAGE / 8 ? NK_HUGE_PAGE : NK_LINE;
    bytes = (bytes + page - 1) / page * page;
    void *mapping = mmap(NULL, bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return NK_OUT_OF_MEMORY;
    self->mapping = mapping;
    self->mapped_bytes = bytes + page;
    self->arena = (char *)(((uintptr_t)mapping + page - 1) / page * page);
    if (page == NK_HUGE_PAGE) madvise(self->arena, bytes, MADV_HUGEPAGE);

    nk_pool *pool = &self->pool;
    pool->count = (int)count;
    pool->workers = (nk_worker *)(self->arena + arena_bytes);
    for (size_t i = 0; i < count; i++) {
        pool->workers[i].pool = pool;
        pool->workers[i].scratch = (char *)(pool->workers + count) + i * program->scratch_bytes;
        pool->workers[i].scratch_end = pool->workers[i].scratch + program->scratch_bytes;
    }
    return nk_start_workers(pool);
}

static void nk_close(nk_instance *self, const nk_program *program) {
    nk_stop_workers(&self->pool);
    if (self->mapping) munmap(self->mapping, self->mapped_bytes);
}

static int nk_launch(nk_instance *self, const nk_program *program, const nk_step *step, void *const *ports) {
    static const nk_dimension unread[NK_MAX_RANK];
    nk_buffer buffers[step->argument_count];
    void *context = self->pool.workers, *values[2 + step->argument_count];
    values[0] = &context;
    values[1] = &self->pool.count;
    for (int i = 0; i < step->argument_count; i++) {
        const nk_argument *argument = &program->arguments[step->first_argument + i];
        const void *base = argument->space == NK_ARENA     ? self->arena
                           : argument->space == NK_WEIGHTS ? (const void *)program->weights
                                                           : ports[argument->space - NK_FIRST_PORT];
        buffers[i] = (nk_buffer){.host = (uint8_t *)base + argument->offset, .dim = unread};
        values[2 + i] = &buffers[i];
    }
    return step->kernel(values) ? NK_DEVICE_FAILED : NK_OK;
}

static int nk_run(nk_instance *self, const nk_program *program, const nk_entry *entry, void *const *ports, int first,
                  int end) {
    int status = nk_resume_workers(&self->pool);
    for (int step = first; step < end && !status; step++)
        status = nk_launch(self, program, &entry->steps[step], ports);
    return status;
}

static void *nk_space(nk_instance *self, const nk_program *program, int space) { return self->arena; }
