/* What the GPU back end asks of OpenCL, CUDA or Metal. Each loads its driver at run time, and declares what it uses. */
#include <stdarg.h>

void *dlopen(const char *, int);
void *dlsym(void *, const char *);
char *getenv(const char *);
char *strstr(const char *, const char *);
int strcmp(const char *, const char *);
size_t strlen(const char *);
int snprintf(char *, size_t, const char *, ...);
int vsnprintf(char *, size_t, const char *, va_list);

enum { NK_BIND_NOW = 2, NK_NAME_BYTES = 256, NK_SCRATCH = -1 };

/* A launch's buffer: an offset from one of its step's arguments, or from the device's scratch. */
typedef struct {
    int argument;
    size_t offset;
} nk_operand;

typedef struct {
    const char *entry;
    int module;
    size_t blocks[3], threads[3], shared_bytes;
    int operand_count;
    const nk_operand *operands;
} nk_launch;

typedef struct {
    int (*kernel)(void **);
    int first_launch, end_launch;
} nk_shader;

/* `memory` is a cl_mem, a CUDA pointer or an MTLBuffer. */
typedef struct {
    void *memory;
    size_t offset;
} nk_address;

#include "shaders.h"
#if NK_IS_EMULATED
#include "emulator/objects.h"
#endif

static _Thread_local char nk_message[2048];

static const char *nk_device_error(void) { return *nk_message ? nk_message : "the GPU failed"; }

static int nk_fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(nk_message, sizeof nk_message, format, values);
    va_end(values);
    return NK_DEVICE_FAILED;
}

#define NK_TRY(call)                      \
    do {                                  \
        int nk_status = (call);           \
        if (nk_status) return nk_status;  \
    } while (0)

/* Fills a struct of function pointers from a library, given their names in the same order. */
static int nk_bind(void *library, void *functions, const char *const *names) {
    for (void **function = functions; *names; names++)
        if (!(*function++ = dlsym(library, *names))) return nk_fail("the GPU's driver is too old: it has no %s", *names);
    return NK_OK;
}

#define NK_FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);
#define NK_NAME(result, name, ...) #name,

static size_t nk_thread_count(const nk_launch *launch) {
    return launch->threads[0] * launch->threads[1] * launch->threads[2];
}

static int nk_check_limits(const nk_launch *launch, const char *device, size_t threads, size_t shared_bytes) {
    if (nk_thread_count(launch) <= threads && launch->shared_bytes <= shared_bytes) return NK_OK;
    return nk_fail("a kernel needs %zu threads and %zu bytes of shared memory in a block, but %s allows %zu and %zu",
                   nk_thread_count(launch), launch->shared_bytes, device, threads, shared_bytes);
}

static int nk_check_size(size_t size, size_t needed) {
    return size < needed ? nk_fail("a buffer has %zu bytes, but its tensor needs %zu", size, needed) : NK_OK;
}

/* It starts zeroed. Functions that return an int give a status, and leave the cause of a failure in nk_message. */
typedef struct nk_device nk_device;

static int nk_load_driver(nk_device *self);
/* Returns 0 past the last device. */
static int nk_describe(nk_device *self, int number, char name[NK_NAME_BYTES], int *is_cpu);
/* One of these two, and then nk_disconnect even if it fails. */
static int nk_connect(nk_device *self, int number);
static int nk_adopt(nk_device *self, void *queue);
static void nk_disconnect(nk_device *self);

/* The rest are called between these two. nk_end submits the work, and passes on a `status` other than NK_OK. */
static void nk_begin(nk_device *self);
static int nk_end(nk_device *self, int status);

static int nk_build_shaders(nk_device *self);
static int nk_allocate(nk_device *self, size_t bytes, void **memory);
static void nk_release(nk_device *self, void *memory);
/* Refuses a caller's buffer that cannot hold a tensor of `bytes`. */
static int nk_check_buffer(nk_device *self, void *memory, size_t bytes);
/* Copies may be in progress until nk_synchronize. */
static int nk_upload(nk_device *self, nk_address to, const void *from, size_t bytes);
static int nk_download(nk_device *self, void *to, nk_address from, size_t bytes);
static int nk_dispatch(nk_device *self, int launch, const nk_address *operands);
static int nk_synchronize(nk_device *self);
