/* Runs a build from C, and prints the least mean seconds of a run over ten batches, then the peak resident bytes.
   Compile with -DPREFIX=name -include name.h. Arguments: runs in a batch, then the bytes of each input and output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define JOINED(a, b) a##_##b
#define EXPANDED(a, b) JOINED(a, b)
#define MODEL(name) EXPANDED(PREFIX, name)

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* getrusage would report the peak of the Python process that started this one. */
static long peak_bytes(void) {
    char line[256];
    long kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kilobytes);
    return 1024 * kilobytes;
}

int main(int count, char **arguments) {
    int runs = atoi(arguments[1]);
    void *tensors[count - 2];
    for (int i = 2; i < count; i++) tensors[i - 2] = memset(malloc(atol(arguments[i])), 0x3c, atol(arguments[i]));

    MODEL(t) *net;
    if (MODEL(create)(&net, 1)) return 1;
    double best = 1e9;
    for (int batch = 0; batch < 10; batch++) {
        double start = now();
        for (int run = 0; run < runs; run++)
            if (MODEL(run_steps)(net, 0, tensors, 0, STEPS)) return 1;
        double seconds = (now() - start) / runs;
        if (seconds < best) best = seconds;
    }
    printf("%.9g %ld\n", best, peak_bytes());
    return 0;
}
