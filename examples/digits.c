/* Calls the library that digits.py builds: reads 28x28 floats from standard input, and prints the digit. */
#include <stdio.h>

#include "digits.h"

int main(void) {
    float image[DIGITS_IMAGE_COUNT], scores[DIGITS_SCORES_COUNT];
    if (fread(image, sizeof image, 1, stdin) != 1) {
        fputs("expected 28x28 floats on standard input\n", stderr);
        return 1;
    }

    digits_t *net;
    int status = digits_create(&net, 1);
    if (!status) status = digits_run(net, image, scores);
    digits_destroy(net);
    if (status) {
        fprintf(stderr, "%s\n", digits_status_text(status));
        return 1;
    }

    int best = 0;
    for (int digit = 1; digit < DIGITS_SCORES_COUNT; digit++)
        if (scores[digit] > scores[best]) best = digit;
    printf("%d\n", best);
    return 0;
}
