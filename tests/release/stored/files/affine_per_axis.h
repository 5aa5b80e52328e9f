/* Written by quantkit. The shape is in NumPy order: its last axis varies fastest. */
#ifndef QUANTKIT_AFFINE_PER_AXIS_H
#define QUANTKIT_AFFINE_PER_AXIS_H

#include <stdint.h>

#define AFFINE_PER_AXIS_DTYPE "int8"
#define AFFINE_PER_AXIS_SIZE 6
#define AFFINE_PER_AXIS_RANK 2
#define AFFINE_PER_AXIS_SHAPE {2, 3}
#define AFFINE_PER_AXIS_AXIS (-1)
#define AFFINE_PER_AXIS_CHANNELS 3
#define AFFINE_PER_AXIS_SCALES {0.1f, 0.02f, 0.3f}
#define AFFINE_PER_AXIS_ZERO_POINTS {-1, 0, 5}

static const int8_t affine_per_axis[AFFINE_PER_AXIS_SIZE] = {
    -11, 72, 6, -5, -38, 2,
};

#endif
