/* Firmware for an int8 model: CMSIS-NN's calls, with every number taken from the header that
 * `quantkit export MODEL -i INPUT -o net.h` writes.
 *
 *     board [LAYER BUG]
 *
 * It prints each layer's output as a board's log would, and exits with 1 if any differs from its golden.
 * BUG is put into the call of that layer; the `bug(...)` tests below name them all.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arm_nnfunctions.h"
#include "net.h"

static const int8_t *tensors[NET_TENSOR_COUNT];
static int8_t scratch[2][1 << 20];
static const cmsis_nn_context context = {scratch[0], sizeof scratch[0]};
static const cmsis_nn_context output_context = {scratch[1], sizeof scratch[1]};
static int layer, wrong_layers, buggy_layer = -1, bug_was_used;
static const char *bug_name;

static int bug(const char *name) {
    int applies = layer == buggy_layer && !strcmp(name, bug_name);
    bug_was_used |= applies;
    return applies;
}

static void check(arm_cmsis_nn_status status) {
    if (status != ARM_CMSIS_NN_SUCCESS) exit(2);
}

/* A layer's multipliers, shifts and bias, copied because the calls take them as writable. */
typedef struct {
    int32_t *multiplier, *shift, *bias;
} channels;

static int32_t *copy(const int32_t *values, int count) {
    return memcpy(malloc(count * sizeof *values), values, count * sizeof *values);
}

static channels load(const int32_t *multiplier, const int32_t *shift, int count, const int32_t *bias, int biases) {
    channels own = {copy(multiplier, count), copy(shift, count), copy(bias, biases)};
    for (int i = 0; i < count; i++) {
        if (bug("one_multiplier")) own.multiplier[i] = multiplier[0], own.shift[i] = shift[0];
        if (bug("shift_off_by_one")) own.shift[i]--;
    }
    if (bug("no_bias")) memset(own.bias, 0, biases * sizeof *bias);
    return own;
}

#define COUNT(array) ((int)(sizeof array / sizeof *array))
#define INPUT(P) tensors[P##_INPUT_TENSOR]

#define ACTIVATION_BUGS(low, high) \
    if (bug("no_activation")) low = -128, high = 127; \
    if (bug("relu_at_code_zero")) low = 0;

#define MATRIX(p, type, initializer) \
    type params = initializer; \
    channels own = load(p##_multiplier, p##_shift, COUNT(p##_shift), p##_bias_data, COUNT(p##_bias_data)); \
    if (bug("input_offset_sign")) params.input_offset = -params.input_offset; \
    if (bug("no_input_offset")) params.input_offset = 0; \
    if (bug("no_output_offset")) params.output_offset = 0; \
    ACTIVATION_BUGS(params.activation.min, params.activation.max)

#define PER_CHANNEL (&(cmsis_nn_per_channel_quant_params){own.multiplier, own.shift})
#define TENSORS(p, P) \
    &(cmsis_nn_dims)P##_INPUT_DIMS, INPUT(P), &(cmsis_nn_dims)P##_FILTER_DIMS, p##_filter_data, \
    &(cmsis_nn_dims)P##_BIAS_DIMS, own.bias, &(cmsis_nn_dims)P##_OUTPUT_DIMS, out
#define WINDOW_BUGS \
    if (bug("padding_off_by_one")) params.padding.w++, params.padding.h++;

#define CONV_2D(p, P) \
    MATRIX(p, cmsis_nn_conv_params, P##_CONV_PARAMS) WINDOW_BUGS \
    check(arm_convolve_wrapper_s8(&context, &params, PER_CHANNEL, TENSORS(p, P)));

#define DEPTHWISE_CONV_2D(p, P) \
    MATRIX(p, cmsis_nn_dw_conv_params, P##_DW_CONV_PARAMS) WINDOW_BUGS \
    check(arm_depthwise_conv_wrapper_s8(&context, &params, PER_CHANNEL, TENSORS(p, P)));

#define TRANSPOSE_CONV(p, P) \
    MATRIX(p, cmsis_nn_transpose_conv_params, P##_TRANSPOSE_CONV_PARAMS) \
    check(arm_transpose_conv_wrapper_s8(&context, &output_context, &params, PER_CHANNEL, TENSORS(p, P)));

#define FULLY_CONNECTED(p, P) \
    MATRIX(p, cmsis_nn_fc_params, P##_FC_PARAMS) \
    cmsis_nn_quant_params factors = {own.multiplier, own.shift, P##_IS_PER_CHANNEL}; \
    check(arm_fully_connected_wrapper_s8(&context, &params, &factors, TENSORS(p, P)));

#define ELEMENTWISE(P) \
    const int8_t *a = tensors[P##_INPUT_1_TENSOR], *b = tensors[P##_INPUT_2_TENSOR], *first = a; \
    int sign = bug("input_offset_sign") ? -1 : 1, low = P##_OUT_ACTIVATION_MIN, high = P##_OUT_ACTIVATION_MAX; \
    if (bug("swapped_inputs")) a = b, b = first; \
    ACTIVATION_BUGS(low, high)

#define ADD(p, P) \
    ELEMENTWISE(P) \
    check(arm_elementwise_add_s8(a, b, sign * P##_INPUT_1_OFFSET, P##_INPUT_1_MULT, P##_INPUT_1_SHIFT, \
                                 sign * P##_INPUT_2_OFFSET, P##_INPUT_2_MULT, P##_INPUT_2_SHIFT, P##_LEFT_SHIFT, \
                                 out, P##_OUT_OFFSET, P##_OUT_MULT, P##_OUT_SHIFT, low, high, P##_BLOCK_SIZE));

#define MUL(p, P) \
    ELEMENTWISE(P) \
    check(arm_elementwise_mul_s8(a, b, sign * P##_INPUT_1_OFFSET, sign * P##_INPUT_2_OFFSET, out, P##_OUT_OFFSET, \
                                 P##_OUT_MULT, P##_OUT_SHIFT, low, high, P##_BLOCK_SIZE));

#define POOL(function, P) \
    cmsis_nn_pool_params params = P##_POOL_PARAMS; WINDOW_BUGS \
    check(function(&context, &params, &(cmsis_nn_dims)P##_INPUT_DIMS, INPUT(P), &(cmsis_nn_dims)P##_FILTER_DIMS, \
                   &(cmsis_nn_dims)P##_OUTPUT_DIMS, out));
#define AVERAGE_POOL_2D(p, P) POOL(arm_avgpool_s8, P)
#define MAX_POOL_2D(p, P) POOL(arm_max_pool_s8, P)

#define PAD(p, P) \
    check(arm_pad_s8(INPUT(P), out, bug("pad_with_code_zero") ? 0 : P##_PAD_VALUE, &(cmsis_nn_dims)P##_INPUT_DIMS, \
                     &(cmsis_nn_dims)P##_PRE_PAD, &(cmsis_nn_dims)P##_POST_PAD));

#define RESHAPE(p, P) memcpy(out, INPUT(P), sizeof out);
#define SOFTMAX(p, P) arm_softmax_s8(INPUT(P), P##_NUM_ROWS, P##_ROW_SIZE, P##_MULT, P##_SHIFT, P##_DIFF_MIN, out);

static void finish(const char *operator, const int8_t *out, const int8_t *golden, int size) {
    printf("layer %d %s:", layer++, operator);
    for (int i = 0; i < size; i++) printf(i % 32 ? " %d" : "\n%d", out[i]);
    printf("\n");
    wrong_layers += memcmp(out, golden, size) != 0;
}

#define RUN(operator, p, P) { \
    static int8_t out[P##_OUTPUT_SIZE]; \
    operator(p, P) \
    tensors[P##_OUTPUT_TENSOR] = out; \
    finish(#operator, out, p##_golden, sizeof out); \
}

int main(int count, char **arguments) {
    if (count == 3) buggy_layer = atoi(arguments[1]), bug_name = arguments[2];
    tensors[NET_INPUT_TENSOR] = net_input_data;
    NET_LAYERS(RUN)
    if (count == 3 && !bug_was_used) {
        fprintf(stderr, "layer %d has no bug called %s\n", buggy_layer, bug_name);
        return 3;
    }
    return wrong_layers != 0;
}
