/* Runs a program on a GPU through Halide's runtime. Each space is one device allocation; arguments are crops of it. */
#include <stdio.h>

enum { NK_HOST_DIRTY = 1, NK_DEVICE_DIRTY = 2 };

struct nk_argument {
    size_t offset;
    int space;
    nk_type type;
    int rank;
    nk_dimension axes[NK_MAX_RANK];
};

typedef struct {
    nk_buffer buffer;
    nk_dimension extent;
} nk_bytes;

struct nk_instance {
    nk_bytes *spaces;
    nk_buffer *arguments;
};

const void *HALIDE(opencl_device_interface)(void);
void *HALIDE(set_error_handler)(void (*handler)(void *, const char *));
int HALIDE(device_malloc)(void *, nk_buffer *, const void *interface);
int HALIDE(device_free)(void *, nk_buffer *);
int HALIDE(device_crop)(void *, const nk_buffer *whole, nk_buffer *part);
int HALIDE(device_release_crop)(void *, nk_buffer *);
int HALIDE(copy_to_device)(void *, nk_buffer *, const void *interface);
int HALIDE(copy_to_host)(void *, nk_buffer *);

static _Thread_local char nk_message[1024];

static void nk_remember_error(void *context, const char *text) {
    if (!*nk_message) snprintf(nk_message, sizeof nk_message, "the GPU failed: %s", text);
}

static const char *nk_device_error(void) { return *nk_message ? nk_message : "the GPU failed"; }

static void nk_describe_bytes(nk_bytes *bytes, size_t first, size_t end) {
    bytes->extent = (nk_dimension){(int32_t)first, (int32_t)(end - first), 1, 0};
    bytes->buffer = (nk_buffer){.type = {1, 8, 1}, .dimensions = 1, .dim = &bytes->extent};
}

static int nk_upload(nk_buffer *space, const void *host) {
    space->host = (uint8_t *)host;
    space->flags = NK_HOST_DIRTY;
    return HALIDE(copy_to_device)(NULL, space, space->device_interface);
}

static int nk_download(nk_buffer *space, void *host) {
    space->host = host;
    space->flags = NK_DEVICE_DIRTY;
    return HALIDE(copy_to_host)(NULL, space);
}

static int nk_open(nk_instance *self, const nk_program *program, int threads, void *memory) {
    *nk_message = 0;
    HALIDE(set_error_handler)(nk_remember_error);
    self->spaces = calloc((size_t)program->space_count, sizeof *self->spaces);
    self->arguments = calloc((size_t)program->argument_count, sizeof *self->arguments);
    if (!self->spaces || !self->arguments) return NK_OUT_OF_MEMORY;
    for (int i = 0; i < program->space_count; i++) {
        nk_describe_bytes(&self->spaces[i], 0, program->space_bytes[i]);
        if (!program->space_bytes[i]) continue;
        if (HALIDE(device_malloc)(NULL, &self->spaces[i].buffer, HALIDE(opencl_device_interface)()))
            return NK_DEVICE_FAILED;
    }
    for (int i = 0; i < program->argument_count; i++) {
        const nk_argument *argument = &program->arguments[i];
        nk_bytes part;
        nk_describe_bytes(&part, argument->offset, program->space_bytes[argument->space]);
        if (HALIDE(device_crop)(NULL, &self->spaces[argument->space].buffer, &part.buffer)) return NK_DEVICE_FAILED;
        self->arguments[i] = part.buffer;
        self->arguments[i].type = argument->type;
        self->arguments[i].dimensions = argument->rank;
        self->arguments[i].dim = argument->axes;
    }
    return nk_upload(&self->spaces[NK_WEIGHTS].buffer, program->weights) ? NK_DEVICE_FAILED : NK_OK;
}

static void nk_close(nk_instance *self, const nk_program *program) {
    if (self->spaces && self->arguments) {
        for (int i = 0; i < program->argument_count; i++) HALIDE(device_release_crop)(NULL, &self->arguments[i]);
        for (int i = 0; i < program->space_count; i++) HALIDE(device_free)(NULL, &self->spaces[i].buffer);
        free(self->spaces[NK_ARENA].buffer.host);
    }
    free(self->spaces);
    free(self->arguments);
}

static int nk_launch(nk_instance *self, const nk_step *step) {
    int threads = 1;
    void *context = NULL, *values[2 + step->argument_count];
    values[0] = &context;
    values[1] = &threads;
    for (int i = 0; i < step->argument_count; i++) values[2 + i] = &self->arguments[step->first_argument + i];
    return step->kernel(values);
}

static int nk_run(nk_instance *self, const nk_program *program, const nk_entry *entry, void *const *ports, int first,
                  int end) {
    int failed = *nk_message = 0;
    nk_bytes *port_spaces = self->spaces + NK_FIRST_PORT;
    for (int i = 0; i < entry->input_count && first == 0 && !failed; i++)
        failed = nk_upload(&port_spaces[i].buffer, ports[i]);
    for (int step = first; step < end && !failed; step++) failed = nk_launch(self, &entry->steps[step]);
    for (int i = entry->input_count; i < entry->port_count && end == entry->step_count && !failed; i++)
        failed = nk_download(&port_spaces[i].buffer, ports[i]);
    return failed ? NK_DEVICE_FAILED : NK_OK;
}

static void *nk_space(nk_instance *self, const nk_program *program, int space) {
    nk_bytes *arena = &self->spaces[space];
    void *copy = arena->buffer.host ? arena->buffer.host : malloc((size_t)arena->extent.extent);
    return copy && !nk_download(&arena->buffer, copy) ? copy : NULL;
}
