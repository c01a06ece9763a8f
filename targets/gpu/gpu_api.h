/* The public functions that only a GPU's library has. */

const char *PUBLIC(device_name)(int number) {
    static _Thread_local char name[NK_NAME_BYTES];
    nk_device device = {0};
    int is_cpu;
    return number >= 0 && !nk_load_driver(&device) && nk_describe(&device, number, name, &is_cpu) ? name : NULL;
}

int PUBLIC(create_on_device)(PUBLIC(t) **net, int device) {
    return nk_create(net, device < 0 ? -1 : 0, &(nk_choice){.number = device});
}

int PUBLIC(create_on_queue)(PUBLIC(t) **net, void *queue) {
    return nk_create(net, 0, &(nk_choice){.has_queue = 1, .queue = queue});
}

int PUBLIC(enqueue_entry)(PUBLIC(t) *net, int number, void *const *tensors) {
    const nk_entry *entry = nk_entry_for(net, number, tensors);
    return entry ? nk_enqueue(&net->backend, net->program, entry, tensors) : NK_BAD_ARGUMENT;
}
