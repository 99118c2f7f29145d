/* One-line vector operations, and the tile sizes of each CPU path. All logic is in Cython.

   Loads and stores need no vector alignment. A comparison that returns a vint sets all bits of each
   true lane, as `select_*` requires; one named `*_mask` returns one bit for each lane. `min_*` and
   `max_*` of a NaN differ between paths. `fma_*` rounds twice on the baseline path, else once. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A tile is TILE_ROWS rows by TILE_PANELS vectors of accumulators, sized to fit the registers.
   Speed only.

   int8 code values lie in [-QUANT_MAX, QUANT_MAX]; QUANT_MAX is 0 on a path without `dot4`. A row's
   values are stored plus QUANT_OFFSET, since x86 multiplies unsigned by signed bytes. Correctness:
   without VNNI a pair of products saturates at 16 bits, and 2 * 180 * 90 < 2^15. */
#if defined(__AVX512VNNI__)
#define VECTOR_BYTES 64
enum { TILE_ROWS = 8, TILE_PANELS = 2, QUANT_MAX = 127, QUANT_OFFSET = QUANT_MAX };
#elif defined(__AVX512F__)
#define VECTOR_BYTES 64
enum { TILE_ROWS = 8, TILE_PANELS = 2, QUANT_MAX = 90, QUANT_OFFSET = QUANT_MAX };
#elif defined(__AVXVNNI__)
#define VECTOR_BYTES 32
enum { TILE_ROWS = 4, TILE_PANELS = 3, QUANT_MAX = 127, QUANT_OFFSET = QUANT_MAX };
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
enum { TILE_ROWS = 4, TILE_PANELS = 2, QUANT_MAX = 90, QUANT_OFFSET = QUANT_MAX };
#elif defined(__ARM_FEATURE_DOTPROD)
#define VECTOR_BYTES 16
enum { TILE_ROWS = 4, TILE_PANELS = 4, QUANT_MAX = 127, QUANT_OFFSET = 0 };
#elif defined(__aarch64__)
#define VECTOR_BYTES 16
enum { TILE_ROWS = 4, TILE_PANELS = 4, QUANT_MAX = 0, QUANT_OFFSET = 0 };
#else
#define VECTOR_BYTES 16
enum { TILE_ROWS = 4, TILE_PANELS = 2, QUANT_MAX = 0, QUANT_OFFSET = 0 };
#endif
enum { LANES = VECTOR_BYTES / 4, DOUBLE_LANES = VECTOR_BYTES / 8 };

/* In bytes: a cache line, or 1 where padding would hide overruns from a sanitizer. Speed only. */
#if defined(__SANITIZE_ADDRESS__)
enum { BUFFER_ALIGNMENT = 1 };
#else
enum { BUFFER_ALIGNMENT = 64 };
#endif

typedef float vfloat __attribute__((vector_size(VECTOR_BYTES)));
typedef double vdouble __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vint __attribute__((vector_size(VECTOR_BYTES)));
typedef float half_vfloat __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef float vquad __attribute__((vector_size(16)));
typedef int32_t quad_vint __attribute__((vector_size(16)));
typedef int8_t quarter_vbyte __attribute__((vector_size(VECTOR_BYTES / 4)));

#define INLINE static inline __attribute__((always_inline))
/* Force inlining of `cdef inline`: the micro-kernels take their tile sizes as constant arguments. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define FOR_EACH_LANE(count) for (int i = 0; i < (count); i++)

INLINE vfloat load_f32(const float *p) { vfloat v; memcpy(&v, p, sizeof v); return v; }
INLINE vdouble load_f64(const double *p) { vdouble v; memcpy(&v, p, sizeof v); return v; }
INLINE vint load_i32(const void *p) { vint v; memcpy(&v, p, sizeof v); return v; }
INLINE void store_f32(float *p, vfloat v) { memcpy(p, &v, sizeof v); }
INLINE void store_f64(double *p, vdouble v) { memcpy(p, &v, sizeof v); }
INLINE void store_i32(void *p, vint v) { memcpy(p, &v, sizeof v); }
INLINE vfloat splat_f32(float x) { return x - (vfloat){0}; }
INLINE vdouble splat_f64(double x) { return x - (vdouble){0}; }
INLINE vint splat_i32(int32_t x) { return x - (vint){0}; }
/* Four floats on every path. `mask_quad` zeroes the lanes from `count` on. */
INLINE vquad load_quad(const float *p) { vquad v; memcpy(&v, p, sizeof v); return v; }
INLINE void store_quad(float *p, vquad v) { memcpy(p, &v, sizeof v); }
INLINE vquad splat_quad(float x) { return x - (vquad){0}; }
INLINE vquad broadcast_quad_lane(vquad v, int lane) { return splat_quad(v[lane]); }
INLINE vquad mask_quad(vquad v, int32_t count) { return (vquad)((quad_vint)v & ((quad_vint){0, 1, 2, 3} < count)); }
INLINE vint get_lane_indices(void) { vint v = {0}; FOR_EACH_LANE(LANES) v[i] = i; return v; }
INLINE vint gather_i32(const void *p, const int32_t *indices) { vint v = {0}; FOR_EACH_LANE(LANES) v[i] = ((const int32_t *)p)[indices[i]]; return v; }

INLINE vint bitcast_i32(vfloat v) { return (vint)v; }
INLINE vfloat bitcast_f32(vint v) { return (vfloat)v; }
INLINE vfloat convert_f32(vint v) { return __builtin_convertvector(v, vfloat); }
INLINE vint convert_i32(vfloat v) { return __builtin_convertvector(v, vint); }
INLINE void store_narrowed(float *p, vdouble v) { half_vfloat h = __builtin_convertvector(v, half_vfloat); memcpy(p, &h, sizeof h); }
INLINE vint less_f32(vfloat a, vfloat b) { return a < b; }
INLINE vint equal_i32(vint a, vint b) { return a == b; }
INLINE vdouble select_less_f64(vdouble a, vdouble b, vdouble c, vdouble d) { return (vdouble)(((vint)(a < b) & (vint)c) | (~(vint)(a < b) & (vint)d)); }
INLINE vint select_i32(vint mask, vint a, vint b) { return (mask & a) | (~mask & b); }
INLINE vfloat select_f32(vint mask, vfloat a, vfloat b) { return (vfloat)select_i32(mask, (vint)a, (vint)b); }
INLINE vfloat abs_f32(vfloat v) { return (vfloat)((vint)v & 0x7fffffff); }
INLINE vdouble abs_f64(vdouble v) { return (vdouble)((vint)v & ~(vint)splat_f64(-0.0)); }

/* The even or odd lanes of `a`, then of `b`, within each block of four lanes. With `by_block`, the
   even or odd blocks of `a`, then of `b`, which needs LANES >= 8. */
#define ALTERNATE_LANES(s) s, s + 2, s + LANES, s + LANES + 2
#define BLOCK_LANES(s) s, s + 1, s + 2, s + 3
#if VECTOR_BYTES == 64
#define FOR_EACH_BLOCK(part, s, step) part(s), part(s + step), part(s + 2 * step), part(s + 3 * step)
#elif VECTOR_BYTES == 32
#define FOR_EACH_BLOCK(part, s, step) part(s), part(s + step)
#else
#define FOR_EACH_BLOCK(part, s, step) part(s)
#endif
#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vint){__VA_ARGS__})
#endif
INLINE vfloat shuffle_even(vfloat a, vfloat b, int by_block) { return by_block ? SHUFFLE(a, b, FOR_EACH_BLOCK(BLOCK_LANES, 0, 8)) : SHUFFLE(a, b, FOR_EACH_BLOCK(ALTERNATE_LANES, 0, 4)); }
INLINE vfloat shuffle_odd(vfloat a, vfloat b, int by_block) { return by_block ? SHUFFLE(a, b, FOR_EACH_BLOCK(BLOCK_LANES, 4, 8)) : SHUFFLE(a, b, FOR_EACH_BLOCK(ALTERNATE_LANES, 1, 4)); }

/* Operations that need intrinsics. `dot4` adds to each lane of `sum` the dot product of that lane's
   four bytes in `row` and in `center`. */
#if defined(__AVX2__)
#include <immintrin.h>
#if defined(__AVX512F__)
#define X86(name) _mm512_##name
typedef __m512i native_int;
INLINE unsigned compare_less(vfloat a, vfloat b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
INLINE unsigned compare_equal(vint a, vint b) { return _mm512_cmpeq_epi32_mask((native_int)a, (native_int)b); }
#else
#define X86(name) _mm256_##name
typedef __m256i native_int;
INLINE unsigned compare_less(vfloat a, vfloat b) { return _mm256_movemask_ps((vfloat)(a < b)); }
INLINE unsigned compare_equal(vint a, vint b) { return _mm256_movemask_ps((vfloat)(a == b)); }
#endif
INLINE vfloat fma_f32(vfloat a, vfloat b, vfloat c) { return X86(fmadd_ps)(a, b, c); }
INLINE vdouble fma_f64(vdouble a, vdouble b, vdouble c) { return X86(fmadd_pd)(a, b, c); }
INLINE vfloat min_f32(vfloat a, vfloat b) { return X86(min_ps)(a, b); }
INLINE vfloat max_f32(vfloat a, vfloat b) { return X86(max_ps)(a, b); }
INLINE vfloat sqrt_f32(vfloat v) { return X86(sqrt_ps)(v); }
INLINE vdouble min_f64(vdouble a, vdouble b) { return X86(min_pd)(a, b); }
INLINE vdouble sqrt_f64(vdouble v) { return X86(sqrt_pd)(v); }
INLINE vdouble load_widened(const float *p) { half_vfloat h; memcpy(&h, p, sizeof h); return X86(cvtps_pd)(h); }
INLINE vint min_i32(vint a, vint b) { return (vint)X86(min_epi32)((native_int)a, (native_int)b); }
INLINE vint max_i32(vint a, vint b) { return (vint)X86(max_epi32)((native_int)a, (native_int)b); }
#if defined(__AVX512VNNI__)
/* Inline assembly, since with the intrinsic GCC copies `sum` to another register at each call. */
INLINE vint dot4(vint sum, vint row, vint center) { __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(row), "v"(center)); return sum; }
#elif defined(__AVXVNNI__) && !defined(__AVX512F__)
/* Without the {vex} prefix, the assembler would select the AVX-512 encoding. */
INLINE vint dot4(vint sum, vint row, vint center) { __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(row), "x"(center)); return sum; }
#else
INLINE vint dot4(vint sum, vint row, vint center) { return sum + (vint)X86(madd_epi16)(X86(maddubs_epi16)((native_int)row, (native_int)center), X86(set1_epi16)(1)); }
#endif
#elif defined(__aarch64__)
#include <arm_neon.h>
INLINE unsigned compare_less(vfloat a, vfloat b) { return vaddvq_s32((int32x4_t)((a < b) & (vint){1, 2, 4, 8})); }
INLINE unsigned compare_equal(vint a, vint b) { return vaddvq_s32((int32x4_t)((a == b) & (vint){1, 2, 4, 8})); }
INLINE vfloat fma_f32(vfloat a, vfloat b, vfloat c) { return (vfloat)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
INLINE vdouble fma_f64(vdouble a, vdouble b, vdouble c) { return (vdouble)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b); }
INLINE vfloat min_f32(vfloat a, vfloat b) { return (vfloat)vminq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE vfloat max_f32(vfloat a, vfloat b) { return (vfloat)vmaxq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE vfloat sqrt_f32(vfloat v) { return (vfloat)vsqrtq_f32((float32x4_t)v); }
INLINE vdouble min_f64(vdouble a, vdouble b) { return (vdouble)vminq_f64((float64x2_t)a, (float64x2_t)b); }
INLINE vdouble sqrt_f64(vdouble v) { return (vdouble)vsqrtq_f64((float64x2_t)v); }
INLINE vdouble load_widened(const float *p) { return (vdouble)vcvt_f64_f32(vld1_f32(p)); }
INLINE vint min_i32(vint a, vint b) { return (vint)vminq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE vint max_i32(vint a, vint b) { return (vint)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }
#else
INLINE unsigned compare_less(vfloat a, vfloat b) { unsigned mask = 0; FOR_EACH_LANE(LANES) mask |= (a[i] < b[i]) << i; return mask; }
INLINE unsigned compare_equal(vint a, vint b) { unsigned mask = 0; FOR_EACH_LANE(LANES) mask |= (a[i] == b[i]) << i; return mask; }
INLINE vfloat fma_f32(vfloat a, vfloat b, vfloat c) { return a * b + c; }
INLINE vdouble fma_f64(vdouble a, vdouble b, vdouble c) { return a * b + c; }
INLINE vfloat min_f32(vfloat a, vfloat b) { return select_f32(a < b, a, b); }
INLINE vfloat max_f32(vfloat a, vfloat b) { return select_f32(a > b, a, b); }
INLINE vfloat sqrt_f32(vfloat v) { FOR_EACH_LANE(LANES) v[i] = __builtin_sqrtf(v[i]); return v; }
INLINE vdouble min_f64(vdouble a, vdouble b) { return select_less_f64(a, b, a, b); }
INLINE vdouble sqrt_f64(vdouble v) { FOR_EACH_LANE(DOUBLE_LANES) v[i] = __builtin_sqrt(v[i]); return v; }
INLINE vdouble load_widened(const float *p) { return (vdouble){p[0], p[1]}; }
INLINE vint min_i32(vint a, vint b) { return select_i32(a < b, a, b); }
INLINE vint max_i32(vint a, vint b) { return select_i32(a > b, a, b); }
#endif

#if defined(__ARM_FEATURE_DOTPROD)
INLINE vint dot4(vint sum, vint row, vint center) { return (vint)vdotq_s32((int32x4_t)sum, (int8x16_t)row, (int8x16_t)center); }
#elif !defined(__AVX2__)
INLINE vint dot4(vint sum, vint row, vint center) { __builtin_trap(); }
#endif

/* Load the first `count` lanes and zero the others, without reading their memory. `count` may be
   negative or exceed the number of lanes. */
#if defined(__AVX512F__)
#define PREFIX_MASK(count) ((count) <= 0 ? 0 : (1u << (count)) - 1)
INLINE vfloat load_prefix_f32(const float *p, ptrdiff_t count) { return count >= LANES ? load_f32(p) : (vfloat)_mm512_maskz_loadu_ps(PREFIX_MASK(count), p); }
INLINE vdouble load_prefix_f64(const double *p, ptrdiff_t count) { return count >= DOUBLE_LANES ? load_f64(p) : (vdouble)_mm512_maskz_loadu_pd(PREFIX_MASK(count), p); }
#elif defined(__AVX2__)
INLINE vfloat load_prefix_f32(const float *p, ptrdiff_t count) { return count >= LANES ? load_f32(p) : (vfloat)_mm256_maskload_ps(p, (native_int)(get_lane_indices() < (int32_t)count)); }
INLINE vdouble load_prefix_f64(const double *p, ptrdiff_t count) { return count >= DOUBLE_LANES ? load_f64(p) : (vdouble)_mm256_maskload_pd(p, (native_int)(get_lane_indices() < (int32_t)(2 * count))); }
#else
INLINE vfloat load_prefix_f32(const float *p, ptrdiff_t count) { vfloat v = {0}; FOR_EACH_LANE(LANES) if (i < count) v[i] = p[i]; return v; }
INLINE vdouble load_prefix_f64(const double *p, ptrdiff_t count) { vdouble v = {0}; FOR_EACH_LANE(DOUBLE_LANES) if (i < count) v[i] = p[i]; return v; }
#endif

/* Store the low byte of each lane: LANES bytes. For x86, GCC compiles the generic form to scalars. */
#if defined(__AVX512F__)
INLINE void store_low_bytes(void *p, vint v) { _mm_storeu_si128(p, _mm512_cvtepi32_epi8((native_int)v)); }
#elif defined(__AVX2__)
INLINE void store_low_bytes(void *p, vint v) { v = (vint)_mm256_shuffle_epi8((native_int)v, (native_int)splat_i32(0x0c080400)); _mm_storel_epi64(p, _mm_unpacklo_epi32(_mm256_castsi256_si128((native_int)v), _mm256_extracti128_si256((native_int)v, 1))); }
#else
INLINE void store_low_bytes(void *p, vint v) { quarter_vbyte b = __builtin_convertvector(v, quarter_vbyte); memcpy(p, &b, sizeof b); }
#endif

/* One byte of a row's int8 code in each lane. They are unsigned where QUANT_OFFSET is not 0. */
#if defined(__AVX512F__)
INLINE vint load_code_bytes(const void *p) { return (vint)_mm512_cvtepu8_epi32(_mm_loadu_si128(p)); }
#elif defined(__AVX2__)
INLINE vint load_code_bytes(const void *p) { return (vint)_mm256_cvtepu8_epi32(_mm_loadl_epi64(p)); }
#else
INLINE vint load_code_bytes(const void *p) { quarter_vbyte b; memcpy(&b, p, sizeof b); return __builtin_convertvector(b, vint); }
#endif

/* One bit for each of VECTOR_BYTES unsigned bytes: whether `a[i] <= min(b[i] + c, 255)`. */
#if defined(__AVX512F__)
INLINE uint64_t compare_byte_sums(const void *a, const void *b, uint8_t c) { return _mm512_cmple_epu8_mask((native_int)load_i32(a), _mm512_adds_epu8((native_int)load_i32(b), _mm512_set1_epi8(c))); }
#elif defined(__AVX2__)
INLINE uint64_t compare_byte_sums(const void *a, const void *b, uint8_t c) { return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_subs_epu8((native_int)load_i32(a), _mm256_adds_epu8((native_int)load_i32(b), _mm256_set1_epi8(c))), _mm256_setzero_si256())); }
#elif defined(__aarch64__)
INLINE uint64_t compare_byte_sums(const void *a, const void *b, uint8_t c) { uint8x16_t bits = vandq_u8(vcleq_u8(vld1q_u8(a), vqaddq_u8(vld1q_u8(b), vdupq_n_u8(c))), vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201))); return vaddv_u8(vget_low_u8(bits)) | vaddv_u8(vget_high_u8(bits)) << 8; }
#else
INLINE uint64_t compare_byte_sums(const void *a, const void *b, uint8_t c) { uint64_t mask = 0; FOR_EACH_LANE(VECTOR_BYTES) mask |= (((const uint8_t *)a)[i] <= ((const uint8_t *)b)[i] + c) << i; return mask; }
#endif

/* Lane i of the result is `table[indices[i] % LANES]`. */
#if defined(__AVX512F__)
INLINE vfloat permute_f32(vfloat table, vint indices) { return _mm512_permutexvar_ps((native_int)indices, table); }
#elif defined(__AVX2__)
INLINE vfloat permute_f32(vfloat table, vint indices) { return _mm256_permutevar8x32_ps(table, (native_int)indices); }
#else
INLINE vfloat permute_f32(vfloat table, vint indices) { vfloat v = {0}; FOR_EACH_LANE(LANES) v[i] = table[indices[i] % LANES]; return v; }
#endif

/* `sum_lanes` adds in an order that depends on the path. `narrow_f64` rounds `a`, then `b`, to float32. */
#if defined(__AVX512F__)
INLINE double sum_lanes(vdouble v) { return _mm512_reduce_add_pd(v); }
INLINE float sum_lanes_f32(vfloat v) { return _mm512_reduce_add_ps(v); }
INLINE vfloat narrow_f64(vdouble a, vdouble b) { return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(a)), _mm512_cvtpd_ps(b), 1); }
#elif defined(__AVX2__)
INLINE double sum_lanes(vdouble v) { return (v[0] + v[2]) + (v[1] + v[3]); }
INLINE float sum_lanes_f32(vfloat v) { v += shuffle_odd(v, v, 1); return (v[0] + v[2]) + (v[1] + v[3]); }
INLINE vfloat narrow_f64(vdouble a, vdouble b) { return _mm256_set_m128(_mm256_cvtpd_ps(b), _mm256_cvtpd_ps(a)); }
#else
INLINE double sum_lanes(vdouble v) { return v[0] + v[1]; }
INLINE float sum_lanes_f32(vfloat v) { return (v[0] + v[2]) + (v[1] + v[3]); }
INLINE vfloat narrow_f64(vdouble a, vdouble b) { return (vfloat){a[0], a[1], b[0], b[1]}; }
#endif

/* Move the lanes whose bit is set in `mask` to the front; the others are unspecified. Without
   AVX-512, the permutation comes from `permutations`, an int32 (256, 8) table indexed by `mask`. */
#if defined(__AVX512F__)
INLINE vint compress_lanes(vint v, unsigned mask, const void *permutations) { return (vint)_mm512_mask_compress_epi32((native_int)v, mask, (native_int)v); }
#else
INLINE vint compress_lanes(vint v, unsigned mask, const void *permutations) { return (vint)permute_f32((vfloat)v, load_i32((const int32_t *)permutations + 8 * mask)); }
#endif

/* The float64 forms of `compare_less`, `max_f32` and `compress_lanes`, and the least lane. */
#if defined(__AVX512F__)
INLINE unsigned compare_less_f64(vdouble a, vdouble b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
INLINE vdouble max_f64(vdouble a, vdouble b) { return _mm512_max_pd(a, b); }
INLINE vdouble compress_f64(vdouble v, unsigned mask, const void *permutations) { return _mm512_mask_compress_pd(v, mask, v); }
INLINE double min_lanes(vdouble v) { return _mm512_reduce_min_pd(v); }
#elif defined(__AVX2__)
INLINE unsigned compare_less_f64(vdouble a, vdouble b) { return _mm256_movemask_pd((vdouble)(a < b)); }
INLINE vdouble max_f64(vdouble a, vdouble b) { return _mm256_max_pd(a, b); }
INLINE vdouble compress_f64(vdouble v, unsigned mask, const void *permutations) { return (vdouble)compress_lanes((vint)v, (uint8_t)"\x00\x03\x0c\x0f\x30\x33\x3c\x3f\xc0\xc3\xcc\xcf\xf0\xf3\xfc\xff"[mask], permutations); }
INLINE double min_lanes(vdouble v) { v = min_f64(v, _mm256_permute2f128_pd(v, v, 1)); return v[0] < v[1] ? v[0] : v[1]; }
#else
INLINE unsigned compare_less_f64(vdouble a, vdouble b) { return (a[0] < b[0]) | (a[1] < b[1]) << 1; }
INLINE vdouble max_f64(vdouble a, vdouble b) { return select_less_f64(b, a, a, b); }
INLINE vdouble compress_f64(vdouble v, unsigned mask, const void *permutations) { return (vdouble){v[~mask & 1], v[1]}; }
INLINE double min_lanes(vdouble v) { return v[0] < v[1] ? v[0] : v[1]; }
#endif

/* Spin-wait primitives: a hint to the CPU, and a yield to the scheduler. */
#if defined(__x86_64__)
INLINE void spin_pause(void) { __builtin_ia32_pause(); }
#else
INLINE void spin_pause(void) { __asm__ volatile(""); }
#endif
#if defined(_WIN32)
__declspec(dllimport) int __stdcall SwitchToThread(void);
INLINE void yield_thread(void) { SwitchToThread(); }
#else
#include <sched.h>
INLINE void yield_thread(void) { sched_yield(); }
#endif
