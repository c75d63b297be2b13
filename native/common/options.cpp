#include "common/options.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <map>
#include <optional>
#include <stdexcept>

#include "common/errors.h"

namespace xbench {

const char kUsage[] =
    R"(Times one kernel and prints one JSON line.

  --op rmsnorm|layernorm|softmax|softmax_dropout|rmsnorm_backward|layernorm_backward|copy|empty
  --batch 2  --seq 64  --hidden 256  --dtype float32|float16|bfloat16
  --warmup 5  --iters 20  --cache cold|hot  --device 0  --threads N  --seed 0
  --inputs DIR  --outputs DIR     tensors, as DIR/NAME.bin
  --profile                       one more launch, inside the profiler's range

  rmsnorm          --eps 1e-6  --rstd
  layernorm        --eps 1e-5
  both norms       --residual  --weight-offset 0  --weight-dtype same|float32  --row-stride 0
                   --quant none|dynamic|smooth|static|group  --quant-dtype int8|fp8  --group 128
  their backward   the same, without quantisation
  softmax          --reduce hidden|seq
  softmax_dropout  --reduce hidden|seq  --divisor 8  --drop 0.1
  copy             --bytes N

  --describe       ops, dtypes, features, device and build
  --serve          one run for each line of flags on standard input
)";

const std::vector<std::string> kDtypeNames = {"float32", "float16", "bfloat16"};

namespace {

using Strings = std::vector<std::string>;

constexpr uint64_t kMaxSize = uint64_t{1} << 48;

bool has(const Strings& args, const std::string& arg) {
  return std::find(args.begin(), args.end(), arg) != args.end();
}

// The flags that were given. Reading a flag removes it, so any that remain at the end are unknown.
class Flags {
 public:
  explicit Flags(const Strings& args) {
    for (size_t i = 0; i < args.size(); ++i) {
      const std::string& arg = args[i];
      if (arg.rfind("--", 0) != 0) {
        throw std::runtime_error("expected a flag, not '" + arg + "': see --help");
      }
      const size_t equals = arg.find('=');
      std::optional<std::string> value;
      if (equals != arg.npos) {
        value = arg.substr(equals + 1);
      } else if (i + 1 < args.size() && args[i + 1].rfind("--", 0) != 0) {
        value = args[++i];
      }
      if (!given_.emplace(arg.substr(0, equals), value).second) {
        throw std::runtime_error(arg.substr(0, equals) + " is given twice: give it once");
      }
    }
  }

  bool present(const std::string& flag) {
    const auto node = given_.extract(flag);
    if (node && node.mapped()) {
      throw std::runtime_error(flag + " takes no value, but got '" + *node.mapped() + "'");
    }
    return !node.empty();
  }

  // Empty when the flag is absent.
  std::string text(const std::string& flag) {
    const auto node = given_.extract(flag);
    if (!node) return "";
    if (node.mapped().value_or("").empty()) throw std::runtime_error(flag + " needs a value");
    return *node.mapped();
  }

  // The index of the choice. The first is the default.
  int choice(const std::string& flag, const Strings& choices) {
    const std::string value = text(flag);
    if (value.empty()) return 0;
    const auto found = std::find(choices.begin(), choices.end(), value);
    if (found != choices.end()) return static_cast<int>(found - choices.begin());
    std::string list;
    for (const std::string& name : choices) list += (list.empty() ? "" : ", ") + name;
    const std::string message = flag + " must be one of " + list + ", not '" + value + "'";
    // An unknown op may be a plugin's, so it is unsupported rather than an error.
    if (flag == "--op") throw Unsupported(message);
    throw std::runtime_error(message);
  }

  template <class T>
  void read_integer(const std::string& flag, T& out, uint64_t minimum, uint64_t maximum) {
    const std::string value = text(flag);
    if (value.empty()) return;
    uint64_t number = 0;
    const char* end = value.data() + value.size();
    const auto read = std::from_chars(value.data(), end, number);
    if (read.ec != std::errc() || read.ptr != end || number < minimum || number > maximum) {
      throw std::runtime_error(flag + " must be a whole number from " + std::to_string(minimum) +
                               " to " + std::to_string(maximum) + ", not '" + value + "'");
    }
    out = static_cast<T>(number);
  }

  void read_float(const std::string& flag, float& out, const char* range, bool (*in_range)(float)) {
    const std::string value = text(flag);
    if (value.empty()) return;
    char* end = nullptr;
    // Parsed as a double first, so that it rounds to the same float that a launcher gets from
    // Python.
    out = static_cast<float>(std::strtod(value.c_str(), &end));
    if (*end != 0 || !std::isfinite(out) || !in_range(out)) {
      throw std::runtime_error(flag + " must be a float32 number " + range + ", not '" + value +
                               "'");
    }
  }

  void reject_unread(const std::string& context) const {
    if (given_.empty()) return;
    throw std::runtime_error(given_.begin()->first + " is not a flag of " + context +
                             ": see --help");
  }

 private:
  std::map<std::string, std::optional<std::string>> given_;
};

void read_quantisation(Flags& flags, Case& c) {
  c.quant = flags.choice("--quant", {"none", "dynamic", "smooth", "static", "group"});
  const bool fp8 = flags.choice("--quant-dtype", {"int8", "fp8"});
  c.quant_dtype = fp8 && c.quant ? XBENCH_FP8_E4M3 : XBENCH_INT8;
  flags.read_integer("--group", c.group, 16, 1024);
  const std::string group = std::to_string(c.group);
  if (c.group & (c.group - 1)) {
    throw std::runtime_error("--group must be a power of two, not '" + group + "'");
  }
  if (c.quant == XBENCH_QUANT_GROUP && c.hidden % c.group != 0) {
    throw std::runtime_error("--group " + group + " does not divide --hidden " +
                             std::to_string(c.hidden) + ": change one of them");
  }
  if (c.quant && c.is_backward())
    throw Unsupported("a quantised norm has no backward: drop --quant");
}

void read_norm(Flags& flags, Case& c) {
  if (c.reduce_seq) throw Unsupported(c.op + " reduces the last axis only: drop --reduce seq");
  const bool rms = has({"rmsnorm", "rmsnorm_backward"}, c.op);
  c.eps = rms ? 1e-6f : 1e-5f;
  flags.read_float("--eps", c.eps, "of 0 or more", [](float eps) { return eps >= 0; });
  c.residual = flags.present("--residual");
  c.rstd = rms && flags.present("--rstd");
  read_quantisation(flags, c);
  flags.read_float("--weight-offset", c.weight_offset, "that is finite",
                   [](float) { return true; });
  c.float32_weights = flags.choice("--weight-dtype", {"same", "float32"});
  flags.read_integer("--row-stride", c.row_stride, 0, kMaxSize);
  if (c.row_stride != 0 && c.row_stride < c.hidden) {
    throw std::runtime_error("--row-stride must be 0, or at least --hidden " +
                             std::to_string(c.hidden) + ", not '" + std::to_string(c.row_stride) +
                             "'");
  }
}

void read_case(Flags& flags, Case& c) {
  const Strings ops = {"rmsnorm",          "layernorm",          "softmax", "softmax_dropout",
                       "rmsnorm_backward", "layernorm_backward", "copy",    "empty"};
  c.op = ops[flags.choice("--op", ops)];
  flags.read_integer("--batch", c.batch, 0, kMaxSize);
  flags.read_integer("--seq", c.seq, 0, kMaxSize);
  flags.read_integer("--hidden", c.hidden, 0, kMaxSize);
  c.reduce_seq = flags.choice("--reduce", {"hidden", "seq"});
  c.dtype = flags.choice("--dtype", kDtypeNames);
  c.hot = flags.choice("--cache", {"cold", "hot"});
  if (has({"rmsnorm", "layernorm"}, c.op) || c.is_backward()) {
    read_norm(flags, c);
  } else if (c.op == "softmax_dropout") {
    flags.read_float("--divisor", c.divisor, "other than 0",
                     [](float divisor) { return divisor != 0; });
    flags.read_float("--drop", c.drop, "from 0 to below 1",
                     [](float p) { return p >= 0 && p < 1; });
  } else if (has({"copy", "empty"}, c.op)) {
    flags.read_integer("--bytes", c.copy_bytes, 0, kMaxSize);
  }
}

}  // namespace

Options parse_options(const Strings& args, const Options& defaults) {
  constexpr uint64_t kMaxSamples = 1000000;
  Flags flags(args);
  Options options = defaults;
  options.help = flags.present("--help");
  options.describe = flags.present("--describe");
  options.serve = !options.describe && flags.present("--serve");
  flags.read_integer("--device", options.device, 0, 65535);
  flags.read_integer("--threads", options.c.threads, 1, 4096);
  flags.read_integer("--seed", options.c.seed, 0, UINT64_MAX);
  if (options.help) return options;
  if (options.describe || options.serve) {
    flags.reject_unread(options.serve ? "--serve" : "--describe");
    return options;
  }
  read_case(flags, options.c);
  flags.read_integer("--warmup", options.warmup, 0, kMaxSamples);
  flags.read_integer("--iters", options.iters, 0, kMaxSamples);
  options.inputs = flags.text("--inputs");
  options.outputs = flags.text("--outputs");
  options.profile = flags.present("--profile");
  flags.reject_unread(options.c.op);
  return options;
}

}  // namespace xbench
