/* Fits confidence to the scores of examples that the weights were not trained on. */
#ifndef INTENT_CALIBRATE_H
#define INTENT_CALIBRATE_H

#include "model.h"

enum { RIVALS = 12 };

typedef struct {
    float own;            /* The right label's score. */
    float rivals[RIVALS]; /* The best of the others, in falling order; -INFINITY where there are no more. */
} Trial;

void trial_start(Trial *trial);
void trial_add_rival(Trial *trial, float score);
Calibration calibrate(const Trial *trials, size_t count);

#endif
