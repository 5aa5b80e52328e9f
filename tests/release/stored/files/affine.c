/* Written by quantkit. The shape is in NumPy order: its last axis varies fastest. */

#include <stdint.h>

#define AFFINE_DTYPE "uint8"
#define AFFINE_SIZE 6
#define AFFINE_RANK 2
#define AFFINE_SHAPE {2, 3}
#define AFFINE_SCALE 0.02f
#define AFFINE_ZERO_POINT (128)

const uint8_t affine[AFFINE_SIZE] = {
    78, 200, 146, 110, 90, 81,
};
