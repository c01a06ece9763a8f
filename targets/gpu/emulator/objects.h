/* Stands in for the Metal framework and the Objective-C runtime, so that metal.h runs as it does on a Mac.
   The limits are those of Apple's feature set tables, for the GPUs of the A11 and later. */
#include "threadgroups.h"

enum {
    NK_METAL_THREADS = 1024,
    NK_METAL_THREADGROUP_BYTES = 32 * 1024,
    NK_METAL_THREADGROUP_GRANULE = 16,
    NK_METAL_BUFFER_SLOTS = 31,
    NK_METAL_OFFSET_ALIGNMENT = 4,
    NK_METAL_BUFFER_BYTES = 1 << 30,
    NK_METAL_COMPLETED = 4,
    NK_METAL_ERROR = 5,
};

/* One struct serves for every class. A command buffer is its own encoder, and runs each launch as it is encoded. */
typedef struct nk_mock {
    long references;
    struct nk_mock *next_in_pool;
    const char *text;
    char *contents;
    size_t length;
    const nk_emulated_kernel *kernel;
    void *buffers[NK_METAL_BUFFER_SLOTS];
    int is_encoding, is_committed;
} nk_mock;

static _Thread_local nk_mock *nk_mock_pool;
/* The device, its list and the classes, which are never freed. */
static nk_mock nk_mock_system;

static nk_mock *nk_mock_new(nk_mock fields) {
    nk_mock *object = malloc(sizeof *object);
    if (object) *object = fields, object->references = 1;
    return object;
}

static nk_mock *nk_mock_autorelease(nk_mock *object) {
    if (object) object->next_in_pool = nk_mock_pool, nk_mock_pool = object;
    return object;
}

static void nk_mock_release(nk_mock *object) {
    if (object == &nk_mock_system || --object->references) return;
    free(object->contents);
    free(object);
}

static nk_mock *nk_mock_text(const char *text) { return nk_mock_autorelease(nk_mock_new((nk_mock){.text = text})); }

static nk_mock *nk_mock_buffer(size_t length) {
    char *contents = length <= NK_METAL_BUFFER_BYTES ? malloc(length) : NULL;
    if (!contents) return NULL;
    return nk_mock_new((nk_mock){.contents = memset(contents, NK_POISON, length), .length = length});
}

static nk_mock *nk_mock_function(const nk_mock *library, const char *name) {
    for (const nk_emulated_kernel *kernel = HALIDE(emulated_kernels); kernel->name; kernel++)
        if (!strcmp(kernel->name, name) && strstr(library->text, name)) return nk_mock_new((nk_mock){.kernel = kernel});
    return NULL;
}

static const char *nk_mock_dispatch(nk_mock *encoder, va_list values) {
    typedef struct { unsigned long axes[3]; } extent;
    extent groups = va_arg(values, extent), threads = va_arg(values, extent);
    if (!encoder->kernel) return "no pipeline is set";
    if (threads.axes[0] * threads.axes[1] * threads.axes[2] > NK_METAL_THREADS) return "a threadgroup has too many threads";
    if (!encoder->length) return "no threadgroup memory is set";
    for (int slot = 0; slot < encoder->kernel->buffer_count; slot++)
        if (slot >= NK_METAL_BUFFER_SLOTS || !encoder->buffers[slot]) return "a buffer is not set";
    return nk_run_grid(encoder->kernel, encoder->buffers, encoder->length, groups.axes, threads.axes);
}

#define NK_IS(name) (!strcmp(selector, name))

/* Returns the rule that the command breaks, or null. */
static const char *nk_mock_encode(nk_mock *encoder, const char *selector, va_list values) {
    if (!encoder->is_encoding) return "a message went to an object that has no such method";
    if (NK_IS("endEncoding")) {
        encoder->is_encoding = 0;
    } else if (NK_IS("setComputePipelineState:")) {
        encoder->kernel = va_arg(values, nk_mock *)->kernel;
    } else if (NK_IS("setBuffer:offset:atIndex:")) {
        nk_mock *buffer = va_arg(values, nk_mock *);
        unsigned long offset = va_arg(values, unsigned long), slot = va_arg(values, unsigned long);
        if (slot >= NK_METAL_BUFFER_SLOTS) return "there is no such buffer slot";
        if (offset % NK_METAL_OFFSET_ALIGNMENT || offset >= buffer->length) return "a buffer's offset is not allowed";
        encoder->buffers[slot] = buffer->contents + offset;
    } else if (NK_IS("setThreadgroupMemoryLength:atIndex:")) {
        encoder->length = va_arg(values, unsigned long);
        if (encoder->length % NK_METAL_THREADGROUP_GRANULE || encoder->length > NK_METAL_THREADGROUP_BYTES)
            return "that length of threadgroup memory is not allowed";
    } else if (NK_IS("dispatchThreadgroups:threadsPerThreadgroup:")) {
        return nk_mock_dispatch(encoder, values);
    } else {
        return "an encoder has no such method";
    }
    return NULL;
}

static uintptr_t nk_mock_answer(nk_mock *self, const char *selector, va_list values) {
#define NK_ANSWER(name, value) if (NK_IS(name)) return (uintptr_t)(value)
    NK_ANSWER("retain", (self->references += self != &nk_mock_system, self));
    NK_ANSWER("release", (nk_mock_release(self), 0));
    NK_ANSWER("autorelease", nk_mock_autorelease(self));
    NK_ANSWER("new", nk_mock_new((nk_mock){0}));
    NK_ANSWER("stringWithUTF8String:", nk_mock_text(va_arg(values, const char *)));
    NK_ANSWER("UTF8String", self->text);
    NK_ANSWER("localizedDescription", self);
    NK_ANSWER("count", 1);
    NK_ANSWER("objectAtIndex:", &nk_mock_system);
    NK_ANSWER("device", &nk_mock_system);
    NK_ANSWER("name", nk_mock_text("the Metal emulator"));
    NK_ANSWER("maxThreadgroupMemoryLength", NK_METAL_THREADGROUP_BYTES);
    NK_ANSWER("maxTotalThreadsPerThreadgroup", NK_METAL_THREADS);
    NK_ANSWER("setFastMathEnabled:", 0);
    NK_ANSWER("newCommandQueue", nk_mock_new((nk_mock){0}));
    NK_ANSWER("newLibraryWithSource:options:error:", nk_mock_new(*va_arg(values, nk_mock *)));
    NK_ANSWER("newFunctionWithName:", nk_mock_function(self, va_arg(values, nk_mock *)->text));
    NK_ANSWER("newComputePipelineStateWithFunction:error:", nk_mock_new(*va_arg(values, nk_mock *)));
    NK_ANSWER("newBufferWithLength:options:", nk_mock_buffer(va_arg(values, unsigned long)));
    NK_ANSWER("contents", self->contents);
    NK_ANSWER("length", self->length);
    NK_ANSWER("commandBuffer", nk_mock_text(NULL));
    NK_ANSWER("computeCommandEncoder", (self->is_encoding = 1, self));
    NK_ANSWER("commit", self->is_committed = !self->is_encoding);
    NK_ANSWER("waitUntilCompleted", 0);
    NK_ANSWER("status", self->text || !self->is_committed ? NK_METAL_ERROR : NK_METAL_COMPLETED);
    NK_ANSWER("error", self);
    if (!self->text) self->text = nk_mock_encode(self, selector, values);
    return 0;
}

/* Linux passes these arguments to a variadic function just as it does to any other. */
static uintptr_t nk_mock_send(nk_mock *self, const char *selector, ...) {
    va_list values;
    va_start(values, selector);
    uintptr_t answer = self ? nk_mock_answer(self, selector, values) : 0;
    va_end(values);
    return answer;
}

static const void *nk_mock_selector(const char *name) { return name; }
static void *nk_mock_lookup(void) { return &nk_mock_system; }
static void *nk_mock_push(void) { return nk_mock_pool; }

static void nk_mock_pop(nk_mock *mark) {
    for (nk_mock *object; (object = nk_mock_pool) != mark; nk_mock_release(object)) nk_mock_pool = object->next_in_pool;
}

static void *nk_mock_symbol(const char *selector) {
    return NK_IS("objc_msgSend")               ? (void *)nk_mock_send
           : NK_IS("sel_registerName")         ? (void *)nk_mock_selector
           : NK_IS("objc_autoreleasePoolPush") ? (void *)nk_mock_push
           : NK_IS("objc_autoreleasePoolPop")  ? (void *)nk_mock_pop
                                               : (void *)nk_mock_lookup;
}

#define dlopen(name, mode) nk_mock_lookup()
#define dlsym(library, name) nk_mock_symbol(name)
