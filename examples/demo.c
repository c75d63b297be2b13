/* A whole demo, for float32 rmsnorm: docs/own-programs.md has the contract.
 *
 *   cc -O2 examples/demo.c -o demo -lm
 *   xbench compare rmsnorm --dtype float32 --cache hot --backends torch,./demo
 *   xbench check rmsnorm --backends ./demo
 */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* More than most last-level caches. */
enum { EVICTION_BYTES = 256 << 20 };

static void fail(const char* why, int unsupported) {
  printf("{\"error\": \"%s\", \"unsupported\": %s}\n", why, unsupported ? "true" : "false");
  exit(1);
}

static void rmsnorm(const float* x, const float* weight, float* y, long rows, long n, double eps) {
  for (; rows > 0; --rows, x += n, y += n) {
    double sum = 0;
    for (long i = 0; i < n; ++i) sum += (double)x[i] * x[i];
    const float rstd = (float)(1 / sqrt(sum / n + eps));
    for (long i = 0; i < n; ++i) y[i] = x[i] * rstd * weight[i];
  }
}

static void transfer(const char* folder, const char* name, float* data, size_t count, int writing) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s.bin", folder, name);
  FILE* file = fopen(path, writing ? "wb" : "rb");
  if (!file) fail("cannot open a tensor's file", 0);
  const size_t moved = writing ? fwrite(data, 4, count, file) : fread(data, 4, count, file);
  if (fclose(file) || moved != count) fail("a tensor's file has the wrong size", 0);
}

static float* tensor(const char* inputs, const char* name, size_t count) {
  float* data = malloc(4 * count + 1);
  if (!data) fail("out of memory", 0);
  for (size_t i = 0; i < count; ++i) data[i] = 1 + i % 7;
  if (inputs) transfer(inputs, name, data, count, 0);
  return data;
}

static double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char** argv) {
  long batch = 2, seq = 64, hidden = 256, warmup = 5, iters = 20, cold = 1;
  double eps = 1e-6;
  const char *inputs = NULL, *outputs = NULL;
  for (int i = 1; i < argc; i += 2) {
    const char *flag = argv[i], *value = i + 1 < argc ? argv[i + 1] : "";
    if (!strcmp(flag, "--describe")) {
      puts("{\"ops\": [\"rmsnorm\"], \"dtypes\": [\"float32\"], \"device\": \"CPU\"}");
      return 0;
    }
    /* clang-format off */
    if (!strcmp(flag, "--batch")) batch = atol(value);
    else if (!strcmp(flag, "--seq")) seq = atol(value);
    else if (!strcmp(flag, "--hidden")) hidden = atol(value);
    else if (!strcmp(flag, "--warmup")) warmup = atol(value);
    else if (!strcmp(flag, "--iters")) iters = atol(value);
    else if (!strcmp(flag, "--eps")) eps = atof(value);
    else if (!strcmp(flag, "--cache")) cold = !strcmp(value, "cold");
    else if (!strcmp(flag, "--inputs")) inputs = value;
    else if (!strcmp(flag, "--outputs")) outputs = value;
    else if (strcmp(value, "rmsnorm") && strcmp(value, "float32")) fail("only plain float32 rmsnorm", 1);
    /* clang-format on */
  }
  if (batch < 0 || seq < 0 || hidden < 1 || warmup < 0 || iters < 1) fail("a bad count", 0);
  const long rows = batch * seq;
  const float *x = tensor(inputs, "x", rows * hidden), *weight = tensor(inputs, "weight", hidden);
  float* y = tensor(NULL, "y", rows * hidden);
  const volatile float* eviction = tensor(NULL, "ballast", cold ? EVICTION_BYTES / 4 : 0);
  float* samples_us = tensor(NULL, "samples", iters);

  for (long i = -warmup; i < iters; ++i) {
    for (long at = 0; cold && at < EVICTION_BYTES / 4; at += 16) (void)eviction[at];
    const double began = now_us();
    rmsnorm(x, weight, y, rows, hidden, eps);
    if (i >= 0) samples_us[i] = fmax(now_us() - began, 1e-3);
  }
  if (outputs) transfer(outputs, "y", y, rows * hidden, 1);
  printf("{\"method\": \"one launch\", \"device\": \"CPU\", \"samples_us\": [");
  for (long i = 0; i < iters; ++i) printf("%s%g", i ? ", " : "", samples_us[i]);
  puts("]}");
}
