/* Trains the library that train_digits.py builds. Standard input is MNIST's file of test images, then its labels. */
#include <stdio.h>
#include <stdlib.h>

#include "learner.h"

enum { DIGITS = 10000, LEARNED = 8000, EPOCHS = 3 };
enum { BATCH = LEARNER_TRAIN_STEP_TARGETS_COUNT, PIXELS = LEARNER_IMAGE_COUNT / BATCH, CLASSES = 10 };

static struct {
    unsigned char image_header[16], pixels[DIGITS][PIXELS], label_header[8], labels[DIGITS];
} data;
static float images[BATCH][PIXELS], logits[BATCH][CLASSES];
static int32_t labels[BATCH];

/* The batch that starts at digit `first`. The last one is filled up from the start. */
static void take(int first) {
    for (int item = 0; item < BATCH; item++) {
        int digit = (first + item) % DIGITS;
        labels[item] = data.labels[digit];
        for (int i = 0; i < PIXELS; i++) images[item][i] = data.pixels[digit][i] / 255.0f;
    }
}

static void check(int status) {
    if (!status) return;
    fprintf(stderr, "%s\n", learner_status_text(status));
    exit(1);
}

int main(void) {
    if (fread(&data, sizeof data, 1, stdin) != 1) {
        fputs("expected 10,000 images and their labels on standard input\n", stderr);
        return 1;
    }

    learner_t *net;
    check(learner_create(&net, 0));
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        float loss, total = 0, rate = 0.04f / (1 << epoch);
        for (int first = 0; first < LEARNED; first += BATCH, total += loss) {
            take(first);
            check(learner_train_step(net, images[0], labels, rate, 0.9f, 0, &loss));
        }
        printf("Epoch %d: loss %.3f\n", epoch + 1, total * BATCH / LEARNED);
    }

    int right = 0;
    for (int first = LEARNED; first < DIGITS; first += BATCH) {
        take(first);
        check(learner_run(net, images[0], logits[0]));
        for (int item = 0; item < BATCH && first + item < DIGITS; item++) {
            int best = 0;
            for (int i = 1; i < CLASSES; i++) best = logits[item][i] > logits[item][best] ? i : best;
            right += best == labels[item];
        }
    }
    learner_destroy(net);
    printf("It reads %d of %d new digits rightly\n", right, DIGITS - LEARNED);
    return 0;
}
