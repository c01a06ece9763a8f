/* Runs the network from standard input to standard output, in its own queue and buffers. Refusals go to standard error. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

#include "test.h"

int main(void) {
    float rows[TEST_X0_COUNT], scores[TEST_Y0_COUNT];
    cl_platform_id platform;
    cl_device_id device;
    test_t *net;
    if (fread(rows, sizeof rows, 1, stdin) != 1 || test_device_name(99)) return 1;
    fprintf(stderr, "%s\n", test_device_name(0));
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) return 2;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue unordered = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    fprintf(stderr, "%s\n", test_status_text(test_create_on_queue(&net, unordered)));

    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem input = clCreateBuffer(context, CL_MEM_READ_ONLY, sizeof rows, NULL, NULL);
    cl_mem output = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof scores, NULL, NULL);
    if (test_create_on_queue(&net, queue)) return 3;
    fprintf(stderr, "%s\n", test_status_text(test_enqueue(net, output, output)));

    /* The input is held back until enqueue has returned, so a call that waited would hang. */
    cl_event gate = clCreateUserEvent(context, NULL);
    clEnqueueWriteBuffer(queue, input, CL_FALSE, 0, sizeof rows, rows, 1, &gate, NULL);
    if (test_enqueue(net, input, output)) return 4;
    clSetUserEventStatus(gate, CL_COMPLETE);
    if (clEnqueueReadBuffer(queue, output, CL_TRUE, 0, sizeof scores, scores, 0, NULL, NULL)) return 5;
    test_destroy(net);
    return fwrite(scores, sizeof scores, 1, stdout) != 1;
}
