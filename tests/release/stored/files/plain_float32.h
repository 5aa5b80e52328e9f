/* Written by quantkit. The shape is in NumPy order: its last axis varies fastest. */
#ifndef QUANTKIT_PLAIN_FLOAT32_H
#define QUANTKIT_PLAIN_FLOAT32_H

#include <math.h>

#define PLAIN_FLOAT32_DTYPE "float32"
#define PLAIN_FLOAT32_SIZE 6
#define PLAIN_FLOAT32_RANK 2
#define PLAIN_FLOAT32_SHAPE {2, 3}

static const float plain_float32[PLAIN_FLOAT32_SIZE] = {
    -1.0f, 1.4423493f, 0.35285878f, -0.35214984f, -0.7563547f, -0.94343394f,
};

#endif
