#include "AutogradThreads.h"

#include <c10/core/AutogradState.h>
#include <pthread.h>
#include <torch/csrc/autograd/engine.h>

#include <atomic>
#include <mutex>

namespace npu {
namespace {

// Never made: it only reaches what the engine leaves to its subclasses.
struct AutogradEngine : torch::autograd::Engine {
  static bool is_started_without_threads() {
    Engine& engine = get_default_engine();
    return engine.*&AutogradEngine::thread_pool_shared_ &&
        (engine.*&AutogradEngine::device_ready_queues_).empty();
  }
  static void start_threads() {
    (get_default_engine().*&AutogradEngine::start_device_threads)();
  }
  static void renew_pool() {
    get_default_engine().*&AutogradEngine::thread_pool_shared_ =
        std::make_shared<ThreadPoolShared>();
  }
};

// From then on, autograd refuses to run in a child.
std::atomic<bool> autograd_has_threads = false;

} // namespace

void start_autograd_threads_if_wanted() {
  static std::once_flag once;
  if (c10::AutogradState::get_tls_state().get_multithreading_enabled()) {
    std::call_once(once, [] {
      if (AutogradEngine::is_started_without_threads()) {
        autograd_has_threads = true;
        AutogradEngine::start_threads();
      }
    });
  }
}

void keep_autograd_whole_in_forks() {
  if (AutogradEngine::is_started_without_threads()) {
    pthread_atfork(nullptr, nullptr, [] {
      if (!autograd_has_threads) {
        AutogradEngine::renew_pool();
      }
    });
  }
}

} // namespace npu
