/* Written by quantkit. The shape is in NumPy order: its last axis varies fastest. */
#ifndef QUANTKIT_PLAIN_BFLOAT16_H
#define QUANTKIT_PLAIN_BFLOAT16_H

#include <stdint.h>

#define PLAIN_BFLOAT16_DTYPE "bfloat16"
#define PLAIN_BFLOAT16_SIZE 6
#define PLAIN_BFLOAT16_RANK 2
#define PLAIN_BFLOAT16_SHAPE {2, 3}

static const uint16_t plain_bfloat16[PLAIN_BFLOAT16_SIZE] = {
    0xbf80, 0x3fb9, 0x3eb5, 0xbeb4, 0xbf42, 0xbf72,
};

#endif
