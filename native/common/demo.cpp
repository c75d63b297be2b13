#include "common/demo.h"

#include <algorithm>

#include "common/check.h"
#include "common/errors.h"
#include "common/features.h"
#include "common/random_input.h"
#include "common/tensor_file.h"

namespace xbench {
namespace {

std::vector<std::string> ops_of(const Vendor& about) {
  std::vector<std::string> ops = about.ops;
  const std::vector<std::string> features = known_features();
  if (!std::count(features.begin(), features.end(), "backward")) return ops;
  for (const std::string& op : about.ops) {
    if (op == "rmsnorm" || op == "layernorm") ops.push_back(op + "_backward");
  }
  return ops;
}

// One mapping for each operand. It is null unless the operand is an input that comes from a file.
std::vector<Mapping> map_inputs(const Options& options) {
  std::vector<Mapping> files;
  for (const Operand& operand : operands_of(options.c)) {
    const bool from_file = operand.role == Role::kInput && !options.inputs.empty();
    files.push_back(from_file ? map_input(options.inputs, operand) : nullptr);
  }
  return files;
}

void write_inputs(Rotation& rotation, const std::vector<Mapping>& files) {
  for (size_t i = 0; i < files.size(); ++i) {
    const OperandCopies& input = rotation.operands()[i];
    if (files[i]) {
      rotation.write_input(input, files[i].get(), input.operand.bytes());
    } else if (input.operand.role == Role::kInput) {
      const std::vector<unsigned char> data = random_input(input.operand, rotation.c().seed);
      rotation.write_input(input, data.data(), data.size());
    }
  }
}

void save_outputs(Device& device, const Rotation& rotation, const std::string& folder) {
  for (const OperandCopies& output : rotation.operands()) {
    if (output.operand.role == Role::kInput) continue;
    const Mapping file = map_output(folder, output.operand);
    if (file) device.download(file.get(), output.slot(0), output.operand.bytes());
  }
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void profile_one_launch(Device& device, Rotation& rotation) {
  device.synchronize();
  device.begin_profile("xbench " + rotation.c().op);
  rotation.launch(0, 1);
  device.synchronize();
  device.end_profile();
}

}  // namespace

void Demo::drop_case() {
  timer_.reset();
  rotation_.reset();
}

void Demo::open(int index) {
  if (device_ && index == device_index_) return;
  drop_case();
  evictor_.reset();
  device_.reset();
  device_ = open_device(index);
  device_index_ = index;
  evictor_ = std::make_unique<Evictor>(*device_);
}

Response Demo::describe(const Options& options) {
  const Vendor about = vendor();
  Json json, build;
  json.texts("ops", ops_of(about)).texts("dtypes", kDtypeNames);
  try {
    open(options.device);
    json.text("device", device_->name());
  } catch (const std::exception& error) {
    json.null("device").text("reason", error.what());
  }
  for (const auto& [key, value] : about.build) build.text(key, value);
  json.text("vendor", about.name).object("build", build);
  json.texts("flags", {"--serve", "--device", "--threads", "--seed", "--profile", "--bytes"});
  json.texts("features", known_features());
  return {json.boolean("emulated", device_ && device_->emulated())};
}

Response Demo::run(Options options) {
  Case& c = options.c;
  const Vendor about = vendor();
  const std::vector<std::string> ops = ops_of(about);
  if (args_of(c).op != XBENCH_OTHER && !std::count(ops.begin(), ops.end(), c.op)) {
    throw Unsupported("the " + about.name + " demo has no " + c.op + " kernel");
  }
  require_features(c, about.name);
  // The files are checked first, so that a bad file leaves the previous case loaded.
  std::vector<Mapping> files = map_inputs(options);
  if (!options.outputs.empty()) prepare_output_folder(options.outputs);

  open(options.device);
  if (c.quant_dtype != XBENCH_INT8 && device_->has_fnuz_fp8()) c.quant_dtype = XBENCH_FP8_E4M3FNUZ;
  if (auto* processor = dynamic_cast<CpuDevice*>(device_.get())) {
    if (c.threads == 0) c.threads = processor->default_threads();
    processor->use_threads(c.threads);
  }
  try {
    const bool repeated = rotation_ && rotation_->c() == c;
    if (!repeated) {
      drop_case();
      rotation_ = std::make_unique<Rotation>(*device_, c);
    }
    if (!repeated || !options.inputs.empty()) write_inputs(*rotation_, files);
    files.clear();
    if (!repeated) timer_ = make_timer(*device_, *rotation_, *evictor_);
    return measure(options);
  } catch (...) {
    drop_case();
    throw;
  }
}

Response Demo::measure(const Options& options) {
  std::vector<double> samples_us, overlapped_us;
  for (int i = -options.warmup; i < options.iters; ++i) {
    const std::optional<double> overlapped = timer_->overlapped_sample_us();
    if (overlapped && i >= 0) overlapped_us.push_back(*overlapped);
    const std::optional<double> sample_us = timer_->sample_us();
    if (sample_us && i >= 0) samples_us.push_back(*sample_us);
  }
  Response response;
  Json& json = response.json;
  json.numbers("samples_us", samples_us).text("method", timer_->method());
  json.text("device", device_->name()).number("launches", static_cast<double>(timer_->launches()));
  if (!samples_us.empty()) json.number("wall_us", timer_->wall_us().value());
  if (!overlapped_us.empty()) json.number("overlapped_us", median(overlapped_us));

  if (!options.outputs.empty()) {
    const std::string fault = run_and_check(*device_, *rotation_, *timer_);
    save_outputs(*device_, *rotation_, options.outputs);
    response.ok = fault.empty();
    if (!response.ok) json.text("wrong", fault);
  } else if (device_->emulated() && options.iters > 0) {
    // An emulated device takes no samples, but the run must still show that the kernel launches.
    timer_->run_batch();
  }
  if (options.profile) profile_one_launch(*device_, *rotation_);
  device_->synchronize();
  if (!timer_->warnings().empty()) json.texts("warnings", timer_->warnings());
  return response;
}

}  // namespace xbench
