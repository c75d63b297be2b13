// DIR/NAME.bin, mapped, so that a tensor moves between the file and the device in one copy.
#pragma once

#include <memory>
#include <string>

#include "common/case.h"

namespace xbench {

// Unmapped when it is dropped. Null for an empty tensor.
using Mapping = std::shared_ptr<void>;

// Refuses a file that is missing or not exactly the operand's size.
Mapping map_input(const std::string& folder, const Operand& operand);

// Makes the folder if need be, and refuses one that cannot be written.
void prepare_output_folder(const std::string& folder);

// An existing file is resized and kept, because fresh shared-memory pages are slow to get.
Mapping map_output(const std::string& folder, const Operand& operand);

}  // namespace xbench
