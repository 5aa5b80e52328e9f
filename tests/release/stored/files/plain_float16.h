/* Written by quantkit. The shape is in NumPy order: its last axis varies fastest. */
#ifndef QUANTKIT_PLAIN_FLOAT16_H
#define QUANTKIT_PLAIN_FLOAT16_H

#include <stdint.h>

#define PLAIN_FLOAT16_DTYPE "float16"
#define PLAIN_FLOAT16_SIZE 6
#define PLAIN_FLOAT16_RANK 2
#define PLAIN_FLOAT16_SHAPE {2, 3}

static const uint16_t plain_float16[PLAIN_FLOAT16_SIZE] = {
    0xbc00, 0x3dc5, 0x35a5, 0xb5a2, 0xba0d, 0xbb8c,
};

#endif
