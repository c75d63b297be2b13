// A source file for an op from a PyTorch reference. Each tensor comes with its shape and strides.
//
// xbench compare matmul --size m=64,n=64,k=64 --dtype fp32 --backends torch,examples/matmul.cpp

#include <xbench.h>

#include <algorithm>

int xbench_launch(const xbench_args* args) {
  if (args->num_inputs != 2 || args->dtype != XBENCH_FLOAT32) return XBENCH_UNSUPPORTED;
  const xbench_tensor &a = args->input_tensors[0], &b = args->input_tensors[1];
  const int64_t m = a.shape[0], k = a.shape[1], n = b.shape[1];
  auto* y = static_cast<float*>(args->output_tensors[0].data);
  std::fill_n(y, m * n, 0.0f);
  for (int64_t row = 0; row < m; ++row) {
    for (int64_t at = 0; at < k; ++at) {
      const float left = static_cast<const float*>(a.data)[row * a.strides[0] + at * a.strides[1]];
      const float* right = static_cast<const float*>(b.data) + at * b.strides[0];
      for (int64_t col = 0; col < n; ++col) y[row * n + col] += left * right[col * b.strides[1]];
    }
  }
  return XBENCH_OK;
}
