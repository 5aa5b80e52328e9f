/* Written by quantkit. The shape is in NumPy order: its last axis varies fastest. */
#ifndef QUANTKIT_AFFINE_INT32_H
#define QUANTKIT_AFFINE_INT32_H

#include <stdint.h>

#define AFFINE_INT32_DTYPE "int32"
#define AFFINE_INT32_SIZE 6
#define AFFINE_INT32_RANK 2
#define AFFINE_INT32_SHAPE {2, 3}
#define AFFINE_INT32_SCALE 1e-05f
#define AFFINE_INT32_ZERO_POINT (-7)

static const int32_t affine_int32[AFFINE_INT32_SIZE] = {
    -100007, 144228, 35279, -35222, -75642, -94350,
};

#endif
