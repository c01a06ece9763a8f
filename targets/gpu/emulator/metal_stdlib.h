// The part of the Metal Shading Language that Halide writes, in plain C++. It stands in for <metal_stdlib>.
#pragma once

#define __METAL_VERSION__ 200

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef _Float16 half;

extern "C" void halide_emulated_barrier();

namespace metal {

#define EACH(type, value)                                             \
    vec<type, N> result;                                              \
    _Pragma("unroll") for (int i = 0; i < N; i++) result[i] = value;  \
    return result
#define INLINE inline __attribute__((always_inline))

template <class T, int N> struct vec {
    T lanes[N];
    vec() = default;
    INLINE vec(T value) { _Pragma("unroll") for (T &lane : lanes) lane = value; }
    template <class... More> INLINE vec(T a, T b, More... more) : lanes{a, b, T(more)...} {}
    template <class U> INLINE explicit vec(vec<U, N> other) {
        _Pragma("unroll") for (int i = 0; i < N; i++) lanes[i] = T(other[i]);
    }
    INLINE T &operator[](int i) { return lanes[i]; }
    INLINE T operator[](int i) const { return lanes[i]; }
};

template <class T> struct same { typedef T type; };

// As in Metal, both sides have one element type.
#define OPERATOR(type_of_result, op)                                                                            \
    template <class T, int N> INLINE auto operator op(vec<T, N> a, vec<T, N> b) { EACH(type_of_result, a[i] op b[i]); } \
    template <class T, int N> INLINE auto operator op(vec<T, N> a, typename same<T>::type b) { return a op vec<T, N>(b); } \
    template <class T, int N> INLINE auto operator op(typename same<T>::type a, vec<T, N> b) { return vec<T, N>(a) op b; }
OPERATOR(T, +) OPERATOR(T, -) OPERATOR(T, *) OPERATOR(T, /) OPERATOR(T, %) OPERATOR(T, &) OPERATOR(T, |) OPERATOR(T, ^)
OPERATOR(bool, <) OPERATOR(bool, <=) OPERATOR(bool, >) OPERATOR(bool, >=) OPERATOR(bool, ==) OPERATOR(bool, !=)
OPERATOR(bool, &&) OPERATOR(bool, ||)
template <class T, class U, int N> INLINE auto operator<<(vec<T, N> a, U b) { EACH(T, a[i] << (vec<T, N>(b))[i]); }
template <class T, class U, int N> INLINE auto operator>>(vec<T, N> a, U b) { EACH(T, a[i] >> (vec<T, N>(b))[i]); }
template <class T, int N> INLINE auto operator~(vec<T, N> a) { EACH(T, ~a[i]); }
template <class T, int N> INLINE auto operator-(vec<T, N> a) { EACH(T, -a[i]); }
template <class T, int N> INLINE auto operator!(vec<T, N> a) { EACH(bool, !a[i]); }

#define VECTORS(T) typedef vec<T, 2> T##2, packed_##T##2; typedef vec<T, 4> T##4, packed_##T##4;
VECTORS(bool) VECTORS(char) VECTORS(uchar) VECTORS(short) VECTORS(ushort) VECTORS(int) VECTORS(uint) VECTORS(half) VECTORS(float)

struct uint3 { uint x, y, z; };

template <class To, class From> INLINE constexpr To as_type(From value) { return __builtin_bit_cast(To, value); }

template <class T> INLINE T select(T a, T b, bool takes_b) { return takes_b ? b : a; }
template <class T, int N> INLINE auto select(vec<T, N> a, vec<T, N> b, vec<bool, N> takes_b) { EACH(T, takes_b[i] ? b[i] : a[i]); }

#define UNARY(name, type_of_result, value)                                                     \
    template <class T> INLINE type_of_result name(T a) { return value; }                       \
    template <class T, int N> INLINE auto name(vec<T, N> a) { EACH(type_of_result, name(a[i])); }
#define BINARY(name, value)                                                                    \
    template <class T> INLINE T name(T a, T b) { return value; }                               \
    template <class T, int N> INLINE auto name(vec<T, N> a, vec<T, N> b) { EACH(T, name(a[i], b[i])); }
#define MATHS(name) UNARY(name, T, __builtin_##name##f(a))
MATHS(sqrt) MATHS(exp) MATHS(log) MATHS(floor) MATHS(ceil) MATHS(trunc) MATHS(rint) MATHS(fabs)
MATHS(sin) MATHS(cos) MATHS(tan) MATHS(asin) MATHS(acos) MATHS(atan)
MATHS(sinh) MATHS(cosh) MATHS(tanh) MATHS(asinh) MATHS(acosh) MATHS(atanh)
UNARY(rsqrt, T, 1 / sqrt(a))
UNARY(abs, T, a <= 0 ? T(0) - a : a)
UNARY(isnan, bool, a != a)
UNARY(isinf, bool, __builtin_isinf(float(a)))
UNARY(isfinite, bool, __builtin_isfinite(float(a)))
BINARY(pow, __builtin_powf(a, b))
BINARY(atan2, __builtin_atan2f(a, b))
BINARY(absdiff, a < b ? b - a : a - b)
// Metal's min and max give the other argument where one is NaN.
BINARY(min, b < a || a != a ? b : a)
BINARY(max, a < b || a != a ? b : a)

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
