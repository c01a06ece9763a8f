/* What the generated tables and every back end share. */
#include <stddef.h>
#include <stdint.h>

/* The glue declares what it uses of the C library, since there are no headers for Android or iOS to build with. */
void *malloc(size_t);
void *calloc(size_t, size_t);
void free(void *);
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);

enum { NK_OK, NK_BAD_ARGUMENT, NK_OUT_OF_MEMORY, NK_NO_THREAD, NK_DEVICE_FAILED, NK_UNSUPPORTED_CPU };
enum { NK_BAD_LABEL = 16, NK_NOT_FINITE, NK_BAD_SETTING, NK_SUM_PENDING, NK_NO_SUM }; /* of training */
enum { NK_ARENA, NK_WEIGHTS, NK_STATE, NK_FIRST_PORT };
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

/* A kernel takes a context, the number of threads, then a buffer for each argument. */
typedef struct nk_step {
    int (*kernel)(void **);
    int first_argument, argument_count;
} nk_step;

/* One way into a program: a list of steps, and the sizes of its inputs and then its outputs. */
typedef struct {
    const nk_step *steps;
    const size_t *port_bytes;
    int step_count, input_count, port_count;
} nk_entry;

typedef struct nk_argument nk_argument;

/* A network's code for one level of CPU. */
typedef struct {
    const char *level;
    unsigned features;
    const nk_entry *entries;
    const nk_argument *arguments;
    const size_t *space_bytes; /* a port's space is as large as the largest that any entry has in that position */
    const unsigned char *weights;
    const unsigned char *initial_state; /* how an instance's state space begins; the rest of it starts as zeros */
    size_t initial_state_bytes, scratch_bytes;
    int entry_count, argument_count, space_count;
} nk_program;

/* A back end defines struct nk_argument, struct nk_instance (which starts zeroed), and these functions. */
typedef struct nk_instance nk_instance;

/* `memory` is null, or the caller's own for the arena and the scratch. nk_close follows even if this fails. */
static int nk_open(nk_instance *self, const nk_program *program, int threads, void *memory);
static void nk_close(nk_instance *self, const nk_program *program);
/* Runs steps `first` to `end` - 1 of `entry`. */
static int nk_run(nk_instance *self, const nk_program *program, const nk_entry *entry, void *const *ports, int first,
                  int end);
/* The arena or the state, where the CPU can read it. */
static void *nk_space(nk_instance *self, const nk_program *program, int space);
static const char *nk_device_error(void);

static const char *nk_status_text(int status) {
    switch (status) {
    case NK_OK: return "success";
    case NK_BAD_ARGUMENT: return "a pointer is null, or a number or size is out of range";
    case NK_OUT_OF_MEMORY: return "out of memory";
    case NK_NO_THREAD: return "a worker thread could not be started";
    case NK_DEVICE_FAILED: return nk_device_error();
    case NK_UNSUPPORTED_CPU: return "this CPU lacks instructions that the build needs";
    case NK_BAD_LABEL: return "a label is negative, or not less than the number of classes";
    case NK_NOT_FINITE: return "an input, the loss or a gradient is not finite";
    case NK_BAD_SETTING: return "the learning rate, momentum and weight decay must be finite and not negative";
    case NK_SUM_PENDING: return "accumulated gradients are waiting; call update first";
    case NK_NO_SUM: return "there are no gradients to update by; call accumulate first";
    default: return "unknown status";
    }
}
