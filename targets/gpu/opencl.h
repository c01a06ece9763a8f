/* OpenCL 1.2, through the system's loader. */
#define NK_API "OpenCL"

typedef void *cl_handle;

#define NK_OPENCL(F)                                                                                               \
    F(int, clGetPlatformIDs, unsigned, cl_handle *, unsigned *)                                                    \
    F(int, clGetDeviceIDs, cl_handle, uint64_t, unsigned, cl_handle *, unsigned *)                                 \
    F(int, clGetDeviceInfo, cl_handle, unsigned, size_t, void *, size_t *)                                         \
    F(cl_handle, clCreateContext, const intptr_t *, unsigned, const cl_handle *, void *, void *, int *)            \
    F(cl_handle, clCreateCommandQueue, cl_handle, cl_handle, uint64_t, int *)                                      \
    F(int, clGetCommandQueueInfo, cl_handle, unsigned, size_t, void *, size_t *)                                   \
    F(cl_handle, clCreateProgramWithSource, cl_handle, unsigned, const char *const *, const size_t *, int *)       \
    F(int, clBuildProgram, cl_handle, unsigned, const cl_handle *, const char *, void *, void *)                   \
    F(int, clGetProgramBuildInfo, cl_handle, cl_handle, unsigned, size_t, void *, size_t *)                        \
    F(cl_handle, clCreateKernel, cl_handle, const char *, int *)                                                   \
    F(int, clGetKernelWorkGroupInfo, cl_handle, cl_handle, unsigned, size_t, void *, size_t *)                     \
    F(int, clSetKernelArg, cl_handle, unsigned, size_t, const void *)                                              \
    F(cl_handle, clCreateBuffer, cl_handle, uint64_t, size_t, void *, int *)                                       \
    F(int, clGetMemObjectInfo, cl_handle, unsigned, size_t, void *, size_t *)                                      \
    F(int, clEnqueueWriteBuffer, cl_handle, cl_handle, unsigned, size_t, size_t, const void *, unsigned, void *, void *) \
    F(int, clEnqueueReadBuffer, cl_handle, cl_handle, unsigned, size_t, size_t, void *, unsigned, void *, void *)  \
    F(int, clEnqueueNDRangeKernel, cl_handle, cl_handle, unsigned, void *, const size_t *, const size_t *, unsigned, void *, void *) \
    F(int, clFlush, cl_handle)                                                                                     \
    F(int, clFinish, cl_handle)                                                                                    \
    F(int, clRetainContext, cl_handle)                                                                             \
    F(int, clRetainCommandQueue, cl_handle)                                                                        \
    F(int, clReleaseMemObject, cl_handle)                                                                          \
    F(int, clReleaseKernel, cl_handle)                                                                             \
    F(int, clReleaseProgram, cl_handle)                                                                            \
    F(int, clReleaseCommandQueue, cl_handle)                                                                       \
    F(int, clReleaseContext, cl_handle)

enum {
    CL_DEVICE_TYPE_CPU = 2,
    CL_MEM_READ_WRITE = 1,
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE = 1,
    CL_DEVICE_TYPE = 0x1000,
    CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
    CL_DEVICE_NAME = 0x102B,
    CL_DEVICE_EXTENSIONS = 0x1030,
    CL_QUEUE_CONTEXT = 0x1090,
    CL_QUEUE_DEVICE = 0x1091,
    CL_QUEUE_PROPERTIES = 0x1093,
    CL_MEM_SIZE = 0x1102,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
    CL_OUT_OF_RESOURCES = -5,
    CL_INVALID_BUFFER_SIZE = -61,
    NK_MOST_LISTED = 16,
};

struct nk_device {
    struct { NK_OPENCL(NK_FUNCTION) } cl;
    cl_handle id, context, queue, kernels[NK_LAUNCHES + 1];
    char name[NK_NAME_BYTES];
};

static int nk_checked(int error, const char *action) {
    if (!error) return NK_OK;
    int is_full = error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_INVALID_BUFFER_SIZE;
    const char *cause = is_full ? ": out of device memory" : error == CL_OUT_OF_RESOURCES ? ": out of resources" : "";
    return nk_fail("OpenCL could not %s%s (error %d)", action, cause, error);
}

static int nk_load_driver(nk_device *self) {
#ifdef __ANDROID__
    const char *name = "libOpenCL.so";
#elif defined __APPLE__
    const char *name = "/System/Library/Frameworks/OpenCL.framework/OpenCL";
#else
    const char *name = "libOpenCL.so.1";
#endif
    void *library = dlopen(name, NK_BIND_NOW);
    if (!library) return nk_fail("there is no OpenCL driver: %s cannot be loaded", name);
    return nk_bind(library, &self->cl, (const char *const[]){NK_OPENCL(NK_NAME) NULL});
}

static cl_handle nk_find_device(nk_device *self, int number) {
    cl_handle platforms[NK_MOST_LISTED], devices[NK_MOST_LISTED];
    unsigned platform_count, count;
    if (self->cl.clGetPlatformIDs(NK_MOST_LISTED, platforms, &platform_count)) return NULL;
    for (unsigned i = 0; i < platform_count && i < NK_MOST_LISTED; i++) {
        if (self->cl.clGetDeviceIDs(platforms[i], 0xFFFFFFFF, NK_MOST_LISTED, devices, &count)) continue;
        for (unsigned j = 0; j < count && j < NK_MOST_LISTED; j++)
            if (number-- == 0) return devices[j];
    }
    return NULL;
}

static int nk_describe(nk_device *self, int number, char name[NK_NAME_BYTES], int *is_cpu) {
    cl_handle device = nk_find_device(self, number);
    uint64_t type = *name = 0;
    if (!device) return 0;
    self->cl.clGetDeviceInfo(device, CL_DEVICE_NAME, NK_NAME_BYTES, name, NULL);
    self->cl.clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof type, &type, NULL);
    *is_cpu = !!(type & CL_DEVICE_TYPE_CPU);
    return 1;
}

static int nk_connect(nk_device *self, int number) {
    int error;
    self->id = nk_find_device(self, number);
    self->context = self->cl.clCreateContext(NULL, 1, &self->id, NULL, NULL, &error);
    if (!error) self->queue = self->cl.clCreateCommandQueue(self->context, self->id, 0, &error);
    return nk_checked(error, "open the device");
}

static int nk_adopt(nk_device *self, void *queue) {
    uint64_t properties;
    if (!queue) return NK_BAD_ARGUMENT;
    int error = self->cl.clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    NK_TRY(nk_checked(error, "use the queue"));
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) return nk_fail("the OpenCL queue must run in order");
    self->cl.clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof self->id, &self->id, NULL);
    self->cl.clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof self->context, &self->context, NULL);
    self->cl.clRetainContext(self->context);
    self->cl.clRetainCommandQueue(self->queue = queue);
    return NK_OK;
}

static void nk_disconnect(nk_device *self) {
    for (int launch = 0; launch < NK_LAUNCHES; launch++)
        if (self->kernels[launch]) self->cl.clReleaseKernel(self->kernels[launch]);
    if (self->queue) self->cl.clReleaseCommandQueue(self->queue);
    if (self->context) self->cl.clReleaseContext(self->context);
}

static void nk_begin(nk_device *self) {}

static int nk_end(nk_device *self, int status) {
    return status ? status : nk_checked(self->cl.clFlush(self->queue), "start the run");
}

static int nk_check_types(nk_device *self, const char *source) {
    static const char *const needs[][2] = {{"cl_khr_fp16", "float16"}, {"cl_khr_fp64", "float64"}};
    char extensions[16384] = "";
    self->cl.clGetDeviceInfo(self->id, CL_DEVICE_EXTENSIONS, sizeof extensions, extensions, NULL);
    for (int i = 0; i < 2; i++)
        if (strstr(source, needs[i][0]) && !strstr(extensions, needs[i][0]))
            return nk_fail("this build uses %s, which %s does not have (%s)", needs[i][1], self->name, needs[i][0]);
    return NK_OK;
}

static int nk_rejected(nk_device *self, cl_handle program, int error) {
    size_t bytes = 0;
    self->cl.clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log) self->cl.clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    int status = nk_fail("the driver of %s rejects a kernel (error %d): %s", self->name, error, log ? log : "");
    free(log);
    return status;
}

static int nk_make_kernels(nk_device *self, int module, cl_handle program) {
    int error = self->cl.clBuildProgram(program, 1, &self->id, "-w", NULL, NULL);
    if (error) return nk_rejected(self, program, error);
    uint64_t shared_bytes = 0;
    self->cl.clGetDeviceInfo(self->id, CL_DEVICE_LOCAL_MEM_SIZE, sizeof shared_bytes, &shared_bytes, NULL);
    for (int i = 0; i < NK_LAUNCHES; i++) {
        const nk_launch *launch = &nk_launches[i];
        if (launch->module != module) continue;
        cl_handle kernel = self->kernels[i] = self->cl.clCreateKernel(program, launch->entry, &error);
        NK_TRY(nk_checked(error, "make a kernel"));
        size_t threads = 0;
        self->cl.clGetKernelWorkGroupInfo(kernel, self->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof threads, &threads, NULL);
        NK_TRY(nk_check_limits(launch, self->name, threads, (size_t)shared_bytes));
        /* Every kernel's last parameter is its shared memory, which may not be empty. */
        error = self->cl.clSetKernelArg(kernel, 2 * (unsigned)launch->operand_count, launch->shared_bytes ?: 1, NULL);
        NK_TRY(nk_checked(error, "give a kernel its local memory"));
    }
    return NK_OK;
}

static int nk_build_shaders(nk_device *self) {
    self->cl.clGetDeviceInfo(self->id, CL_DEVICE_NAME, sizeof self->name, self->name, NULL);
    for (int module = 0, error; module < NK_MODULES; module++) {
        NK_TRY(nk_check_types(self, nk_modules[module]));
        cl_handle program = self->cl.clCreateProgramWithSource(self->context, 1, &nk_modules[module], NULL, &error);
        NK_TRY(nk_checked(error, "take the kernels"));
        int status = nk_make_kernels(self, module, program);
        self->cl.clReleaseProgram(program);
        NK_TRY(status);
    }
    return NK_OK;
}

static int nk_allocate(nk_device *self, size_t bytes, void **memory) {
    int error;
    *memory = self->cl.clCreateBuffer(self->context, CL_MEM_READ_WRITE, bytes, NULL, &error);
    return nk_checked(error, "allocate a buffer");
}

static void nk_release(nk_device *self, void *memory) { self->cl.clReleaseMemObject(memory); }

static int nk_check_buffer(nk_device *self, void *memory, size_t bytes) {
    size_t size;
    NK_TRY(nk_checked(self->cl.clGetMemObjectInfo(memory, CL_MEM_SIZE, sizeof size, &size, NULL), "use a buffer"));
    return nk_check_size(size, bytes);
}

static int nk_upload(nk_device *self, nk_address to, const void *from, size_t bytes) {
    int error = self->cl.clEnqueueWriteBuffer(self->queue, to.memory, 0, to.offset, bytes, from, 0, NULL, NULL);
    return nk_checked(error, "copy to the device");
}

static int nk_download(nk_device *self, void *to, nk_address from, size_t bytes) {
    int error = self->cl.clEnqueueReadBuffer(self->queue, from.memory, 0, from.offset, bytes, to, 0, NULL, NULL);
    return nk_checked(error, "copy from the device");
}

static int nk_dispatch(nk_device *self, int index, const nk_address *operands) {
    const nk_launch *launch = &nk_launches[index];
    cl_handle kernel = self->kernels[index];
    for (unsigned i = 0; i < (unsigned)launch->operand_count; i++) {
        uint64_t offset = operands[i].offset;
        NK_TRY(nk_checked(self->cl.clSetKernelArg(kernel, 2 * i, sizeof(cl_handle), &operands[i].memory), "use a buffer"));
        NK_TRY(nk_checked(self->cl.clSetKernelArg(kernel, 2 * i + 1, sizeof offset, &offset), "use a buffer"));
    }
    size_t all[3];
    for (int axis = 0; axis < 3; axis++) all[axis] = launch->blocks[axis] * launch->threads[axis];
    int error = self->cl.clEnqueueNDRangeKernel(self->queue, kernel, 3, NULL, all, launch->threads, 0, NULL, NULL);
    return nk_checked(error, "launch a kernel");
}

static int nk_synchronize(nk_device *self) { return nk_checked(self->cl.clFinish(self->queue), "finish the run"); }
