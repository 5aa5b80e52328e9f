/* Written by quantkit. The shape is in NumPy order: its last axis varies fastest. */
#ifndef QUANTKIT_FIXED_POINT_H
#define QUANTKIT_FIXED_POINT_H

#include <stdint.h>

#define FIXED_POINT_DTYPE "int16"
#define FIXED_POINT_SIZE 6
#define FIXED_POINT_RANK 2
#define FIXED_POINT_SHAPE {2, 3}
#define FIXED_POINT_FIXED_POINT (8)
#define FIXED_POINT_SCALE 0.00390625f

static const int16_t fixed_point[FIXED_POINT_SIZE] = {
    -256, 369, 90, -90, -194, -242,
};

#endif
