// Prints the FLOP/s of a loop of nothing but fused multiply-adds, on all of OpenMP's threads.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __AVX512F__
#define BYTES 64
#else
#define BYTES 32
#endif
typedef float Vector __attribute__((vector_size(BYTES)));
// So many independent sums hide the latency of an instruction, and still fit the registers.
enum { kSums = 12, kRounds = 1 << 20 };

int main(int argc, char** argv) {
  const double seconds = argc > 1 ? atof(argv[1]) : 1;
  double rate = 0, total = 0;
#pragma omp parallel reduction(+ : rate, total)
  {
    Vector sums[kSums];
    for (int i = 0; i < kSums; ++i) sums[i] = (Vector){0} + (float)(i + seconds);
    const Vector factor = (Vector){0} + (float)(0.5 / (1 + seconds)), term = sums[1];
    const double start = omp_get_wtime();
    double rounds = 0;
    for (; omp_get_wtime() - start < seconds; rounds += kRounds) {
      for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
        for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * factor + term;
      }
    }
    rate += rounds * kSums * 2 * (BYTES / sizeof(float)) / (omp_get_wtime() - start);
    for (int i = 0; i < kSums; ++i) total += sums[i][0];
  }
  // The sum is printed so that the compiler keeps the loop.
  printf("%g %g\n", rate, total);
  return 0;
}
