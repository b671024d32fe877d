/* The plain loops that the packed counters are timed against. Rules have four atoms. */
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

/* Each rule with every atom in each of its places, by class. The first `split` words are of class 0. */
void swaps(const uint64_t *bits, long words, long atoms, long split, const int32_t *rules, long size,
           int32_t *counts) {
    uint64_t others[words];
    for (long place = 0; place < 4 * size; place++) {
        const int32_t *rule = rules + place / 4 * 4;
        const uint64_t *a = bits + rule[(place + 1) % 4] * words, *b = bits + rule[(place + 2) % 4] * words;
        const uint64_t *c = bits + rule[(place + 3) % 4] * words;
        for (long word = 0; word < words; word++)
            others[word] = a[word] & b[word] & c[word];
        for (long atom = 0; atom < atoms; atom++) {
            long first = 0, second = 0;
            for (long word = 0; word < split; word++)
                first += __builtin_popcountll(others[word] & bits[atom * words + word]);
            for (long word = split; word < words; word++)
                second += __builtin_popcountll(others[word] & bits[atom * words + word]);
            *counts++ = (int32_t)first;
            *counts++ = (int32_t)second;
        }
    }
}
