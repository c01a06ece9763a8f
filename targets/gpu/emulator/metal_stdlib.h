// The part of the Metal Shading Language that Halide writes, in plain C++. It stands in for <metal_stdlib>.
#pragma once

#define __METAL_VERSION__ 200

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef _Float16 half;

extern "C" void halide_emulated_barrier();

namespace metal {

#define INLINE inline __attribute__((always_inline))

// Clang's own vectors have Metal's operators, and compile many times faster than a class would.
template <class T, int N> struct vector_of { typedef T type __attribute__((ext_vector_type(N))); };
template <class T, int N> using vec = typename vector_of<T, N>::type;
template <class T> constexpr bool is_vector = !__is_arithmetic(T);

#define VECTORS(T) typedef vec<T, 2> T##2, packed_##T##2; typedef vec<T, 4> T##4, packed_##T##4;
VECTORS(short) VECTORS(ushort) VECTORS(int) VECTORS(uint) VECTORS(half) VECTORS(float)
// A comparison gives integers, of which any but 0 is true.
typedef int2 bool2;
typedef int4 bool4;

template <class T> using element = __typeof__(T{}[0]);

// They lack only Metal's constructors.
template <class To, class From> INLINE To construct(From value) {
    if constexpr (is_vector<From>) return __builtin_convertvector(value, To);
    else return To(element<To>(value));
}
template <class To, class... From> INLINE To construct(From... lanes) { return To{element<To>(lanes)...}; }
#define bool2(...) construct<bool2>(__VA_ARGS__)
#define bool4(...) construct<bool4>(__VA_ARGS__)
#define short2(...) construct<short2>(__VA_ARGS__)
#define short4(...) construct<short4>(__VA_ARGS__)
#define ushort2(...) construct<ushort2>(__VA_ARGS__)
#define ushort4(...) construct<ushort4>(__VA_ARGS__)
#define int2(...) construct<int2>(__VA_ARGS__)
#define int4(...) construct<int4>(__VA_ARGS__)
#define uint2(...) construct<uint2>(__VA_ARGS__)
#define uint4(...) construct<uint4>(__VA_ARGS__)
#define half2(...) construct<half2>(__VA_ARGS__)
#define half4(...) construct<half4>(__VA_ARGS__)
#define float2(...) construct<float2>(__VA_ARGS__)
#define float4(...) construct<float4>(__VA_ARGS__)

struct uint3 { uint x, y, z; };

template <class To, class From> INLINE constexpr To as_type(From value) { return __builtin_bit_cast(To, value); }

template <class T, class Condition> INLINE T select(T a, T b, Condition takes_b) { return takes_b != 0 ? b : a; }

#define EACH(value)                                                          \
    for (unsigned i = 0; i < sizeof a / sizeof a[0]; i++) a[i] = value;      \
    return a
#define UNARY(name, value)                        \
    template <class T> INLINE auto name(T a) {    \
        if constexpr (is_vector<T>) { EACH(name(a[i])); } else return value; \
    }
#define BINARY(name, value)                       \
    template <class T> INLINE T name(T a, T b) {  \
        if constexpr (is_vector<T>) { EACH(name(a[i], b[i])); } else return value; \
    }
#define MATHS(name) UNARY(name, T(__builtin_##name##f(a)))
MATHS(sqrt) MATHS(exp) MATHS(log) MATHS(floor) MATHS(ceil) MATHS(trunc) MATHS(rint) MATHS(fabs)
MATHS(sin) MATHS(cos) MATHS(tan) MATHS(asin) MATHS(acos) MATHS(atan)
MATHS(sinh) MATHS(cosh) MATHS(tanh) MATHS(asinh) MATHS(acosh) MATHS(atanh)
UNARY(rsqrt, 1 / sqrt(a))
UNARY(abs, T(a <= 0 ? T(0) - a : a))
UNARY(isnan, a != a)
UNARY(isinf, bool(__builtin_isinf(float(a))))
UNARY(isfinite, bool(__builtin_isfinite(float(a))))
BINARY(pow, __builtin_powf(a, b))
BINARY(atan2, __builtin_atan2f(a, b))
BINARY(absdiff, a < b ? b - a : a - b)
// Metal's min and max give the other argument where one is NaN.
template <class T> INLINE T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> INLINE T max(T a, T b) { return a < b || a != a ? b : a; }

namespace precise {
using metal::atan2, metal::cos, metal::exp, metal::log, metal::pow, metal::sin, metal::sqrt, metal::tan, metal::tanh;
}

enum class mem_flags { mem_none, mem_device, mem_threadgroup };
constexpr mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }
INLINE void threadgroup_barrier(mem_flags) { halide_emulated_barrier(); }

} // namespace metal

// The suffix of a half-precision literal.
constexpr half operator""h(long double value) { return half(value); }

// These have the layouts of their namesakes in threadgroups.h.
namespace emulator {
struct place {
    metal::uint3 group, thread_in_group;
    void *const *buffers, *threadgroup_memory;
};
struct entry {
    const char *name;
    void (*run)(const place *);
    int buffer_count, has_barrier;
};
struct pointer {
    void *address;
    template <class T> operator T *() const { return (T *)address; }
};
} // namespace emulator

// A CPU has one address space. `threadgroup` also names an attribute, so it becomes a word that is harmless as both.
#define kernel static
#define device
#define thread
#define constant const
#define threadgroup __cdecl
