// As much of libcuda.so.1 as the compiler's launcher calls. What needs thought is left to Python.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_SUPPORTED = 801 };

// A context is the number of its card plus one, and a kernel is its name.
typedef intptr_t Context;
typedef const char *Kernel;

char last_error[512];
int (*attribute_of)(int card, int attribute);
int (*card_of)(intptr_t address);
int (*resident_warps)(Kernel, int card);
int (*launch)(Kernel, int card, int blocks, int threads, void **parameters);

static __thread Context contexts[64];
static __thread int depth;
#define CARD (contexts[depth] - 1)
#define SUCCEEDS(signature, ...) int signature { __VA_ARGS__; return 0; }

SUCCEEDS(cuInit(int flags))
SUCCEEDS(cuDriverGetVersion(int *version), *version = 13000)
SUCCEEDS(cuGetErrorName(int error, const char **name), *name = "CUDA_ERROR")
SUCCEEDS(cuGetErrorString(int error, const char **text), *text = last_error)

SUCCEEDS(cuDeviceGetCount(int *count), *count = 2)
SUCCEEDS(cuDeviceGet(int *card, int number), *card = number)
SUCCEEDS(cuDeviceGetName(char *name, int room, int card), snprintf(name, room, "simulated"))
SUCCEEDS(cuDeviceGetUuid(char *id, int card), memset(id, card, 16))
SUCCEEDS(cuMemGetInfo(size_t *free, size_t *total), *free = *total = 4ul << 30)
SUCCEEDS(cuDeviceGetAttribute(int *value, int which, int card), *value = attribute_of(card, which))

SUCCEEDS(cuDevicePrimaryCtxRetain(Context *context, int card), *context = card + 1)
SUCCEEDS(cuDevicePrimaryCtxRelease(int card))
SUCCEEDS(cuCtxSynchronize(void))
SUCCEEDS(cuCtxGetCurrent(Context *context), *context = contexts[depth])
SUCCEEDS(cuCtxSetCurrent(Context context), contexts[depth] = context)
SUCCEEDS(cuCtxPushCurrent(Context context), contexts[++depth] = context)

int cuCtxPopCurrent(Context *context) {
  if (context) *context = contexts[depth];
  contexts[depth] = 0, depth -= depth > 0;
  return 0;
}

int cuCtxGetDevice(int *card) { return (*card = CARD) < 0 ? INVALID_CONTEXT : 0; }

int cuPointerGetAttribute(Context *context, int attribute, intptr_t address) {
  return (*context = card_of(address) + 1) ? 0 : INVALID_VALUE;
}

SUCCEEDS(cuLibraryLoadData(const void **library, const void *cubin), *library = cubin)
SUCCEEDS(cuModuleLoadData(const void **module, const void *cubin), *module = cubin)
SUCCEEDS(cuLibraryUnload(void *library))
SUCCEEDS(cuLibraryGetKernel(Kernel *kernel, void *library, char *name), *kernel = strdup(name))
SUCCEEDS(cuModuleGetFunction(Kernel *kernel, void *module, char *name), *kernel = strdup(name))
SUCCEEDS(cuKernelGetFunction(Kernel *function, Kernel kernel), *function = kernel)
SUCCEEDS(cuFuncGetAttribute(int *value, int attribute, Kernel kernel), *value = 0)
SUCCEEDS(cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, Kernel kernel),
         *count = resident_warps(kernel, CARD))

int cuLaunchKernel(Kernel kernel, int blocks, int blocks_y, int blocks_z, int threads,
                   int threads_y, int threads_z, int shared, void *stream, void **parameters) {
  return CARD < 0 ? INVALID_CONTEXT : launch(kernel, CARD, blocks, threads, parameters);
}

static int unknown_call(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name) ?: unknown_call;
  if (found) *found = 0;
  return 0;
}
