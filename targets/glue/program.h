/* What the generated tables and both back ends share. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

enum { NK_OK, NK_BAD_ARGUMENT, NK_OUT_OF_MEMORY, NK_NO_THREAD, NK_DEVICE_FAILED };
enum { NK_ARENA, NK_WEIGHTS, NK_FIRST_PORT };
enum { NK_MAX_THREADS = 1024, NK_MAX_RANK = 8 };

/* These three have the layout of halide_type_t, halide_dimension_t and halide_buffer_t. */
typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} nk_type;

typedef struct {
    int32_t min, extent, stride;
    uint32_t flags;
} nk_dimension;

typedef struct {
    uint64_t device;
    const void *device_interface;
    uint8_t *host;
    uint64_t flags;
    nk_type type;
    int32_t dimensions;
    const nk_dimension *dim;
    void *padding;
} nk_buffer;

/* Each back end says what it needs to know of a kernel's argument. */
typedef struct nk_argument nk_argument;

/* A kernel takes a context, the number of threads, then a buffer for each argument. */
typedef struct {
    int (*kernel)(void **);
    int first_argument, argument_count;
} nk_step;

typedef struct {
    const nk_step *steps;
    const nk_argument *arguments;
    const size_t *space_bytes;
    const unsigned char *weights;
    size_t scratch_bytes;
    int step_count, argument_count, input_count, port_count;
} nk_program;

static const char *nk_device_error(void);

static const char *nk_status_text(int status) {
    switch (status) {
    case NK_OK: return "success";
    case NK_BAD_ARGUMENT: return "a pointer is null, or a number is out of range";
    case NK_OUT_OF_MEMORY: return "out of memory";
    case NK_NO_THREAD: return "a worker thread could not be started";
    case NK_DEVICE_FAILED: return nk_device_error();
    default: return "unknown status";
    }
}
