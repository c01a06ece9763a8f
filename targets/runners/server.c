/* Serves any netkiln library over standard input and output: server LIBRARY PREFIX THREADS.

   It starts with the line "ready", and answers for create with a status and the level as a line.
   Each request is a `request`, the size of each tensor as an int64_t, and the inputs.
   Each answer is an int32_t status, then a line of text if that is not 0, or else what the request says. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#define dlopen(path, flags) LoadLibraryA(path)
#define dlsym GetProcAddress
#define dlerror() "cannot load the library"
#else
#include <dlfcn.h>
#endif

enum {
    QUIT,
    RUN,   /* a batch of `count`; answers with the outputs */
    TIME,  /* `count` steps, `stride` at a time; answers with each part's seconds, as doubles */
    ARENA, /* answers with `count` bytes of it */
};

typedef struct {
    int64_t kind, entry, count, stride, inputs, tensors;
} request;

static void *net;
static const char *(*status_text)(int);
static int (*run_entry)(void *, int, int, void **);
static int (*run_steps)(void *, int, void **, int, int);
static const void *(*arena)(void *);

static void *needed(void *pointer, const char *complaint) {
    if (!pointer) fputs(complaint, stderr), exit(1);
    return pointer;
}

static void *function(void *library, const char *prefix, const char *name) {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "%s_%s", prefix, name);
    return needed((void *)dlsym(library, symbol), "the library is not the one in the manifest");
}

static void receive(void *data, size_t bytes) {
    if (fread(data, 1, bytes, stdin) != bytes) exit(0);
}

static int answer(int32_t status) {
    fwrite(&status, sizeof status, 1, stdout);
    if (status) puts(status_text(status));
    return status;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void time_parts(const request *asked, void **tensors) {
    /* This first run wakes the threads and refills the caches, which the wait for a request has let go cold. */
    if (answer(run_entry(net, asked->entry, 1, tensors))) return;
    double seconds[asked->count], *next = seconds;
    for (int first = 0; first < asked->count; first += asked->stride) {
        double start = now();
        run_steps(net, asked->entry, tensors, first, first + asked->stride);
        *next++ = now() - start;
    }
    fwrite(seconds, sizeof *seconds, next - seconds, stdout);
}

static void serve(const request *asked) {
    int64_t sizes[asked->tensors + 1];
    void *tensors[asked->tensors + 1];
    receive(sizes, asked->tensors * sizeof *sizes);
    for (int i = 0; i < asked->tensors; i++) tensors[i] = needed(malloc(sizes[i]), "out of memory");
    for (int i = 0; i < asked->inputs; i++) receive(tensors[i], sizes[i]);
    if (asked->kind == TIME) time_parts(asked, tensors);
    if (asked->kind == ARENA && !answer(0)) fwrite(arena(net), 1, asked->count, stdout);
    if (asked->kind == RUN && !answer(run_entry(net, asked->entry, asked->count, tensors)))
        for (int i = asked->inputs; i < asked->tensors; i++) fwrite(tensors[i], 1, sizes[i], stdout);
    for (int i = 0; i < asked->tensors; i++) free(tensors[i]);
}

int main(int count, char **arguments) {
#ifdef _WIN32
    _setmode(0, _O_BINARY), _setmode(1, _O_BINARY);
#endif
    if (count != 4) return 2;
    void *library = dlopen(arguments[1], RTLD_NOW);
    needed(library, library ? "" : dlerror());
    int (*create)(void **, int) = function(library, arguments[2], "create");
    void (*destroy)(void *) = function(library, arguments[2], "destroy");
    const char *(*level)(void *) = function(library, arguments[2], "level");
    status_text = function(library, arguments[2], "status_text");
    run_entry = function(library, arguments[2], "run_entry");
    run_steps = function(library, arguments[2], "run_steps");
    arena = function(library, arguments[2], "arena");

    puts("ready");
    if (answer(create(&net, atoi(arguments[3])))) return 1;
    puts(level(net));
    for (request asked; fflush(stdout), receive(&asked, sizeof asked), asked.kind != QUIT;) serve(&asked);
    destroy(net);
    return 0;
}
