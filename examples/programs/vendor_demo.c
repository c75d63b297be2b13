/* Stands in for a vendor's sample: float32 rmsnorm that takes five flags and prints nothing. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

static long flag(int argc, char** argv, const char* name) {
  for (int i = 1; i + 1 < argc; ++i) {
    if (!strcmp(argv[i], name)) return atol(argv[i + 1]);
  }
  exit(2);
}

int main(int argc, char** argv) {
  const long rows = flag(argc, argv, "--batch") * flag(argc, argv, "--seq");
  const long n = flag(argc, argv, "--hidden");
  float* x = malloc(sizeof(float) * rows * n + 1);
  volatile float* y = malloc(sizeof(float) * rows * n + 1);
  if (!x || !y) return 1;
  for (long i = 0; i < rows * n; ++i) x[i] = 1 + i % 7;
  for (long left = flag(argc, argv, "--warmup") + flag(argc, argv, "--iters"); left > 0; --left) {
    for (long row = 0; row < rows * n; row += n) {
      float sum = 0;
      for (long i = row; i < row + n; ++i) sum += x[i] * x[i];
      const float rstd = 1 / sqrtf(sum / n + 1e-6f);
      for (long i = row; i < row + n; ++i) y[i] = x[i] * rstd;
    }
  }
}
