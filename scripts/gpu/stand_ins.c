// Stand-ins for NVIDIA's driver, CUDA runtime, cuBLAS and cuDNN. They count what is asked of them, and run no kernel.
// A function `own_X` here is exported as `X` by stand_ins.py, which also writes all the functions that do nothing.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// `Counts` in stand_ins.py has the same fields.
struct {
    long launches, kernels, synchronisations, bytes_up, bytes_down, allocations, captures, faults, used_bytes;
} counts;

#define COUNT(field, amount) __atomic_add_fetch(&counts.field, amount, __ATOMIC_RELAXED)

enum { OUT_OF_MEMORY = 2, HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };
enum { SMALL_COPY = 4096, HEADER = 4096, MAX_GRID_HEIGHT = 65535, MAX_THREADS = 1024 };

static size_t card_bytes(void) {
    const char *gib = getenv("STAND_IN_GIB");
    return (gib ? atof(gib) : 80) * (1L << 30);
}

static int new_handle(void **handle) {
    static long last = 4096;
    *handle = (void *)__atomic_add_fetch(&last, 16, __ATOMIC_RELAXED);
    return 0;
}
int stand_in_create(void **handle) { return new_handle(handle); }

// Kernels and graphs. A graph's handle is one more than the number of its kernels.

static __thread int capturing;
static __thread long captured_kernels;

int stand_in_launch(void) {
    if (capturing) {
        captured_kernels++;
    } else {
        COUNT(launches, 1);
        COUNT(kernels, 1);
    }
    return 0;
}

// Streams do not wait for each other, so it is a fault for a thread to use one while its last may be busy. Only
// copies may overlap each other, as those of weights do.

enum work { NOTHING, COPIES, KERNELS };
static __thread enum work pending;
static __thread void *last_stream;

static void use_stream(void *stream, enum work work) {
    if (capturing) return;
    COUNT(faults, pending && last_stream != stream && (pending == KERNELS || work == KERNELS));
    last_stream = stream;
    if (work > pending) pending = work;
}

int stand_in_synchronise(void) {
    pending = NOTHING;
    COUNT(synchronisations, 1);
    COUNT(faults, capturing);
    return 0;
}

typedef struct { unsigned x, y, z; } dim3;
static __thread struct { dim3 grid, block; size_t shared; void *stream; } pushed;

unsigned own___cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    pushed.grid = grid, pushed.block = block, pushed.shared = shared, pushed.stream = stream;
    return 0;
}

int own___cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared, *stream = pushed.stream;
    return 0;
}

int own___cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, void *stream) {
    use_stream(stream, KERNELS);
    int empty = !grid.x || !grid.y || !grid.z || !block.x;
    int too_large = grid.x > INT32_MAX || grid.y > MAX_GRID_HEIGHT || grid.z > MAX_GRID_HEIGHT;
    COUNT(faults, empty || too_large || block.x * block.y * block.z > MAX_THREADS);
    return stand_in_launch();
}

int own_cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, void *stream) {
    return own___cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

void *own___cudaRegisterFatBinary(void *binary) { return binary; }

int own_cudaStreamBeginCapture(void) {
    capturing = 1, captured_kernels = 0;
    COUNT(captures, 1);
    return 0;
}

int own_cudaStreamEndCapture(void *stream, long *graph) { capturing = 0, *graph = captured_kernels + 1; return 0; }
int own_cudaStreamIsCapturing(void *stream, int *status) { *status = capturing; return 0; }
int own_cudaGraphInstantiate(long *runnable, long graph) { *runnable = graph; return 0; }

int own_cudaGraphLaunch(long runnable, void *stream) {
    use_stream(stream, KERNELS);
    COUNT(launches, 1);
    COUNT(kernels, runnable - 1);
    return 0;
}

int own_cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
    if (!capturing) function(data);
    return 0;
}

// Memory is mapped and mostly never touched, so a large card takes little of the host's. A header holds its size.

static int map(void **memory, size_t size) {
    char *start = mmap(0, HEADER + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return OUT_OF_MEMORY;
    *(size_t *)start = size;
    *memory = start + HEADER;
    COUNT(allocations, 1);
    COUNT(faults, capturing);
    return 0;
}

static size_t unmap(char *memory) {
    if (!memory) return 0;
    size_t size = *(size_t *)(memory - HEADER);
    munmap(memory - HEADER, HEADER + size);
    return size;
}

int own_cudaMalloc(void **memory, size_t size) {
    if (counts.used_bytes + size > card_bytes() || map(memory, size)) return OUT_OF_MEMORY;
    COUNT(used_bytes, size);
    return 0;
}

int own_cudaFree(void *memory) { COUNT(used_bytes, -unmap(memory)); return 0; }
int own_cudaMallocHost(void **memory, size_t size) { return map(memory, size); }
int own_cudaHostAlloc(void **memory, size_t size) { return map(memory, size); }
int own_cudaFreeHost(void *memory) { unmap(memory); return 0; }

int own_cudaMemGetInfo(size_t *free, size_t *total) {
    *total = card_bytes(), *free = *total - counts.used_bytes;
    return 0;
}

static void copy(void *target, void *source, size_t size, int direction) {
    if (direction == HOST_TO_DEVICE) COUNT(bytes_up, size);
    if (direction == DEVICE_TO_HOST) COUNT(bytes_down, size);
    // A graph would replay such a copy from host memory that has since been given to something else.
    COUNT(faults, capturing && (direction == HOST_TO_DEVICE || direction == DEVICE_TO_HOST));
    // The runtime reads some small tensors back, such as shapes.
    if (size <= SMALL_COPY) memmove(target, source, size);
    else if (direction == DEVICE_TO_HOST) memset(target, 0, size);
}

int own_cudaMemcpy(void *target, void *source, size_t size, int direction) {
    use_stream(0, COPIES);
    copy(target, source, size, direction);
    stand_in_launch();
    return stand_in_synchronise();
}

int own_cudaMemcpyAsync(void *target, void *source, size_t size, int direction, void *stream) {
    use_stream(stream, COPIES);
    copy(target, source, size, direction);
    return stand_in_launch();
}

// The card has the limits of an H100.

static const char NAME[] = "stand-in";

int own_cudaGetDeviceProperties(char *properties) {
    // Offsets in CUDA 13's cudaDeviceProp.
    static const struct { int offset, value; } fields[] = {
        {296, 49152},  // sharedMemPerBlock
        {304, 65536},  // regsPerBlock
        {308, 32},  // warpSize
        {320, 1024},  // maxThreadsPerBlock
        {324, 1024}, {328, 1024}, {332, 64},  // maxThreadsDim
        {336, INT32_MAX}, {340, 65535}, {344, 65535},  // maxGridSize
        {360, 9},  // major
        {384, 132},  // multiProcessorCount
        {596, 50 << 20},  // l2CacheSize
        {604, 2048},  // maxThreadsPerMultiProcessor
        {624, 233472},  // sharedMemPerMultiprocessor
        {672, 232448},  // sharedMemPerBlockOptin
    };
    enum { SIZE = 1008, TOTAL_GLOBAL_MEM = 288 };
    memset(properties, 0, SIZE);
    strcpy(properties, NAME);
    *(size_t *)(properties + TOTAL_GLOBAL_MEM) = card_bytes();
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) *(int *)(properties + fields[i].offset) = fields[i].value;
    return 0;
}

int own_cudaDeviceGetAttribute(int *value, int attribute) {
    switch (attribute) {
        case 8: *value = 49152; break;  // MaxSharedMemoryPerBlock
        case 10: *value = 32; break;  // WarpSize
        case 16: *value = 132; break;  // MultiProcessorCount
        case 75: *value = 9; break;  // ComputeCapabilityMajor
        case 76: *value = 0; break;  // ComputeCapabilityMinor
        default: *value = 1024;
    }
    return 0;
}

int own_cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int own_cudaGetDevice(int *device) { *device = 0; return 0; }
int own_cuDeviceGetName(char *name) { strcpy(name, NAME); return 0; }
int own_cuDeviceTotalMem_v2(size_t *size) { *size = card_bytes(); return 0; }
int own_cudaRuntimeGetVersion(int *version) { *version = 13000; return 0; }
int own_cudaDriverGetVersion(int *version) { *version = 13000; return 0; }
int own_cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { *blocks = 2; return 0; }
const char *own_cudaGetErrorString(int error) { return error == OUT_OF_MEMORY ? "out of memory" : "no error"; }
const char *own_cudaGetErrorName(int error) { return own_cudaGetErrorString(error); }
int own_cublasGetMathMode(void *handle, int *mode) { *mode = 0; return 0; }

// cuDNN needs no workspace, and has one plain engine for every convolution.

size_t own_cudnnGetVersion(void) { return 91900; }
const char *own_cudnnGetErrorString(void) { return "no error"; }
int own_cudnnGetReductionWorkspaceSize(void *h, void *r, void *a, void *c, size_t *size) { *size = 0; return 0; }
int own_cudnnGetReductionIndicesSize(void *h, void *r, void *a, void *c, size_t *size) { *size = 0; return 0; }
int own_cudnnDropoutGetStatesSize(void *handle, size_t *size) { *size = 0; return 0; }
int own_cudnnBackendCreateDescriptor(int kind, void **descriptor) { return new_handle(descriptor); }

int own_cudnnGetRNNTempSpaceSizes(void *handle, void *rnn, int mode, void *data, size_t *work, size_t *reserve) {
    *work = *reserve = 0;
    return 0;
}

int own_cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t wanted, int64_t *count, void *values) {
    enum { INT64 = 3, ENGINE_HEURISTIC_RESULTS = 202, ENGINE_CONFIG_ENGINE = 300, SHARED_MEMORY_USED = 304 };
    if (count) *count = name == ENGINE_HEURISTIC_RESULTS || name == ENGINE_CONFIG_ENGINE || type == INT64;
    if (values && wanted && type == INT64) *(int64_t *)values = 0;
    if (values && name == SHARED_MEMORY_USED) *(int32_t *)values = 0;
    return 0;
}

int own_cudnnGetTensorNdDescriptor(void *tensor, int wanted, int *type, int *rank, int *sizes, int *strides) {
    *type = 0, *rank = 3;
    for (int axis = 0; axis < *rank; axis++) sizes[axis] = strides[axis] = 1;
    return 0;
}

int own_cudnnGetRNNWeightParams(
    void *handle, void *rnn, int layer, size_t size, void *weights, int part, void *m, void **matrix, void *b, void **bias
) {
    *matrix = *bias = weights;
    return 0;
}
