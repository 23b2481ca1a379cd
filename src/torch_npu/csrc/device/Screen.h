// The screen in front of the chip's rules. The rules are Python, so each operator lets through to
// them only the calls that one of its own rules could be about.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <bitset>
#include <functional>
#include <limits>
#include <string>
#include <unordered_map>

namespace npu {

using Dtypes = std::bitset<static_cast<size_t>(at::ScalarType::NumOptions)>;

// A call is shown to the rules if any of these holds.
struct Screen {
  bool every_call = false;
  Dtypes dtypes; // of an npu tensor. Undefined stands for a required tensor that is missing
  int64_t rank_above = std::numeric_limits<int64_t>::max();
  Dtypes casts_to;
  bool channels_last = false;
  bool sparse = false;
  std::vector<int64_t> formats; // of an npu tensor's storage
};

enum class Verdict { kPassed, kRefused, kCastsToFloat };

// May throw. `computes` is false for a call that only leads to other operators, or to a view.
using Judge =
    std::function<Verdict(const c10::OperatorHandle&, c10::ArrayRef<c10::IValue>, bool computes)>;

// Replaces all screens. Those under "*" hold for each forwarded call. The caller leaks `judge`.
void set_screens(const Judge* judge, const std::unordered_map<std::string, Screen>& screens);

// The operator's screen, which stays at this address.
const Screen& screen_of(const c10::OperatorName& name);

// The forwarding kernel serves the operator's dense tensors, and so applies its screen.
void note_forwarded(const c10::OperatorName& name);

void screen_forwarded(const Screen&, const c10::OperatorHandle&, c10::ArrayRef<c10::IValue>);

// Above zero while this thread carries out a call that has been judged already.
inline thread_local int unjudged_depth = 0;

} // namespace npu
