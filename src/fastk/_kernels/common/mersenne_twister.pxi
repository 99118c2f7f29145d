# The uniform draws of `numpy.random.RandomState(seed)`, without the GIL: MT19937 (Matsumoto and
# Nishimura 1998), whose constants these are.
#
# Words are computed on demand, since a small fit needs far fewer than a whole state.

cdef enum:
    TWISTER_WORDS = 624  # words in the state. Correctness: defined by MT19937, like the next.
    TWISTER_LAG = 397  # words


cdef struct MersenneTwister:
    uint32_t words[TWISTER_WORDS]
    int n_seeded, position


cdef inline void seed_twister(MersenneTwister* twister, uint32_t seed) noexcept nogil:
    twister.words[0], twister.n_seeded, twister.position = seed, 1, 0


cdef inline uint32_t draw_word(MersenneTwister* twister) noexcept nogil:
    cdef uint32_t* words = twister.words
    cdef int index, i = twister.position
    cdef uint32_t word = words[twister.n_seeded - 1]
    for index in range(twister.n_seeded, min(i + TWISTER_LAG + 1, <int>TWISTER_WORDS)):
        word = 1812433253u * (word ^ (word >> 30)) + index
        words[index], twister.n_seeded = word, index + 1
    twister.position = (i + 1) % TWISTER_WORDS
    word = (words[i] & 0x80000000u) | (words[twister.position] & 0x7fffffffu)
    word = words[(i + TWISTER_LAG) % TWISTER_WORDS] ^ (word >> 1) ^ (word & 1) * 0x9908b0dfu
    words[i] = word
    word ^= word >> 11
    word ^= (word << 7) & 0x9d2c5680u
    word ^= (word << 15) & 0xefc60000u
    return word ^ (word >> 18)


cdef void draw_uniforms(MersenneTwister* twister, double* out, Py_ssize_t count) noexcept nogil:
    """Fill `out`, OUT float64 (count,), with values in [0, 1) of 27 + 26 random bits."""
    cdef Py_ssize_t i
    cdef uint64_t high_bits
    for i in range(count):
        high_bits = draw_word(twister) >> 5
        out[i] = (high_bits << 26 | draw_word(twister) >> 6) * 2.0 ** -53
