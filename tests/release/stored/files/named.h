/* Written by quantkit. The shape is in NumPy order: its last axis varies fastest. */
#ifndef QUANTKIT_WEIGHTS_H
#define QUANTKIT_WEIGHTS_H

#include <stdint.h>

#define WEIGHTS_DTYPE "uint8"
#define WEIGHTS_SIZE 6
#define WEIGHTS_RANK 2
#define WEIGHTS_SHAPE {2, 3}
#define WEIGHTS_SCALE 0.02f
#define WEIGHTS_ZERO_POINT (128)

static const uint8_t weights[WEIGHTS_SIZE] = {
    78, 200, 146, 110, 90, 81,
};

#endif
