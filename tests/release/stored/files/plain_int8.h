/* Written by quantkit. The shape is in NumPy order: its last axis varies fastest. */
#ifndef QUANTKIT_PLAIN_INT8_H
#define QUANTKIT_PLAIN_INT8_H

#include <stdint.h>

#define PLAIN_INT8_DTYPE "int8"
#define PLAIN_INT8_SIZE 6
#define PLAIN_INT8_RANK 2
#define PLAIN_INT8_SHAPE {2, 3}

static const int8_t plain_int8[PLAIN_INT8_SIZE] = {
    -1, 1, 0, 0, 0, 0,
};

#endif
