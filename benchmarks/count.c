/* The plain loop that the packed counter is timed against. Rules have four atoms. */
#include <stdint.h>

void count(const uint64_t *bits, long words, const int32_t *rules, long size, int32_t *counts) {
    for (long rule = 0; rule < size; rule++) {
        const int32_t *atoms = rules + 4 * rule;
        const uint64_t *a = bits + atoms[0] * words, *b = bits + atoms[1] * words;
        const uint64_t *c = bits + atoms[2] * words, *d = bits + atoms[3] * words;
        long total = 0;
        for (long word = 0; word < words; word++)
            total += __builtin_popcountll(a[word] & b[word] & c[word] & d[word]);
        counts[rule] = (int32_t)total;
    }
}
