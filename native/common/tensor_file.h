// DIR/NAME.bin, mapped, so that a tensor moves between the file and the device in one copy.
#pragma once

#include <memory>
#include <string>

#include "common/case.h"

namespace xbench {

// Unmapped when the last reference goes. Null for an empty tensor.
using Mapping = std::shared_ptr<void>;

// Refuses a file that is missing or not exactly the operand's size.
Mapping map_input(const std::string& folder, const Operand& operand);

// Creates the folder if it is missing, and throws if it cannot be written.
void prepare_output_folder(const std::string& folder);

// An existing file is resized and reused, because allocating new shared-memory pages is slow.
Mapping map_output(const std::string& folder, const Operand& operand);

}  // namespace xbench
