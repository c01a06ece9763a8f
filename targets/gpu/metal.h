/* Metal, through the Objective-C runtime, so that building needs none of Apple's headers. */
#define NK_API "Metal"

typedef void *nk_object;
typedef unsigned long nk_uint;

typedef struct {
    nk_uint width, height, depth;
} nk_extent;

#define NK_OBJC(F)                                  \
    F(void, objc_msgSend, void)                     \
    F(void *, sel_registerName, const char *)       \
    F(nk_object, objc_getClass, const char *)       \
    F(void *, objc_autoreleasePoolPush, void)       \
    F(void, objc_autoreleasePoolPop, void *)

enum { MTLResourceStorageModeShared = 0, MTLCommandBufferStatusError = 5, NK_THREADGROUP_GRANULE = 16 };

struct nk_device {
    struct { NK_OBJC(NK_FUNCTION) } objc;
    nk_object (*system_default)(void), (*copy_all)(void);
    void *pool;
    /* The commands and their encoder exist from the first dispatch until they are committed. */
    nk_object id, queue, commands, encoder, pipelines[NK_LAUNCHES + 1];
};

/* objc_msgSend must be called with each method's own prototype. */
#define NK_TYPES(...) (nk_object, void *, ##__VA_ARGS__)
#define NK_SEND(result, types, object, selector, ...) \
    ((result (*) NK_TYPES types)self->objc.objc_msgSend)(object, self->objc.sel_registerName(selector), ##__VA_ARGS__)
#define NK_GET(result, object, selector) \
    ((result (*)(nk_object, void *))self->objc.objc_msgSend)(object, self->objc.sel_registerName(selector))

static const char *nk_text(nk_device *self, nk_object object, const char *property) {
    const char *text = NK_GET(const char *, NK_GET(nk_object, object, property), "UTF8String");
    return text ? text : "";
}

static nk_object nk_string(nk_device *self, const char *text) {
    return NK_SEND(nk_object, (const char *), self->objc.objc_getClass("NSString"), "stringWithUTF8String:", text);
}

static int nk_load_driver(nk_device *self) {
    void *objc = dlopen("/usr/lib/libobjc.A.dylib", NK_BIND_NOW);
    void *metal = dlopen("/System/Library/Frameworks/Metal.framework/Metal", NK_BIND_NOW);
    if (!objc || !metal) return nk_fail("the Metal framework cannot be loaded");
    *(void **)&self->copy_all = dlsym(metal, "MTLCopyAllDevices"); /* an iPhone may lack it */
    NK_TRY(nk_bind(metal, &self->system_default, (const char *const[]){"MTLCreateSystemDefaultDevice", NULL}));
    return nk_bind(objc, &self->objc, (const char *const[]){NK_OBJC(NK_NAME) NULL});
}

static void nk_begin(nk_device *self) { self->pool = self->objc.objc_autoreleasePoolPush(); }

static void nk_commit(nk_device *self) {
    NK_GET(void, self->encoder, "endEncoding");
    NK_GET(void, self->commands, "commit");
    self->commands = self->encoder = NULL;
}

static int nk_end(nk_device *self, int status) {
    if (self->commands) nk_commit(self);
    self->objc.objc_autoreleasePoolPop(self->pool);
    return status;
}

/* The caller releases it. The list comes first, since a program without graphics has no default device on a Mac. */
static nk_object nk_find_device(nk_device *self, int number) {
    if (!self->copy_all) return number ? NULL : self->system_default();
    nk_object all = self->copy_all(), device = NULL;
    if ((nk_uint)number < NK_GET(nk_uint, all, "count"))
        device = NK_GET(nk_object, NK_SEND(nk_object, (nk_uint), all, "objectAtIndex:", (nk_uint)number), "retain");
    NK_GET(void, all, "release");
    return device;
}

static int nk_describe(nk_device *self, int number, char name[NK_NAME_BYTES], int *is_cpu) {
    nk_begin(self);
    nk_object device = nk_find_device(self, number);
    snprintf(name, NK_NAME_BYTES, "%s", nk_text(self, device, "name"));
    NK_GET(void, device, "release");
    *is_cpu = 0;
    return nk_end(self, device != NULL);
}

static int nk_connect(nk_device *self, int number) {
    nk_begin(self);
    self->id = nk_find_device(self, number);
    self->queue = NK_GET(nk_object, self->id, "newCommandQueue");
    return nk_end(self, self->queue ? NK_OK : nk_fail("Metal could not make a command queue"));
}

static int nk_adopt(nk_device *self, void *queue) {
    self->queue = NK_GET(nk_object, queue, "retain");
    self->id = NK_GET(nk_object, NK_GET(nk_object, queue, "device"), "retain");
    return queue ? NK_OK : NK_BAD_ARGUMENT;
}

static void nk_disconnect(nk_device *self) {
    if (!self->id) return;
    for (int launch = 0; launch < NK_LAUNCHES; launch++) NK_GET(void, self->pipelines[launch], "release");
    NK_GET(void, self->queue, "release");
    NK_GET(void, self->id, "release");
}

static int nk_rejected(nk_device *self, nk_object error) {
    return nk_fail("the driver of %s rejects a kernel: %s", nk_text(self, self->id, "name"),
                   nk_text(self, error, "localizedDescription"));
}

static int nk_make_pipelines(nk_device *self, int module, nk_object library) {
    for (int i = 0; i < NK_LAUNCHES; i++) {
        const nk_launch *launch = &nk_launches[i];
        if (launch->module != module) continue;
        nk_object error = NULL, name = nk_string(self, launch->entry);
        nk_object function = NK_SEND(nk_object, (nk_object), library, "newFunctionWithName:", name);
        if (!function) return nk_fail("Metal could not find the kernel %s", launch->entry);
        self->pipelines[i] = NK_SEND(nk_object, (nk_object, nk_object *), self->id,
                                     "newComputePipelineStateWithFunction:error:", function, &error);
        NK_GET(void, function, "release");
        if (!self->pipelines[i]) return nk_rejected(self, error);
        NK_TRY(nk_check_limits(launch, nk_text(self, self->id, "name"),
                               NK_GET(nk_uint, self->pipelines[i], "maxTotalThreadsPerThreadgroup"),
                               NK_GET(nk_uint, self->id, "maxThreadgroupMemoryLength")));
    }
    return NK_OK;
}

static int nk_build_shaders(nk_device *self) {
    nk_object options = NK_GET(nk_object, self->objc.objc_getClass("MTLCompileOptions"), "new");
    NK_GET(nk_object, options, "autorelease");
    NK_SEND(void, (_Bool), options, "setFastMathEnabled:", 0); /* it would lose infinities, and digits of exp and log */
    for (int module = 0; module < NK_MODULES; module++) {
        nk_object error = NULL, source = nk_string(self, nk_modules[module]);
        nk_object library = NK_SEND(nk_object, (nk_object, nk_object, nk_object *), self->id,
                                    "newLibraryWithSource:options:error:", source, options, &error);
        int status = library ? nk_make_pipelines(self, module, library) : nk_rejected(self, error);
        NK_GET(void, library, "release");
        NK_TRY(status);
    }
    return NK_OK;
}

static int nk_allocate(nk_device *self, size_t bytes, void **memory) {
    *memory = NK_SEND(nk_object, (nk_uint, nk_uint), self->id, "newBufferWithLength:options:", bytes,
                      MTLResourceStorageModeShared);
    return *memory ? NK_OK : nk_fail("Metal could not allocate a buffer of %zu bytes: out of device memory", bytes);
}

static void nk_release(nk_device *self, void *memory) { NK_GET(void, memory, "release"); }

static int nk_check_buffer(nk_device *self, void *memory, size_t bytes) {
    return nk_check_size(NK_GET(nk_uint, memory, "length"), bytes);
}

static int nk_synchronize(nk_device *self) {
    nk_object commands = self->commands;
    if (!commands) return NK_OK;
    nk_commit(self);
    NK_GET(void, commands, "waitUntilCompleted");
    if (NK_GET(nk_uint, commands, "status") != MTLCommandBufferStatusError) return NK_OK;
    return nk_fail("Metal could not finish the run: %s",
                   nk_text(self, NK_GET(nk_object, commands, "error"), "localizedDescription"));
}

/* The CPU and the GPU share the buffers, so a copy is only a matter of waiting for one's turn. */
static int nk_upload(nk_device *self, nk_address to, const void *from, size_t bytes) {
    NK_TRY(nk_synchronize(self));
    memcpy(NK_GET(char *, to.memory, "contents") + to.offset, from, bytes);
    return NK_OK;
}

static int nk_download(nk_device *self, void *to, nk_address from, size_t bytes) {
    NK_TRY(nk_synchronize(self));
    memcpy(to, NK_GET(char *, from.memory, "contents") + from.offset, bytes);
    return NK_OK;
}

/* One encoder takes all the launches, and runs them one after another. */
static int nk_dispatch(nk_device *self, int index, const nk_address *operands) {
    const nk_launch *launch = &nk_launches[index];
    if (!self->commands) {
        nk_object commands = NK_GET(nk_object, self->queue, "commandBuffer");
        if (!(self->encoder = NK_GET(nk_object, commands, "computeCommandEncoder")))
            return nk_fail("Metal could not make a command buffer");
        self->commands = commands;
    }
    NK_SEND(void, (nk_object), self->encoder, "setComputePipelineState:", self->pipelines[index]);
    for (int i = 0; i < launch->operand_count; i++)
        NK_SEND(void, (nk_object, nk_uint, nk_uint), self->encoder, "setBuffer:offset:atIndex:", operands[i].memory,
                operands[i].offset, (nk_uint)i);
    /* Every kernel has a parameter for threadgroup memory, which may not be empty. */
    nk_uint granules = (launch->shared_bytes + NK_THREADGROUP_GRANULE - 1) / NK_THREADGROUP_GRANULE;
    NK_SEND(void, (nk_uint, nk_uint), self->encoder, "setThreadgroupMemoryLength:atIndex:",
            (granules ? granules : 1) * NK_THREADGROUP_GRANULE, 0);
    const size_t *blocks = launch->blocks, *threads = launch->threads;
    NK_SEND(void, (nk_extent, nk_extent), self->encoder, "dispatchThreadgroups:threadsPerThreadgroup:",
            ((nk_extent){blocks[0], blocks[1], blocks[2]}), ((nk_extent){threads[0], threads[1], threads[2]}));
    return NK_OK;
}
