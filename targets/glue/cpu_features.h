/* Which instruction sets both this CPU and its operating system support. catalog.py names the same features. */

enum {
    NK_SSE41 = 1 << 0,
    NK_AVX2 = 1 << 1,
    NK_AVX512 = 1 << 2,
    NK_VNNI = 1 << 3,
    NK_NEON = 1 << 4,
    NK_DOTPROD = 1 << 5,
    NK_FP16 = 1 << 6,
};

static inline int nk_has_bits(uint64_t value, uint64_t bits) { return (value & bits) == bits; }

#if defined(__x86_64__)

typedef struct {
    uint32_t a, b, c, d;
} nk_registers;

static nk_registers nk_cpuid(uint32_t leaf) {
    nk_registers r;
    __asm__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(0));
    return r;
}

/* Each level is all that LLVM assumes of the CPU that it compiles that level for. */
static unsigned nk_cpu_features(void) {
    enum { SSSE3 = 1 << 9, FMA = 1 << 12, SSE41 = 1 << 19, MOVBE = 1 << 22, XSAVE = 1 << 27, AVX = 1 << 28 };
    enum { F16C = 1 << 29, BMI1 = 1 << 3, AVX2 = 1 << 5, BMI2 = 1 << 8 };
    enum { VBMI_VBMI2_GFNI_VNNI_BITALG = 0x5942, SSE4A = 1 << 6 };
    enum { YMM_SAVED = 0x06, ZMM_SAVED = 0xE6 };
    const uint32_t AVX512_F_DQ_CD_BW_VL = 0xD0030000;
    nk_registers basic = nk_cpuid(1), more = nk_cpuid(0).a >= 7 ? nk_cpuid(7) : (nk_registers){0};
    uint32_t saved = 0;
    if (basic.c & XSAVE) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    unsigned features = nk_has_bits(basic.c, SSSE3 | SSE41) ? NK_SSE41 : 0;
    if (nk_has_bits(basic.c, FMA | MOVBE | AVX | F16C) && nk_has_bits(more.b, BMI1 | AVX2 | BMI2) &&
        nk_has_bits(saved, YMM_SAVED))
        features |= NK_AVX2;
    if (nk_has_bits(more.b, AVX512_F_DQ_CD_BW_VL) && nk_has_bits(saved, ZMM_SAVED)) features |= NK_AVX512;
    /* Halide emits VNNI only when it compiles for Zen 4. */
    if (nk_has_bits(more.c, VBMI_VBMI2_GFNI_VNNI_BITALG) && nk_cpuid(0x80000001).c & SSE4A) features |= NK_VNNI;
    return features;
}

#elif defined(__APPLE__)

int sysctlbyname(const char *, void *, size_t *, void *, size_t);

static unsigned nk_if_present(const char *name, unsigned feature) {
    int present = 0;
    return !sysctlbyname(name, &present, &(size_t){sizeof present}, NULL, 0) && present ? feature : 0;
}

static unsigned nk_cpu_features(void) {
    return NK_NEON | nk_if_present("hw.optional.arm.FEAT_DotProd", NK_DOTPROD) |
           nk_if_present("hw.optional.arm.FEAT_FP16", NK_FP16);
}

#elif defined(__aarch64__) || defined(__arm__)

unsigned long getauxval(unsigned long);

static unsigned nk_cpu_features(void) {
    enum { AT_HWCAP = 16, ARMV7_NEON = 1 << 12, HALVES = 3 << 9, DOT_PRODUCT = 1 << 20 };
    unsigned long found = getauxval(AT_HWCAP);
    if (sizeof found == 4) return found & ARMV7_NEON ? NK_NEON : 0;
    return NK_NEON | (found & DOT_PRODUCT ? NK_DOTPROD : 0) | (nk_has_bits(found, HALVES) ? NK_FP16 : 0);
}

#else

/* A WebAssembly engine refuses the whole module if it lacks an instruction. */
static unsigned nk_cpu_features(void) { return 0; }

#endif
