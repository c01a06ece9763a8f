/* The public functions that every library has. The generated file defines PUBLIC, NK_MAX_BATCH and the tables. */

struct PUBLIC(instance) {
    nk_instance backend;
    const nk_program *program;
};

/* The first of the programs, which is the fastest, that this CPU can run. */
static const nk_program *nk_best_program(void) {
    unsigned features = nk_cpu_features();
    for (size_t i = 0; i < sizeof nk_programs / sizeof *nk_programs; i++)
        if (nk_has_bits(features, nk_programs[i].features)) return &nk_programs[i];
    return NULL;
}

static int nk_create(PUBLIC(t) **net, int threads, void *memory) {
    if (!net) return NK_BAD_ARGUMENT;
    *net = NULL;
    if (threads < 0 || threads > NK_MAX_THREADS) return NK_BAD_ARGUMENT;
    const nk_program *program = nk_best_program();
    if (!program) return NK_UNSUPPORTED_CPU;
    PUBLIC(t) *instance = calloc(1, sizeof *instance);
    if (!instance) return NK_OUT_OF_MEMORY;
    instance->program = program;
    int status = nk_open(&instance->backend, program, threads, memory);
    status ? PUBLIC(destroy)(instance) : (void)(*net = instance);
    return status;
}

/* Null unless the call is sound. */
static const nk_entry *nk_entry_for(const PUBLIC(t) *net, int number, void *const *tensors) {
    if (!net || !tensors || number < 0 || number >= net->program->entry_count) return NULL;
    const nk_entry *entry = &net->program->entries[number];
    for (int port = 0; port < entry->port_count; port++)
        if (!tensors[port]) return NULL;
    return entry;
}

const char *PUBLIC(status_text)(int status) { return nk_status_text(status); }

int PUBLIC(create)(PUBLIC(t) **net, int threads) { return nk_create(net, threads, NULL); }

#ifdef NK_MEMORY_BYTES
int PUBLIC(create_in)(PUBLIC(t) **net, int threads, void *memory, size_t bytes) {
    int fits = memory && threads > 0 && threads <= NK_MAX_THREADS && bytes >= NK_MEMORY_BYTES(threads);
    return nk_create(net, fits ? threads : -1, memory);
}
#endif

void PUBLIC(destroy)(PUBLIC(t) *net) {
    if (net) nk_close(&net->backend, net->program);
    free(net);
}

const char *PUBLIC(level)(const PUBLIC(t) *net) { return net ? net->program->level : ""; }

int PUBLIC(run_entry)(PUBLIC(t) *net, int number, int batch, void *const *tensors) {
    const nk_entry *entry = nk_entry_for(net, number, tensors);
    if (!entry || batch < 1 || batch > NK_MAX_BATCH) return NK_BAD_ARGUMENT;
    void *ports[entry->port_count];
    int status = NK_OK, block = sizeof nk_block_items / sizeof *nk_block_items - 1;
    for (int item = 0; item < batch && !status; item += nk_block_items[block]) {
        while (block && (nk_block_items[block] > batch || nk_block_items[block - 1] >= batch - item)) block--;
        /* Repeating a few items costs less than fetching the weights for several smaller blocks. */
        if (item > batch - nk_block_items[block]) item = batch - nk_block_items[block];
        for (int port = 0; port < entry->port_count; port++)
            ports[port] = (char *)tensors[port] + (size_t)item * entry->port_bytes[port];
        const nk_entry *steps = entry + block * net->program->entry_count;
        status = nk_run(&net->backend, net->program, steps, ports, 0, steps->step_count);
    }
    return status;
}

int PUBLIC(run_steps)(PUBLIC(t) *net, int number, void *const *tensors, int first, int end) {
    const nk_entry *entry = nk_entry_for(net, number, tensors);
    if (!entry || first < 0 || end > entry->step_count) return NK_BAD_ARGUMENT;
    return nk_run(&net->backend, net->program, entry, tensors, first, end);
}

const void *PUBLIC(arena)(PUBLIC(t) *net) { return net ? nk_space(&net->backend, net->program, NK_ARENA) : NULL; }
