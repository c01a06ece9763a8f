/* The steps of a GPU program that the CPU runs: on the calling thread, in copies of the device's spaces. */
#include "workers.h"

typedef struct {
    nk_pool pool;
    void *block;
    char **spaces;
} nk_host;

/* Only the pages that steps touch become real memory. */
static int nk_open_host(nk_host *self, const nk_program *program) {
    size_t bytes = NK_LINE + sizeof(nk_worker) + program->scratch_bytes;
    for (int space = 0; space < program->space_count; space++)
        bytes += space == NK_WEIGHTS ? 0 : nk_round_up(program->space_bytes[space], NK_LINE);
    self->spaces = calloc((size_t)program->space_count, sizeof *self->spaces);
    if (!self->spaces || !(self->block = calloc(1, bytes))) return NK_OUT_OF_MEMORY;
    nk_worker *worker = (nk_worker *)nk_round_up((size_t)self->block, NK_LINE);
    char *next = (char *)(worker + 1);
    for (int space = 0; space < program->space_count; space++) {
        self->spaces[space] = space == NK_WEIGHTS ? (char *)program->weights : next;
        next += space == NK_WEIGHTS ? 0 : nk_round_up(program->space_bytes[space], NK_LINE);
    }
    self->pool.count = 1;
    self->pool.workers = worker;
    worker->pool = &self->pool;
    worker->scratch = next;
    worker->scratch_end = next + program->scratch_bytes;
    return NK_OK;
}

static void nk_close_host(nk_host *self) {
    free(self->spaces);
    free(self->block);
}

static size_t nk_argument_bytes(const nk_argument *argument) {
    size_t elements = 1;
    for (int axis = 0; axis < argument->rank; axis++)
        elements += (size_t)(argument->axes[axis].extent - 1) * (size_t)argument->axes[axis].stride;
    return elements * (size_t)((argument->type.bits + 7) / 8);
}

static int nk_call(nk_host *self, const nk_step *step, const nk_argument *arguments) {
    nk_buffer buffers[step->argument_count];
    void *values[2 + step->argument_count];
    values[0] = &self->pool.workers;
    values[1] = &self->pool.count;
    for (int i = 0; i < step->argument_count; i++) {
        uint8_t *address = (uint8_t *)self->spaces[arguments[i].space] + arguments[i].offset;
        buffers[i] = (nk_buffer){.host = address, .dim = arguments[i].axes};
        values[2 + i] = &buffers[i];
    }
    return step->kernel(values) ? nk_fail("a kernel failed on the CPU") : NK_OK;
}

/* Consecutive steps share one trip. Their results are fetched too, since those may interleave with other tensors. */
static int nk_run_on_host(nk_host *self, nk_device *device, void *const *memory, const nk_program *program,
                          const nk_step *first, const nk_step *end) {
    const nk_argument *all = program->arguments;
    for (const nk_argument *x = all + first->first_argument; x < all + end[-1].first_argument + end[-1].argument_count; x++)
        if (x->space != NK_WEIGHTS)
            NK_TRY(nk_download(device, self->spaces[x->space] + x->offset, (nk_address){memory[x->space], x->offset},
                               nk_argument_bytes(x)));
    NK_TRY(nk_synchronize(device));
    for (const nk_step *step = first; step < end; step++) NK_TRY(nk_call(self, step, all + step->first_argument));
    for (const nk_step *step = first; step < end; step++) {
        const nk_argument *x = all + step->first_argument + step->argument_count - 1;
        NK_TRY(nk_upload(device, (nk_address){memory[x->space], x->offset}, self->spaces[x->space] + x->offset,
                         nk_argument_bytes(x)));
    }
    return NK_OK;
}
