/* CUDA, through the driver alone. A whole run is recorded once as a graph, and then launched as one. */
#define NK_API "CUDA"
#define NK_CAN_RECORD

#define NK_CUDA(F)                                                                                                 \
    F(int, cuInit, unsigned)                                                                                       \
    F(int, cuGetErrorString, int, const char **)                                                                   \
    F(int, cuDeviceGet, int *, int)                                                                                \
    F(int, cuDeviceGetName, char *, int, int)                                                                      \
    F(int, cuDeviceGetAttribute, int *, int, int)                                                                  \
    F(int, cuDevicePrimaryCtxRetain, void **, int)                                                                 \
    F(int, cuDevicePrimaryCtxRelease_v2, int)                                                                      \
    F(int, cuCtxGetDevice, int *)                                                                                  \
    F(int, cuCtxPushCurrent_v2, void *)                                                                            \
    F(int, cuCtxPopCurrent_v2, void **)                                                                            \
    F(int, cuStreamCreate, void **, unsigned)                                                                      \
    F(int, cuStreamGetCtx, void *, void **)                                                                        \
    F(int, cuStreamSynchronize, void *)                                                                            \
    F(int, cuStreamDestroy_v2, void *)                                                                             \
    F(int, cuModuleLoadDataEx, void **, const void *, unsigned, int *, void **)                                    \
    F(int, cuModuleGetFunction, void **, void *, const char *)                                                     \
    F(int, cuModuleUnload, void *)                                                                                 \
    F(int, cuFuncGetAttribute, int *, int, void *)                                                                 \
    F(int, cuMemAlloc_v2, void **, size_t)                                                                         \
    F(int, cuMemFree_v2, void *)                                                                                   \
    F(int, cuMemcpyHtoDAsync_v2, void *, const void *, size_t, void *)                                             \
    F(int, cuMemcpyDtoHAsync_v2, void *, void *, size_t, void *)                                                   \
    F(int, cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **) \
    F(int, cuStreamBeginCapture_v2, void *, int)                                                                   \
    F(int, cuStreamEndCapture, void *, void **)                                                                    \
    F(int, cuGraphInstantiateWithFlags, void **, void *, unsigned long long)                                       \
    F(int, cuGraphLaunch, void *, void *)                                                                          \
    F(int, cuGraphDestroy, void *)                                                                                 \
    F(int, cuGraphExecDestroy, void *)

enum {
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
    CU_JIT_ERROR_LOG_BUFFER = 5,
    CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    NK_POINTER_ALIGNMENT = 64,
};

struct nk_device {
    struct { NK_CUDA(NK_FUNCTION) } cu;
    int id, is_adopted;
    /* Launches go to `stream`. Graphs are recorded on `own_stream`, since the caller's may be one that cannot. */
    void *context, *stream, *own_stream, *recording_from;
    void *modules[NK_MODULES + 1], *kernels[NK_LAUNCHES + 1];
};

static int nk_checked(nk_device *self, int error, const char *action) {
    const char *cause = NULL;
    if (!error) return NK_OK;
    self->cu.cuGetErrorString(error, &cause);
    if (error == CUDA_ERROR_OUT_OF_MEMORY) cause = "out of device memory";
    return nk_fail("CUDA could not %s: %s (error %d)", action, cause ? cause : "unknown cause", error);
}

#define NK_CU(action, call) NK_TRY(nk_checked(self, self->cu.call, action))

static int nk_load_driver(nk_device *self) {
    void *library = dlopen("libcuda.so.1", NK_BIND_NOW);
    if (!library) return nk_fail("there is no NVIDIA driver: libcuda.so.1 cannot be loaded");
    NK_TRY(nk_bind(library, &self->cu, (const char *const[]){NK_CUDA(NK_NAME) NULL}));
    return nk_checked(self, self->cu.cuInit(0), "start");
}

static int nk_describe(nk_device *self, int number, char name[NK_NAME_BYTES], int *is_cpu) {
    int device;
    *is_cpu = 0;
    return !self->cu.cuDeviceGet(&device, number) && !self->cu.cuDeviceGetName(name, NK_NAME_BYTES, device);
}

static int nk_connect(nk_device *self, int number) {
    NK_CU("find the device", cuDeviceGet(&self->id, number));
    NK_CU("open the device", cuDevicePrimaryCtxRetain(&self->context, self->id));
    return NK_OK;
}

static int nk_adopt(nk_device *self, void *queue) {
    self->is_adopted = 1;
    NK_CU("use the stream", cuStreamGetCtx(self->stream = queue, &self->context));
    return NK_OK;
}

static void nk_begin(nk_device *self) { self->cu.cuCtxPushCurrent_v2(self->context); }

static int nk_end(nk_device *self, int status) {
    void *context;
    self->cu.cuCtxPopCurrent_v2(&context);
    return status;
}

static void nk_disconnect(nk_device *self) {
    if (!self->context) return;
    nk_begin(self);
    for (int module = 0; module < NK_MODULES; module++)
        if (self->modules[module]) self->cu.cuModuleUnload(self->modules[module]);
    if (self->own_stream) self->cu.cuStreamDestroy_v2(self->own_stream);
    nk_end(self, NK_OK);
    if (!self->is_adopted) self->cu.cuDevicePrimaryCtxRelease_v2(self->id);
}

static int nk_build_shaders(nk_device *self) {
    char name[NK_NAME_BYTES], log[1024] = "";
    int shared_bytes, threads;
    NK_CU("make a stream", cuStreamCreate(&self->own_stream, CU_STREAM_NON_BLOCKING));
    if (!self->is_adopted) self->stream = self->own_stream;
    NK_CU("find the device", cuCtxGetDevice(&self->id));
    NK_CU("find the device", cuDeviceGetName(name, sizeof name, self->id));
    NK_CU("read a limit", cuDeviceGetAttribute(&shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, self->id));
    for (int module = 0; module < NK_MODULES; module++) {
        int options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        void *values[] = {log, (void *)sizeof log};
        int error = self->cu.cuModuleLoadDataEx(&self->modules[module], nk_modules[module], 2, options, values);
        if (error && *log) return nk_fail("the driver of %s rejects a kernel (error %d): %s", name, error, log);
        NK_TRY(nk_checked(self, error, "load a kernel"));
    }
    for (int i = 0; i < NK_LAUNCHES; i++) {
        const nk_launch *launch = &nk_launches[i];
        NK_CU("find a kernel", cuModuleGetFunction(&self->kernels[i], self->modules[launch->module], launch->entry));
        NK_CU("read a limit", cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, self->kernels[i]));
        NK_TRY(nk_check_limits(launch, name, (size_t)threads, (size_t)shared_bytes));
    }
    return NK_OK;
}

static int nk_allocate(nk_device *self, size_t bytes, void **memory) {
    return nk_checked(self, self->cu.cuMemAlloc_v2(memory, bytes), "allocate a buffer");
}

static void nk_release(nk_device *self, void *memory) { self->cu.cuMemFree_v2(memory); }

static int nk_check_buffer(nk_device *self, void *memory, size_t bytes) {
    if ((uintptr_t)memory % NK_POINTER_ALIGNMENT == 0) return NK_OK;
    return nk_fail("a device pointer must be aligned to %d bytes", NK_POINTER_ALIGNMENT);
}

static void *nk_pointer(nk_address address) { return (char *)address.memory + address.offset; }

static int nk_upload(nk_device *self, nk_address to, const void *from, size_t bytes) {
    NK_CU("copy to the device", cuMemcpyHtoDAsync_v2(nk_pointer(to), from, bytes, self->stream));
    return NK_OK;
}

static int nk_download(nk_device *self, void *to, nk_address from, size_t bytes) {
    NK_CU("copy from the device", cuMemcpyDtoHAsync_v2(to, nk_pointer(from), bytes, self->stream));
    return NK_OK;
}

static int nk_dispatch(nk_device *self, int index, const nk_address *operands) {
    const nk_launch *launch = &nk_launches[index];
    const size_t *blocks = launch->blocks, *threads = launch->threads;
    void *pointers[NK_MOST_BUFFERS], *parameters[NK_MOST_BUFFERS];
    for (int i = 0; i < launch->operand_count; i++) {
        pointers[i] = nk_pointer(operands[i]);
        parameters[i] = &pointers[i];
    }
    NK_CU("launch a kernel", cuLaunchKernel(self->kernels[index], blocks[0], blocks[1], blocks[2], threads[0], threads[1],
                                            threads[2], launch->shared_bytes, self->stream, parameters, NULL));
    return NK_OK;
}

static int nk_synchronize(nk_device *self) {
    return nk_checked(self, self->cu.cuStreamSynchronize(self->stream), "finish the run");
}

static int nk_start_recording(nk_device *self) {
    NK_CU("record a graph", cuStreamBeginCapture_v2(self->own_stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    self->recording_from = self->stream;
    self->stream = self->own_stream;
    return NK_OK;
}

static int nk_finish_recording(nk_device *self, int status, void **recording) {
    void *graph = NULL;
    int error = self->cu.cuStreamEndCapture(self->own_stream, &graph);
    self->stream = self->recording_from;
    if (!error && !status) error = self->cu.cuGraphInstantiateWithFlags(recording, graph, 0);
    if (graph) self->cu.cuGraphDestroy(graph);
    return status ? status : nk_checked(self, error, "record a graph");
}

static int nk_replay(nk_device *self, void *recording) {
    return nk_checked(self, self->cu.cuGraphLaunch(recording, self->stream), "launch the run");
}

static void nk_forget(nk_device *self, void *recording) { self->cu.cuGraphExecDestroy(recording); }
