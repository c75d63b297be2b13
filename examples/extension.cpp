// xbench compare rmsnorm --backends torch,examples/extension.cpp:rmsnorm
#include <torch/extension.h>

torch::Tensor rmsnorm(const torch::Tensor& x, const torch::Tensor& weight, double eps) {
  const auto wide = x.to(torch::kFloat);
  return (wide * (wide.square().mean(-1, true) + eps).rsqrt() * weight).to(x.scalar_type());
}
