/* Runs a program on a GPU. Each space is one device allocation, and kernels take offsets into them. */
#include "device.h"
#include NK_DEVICE_HEADER

struct nk_argument {
    size_t offset;
    int space;
    nk_type type;
    int rank;
    nk_dimension axes[NK_MAX_RANK];
};

#include "host_steps.h"

struct nk_instance {
    nk_device device;
    int is_connected;
    void **spaces, *scratch;
    /* For each entry: the shader of each step, which is null where the CPU runs it, and any recording of them all. */
    struct nk_route {
        const nk_shader **shaders;
        int is_all_on_device;
        void *recording;
    } *routes;
    nk_host host;
};

/* What nk_open may be given in place of the caller's memory: a device's number, or the caller's queue. */
typedef struct {
    int number, has_queue;
    void *queue;
} nk_choice;

/* A build for a GPU takes a CPU's OpenCL driver only when told to. */
static int nk_connect_by_default(nk_device *device) {
    const char *wanted = getenv(NK_DEVICE_VARIABLE);
    int is_named = wanted && *wanted, is_number = is_named, is_cpu;
    for (const char *letter = wanted; is_named && *letter; letter++) is_number &= *letter >= '0' && *letter <= '9';
    char name[NK_NAME_BYTES], digits[16], known[1024] = "";
    for (int number = 0; nk_describe(device, number, name, &is_cpu); number++) {
        snprintf(digits, sizeof digits, "%d", number);
        if (is_number ? !strcmp(wanted, digits) : is_named ? !!strstr(name, wanted) : is_cpu == NK_IS_FOR_CPU)
            return nk_connect(device, number);
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%d: %s", number ? "; " : "", number, name);
    }
    if (!*known) return nk_fail("there is no " NK_API " device");
    if (is_named) return nk_fail(NK_DEVICE_VARIABLE "=%s fits no " NK_API " device. The devices are: %s", wanted, known);
    return nk_fail("there is no " NK_API " %s, which this build is for. " NK_DEVICE_VARIABLE " can name one of: %s",
                   NK_IS_FOR_CPU ? "CPU" : "GPU", known);
}

static int nk_dispatch_step(nk_instance *self, const nk_program *program, const nk_step *step, const nk_shader *shader,
                            void *const *ports) {
    for (int launch = shader->first_launch; launch < shader->end_launch; launch++) {
        nk_address addresses[NK_MOST_BUFFERS];
        for (int i = 0; i < nk_launches[launch].operand_count; i++) {
            nk_operand operand = nk_launches[launch].operands[i];
            addresses[i] = (nk_address){self->scratch, operand.offset};
            if (operand.argument == NK_SCRATCH) continue;
            const nk_argument *argument = &program->arguments[step->first_argument + operand.argument];
            int port = argument->space - NK_FIRST_PORT;
            addresses[i] = (nk_address){port < 0 ? self->spaces[argument->space] : ports[port], argument->offset};
        }
        NK_TRY(nk_dispatch(&self->device, launch, addresses));
    }
    return NK_OK;
}

static int nk_submit(nk_instance *self, const nk_program *program, const nk_entry *entry, void *const *ports, int first,
                     int end) {
    const nk_shader **shaders = self->routes[entry - program->entries].shaders;
    for (int i = first, next; i < end; i = next) {
        for (next = i + 1; next < end && !shaders[i] && !shaders[next];) next++;
        const nk_step *step = &entry->steps[i];
        NK_TRY(shaders[i] ? nk_dispatch_step(self, program, step, shaders[i], ports)
                          : nk_run_on_host(&self->host, &self->device, self->spaces, program, step, step + next - i));
    }
    return NK_OK;
}

static int nk_plan_routes(nk_instance *self, const nk_program *program) {
    for (int index = 0; index < program->entry_count; index++) {
        const nk_entry *entry = &program->entries[index];
        struct nk_route *route = &self->routes[index];
        if (!(route->shaders = calloc((size_t)entry->step_count + 1, sizeof *route->shaders))) return NK_OUT_OF_MEMORY;
        route->is_all_on_device = 1;
        for (int i = 0; i < entry->step_count; i++) {
            for (const nk_shader *shader = nk_shaders; shader->kernel; shader++)
                if (shader->kernel == entry->steps[i].kernel) route->shaders[i] = shader;
            route->is_all_on_device &= route->shaders[i] != NULL;
        }
#ifdef NK_CAN_RECORD
        if (!route->is_all_on_device) continue;
        NK_TRY(nk_start_recording(&self->device));
        int status = nk_submit(self, program, entry, self->spaces + NK_FIRST_PORT, 0, entry->step_count);
        NK_TRY(nk_finish_recording(&self->device, status, &route->recording));
#endif
    }
    return NK_OK;
}

static int nk_fill_device(nk_instance *self, const nk_program *program) {
    nk_device *device = &self->device;
    NK_TRY(nk_build_shaders(device));
    for (int space = 0; space < program->space_count; space++)
        if (program->space_bytes[space]) NK_TRY(nk_allocate(device, program->space_bytes[space], &self->spaces[space]));
    if (nk_device_scratch_bytes) NK_TRY(nk_allocate(device, nk_device_scratch_bytes, &self->scratch));
    const void *contents[NK_FIRST_PORT] = {[NK_WEIGHTS] = program->weights, [NK_STATE] = program->initial_state};
    for (int space = NK_WEIGHTS; space <= NK_STATE; space++)
        if (self->spaces[space])
            NK_TRY(nk_upload(device, (nk_address){self->spaces[space]}, contents[space], program->space_bytes[space]));
    NK_TRY(nk_synchronize(device));
    return nk_plan_routes(self, program);
}

static int nk_connect_by_choice(nk_device *device, const nk_choice *choice) {
    char name[NK_NAME_BYTES];
    int is_cpu;
    if (choice->has_queue) return nk_adopt(device, choice->queue);
    if (nk_describe(device, choice->number, name, &is_cpu)) return nk_connect(device, choice->number);
    return nk_fail("there is no " NK_API " device number %d", choice->number);
}

static int nk_open(nk_instance *self, const nk_program *program, int threads, void *choice) {
    NK_TRY(nk_load_driver(&self->device));
    NK_TRY(choice ? nk_connect_by_choice(&self->device, choice) : nk_connect_by_default(&self->device));
    NK_TRY(nk_open_host(&self->host, program));
    self->spaces = calloc((size_t)program->space_count, sizeof *self->spaces);
    self->routes = calloc((size_t)program->entry_count, sizeof *self->routes);
    if (!self->spaces || !self->routes) return NK_OUT_OF_MEMORY;
    self->is_connected = 1;
    nk_begin(&self->device);
    return nk_end(&self->device, nk_fill_device(self, program));
}

static void nk_close(nk_instance *self, const nk_program *program) {
    if (self->is_connected) {
        char cause[sizeof nk_message]; /* of the failure that is being cleared up after, if any */
        memcpy(cause, nk_message, sizeof cause);
        nk_begin(&self->device);
        nk_synchronize(&self->device);
        for (int space = 0; space < program->space_count; space++)
            if (self->spaces[space]) nk_release(&self->device, self->spaces[space]);
        if (self->scratch) nk_release(&self->device, self->scratch);
        for (int i = 0; i < program->entry_count; i++) {
            free(self->routes[i].shaders);
#ifdef NK_CAN_RECORD
            if (self->routes[i].recording) nk_forget(&self->device, self->routes[i].recording);
#endif
        }
        nk_end(&self->device, NK_OK);
        memcpy(nk_message, cause, sizeof cause);
    }
    nk_disconnect(&self->device);
    nk_close_host(&self->host);
    free(self->spaces);
    free(self->routes);
}

static int nk_start_run(nk_instance *self, const nk_program *program, const nk_entry *entry, void *const *ports,
                        int first, int end) {
    nk_device *device = &self->device;
    void *const *own = self->spaces + NK_FIRST_PORT;
    for (int i = 0; i < entry->input_count && first == 0; i++)
        NK_TRY(nk_upload(device, (nk_address){own[i]}, ports[i], entry->port_bytes[i]));
#ifdef NK_CAN_RECORD
    void *recording = self->routes[entry - program->entries].recording;
    if (recording && first == 0 && end == entry->step_count)
        NK_TRY(nk_replay(device, recording));
    else
#endif
        NK_TRY(nk_submit(self, program, entry, own, first, end));
    for (int i = entry->input_count; i < entry->port_count && end == entry->step_count; i++)
        NK_TRY(nk_download(device, ports[i], (nk_address){own[i]}, entry->port_bytes[i]));
    return NK_OK;
}

/* Waits even after a failure, since a copy may still be using the caller's memory. */
static int nk_finish(nk_device *device, int status) {
    int waited = nk_synchronize(device);
    return nk_end(device, status ? status : waited);
}

static int nk_run(nk_instance *self, const nk_program *program, const nk_entry *entry, void *const *ports, int first,
                  int end) {
    nk_begin(&self->device);
    return nk_finish(&self->device, nk_start_run(self, program, entry, ports, first, end));
}

static int nk_enqueue(nk_instance *self, const nk_program *program, const nk_entry *entry, void *const *ports) {
    if (!self->routes[entry - program->entries].is_all_on_device)
        return nk_fail("a run cannot be enqueued, since one of its steps is on the CPU; `netkiln inspect` shows which");
    int status = NK_OK;
    nk_begin(&self->device);
    for (int i = 0; i < entry->port_count && !status; i++)
        status = nk_check_buffer(&self->device, ports[i], entry->port_bytes[i]);
    return nk_end(&self->device, status ? status : nk_submit(self, program, entry, ports, 0, entry->step_count));
}

static void *nk_space(nk_instance *self, const nk_program *program, int space) {
    size_t bytes = program->space_bytes[space];
    if (!self->spaces[space]) return NULL;
    nk_begin(&self->device);
    int status = nk_download(&self->device, self->host.spaces[space], (nk_address){self->spaces[space]}, bytes);
    return nk_finish(&self->device, status) ? NULL : self->host.spaces[space];
}
