/* Stands in front of the emulator, and is as strict as a board's driver.
 *
 * It has only the functions in FORWARDED and the two below. vxCreateTensor2 takes no size but
 * TENSOR_PARAMS_SIZE, and with FILES_ONLY no network is imported from memory.
 */
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

static void *real(const char *name) { return dlsym(dlopen(EMULATOR, RTLD_LAZY), name); }

/* On x86-64, these cover the arguments of every function: those that it lacks are ignored. */
#define ARGUMENTS long a, long b, long c, long d, long e, long f, long g, long h, long i, float x, float y
#define FORWARD(name) \
    long name(ARGUMENTS) { return ((long (*)(ARGUMENTS))real(#name))(a, b, c, d, e, f, g, h, i, x, y); }

FORWARDED

void *vxCreateTensor2(void *context, const void *params, size_t size)
{
    char known[128] = {0};
    if (size != TENSOR_PARAMS_SIZE) return NULL;
    memcpy(known, params, size);
    return ((void *(*)(void *, const void *, size_t))real("vxCreateTensor2"))(context, known, size);
}

void *vxImportKernelFromURL(void *context, const char *type, const char *url)
{
    if (FILES_ONLY && strcmp(type, "vx_vivante_file")) return NULL;
    return ((void *(*)(void *, const char *, const char *))real("vxImportKernelFromURL"))(context, type, url);
}
