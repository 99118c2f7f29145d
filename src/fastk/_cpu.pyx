# cython: language_level=3
"""CPU feature detection. Compiled without vector extensions, so that it loads on any CPU."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #include <cpuid.h>
    enum { IS_X86 = 1, IS_ARM = 0 };
    static unsigned read_cpuid(unsigned leaf, unsigned subleaf, int word) {
        unsigned r[4] = {0};
        __get_cpuid_count(leaf, subleaf, r, r + 1, r + 2, r + 3); return r[word];
    }
    static unsigned read_xcr0(void) {
        unsigned low, high; __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0)); return low;
    }
    #else
    #define read_cpuid(leaf, subleaf, word) 0
    #define read_xcr0() 0
    #if defined(__aarch64__)
    enum { IS_X86 = 0, IS_ARM = 1 };
    #else
    enum { IS_X86 = 0, IS_ARM = 0 };
    #endif
    #endif

    #if defined(__aarch64__) && defined(__linux__)
    #include <sys/auxv.h>
    #define has_dot_product() (getauxval(AT_HWCAP) >> 20 & 1) /* HWCAP_ASIMDDP */
    #elif defined(__ARM_FEATURE_DOTPROD)
    #define has_dot_product() 1
    #else
    #define has_dot_product() 0
    #endif
    """
    enum: IS_X86, IS_ARM
    unsigned read_cpuid(unsigned leaf, unsigned subleaf, int word)
    unsigned read_xcr0()
    bint has_dot_product()

cdef enum:
    # The `word` argument of `read_cpuid`.
    EAX = 0
    EBX = 1
    ECX = 2

    # Feature bits of CPUID leaf 1, ECX.
    FMA = 1 << 12
    POPCNT = 1 << 23
    OSXSAVE = 1 << 27  # `read_xcr0` is an illegal instruction without it
    AVX = 1 << 28

    # Of leaf 7, EBX.
    AVX2 = 1 << 5
    AVX512F = 1 << 16
    AVX512DQ = 1 << 17
    AVX512BW = 1 << 30
    AVX512VL_BIT = 31  # a bit index, since the mask does not fit a C enum

    # Of leaf 7, ECX.
    AVX512VNNI = 1 << 11

    # Of leaf 7, subleaf 1, EAX. A CPU without that subleaf returns 0.
    AVXVNNI = 1 << 4

    # Of XCR0: the registers that the operating system saves on a context switch.
    YMM_STATE = 0b110
    ZMM_STATE = 0b11100000


cdef bint has_bits(unsigned word, unsigned mask):
    return word & mask == mask


def get_supported_paths():
    """Return the names of the CPU paths that this machine can run, slowest first."""
    if IS_ARM:
        return ["neon", "neondot"] if has_dot_product() else ["neon"]
    paths = ["baseline"]
    if not IS_X86 or not has_bits(read_cpuid(1, 0, ECX), FMA | POPCNT | OSXSAVE | AVX):
        return paths
    cdef unsigned state = read_xcr0(), features = read_cpuid(7, 0, EBX)
    cdef unsigned avx512 = AVX512F | AVX512DQ | AVX512BW | 1u << AVX512VL_BIT
    if has_bits(state, YMM_STATE) and has_bits(features, AVX2):
        paths.append("avx2")
        if has_bits(read_cpuid(7, 1, EAX), AVXVNNI):
            paths.append("avxvnni")
        if has_bits(state, ZMM_STATE) and has_bits(features, avx512):
            paths.append("avx512")
            if has_bits(read_cpuid(7, 0, ECX), AVX512VNNI):
                paths.append("avx512vnni")
    return paths
