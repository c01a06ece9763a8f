"""C source and link flags that count a program's calls of the allocators, in its variable `calls`."""

_ALLOCATORS = ["malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "mmap"]

COUNT_ALLOCATIONS = "static int calls;\n" + "".join(
    f"long __real_{name}(long, long, long, long, long, long);\n"
    f"long __wrap_{name}(long a, long b, long c, long d, long e, long f)"
    f" {{ calls++; return __real_{name}(a, b, c, d, e, f); }}\n"
    for name in _ALLOCATORS
)
WRAP_ALLOCATORS = [f"-Wl,--wrap={name}" for name in _ALLOCATORS]
